//! Gives a test a process of its own, for what is global: the environment, and peak memory.

use std::process::{Command, Output};

const MARK: &str = "CROUPIER_TEST_ALONE";

pub fn is_alone() -> bool {
    std::env::var_os(MARK).is_some()
}

/// Runs the test of this name again, with no environment but these `variables`.
pub fn run_alone(test: &str, variables: &[(&str, &str)]) {
    assert_passes(
        alone(test)
            .envs(variables.iter().copied())
            .output()
            .unwrap(),
    );
}

pub fn alone(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test]).env_clear().env(MARK, "1");
    command
}

pub fn assert_passes(output: Output) {
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && text.contains(" 1 passed"),
        "{text}"
    );
}

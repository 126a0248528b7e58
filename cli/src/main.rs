//! The `croupier` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    croupier::main(std::env::args_os()).into()
}

//! Progress bars on stderr. They draw only on a terminal, and vanish when dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that counts bytes.
pub fn bytes(label: &'static str, total: u64) -> ProgressBar {
    bar(label, total, "{bytes}/{total_bytes} {bytes_per_sec}")
}

/// A bar that counts records.
pub fn records(label: &'static str, total: u64) -> ProgressBar {
    bar(label, total, "{human_pos}/{human_len} records")
}

fn bar(label: &'static str, total: u64, counts: &str) -> ProgressBar {
    let template = format!("{{msg}} {{wide_bar}} {counts}, {{eta}} left");
    let bar = ProgressBar::new(total)
        .with_style(ProgressStyle::with_template(&template).expect("the template is fixed"))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

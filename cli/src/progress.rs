//! Progress bars on stderr. They draw only on a terminal, and vanish when dropped.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use croupier_client::{Client, Dataset, Error};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REFRESH: Duration = Duration::from_millis(200);

/// Sets the data set of `client`'s `job`, with a bar while the master indexes it.
pub fn set_dataset(client: &Client, job: &str, dataset: &Dataset) -> Result<u64, Error> {
    if !io::stderr().is_terminal() {
        return client.set_dataset(dataset);
    }
    thread::scope(|scope| {
        let (_working, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut bar = None;
            while finished.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                let status = client.master_status(Some(job)).unwrap_or_default();
                if let Some(indexing) = status.indexing.first() {
                    let bar = bar.get_or_insert_with(|| bytes("Indexing", indexing.bytes));
                    bar.set_length(indexing.bytes);
                    bar.set_position(indexing.bytes_done);
                }
            }
        });
        client.set_dataset(dataset)
    })
}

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
        bar.enable_steady_tick(REFRESH);
    }
    bar
}

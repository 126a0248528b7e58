//! Real `croupier` processes, and checks by record id.
//!
//! ```ignore
//! let (master, data) = (Master::start(""), Data::new(4, 100));
//! let read = master.command("read --output hex").arg(data.path()).run().success();
//! assert_each_once(&ids_by_pass(&read.stdout)[&0], data.records());
//! ```

mod data;
mod master;
mod process;

use std::time::{Duration, Instant};

pub use nix::sys::signal::Signal;

pub use self::data::{Data, assert_each_once, fixtures, ids_by_pass, records_of, repeats};
pub use self::master::{Master, Port};
pub use self::process::{Finished, Launch, Process, clean, croupier};

/// How long anything may take on a busy machine before it counts as a hang.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until `probe` has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for: {what}");
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}

/// Asks until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

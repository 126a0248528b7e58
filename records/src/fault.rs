//! Decides whose fault a failed read is. Every reader asks here, so that all blame alike.

use crate::error::{Error, ErrorKind};
use crate::storage::Storage;

/// Whose fault it is that a chunk could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The chunk is at fault: its bytes were read, and are wrong.
    Damage,
    /// This reader cannot open the file, but other readers may be able to.
    Unreadable,
    /// The store is down, or refuses this reader's credentials. Waiting may help.
    Outage,
    /// This reader can open none of the sampled files, so it probably lacks a mount.
    Mount,
    /// This reader's settings or version do not let it read the file.
    Reader,
}

impl Storage {
    /// Whose fault an error of [`read`](Self::read) is. `samples` are the locations of a few of
    /// the data set's files. Damage also puts the file's cached index in doubt.
    pub fn fault(&self, error: &Error, samples: impl IntoIterator<Item = String>) -> Fault {
        let fault = match error.kind() {
            ErrorKind::Damaged => Fault::Damage,
            ErrorKind::Invalid if error.is_about_bytes() => Fault::Damage,
            ErrorKind::Invalid | ErrorKind::Forbidden => Fault::Reader,
            ErrorKind::Unavailable | ErrorKind::Refused => Fault::Outage,
            ErrorKind::Unopenable if samples.into_iter().any(|file| self.can_open(&file)) => {
                Fault::Unreadable
            }
            ErrorKind::Unopenable => Fault::Mount,
        };
        if fault == Fault::Damage {
            self.doubt(&error.to_string());
        }
        fault
    }
}

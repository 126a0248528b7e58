//! The keys under a prefix.
//!
//! | Key | Holds |
//! |---|---|
//! | `PREFIX/@leader` | The leader's address, under its lease |
//! | `PREFIX/@sequence` | The number of the leader's last write, under the same lease |
//! | `PREFIX/@state/KEY` | The store's contents |
//!
//! A prefix may not contain `@`, so no prefix's keys lie among another's.

use crate::store::StoreError;

#[derive(Clone)]
pub(super) struct Keys {
    pub leader: String,
    pub sequence: String,
    pub state: String,
}

impl Keys {
    pub fn under(prefix: &str) -> Result<Keys, StoreError> {
        if prefix.is_empty() || prefix.len() > 256 || prefix.contains('@') {
            return Err(StoreError::Fatal(
                "--etcd-prefix must be 1 to 256 bytes long and hold no '@', such as /croupier"
                    .into(),
            ));
        }
        let prefix = prefix.trim_end_matches('/');
        Ok(Keys {
            leader: format!("{prefix}/@leader"),
            sequence: format!("{prefix}/@sequence"),
            state: format!("{prefix}/@state/"),
        })
    }
}

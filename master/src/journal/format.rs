//! The stored keys, and how values are sealed with a checksum. Any change needs a new `VERSION`.

use croupier_proto::text::{printable, shorten};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::queue::JobId;
use crate::store::Contents;

pub(super) const HEAD: &str = "head";
/// In every version, the head starts with these bytes, and then the version as one byte.
const MAGIC: &[u8] = b"CRPS";
const CHECKSUM_BYTES: usize = 4;
pub(super) const VERSION: u8 = 3;

/// Why stored state is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// A later version of Croupier wrote the state.
    #[error(
        "the stored state has format version {0}, and this Croupier reads up to {VERSION}. It is left \
         untouched: run a newer Croupier"
    )]
    Newer(u8),
    /// The state is not what a master wrote.
    #[error(
        "the stored state is damaged: {0}. It is left untouched: restore it from a backup, or start with \
         another --state-dir or --etcd-prefix and restore each job from its last position"
    )]
    Damaged(String),
}

impl LoadError {
    pub(super) fn damaged(key: &str, fault: &str) -> Self {
        Self::Damaged(format!("{} {fault}", printable(&shorten(key, 100))))
    }
}

/// The commit point: says which snapshot and journal entries make up the state.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// Counts snapshots. Generation 0 starts from nothing.
    pub generation: u64,
    /// How many entries follow the snapshot.
    pub entries: u64,
}

impl Head {
    pub fn encode(&self) -> Vec<u8> {
        seal(HEAD, [MAGIC, &[VERSION]].concat(), self)
    }

    /// Returns the head, and the format version of the state that it points to.
    pub fn decode(bytes: &[u8]) -> Result<(Self, u8), LoadError> {
        match bytes.strip_prefix(MAGIC).and_then(<[u8]>::first) {
            Some(&version @ 1..=VERSION) => Ok((
                decode(HEAD, unseal(HEAD, bytes, MAGIC.len() + 1)?)?,
                version,
            )),
            Some(&version) if version > VERSION => Err(LoadError::Newer(version)),
            _ => Err(LoadError::damaged(HEAD, "is not one that Croupier wrote")),
        }
    }
}

/// Something that is stored in pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Plan(JobId),
    /// By generation.
    Snapshot(u64),
    /// By generation and number.
    Entry(u64, u64),
}

pub(super) fn journal_prefix(generation: u64) -> String {
    format!("journal/{generation}/")
}

impl Value {
    pub fn prefix(self) -> String {
        match self {
            Self::Plan(job) => format!("plan/{job}/"),
            Self::Snapshot(generation) => format!("snapshot/{generation}/"),
            Self::Entry(generation, number) => format!("{}{number}/", journal_prefix(generation)),
        }
    }

    pub fn key(self, page: usize) -> String {
        format!("{}{page}", self.prefix())
    }

    /// The value that `key` is a page of.
    pub fn of_key(key: &str) -> Option<Self> {
        let (prefix, page) = key.rsplit_once('/')?;
        let value = match prefix.split('/').collect::<Vec<_>>()[..] {
            ["plan", job] => Self::Plan(job.parse().ok()?),
            ["snapshot", generation] => Self::Snapshot(generation.parse().ok()?),
            ["journal", generation, number] => {
                Self::Entry(generation.parse().ok()?, number.parse().ok()?)
            }
            _ => return None,
        };
        (value.key(page.parse().ok()?) == key).then_some(value)
    }

    pub fn seal(self, content: &impl Serialize) -> Vec<u8> {
        seal(&self.prefix(), Vec::new(), content)
    }

    /// Joins and verifies the pages. Also returns how many bytes they hold.
    pub fn read<T: DeserializeOwned>(self, contents: &Contents) -> Result<(T, usize), LoadError> {
        let bytes = self.read_encoded(contents)?;
        Ok((
            decode(&self.prefix(), &bytes)?,
            bytes.len() + CHECKSUM_BYTES,
        ))
    }

    /// Joins and verifies the pages, and leaves decoding to the caller.
    pub fn read_encoded(self, contents: &Contents) -> Result<Vec<u8>, LoadError> {
        let pages: Vec<_> = (0..)
            .map_while(|page| contents.get(&self.key(page)).map(Vec::as_slice))
            .collect();
        if pages.is_empty() {
            return Err(LoadError::damaged(&self.prefix(), "is missing"));
        }
        let mut bytes = pages.concat();
        bytes.truncate(unseal(&self.prefix(), &bytes, 0)?.len());
        Ok(bytes)
    }
}

/// Covers the value's name as well as its bytes, so that a value under the wrong key is noticed.
fn checksum(name: &str, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name.as_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

fn seal(name: &str, header: Vec<u8>, content: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(content, header).expect("numbers and text always encode");
    bytes.extend(checksum(name, &bytes));
    bytes
}

fn unseal<'a>(name: &str, bytes: &'a [u8], header_bytes: usize) -> Result<&'a [u8], LoadError> {
    let sealed = bytes
        .split_last_chunk()
        .filter(|(sealed, stored)| checksum(name, sealed) == **stored);
    let encoded = sealed.and_then(|(sealed, _)| sealed.get(header_bytes..));
    encoded.ok_or_else(|| LoadError::damaged(name, "fails its checksum"))
}

fn decode<T: DeserializeOwned>(name: &str, encoded: &[u8]) -> Result<T, LoadError> {
    match postcard::take_from_bytes(encoded) {
        Ok((content, [])) => Ok(content),
        _ => Err(LoadError::damaged(name, "cannot be decoded")),
    }
}

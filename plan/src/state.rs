//! The envelope of a Loader's saved progress: its kind, a body and a checksum.

use croupier_proto::Error;

/// Which kind of Loader saved a state. Each kind refuses the other's states.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A Loader that reads a data set's records as they are.
    Pass,
    /// A Loader that mixes, packs or has a budget.
    Mix,
}

impl Kind {
    fn magic(self) -> &'static [u8] {
        match self {
            Self::Pass => b"CRPL",
            Self::Mix => b"CRPM",
        }
    }

    /// The error for loading a state of this kind into a Loader of the other kind.
    pub fn refusal(self) -> Error {
        Error::DatasetMismatch(match self {
            Self::Pass => "the state is of a Loader that has no Mix, pack= or Budget".to_owned(),
            Self::Mix => "the state is of a Loader that has a Mix, pack= or a Budget".to_owned(),
        })
    }
}

pub(crate) fn seal(kind: Kind, body: &[u8]) -> Vec<u8> {
    [kind.magic(), body, &crc32fast::hash(body).to_le_bytes()].concat()
}

/// The body of a state of this kind, or `None` if the bytes have no envelope.
pub(crate) fn unseal(kind: Kind, bytes: &[u8]) -> Result<Option<&[u8]>, Error> {
    let mut kinds = [Kind::Pass, Kind::Mix].into_iter();
    let Some(found) = kinds.find(|found| bytes.starts_with(found.magic())) else {
        return Ok(None);
    };
    if found != kind {
        return Err(found.refusal());
    }
    let sealed = &bytes[kind.magic().len()..];
    match sealed.split_last_chunk() {
        Some((body, sum)) if crc32fast::hash(body) == u32::from_le_bytes(*sum) => Ok(Some(body)),
        _ => Err(damaged_state()),
    }
}

pub(crate) fn damaged_state() -> Error {
    Error::InvalidArgument("the state is cut or damaged; use another checkpoint".to_owned())
}

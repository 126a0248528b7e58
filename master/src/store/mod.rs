//! Where a master keeps its state: ordered keys, atomic writes and one leader at a time.

mod embedded;
mod etcd;
mod stall;
mod volatile;

use std::collections::BTreeMap;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::embedded::Embedded;
pub use self::etcd::{Etcd, EtcdOptions};
pub(crate) use self::stall::Stall;
pub use self::stall::Stalls;
pub use self::volatile::Volatile;

/// The most bytes of values in one [`Write`]. It leaves room under etcd's 1.5 MiB.
pub const MAX_WRITE_BYTES: usize = 1 << 20;
/// The most operations in one [`Write`]. It leaves room under etcd's 128.
pub const MAX_WRITE_OPS: usize = 100;

/// Everything in a store. Keys are ASCII, and never hold a user's text.
pub type Contents = BTreeMap<String, Vec<u8>>;

/// Operations that take effect together or not at all. No two of them touch the same key.
pub type Write = Vec<Op>;

/// One step of a [`Write`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Sets a key to a value.
    Put(String, Vec<u8>),
    /// Removes every key that starts with this text.
    DeletePrefix(String),
}

/// Why a store can no longer be used.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The term is over. A write that ends this way may have taken effect, but not after the
    /// next leader loaded the state.
    #[error("{0}")]
    TermEnded(String),
    /// Waiting will not help, so the master exits. The text says what to do.
    #[error("{0}")]
    Fatal(String),
}

/// A place for state, which grants the right to lead.
#[async_trait]
pub trait Backend: Send {
    /// Waits until this master leads. Meanwhile `leader` holds the address of the master that
    /// does, if that is known. Dropping the future gives up the wait.
    async fn lead(
        &mut self,
        leader: &watch::Sender<Option<String>>,
    ) -> Result<Box<dyn Store>, StoreError>;

    /// Follows the faults that this backend and its stores wait out.
    fn stalls(&self) -> Stalls {
        Stalls::default()
    }
}

/// The state, for one term of leadership.
#[async_trait]
pub trait Store: Send {
    /// Reads all keys, as of one moment.
    async fn load(&mut self) -> Result<Contents, StoreError>;

    /// Returns once `write` is durable and has taken effect exactly once. Waits out temporary
    /// faults for as long as the term lasts. An empty write stores nothing, but confirms that no
    /// other master has taken over.
    async fn write(&mut self, write: Write) -> Result<(), StoreError>;

    /// Whether this master is sure that it still leads. Asked before every answer, so it must not
    /// use the network.
    fn is_leading(&self) -> bool;

    /// Cancelled when the term ends.
    fn ended(&self) -> CancellationToken;

    /// Lets another master lead at once. Returns within a few seconds whatever happens.
    async fn resign(self: Box<Self>);
}

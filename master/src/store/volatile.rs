//! A store that keeps nothing, for a master whose jobs need not outlive it.

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Backend, Contents, Store, StoreError, Write};

/// A store that discards writes. Its master leads for one endless term, so nothing is read back.
#[derive(Default)]
pub struct Volatile;

#[async_trait]
impl Backend for Volatile {
    async fn lead(
        &mut self,
        _: &watch::Sender<Option<String>>,
    ) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl Store for Volatile {
    async fn load(&mut self) -> Result<Contents, StoreError> {
        Ok(Contents::new())
    }

    async fn write(&mut self, _: Write) -> Result<(), StoreError> {
        Ok(())
    }

    fn is_leading(&self) -> bool {
        true
    }

    fn ended(&self) -> CancellationToken {
        CancellationToken::new()
    }

    async fn resign(self: Box<Self>) {}
}

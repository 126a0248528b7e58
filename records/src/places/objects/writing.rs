//! What a folder of outputs asks of a store.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::client::Store;
use super::{Objects, Url};
use crate::error::{Error, Result};
use crate::places::output_folder::Entry;
use crate::places::patience::Waiter;

/// Each part must arrive within a request's timeout, also while many workers share a network.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 2;

impl Objects {
    /// All that lies directly in a folder.
    pub fn entries_in(&self, folder: &str, waiter: &Waiter) -> Result<Vec<Entry>> {
        let url = Url::parse(folder)?;
        let prefix = format!("{}/", url.key).trim_start_matches('/').to_owned();
        let (bucket, mut entries) = (self.bucket(&url, waiter)?, Vec::new());
        for page in bucket.pages(&prefix, true) {
            let page = page?;
            let objects = page.objects.into_iter().map(|it| (it.key, it.size));
            for (key, size) in objects.chain(page.folders.into_iter().map(|key| (key, 0))) {
                let name = key.strip_prefix(&prefix).filter(|name| !name.is_empty());
                let name = name.map(str::to_owned);
                entries.extend(name.map(|name| Entry { name, size }));
            }
        }
        Ok(entries)
    }

    /// `None` if there is no such object.
    pub fn read_whole(&self, location: &str, waiter: &Waiter) -> Result<Option<Vec<u8>>> {
        self.ask(location, waiter, |store, path| async move {
            let Some(object) = if_found(store.get(&path).await)? else {
                return Ok(None);
            };
            Ok(Some(object.bytes().await?.into()))
        })
    }

    /// Returns false if the object exists, or is being made, and may not be replaced.
    pub fn put(
        &self,
        location: &str,
        bytes: &[u8],
        replace: bool,
        waiter: &Waiter,
    ) -> Result<bool> {
        let bytes = Bytes::copy_from_slice(bytes);
        self.ask(location, waiter, move |store, path| {
            let mode = match replace {
                true => PutMode::Overwrite,
                false => PutMode::Create,
            };
            let payload = bytes.clone().into();
            async move {
                match store.put_opts(&path, payload, mode.into()).await {
                    Err(object_store::Error::AlreadyExists { .. }) if !replace => Ok(false),
                    outcome => outcome.map(|_| true),
                }
            }
        })
    }

    pub fn upload(&self, file: File, location: &str, waiter: &Waiter) -> Result<()> {
        let file = Arc::new(file);
        self.ask(location, waiter, move |store, path| {
            let file = file.clone();
            let upload = async move {
                let mut file = tokio::fs::File::from_std(file.try_clone()?);
                file.rewind().await?;
                let mut writer = BufWriter::with_capacity(store, path, PART_BYTES)
                    .with_max_concurrency(PARTS_AT_ONCE);
                if let Err(error) = tokio::io::copy(&mut file, &mut writer).await {
                    writer.abort().await.ok();
                    return Err(error);
                }
                writer.shutdown().await
            };
            async move {
                upload.await.map_err(|error| {
                    let generic = |error: std::io::Error| object_store::Error::Generic {
                        store: "upload",
                        source: error.into(),
                    };
                    error.downcast().unwrap_or_else(generic)
                })
            }
        })
    }

    /// Copies an object within its bucket. Returns false if there is no such object.
    pub fn copy(&self, from: &str, to: &str, waiter: &Waiter) -> Result<bool> {
        let target = Url::parse(to)?.path()?;
        let copied = self.ask(from, waiter, move |store, path| {
            let target = target.clone();
            async move {
                let copied = store.copy(&path, &target).await;
                // Some stores call a missing source a bad request.
                match copied.is_err() && if_found(store.head(&path).await)?.is_none() {
                    true => Ok(None),
                    false => copied.map(Some),
                }
            }
        });
        Ok(copied?.is_some())
    }

    pub fn delete(&self, location: &str, waiter: &Waiter) -> Result<()> {
        self.ask(location, waiter, |store, path| async move {
            if_found(store.delete(&path).await).map(drop)
        })
    }

    /// Makes a request about one object, and waits out an outage.
    fn ask<T, F>(
        &self,
        location: &str,
        waiter: &Waiter,
        request: impl Fn(Arc<dyn Store>, Path) -> F + Clone + Send + Sync + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send,
    {
        let url = Url::parse(location)?;
        let (path, bucket) = (url.path()?, self.bucket(&url, waiter)?);
        waiter.wait_out(|| {
            let (client, path, request) = (bucket.client.clone(), path.clone(), request.clone());
            let send = move |store| request(store, path.clone());
            (bucket.executor).run(async move { client.request(send).await })
        })
    }
}

fn if_found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

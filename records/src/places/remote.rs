//! Blocking, ranged reads of a file across a network, whichever protocol serves it.

use std::ops::Range;
use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

use crate::error::{Error, ErrorKind, Result};
use crate::places::patience::Waiter;
use crate::places::source::Source;

/// A longer read is split into ranges of this size, which are fetched eight at a time.
pub(crate) const RANGE_BYTES: u64 = 2 << 20;
const CONCURRENT_RANGES: usize = 8;
/// The most gathered requests in flight, for all files together. Each takes a socket, and a process
/// is often allowed only 1,024.
const CONCURRENT_GATHERED: usize = 128;

/// Why a file is opened.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// For listing or indexing: no index checks the bytes, and requests wait out an outage.
    Indexing,
    Reading,
}

#[derive(Clone)]
pub(crate) struct About {
    pub size: u64,
    /// `None` if the server does not tell versions apart.
    pub version: Option<String>,
}

/// A range's bytes, and the version that they are of.
pub(crate) struct Fetched {
    pub bytes: Vec<Bytes>,
    pub version: Option<String>,
}

#[async_trait]
pub(crate) trait RemoteFile: Send + Sync {
    /// The size and version of the file, which is expected to have `size` bytes.
    async fn about(&self, size: u64) -> Result<About>;

    /// Gives all of a range that is not empty, and checks that the file still has this size.
    async fn get(&self, size: u64, range: Range<u64>) -> Result<Fetched>;
}

pub(crate) struct Remote {
    pub file: Arc<dyn RemoteFile>,
    pub size: u64,
    pub executor: Arc<Executor>,
    pub waiter: Waiter,
}

impl Remote {
    pub fn about(&self) -> Result<About> {
        self.waiter.wait_out(|| {
            let (file, size) = (self.file.clone(), self.size);
            self.executor.run(async move { file.about(size).await })
        })
    }

    /// Appends a range to `out`, and gives its version if all of it has the same one.
    pub fn download(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<Option<String>> {
        out.reserve_exact((range.end - range.start) as usize);
        let length = out.len();
        self.waiter.wait_out(|| {
            out.truncate(length);
            self.download_once(range.clone(), out)
        })
    }

    fn download_once(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<Option<String>> {
        let (file, size, mut bytes) = (self.file.clone(), self.size, std::mem::take(out));
        let versions;
        (*out, versions) = self.executor.run(async move {
            let starts = range.clone().step_by(RANGE_BYTES as usize);
            let parts = stream::iter(starts)
                .map(|start| file.get(size, start..range.end.min(start + RANGE_BYTES)))
                .buffered(CONCURRENT_RANGES);
            let versions = parts.map_ok(|part| {
                (part.bytes.iter()).for_each(|piece| bytes.extend_from_slice(piece));
                part.version
            });
            let versions: Result<Vec<_>> = versions.try_collect().await;
            Ok((bytes, versions))
        })?;
        let mut versions = versions?;
        versions.dedup();
        Ok(versions.pop().flatten().filter(|_| versions.is_empty()))
    }
}

impl Source for Remote {
    fn size(&self) -> u64 {
        self.size
    }

    fn request_cost(&self) -> usize {
        256 << 10
    }

    fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        self.download(offset..offset + length as u64, out).map(drop)
    }

    fn gathers_records(&self) -> bool {
        true
    }

    fn gather(&mut self, ranges: &[Range<u64>]) -> Option<Result<Vec<Vec<u8>>>> {
        let requests = ranges.iter().cloned().map(|range| {
            let (file, size, sockets) =
                (self.file.clone(), self.size, self.executor.sockets.clone());
            async move {
                let _socket = sockets.acquire().await;
                Ok(file.get(size, range).await?.bytes.concat())
            }
        });
        Some(self.waiter.wait_out(|| {
            let all = stream::iter(requests.clone().collect::<Vec<_>>());
            self.executor
                .run(all.buffered(CONCURRENT_GATHERED).try_collect())
        }))
    }
}

/// Makes `ring` the process's default cryptography, which reqwest uses, unless one is set already.
pub(crate) fn choose_cryptography() {
    #[allow(deprecated, reason = "the alternative, aws-lc, needs cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The threads that requests run on. Unlike a bare runtime, it may be dropped in async code.
pub(crate) struct Executor {
    handle: Handle,
    runtime: Option<Runtime>,
    sockets: Arc<Semaphore>,
}

impl Executor {
    pub fn start() -> Result<Executor> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.min(4))
            .thread_name("croupier-objects")
            .enable_all()
            .build()
            .map_err(Error::io)?;
        Ok(Executor {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            sockets: Arc::new(Semaphore::new(CONCURRENT_GATHERED)),
        })
    }

    /// Unlike `block_on`, this works whichever runtime the calling thread belongs to.
    pub fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.handle
            .spawn(async move { reply.send(request.await).is_ok() });
        answer.recv().unwrap_or_else(|_| {
            let message = "the request could not be made; check the store's environment variables";
            Err(Error::new(ErrorKind::Refused, message))
        })
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

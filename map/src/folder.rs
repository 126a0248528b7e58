//! The operations that `map` needs from an output folder.

use croupier_plan::storage_error;
use croupier_proto::Error;
use croupier_records::{Entry, OutputFolder, ParquetSummary};

/// Each call is one step, and a process may die or freeze between any two. The calls are `async` so
/// that the simulator can do that. A real folder's calls block.
#[allow(async_fn_in_trait)]
pub trait Folder {
    /// The folder's path or URL, for messages.
    fn location(&self) -> &str;

    /// The entries directly in the subfolder `folder`.
    async fn list(&self, folder: &str) -> Result<Vec<Entry>, Error>;

    /// A small file's content, if it exists.
    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error>;

    /// Returns false if a file exists that may not be replaced.
    async fn write(&self, name: &str, bytes: &[u8], replace: bool) -> Result<bool, Error>;

    /// Need not be atomic: a rename may copy and then remove. Returns false if `from` is missing.
    async fn rename(&self, from: &str, to: &str) -> Result<bool, Error>;

    /// A missing file is no error.
    async fn remove(&self, name: &str) -> Result<(), Error>;

    /// The footers of Parquet files, with `None` for those that are gone.
    async fn summaries(&self, files: &[Entry]) -> Result<Vec<Option<ParquetSummary>>, Error>;

    /// Writes `proposal` unless the file exists, and returns the content that was written first.
    async fn agree(&self, name: &str, proposal: &[u8]) -> Result<Vec<u8>, Error> {
        loop {
            if self.write(name, proposal, false).await? {
                return Ok(proposal.to_vec());
            }
            if let Some(first) = self.read(name).await? {
                return Ok(first);
            }
        }
    }
}

impl Folder for OutputFolder {
    fn location(&self) -> &str {
        self.location()
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>, Error> {
        self.list(folder).map_err(storage_error)
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.read(name).map_err(storage_error)
    }

    async fn write(&self, name: &str, bytes: &[u8], replace: bool) -> Result<bool, Error> {
        self.write(name, bytes, replace).map_err(storage_error)
    }

    async fn rename(&self, from: &str, to: &str) -> Result<bool, Error> {
        self.rename(from, to).map_err(storage_error)
    }

    async fn remove(&self, name: &str) -> Result<(), Error> {
        self.remove(name).map_err(storage_error)
    }

    async fn summaries(&self, files: &[Entry]) -> Result<Vec<Option<ParquetSummary>>, Error> {
        self.summaries(files).map_err(storage_error)
    }
}

//! A folder that is written to, on disk or in an object store.
//!
//! Names are relative to the folder. Each change is durable when its call returns, and no reader
//! sees half of it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::formats::ParquetSummary;
use crate::listing::pattern::{anchor, is_url};
use crate::parallel::in_parallel;
use crate::places::disk::DiskFile;
use crate::places::objects::{Objects, check_url, is_in_object_store};
use crate::places::patience::{Patience, Waiter};
use crate::places::roots::Roots;

/// A file, or a folder if its name ends with a slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The name within its folder.
    pub name: String,
    /// In bytes.
    pub size: u64,
}

/// A folder for outputs. Its methods block, and wait out an outage of a store.
pub struct OutputFolder {
    location: String,
    /// `None` on disk.
    store: Option<(Objects, Waiter)>,
    patience: Arc<Patience>,
}

impl OutputFolder {
    /// Checks the location. The folder is not created until something is written.
    pub fn new(location: &str) -> Result<Self, Error> {
        let location = anchor(location)?.trim_end_matches('/').to_owned();
        if is_url(&location) && !is_in_object_store(&location) {
            let message = "outputs cannot be written there; use s3://, gs://, az:// or a path";
            return Err(Error::invalid(message).in_file(location));
        }
        let (mut store, patience) = (None, Arc::default());
        if is_url(&location) {
            check_url(&location).map_err(|error| error.in_file(&location))?;
            store = Some((Objects::default(), Waiter::new(&patience, &location)));
        }
        Ok(Self {
            location,
            store,
            patience,
        })
    }

    /// Makes calls give up at an outage, now and from now on.
    pub fn stop_waiting(&self) {
        self.patience.stop();
    }

    /// An absolute path or a URL, without a slash at its end.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The entries of the subfolder `folder`, or of this folder for `""`. Empty if it is missing.
    pub fn list(&self, folder: &str) -> Result<Vec<Entry>, Error> {
        let on_disk = |path: &Path| {
            let mut entries = Vec::new();
            for entry in if_found(path.read_dir())?.into_iter().flatten() {
                let entry = entry?;
                if let Some(metadata) = if_found(fs::metadata(entry.path()))? {
                    let slash = if metadata.is_dir() { "/" } else { "" };
                    entries.push(Entry {
                        name: format!("{}{slash}", entry.file_name().display()),
                        size: metadata.len(),
                    });
                }
            }
            Ok(entries)
        };
        self.at(folder, on_disk, Objects::entries_in)
    }

    /// A small file's content, if it exists.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.at(name, |path| if_found(fs::read(path)), Objects::read_whole)
    }

    /// Writes a small file. Returns false if one exists that may not be replaced.
    pub fn write(&self, name: &str, bytes: &[u8], replace: bool) -> Result<bool, Error> {
        let on_disk = |path: &Path| {
            let mut file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(made_parent(path)?)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            let named = match replace {
                true => file.persist(path),
                false => file.persist_noclobber(path),
            };
            match named.map_err(|failure| failure.error) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                named => named.and_then(|_| sync_parent(path)).map(|()| true),
            }
        };
        self.at(name, on_disk, |objects, location, waiter| {
            objects.put(location, bytes, replace, waiter)
        })
    }

    /// Creates an empty file for [`store`](Self::store) to publish as `name`. On disk the file has
    /// that name from the start. For an object store it is an unnamed temporary file.
    pub fn create(&self, name: &str) -> Result<File, Error> {
        let on_disk = |path: &Path| made_parent(path).and_then(|_| File::create_new(path));
        self.at(name, on_disk, |_, _, _| {
            tempfile::tempfile().map_err(|it| Error::io(it).in_file(std::env::temp_dir().display()))
        })
    }

    /// Makes a file from [`create`](Self::create) durable.
    pub fn store(&self, name: &str, file: &File) -> Result<(), Error> {
        let on_disk = |path: &Path| file.sync_all().and_then(|()| sync_parent(path));
        self.at(name, on_disk, |objects, location, waiter| {
            objects.upload(file.try_clone().map_err(Error::io)?, location, waiter)
        })
    }

    /// Returns false if `from` is missing. In a store the file has both names for a while.
    pub fn rename(&self, from: &str, to: &str) -> Result<bool, Error> {
        let target = self.location_of(to);
        let on_disk = |path: &Path| {
            made_parent(target.as_ref())?;
            let renamed = if_found(fs::rename(path, &target))?;
            sync_parent(target.as_ref()).map(|()| renamed.is_some())
        };
        self.at(from, on_disk, |objects, location, waiter| {
            let is_copied = objects.copy(location, &target, waiter)?;
            objects.delete(location, waiter).map(|()| is_copied)
        })
    }

    /// A missing file is no error.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let on_disk =
            |path: &Path| if_found(fs::remove_file(path))?.map_or(Ok(()), |()| sync_parent(path));
        self.at(name, on_disk, Objects::delete)
    }

    /// The footers of Parquet files, with `None` for those that are gone.
    pub fn summaries(&self, files: &[Entry]) -> Result<Vec<Option<ParquetSummary>>, Error> {
        in_parallel(files, |file| {
            let location = self.location_of(&file.name);
            let read = match &self.store {
                None => DiskFile::open(&Roots::default(), &location)
                    .and_then(|mut source| ParquetSummary::read(&mut source)),
                Some((objects, waiter)) => (objects.open(&location, file.size, waiter))
                    .and_then(|mut source| ParquetSummary::read(&mut source)),
            };
            let is_gone = |error: &Error| {
                let (folder, name) = file.name.rsplit_once('/').unwrap_or(("", &file.name));
                let lacks = |entries: Vec<Entry>| entries.iter().all(|it| it.name != name);
                error.kind() == ErrorKind::Unopenable && self.list(folder).is_ok_and(lacks)
            };
            match read {
                Err(error) if is_gone(&error) => Ok(None),
                read => read.map(Some).map_err(|error| error.in_file(&location)),
            }
        })
    }

    fn location_of(&self, name: &str) -> String {
        let location = format!("{}/{name}", self.location);
        location.trim_end_matches('/').to_owned()
    }

    fn at<T>(
        &self,
        name: &str,
        on_disk: impl FnOnce(&Path) -> io::Result<T>,
        in_store: impl FnOnce(&Objects, &str, &Waiter) -> Result<T>,
    ) -> Result<T> {
        let location = self.location_of(name);
        let outcome = match &self.store {
            None => on_disk(location.as_ref()).map_err(Error::io),
            Some((objects, waiter)) => in_store(objects, &location, waiter),
        };
        outcome.map_err(|error| error.in_file(&location))
    }
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn made_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

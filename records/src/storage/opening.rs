//! Opens and describes a file, wherever it is kept.

use std::path::Path;

use super::Storage;
use crate::error::{Error, ErrorKind, Result};
use crate::formats::{File, Kept};
use crate::indexes::index::Listed;
use crate::listing::found::Found;
use crate::listing::pattern::is_url;
use crate::places::disk::{self, DiskFile};
use crate::places::patience::Waiter;
use crate::places::remote::Purpose;
use crate::places::source::Source;
use crate::places::web::{Alias, is_web};

impl Storage {
    /// Whether the file exists, and may be read from here.
    pub fn can_open(&self, location: &str) -> bool {
        if is_web(location) {
            return self.web.can_open(location);
        }
        if is_url(location) {
            self.data_cache.forget_versions();
            return self.describe_for(Purpose::Reading, location).is_ok();
        }
        DiskFile::open(&self.roots, location).is_ok()
    }

    /// Opens a file to index it.
    pub(super) fn open(&self, location: &str, size: u64) -> Result<Box<dyn Source>> {
        self.open_for(Purpose::Indexing, location, size)
    }

    pub(super) fn open_for(
        &self,
        purpose: Purpose,
        location: &str,
        size: u64,
    ) -> Result<Box<dyn Source>> {
        self.data_cache.check()?;
        if is_url(location) {
            if purpose == Purpose::Indexing {
                // The file was listed, if only by another rank, so its host is not mistyped.
                self.patience.note_reached(location);
            }
            let waiter = &self.waiter(purpose, location);
            let remote = if is_web(location) {
                self.web.open(location, size, waiter)?
            } else {
                self.roots.check_url(location)?;
                self.objects.open(location, size, waiter)?
            };
            return Ok(self.data_cache.around(location, remote, purpose));
        }
        let file = DiskFile::open(&self.roots, location)?;
        crate::places::source::check_size(file.size(), size)?;
        Ok(Box::new(file))
    }

    /// Describes one file, and gives the identity that all its names share.
    pub(super) fn describe(&self, location: &str) -> Result<(std::ffi::OsString, Listed)> {
        self.data_cache.forget_versions();
        self.describe_for(Purpose::Indexing, location)
    }

    fn describe_for(
        &self,
        purpose: Purpose,
        location: &str,
    ) -> Result<(std::ffi::OsString, Listed)> {
        let identified = |file: Listed| (file.location.clone().into(), file);
        let waiter = &self.waiter(purpose, location);
        let described = if is_web(location) {
            self.web.describe(location, waiter).map(identified)
        } else if is_url(location) {
            (self.roots.check_url(location))
                .and_then(|()| self.objects.describe(location, waiter))
                .map(identified)
        } else {
            disk::describe(&self.roots, location).map(|(real, file)| (real.into(), file))
        };
        described.map_err(|error| error.in_file(location))
    }

    /// Adds what a URL names.
    pub(super) fn find_remote(&self, pattern: &str, found: &mut Found) -> Result<()> {
        self.data_cache.forget_versions();
        let waiter = &self.waiter(Purpose::Indexing, pattern);
        if is_web(pattern) {
            return self.web.find(pattern, found, waiter);
        }
        self.objects.find(&self.roots, pattern, found, waiter)
    }

    /// All or some of the names in a folder, hidden ones too.
    pub(super) fn some_names_in(&self, folder: &str) -> Result<Vec<String>> {
        let waiter = &self.waiter(Purpose::Indexing, folder);
        if is_web(folder) {
            return self.web.some_names_in(folder, waiter);
        }
        if is_url(folder) {
            self.roots.check_url(folder)?;
            return self.objects.some_names_in(folder, waiter);
        }
        let entries = self.roots.resolve(Path::new(folder))?.read_dir();
        let entries = entries.map_err(Error::io)?.flatten().take(1000);
        Ok(entries
            .map(|entry| entry.file_name().display().to_string())
            .collect())
    }

    fn waiter(&self, purpose: Purpose, location: &str) -> Waiter {
        match purpose {
            Purpose::Indexing => Waiter::new(&self.patience, location),
            Purpose::Reading => Waiter::default(),
        }
    }

    /// A file to index.
    pub(super) fn file<'a>(&'a self, location: &'a str, size: u64) -> impl File + 'a {
        self.file_for(Purpose::Indexing, location, size)
    }

    pub(super) fn file_for<'a>(
        &'a self,
        purpose: Purpose,
        location: &'a str,
        size: u64,
    ) -> impl File + 'a {
        StoredFile {
            storage: self,
            purpose,
            location,
            alias: Alias::of(location),
            size,
        }
    }
}

struct StoredFile<'a> {
    storage: &'a Storage,
    purpose: Purpose,
    location: &'a str,
    alias: Option<Alias<'a>>,
    size: u64,
}

impl File for StoredFile<'_> {
    fn location(&self) -> &str {
        (self.alias.as_ref()).map_or(self.location, |alias| &alias.name)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn open(&self) -> Result<Box<dyn Source>> {
        self.storage
            .open_for(self.purpose, self.location, self.size)
    }

    fn open_other(&self, location: &str) -> Result<Option<Box<dyn Source>>> {
        let (storage, purpose) = (self.storage, self.purpose);
        let location =
            (self.alias.as_ref()).map_or(location.to_owned(), |alias| alias.locate(location));
        match storage.describe_for(purpose, &location) {
            Err(error) if error.kind() == ErrorKind::Unopenable => Ok(None),
            described => storage
                .open_for(purpose, &location, described?.1.size)
                .map(Some),
        }
    }

    fn kept(&self) -> &Kept {
        &self.storage.kept
    }
}

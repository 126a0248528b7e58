//! Opens and describes a file, wherever it is kept.

use super::Storage;
use crate::disk::{self, DiskFile};
use crate::error::{ErrorKind, Result};
use crate::formats::{File, Kept};
use crate::found::Found;
use crate::index::Listed;
use crate::pattern::is_url;
use crate::source::Source;

impl Storage {
    /// Whether the file exists, and may be read from here.
    pub fn can_open(&self, location: &str) -> bool {
        if is_url(location) {
            return self.describe(location).is_ok();
        }
        DiskFile::open(&self.roots, location).is_ok()
    }

    pub(super) fn open(&self, location: &str, size: u64) -> Result<Box<dyn Source>> {
        if is_url(location) {
            self.roots.check_url(location)?;
            return self.objects.open(location, size);
        }
        let file = DiskFile::open(&self.roots, location)?;
        crate::source::check_size(file.size(), size)?;
        Ok(Box::new(file))
    }

    /// Describes one file, and gives the identity that all its names share.
    pub(super) fn describe(&self, location: &str) -> Result<(std::ffi::OsString, Listed)> {
        let described = if is_url(location) {
            (self.roots.check_url(location))
                .and_then(|()| self.objects.describe(location))
                .map(|file| (file.location.clone().into(), file))
        } else {
            disk::describe(&self.roots, location).map(|(real, file)| (real.into(), file))
        };
        described.map_err(|error| error.in_file(location))
    }

    /// Adds what a URL names.
    pub(super) fn find_remote(&self, pattern: &str, found: &mut Found) -> Result<()> {
        self.objects.find(&self.roots, pattern, found)
    }

    pub(super) fn file<'a>(&'a self, location: &'a str, size: u64) -> impl File + 'a {
        StoredFile {
            storage: self,
            location,
            size,
        }
    }
}

struct StoredFile<'a> {
    storage: &'a Storage,
    location: &'a str,
    size: u64,
}

impl File for StoredFile<'_> {
    fn location(&self) -> &str {
        self.location
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn open(&self) -> Result<Box<dyn Source>> {
        self.storage.open(self.location, self.size)
    }

    fn open_other(&self, location: &str) -> Result<Option<Box<dyn Source>>> {
        match self.storage.describe(location) {
            Err(error) if error.kind() == ErrorKind::Unopenable => Ok(None),
            described => self.storage.open(location, described?.1.size).map(Some),
        }
    }

    fn kept(&self) -> &Kept {
        &self.storage.kept
    }
}

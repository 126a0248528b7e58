//! Object stores, which this build refuses.

use crate::error::{Error, Result};
use crate::found::Found;
use crate::index::Listed;
use crate::source::Source;

#[derive(Default)]
pub(crate) struct Objects;

fn refused<T>() -> Result<T> {
    Err(Error::invalid("URLs are not supported; use a local path"))
}

pub(crate) fn check_url(_: &str) -> Result<()> {
    refused()
}

impl Objects {
    pub fn open(&self, _: &str, _: u64) -> Result<Box<dyn Source>> {
        refused()
    }

    pub fn describe(&self, _: &str) -> Result<Listed> {
        refused()
    }

    pub fn find(&self, _: &str, _: &mut Found) -> Result<()> {
        refused()
    }
}

//! Chooses a file's format.

use std::io::Read;

use super::{FORMATS, Format, Layout, named, names, paddle};
use crate::error::{Error, Result};
use crate::options::ReadOptions;
use crate::packing::Packing;

/// How much of a file's start [`choose`] wants. A gzip header can hold a long name.
pub(super) const HEAD_BYTES: usize = 4096;

/// Chooses by what was asked for, then by content, then by the name's ending.
pub(super) fn choose(
    location: &str,
    head: &[u8],
    asked: Option<&str>,
    options: &ReadOptions,
) -> Result<Layout> {
    let by_name = by_extension(location);
    let asked = match (asked, by_name) {
        (Some(asked), Some(finer)) if finer.refines == Some(asked) => Some(finer),
        _ => asked.map(named).transpose()?,
    };
    let layout = |format, packing| {
        Ok(Layout {
            format,
            packing,
            options: options.clone(),
        })
    };
    if let Some(format) = by_content(head, asked)? {
        return layout(format, None);
    }

    let packing = Packing::suggested_by(head);
    let mut empty = head.is_empty();
    if let Some(packing) = packing {
        let mut inner = Vec::new();
        let outcome = packing.decoder(head).take(16).read_to_end(&mut inner);
        if let Some(format) = by_content(&inner, asked)? {
            return layout(format, Some(packing));
        }
        empty = matches!(outcome, Ok(0));
    }
    // Only gzip's signature is proof enough by itself.
    let packing = packing.filter(|packing| empty || *packing == Packing::Gzip);
    match asked.or(by_name) {
        Some(format) => layout(format, packing),
        None if empty => layout(&paddle::FORMAT, packing),
        None => Err(Error::invalid(format!(
            "not the start of a record file that Croupier knows; leave the file out, \
             or give its format with --format ({})",
            names()
        ))
        .at(0)),
    }
}

fn by_content(head: &[u8], asked: Option<&'static Format>) -> Result<Option<&'static Format>> {
    let mut candidates = asked.into_iter().chain(FORMATS);
    match (candidates.find(|format| (format.signature)(head)), asked) {
        (Some(found), Some(asked)) if found.name != asked.name => Err(Error::invalid(format!(
            "its content is {}, not {}; leave out the file or --format",
            found.name, asked.name
        ))
        .at(0)),
        (found, _) => Ok(found),
    }
}

fn by_extension(location: &str) -> Option<&'static Format> {
    let name = location.to_ascii_lowercase();
    let (stem, extension) = name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?;
    // These lie beside data, and must not join it unnoticed.
    if matches!(stem.rsplit('/').next(), Some("readme" | "license")) {
        return None;
    }
    FORMATS
        .iter()
        .find(|format| format.extensions.contains(&extension))
}

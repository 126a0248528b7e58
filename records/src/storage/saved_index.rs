//! A data set's files and their indexes, saved in one file that then serves as the data set.

use std::collections::{BTreeMap, HashSet};
use std::fs::Permissions;
use std::io::BufWriter;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{FileOrder, Listing, Storage};
use crate::error::{Error, ErrorKind, Result};
use crate::formats::options::ReadOptions;
use crate::indexes::check::check_index;
use crate::indexes::codec::{Flaw, MAX_NOTES, MAX_TEXTS_BYTES, SAVED_MAGIC, Saved, SavedFile};
use crate::indexes::index::{FileIndex, Listed};
use crate::listing::pattern::{anchor, as_text, is_url, without_query};
use crate::parallel::in_parallel;
use crate::places::source::Sequential;

/// Folders and wildcards pass over names that end so, with a warning.
const EXTENSION: &str = ".index";
/// How many files have their sizes checked at the start. Reading checks every file.
const LOCAL_SAMPLES: usize = 10_000;
const REMOTE_SAMPLES: usize = 16;
const INDEX_AGAIN: &str = "index the data again with `croupier index`";

/// What a data set's patterns name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    /// The files, each once. Those of a saved index have no version, so they are never cached.
    pub files: Vec<Listed>,
    /// What the user should know about the files.
    pub warnings: Vec<String>,
    /// Each file's index, if the pattern is a saved index.
    pub saved: Option<Vec<Arc<FileIndex>>>,
}

impl Storage {
    /// Opens a saved index, or else lists files as [`list_as`](Self::list_as) does.
    pub fn catalog(
        &self,
        patterns: &[String],
        order: Option<FileOrder>,
        format: Option<&str>,
    ) -> Result<Catalog, Error> {
        let is_named_so = |name: &&String| without_query(name).ends_with(EXTENSION);
        for pattern in patterns.iter().filter(is_named_so) {
            let location = anchor(pattern.strip_prefix('@').unwrap_or(pattern))?;
            let open = || match self.find_saved(&location)? {
                Some(_) if patterns.len() > 1 => Err(Error::invalid(
                    "a saved index is a whole data set; give it alone, or index all files together",
                )),
                Some(file) => self.open_saved(&file, order, format).map(Some),
                None => Ok(None),
            };
            if let Some(catalog) = open().map_err(|error| error.in_file(&location))? {
                return Ok(catalog);
            }
        }
        let Listing {
            files, warnings, ..
        } = self.list_as(patterns, order.unwrap_or_default(), format)?;
        Ok(Catalog {
            files,
            warnings,
            saved: None,
        })
    }

    /// `None` for a glob, a folder, or another program's file of such a name.
    fn find_saved(&self, location: &str) -> Result<Option<Listed>> {
        let file = match self.describe(location) {
            Ok((_, file)) if file.size > 0 => file,
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            _ => return Ok(None),
        };
        let (mut head, length) = (Vec::new(), file.size.min(SAVED_MAGIC.len() as u64));
        (self.open(&file.location, file.size)?).append(0, length as usize, &mut head)?;
        Ok(SAVED_MAGIC.starts_with(&head).then_some(file))
    }

    fn open_saved(
        &self,
        index: &Listed,
        order: Option<FileOrder>,
        format: Option<&str>,
    ) -> Result<Catalog> {
        let input = Sequential::new(self.open(&index.location, index.size)?);
        let (saved, version) = Saved::read(input).map_err(explain)?;
        check_agreement(&saved, order, format)?;
        let folder = folder_of(without_query(&index.location));
        if folder.len() * saved.files.len() > MAX_TEXTS_BYTES {
            return Err(Error::invalid("its folder's name is too long; move it"));
        }
        let place = |file: SavedFile| {
            let is_whole = file.name.starts_with('/') || is_url(&file.name);
            let checked = match is_whole == file.is_relative {
                true => Err(Error::invalid("its name is impossible")),
                false => check_index(&file.index, file.size),
            };
            checked.map_err(|error| {
                let entry = format!("its entry for {:?}", file.name);
                Error::invalid(format!(
                    "{entry}: {error}; upgrade Croupier, or {INDEX_AGAIN}"
                ))
            })?;
            let listed = Listed {
                location: [if is_whole { "" } else { folder }, &file.name].concat(),
                size: file.size,
                version: String::new(),
            };
            Ok((listed, Arc::new(file.index)))
        };
        let placed = saved.files.into_iter().map(place);
        let (files, mut indexes): (Vec<_>, Vec<_>) = placed.collect::<Result<_>>()?;
        self.check_files(&files)?;
        if version == 1 {
            let asked = as_asked(&saved.format, format)?;
            self.renew_windows(&files, &mut indexes, &asked)?;
        }
        Ok(Catalog {
            files,
            warnings: saved.warnings,
            saved: Some(indexes),
        })
    }

    /// Indexes the token files of a version 1 index again, if the first one now scans differently.
    /// Version 1 knew neither the shape of rows nor some tools' headers. Each scan reads little.
    fn renew_windows(
        &self,
        files: &[Listed],
        indexes: &mut [Arc<FileIndex>],
        asked: &str,
    ) -> Result<()> {
        let has_windows = |number: &usize| {
            let options = ReadOptions::parse(&indexes[*number].format);
            options.is_ok_and(|(_, options)| options.window.is_some())
        };
        let numbers: Vec<_> = (0..files.len()).filter(has_windows).collect();
        let scan = |number: &usize| self.index(&files[*number], Some(asked), &|_| {});
        let Some(first) = numbers.first() else {
            return Ok(());
        };
        let (now, then) = (scan(first)?, &indexes[*first]);
        if (&now.format, &now.chunks) != (&then.format, &then.chunks) {
            for (number, index) in numbers.iter().zip(in_parallel(&numbers, scan)?) {
                indexes[*number] = Arc::new(index);
            }
        }
        Ok(())
    }

    fn check_files(&self, files: &[Listed]) -> Result<()> {
        let names: HashSet<_> = files.iter().map(|file| &file.location).collect();
        let bytes = (files.iter()).try_fold(0_u64, |sum, file| sum.checked_add(file.size));
        if files.is_empty() || names.len() < files.len() || bytes.is_none() {
            let message = format!("its list of files is impossible; {INDEX_AGAIN}");
            return Err(Error::invalid(message));
        }
        let (remote, local): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| is_url(&file.location));
        (remote.iter()).try_for_each(|file| self.roots.check_url(&file.location))?;
        // Under roots, any local name may be a link that leads out.
        let local_samples = match self.roots.contain(Path::new("/")) {
            true => LOCAL_SAMPLES,
            false => usize::MAX,
        };
        for (files, count) in [(local, local_samples), (remote, REMOTE_SAMPLES)] {
            let step = files.len().div_ceil(count).max(1);
            let samples: Vec<_> = files.into_iter().step_by(step).collect();
            in_parallel(&samples, |file| self.check_size(file))?;
        }
        Ok(())
    }

    fn check_size(&self, file: &Listed) -> Result<()> {
        let Listed { location, size, .. } = file;
        let sign = match self.describe(location) {
            Ok((_, now)) if now.size == *size => return Ok(()),
            Ok((_, now)) => format!("{location} has {} bytes in place of {size}", now.size),
            Err(error) if error.kind() == ErrorKind::Unopenable => error.to_string(),
            Err(error) => return Err(error),
        };
        let message = format!(
            "the data changed after it was indexed ({sign}); put it back, or {INDEX_AGAIN}"
        );
        Err(Error::new(ErrorKind::Damaged, message))
    }
}

/// The options that an index was `saved` with, under the format's name that is asked for `now`.
fn as_asked(saved: &str, now: Option<&str>) -> Result<String> {
    let (name, options) = ReadOptions::parse(saved)?;
    let (new_name, new) = ReadOptions::parse(now.unwrap_or_default())?;
    let window = options.window.or(new.window);
    let options = ReadOptions { window, ..options };
    Ok(options.after(if new_name.is_empty() { name } else { new_name }))
}

fn explain(flaw: Flaw) -> Error {
    match flaw {
        Flaw::Io(error) => error.downcast().unwrap_or_else(Error::io),
        Flaw::Newer(version) => Error::invalid(format!(
            "this index has version {version}; upgrade Croupier, or {INDEX_AGAIN}"
        )),
        Flaw::Damaged { offset, cause } => {
            let message = format!("this index is damaged: {cause}; {INDEX_AGAIN}");
            Error::new(ErrorKind::Damaged, message).at(offset)
        }
    }
}

/// Refuses an order, format or option that the index was not saved with, unless the indexes of all
/// its files have that setting.
fn check_agreement(saved: &Saved, order: Option<FileOrder>, format: Option<&str>) -> Result<()> {
    let contradiction = |what: &str, asked: &str, had: Option<&str>| {
        let had = had.map_or(format!("without {what}"), |had| {
            format!("with {what} {had}")
        });
        Err(Error::invalid(format!(
            "this index was saved {had}, and cannot give {what} {asked}; \
             leave that out, or {INDEX_AGAIN}"
        )))
    };
    if let Some(asked) = order.map(order_name).filter(|it| *it != saved.file_order) {
        return contradiction("file order", asked, Some(&saved.file_order));
    }
    let (asked, had) = (
        settings(format.unwrap_or_default())?,
        settings(&saved.format)?,
    );
    for (what, value) in &asked {
        let has_it = |file: &SavedFile| {
            settings(&file.index.format).is_ok_and(|found| found.get(what) == Some(value))
        };
        if had.get(what) != Some(value) && !saved.files.iter().all(has_it) {
            return contradiction(what, value, had.get(what).map(String::as_str));
        }
    }
    Ok(())
}

/// The format's name and its options, in words. Holdouts change no index.
fn settings(format: &str) -> Result<BTreeMap<String, String>> {
    let (name, mut options) = ReadOptions::parse(format)?;
    options.holdouts.clear();
    let name = name.split(['+', '-']).next().filter(|it| !it.is_empty());
    let name = name.map(|name| ("format".to_owned(), name.into()));
    let in_words = |(option, value): (String, serde_json::Value)| {
        (
            option,
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned),
        )
    };
    Ok(options
        .given()
        .into_iter()
        .chain(name)
        .map(in_words)
        .collect())
}

fn order_name(order: FileOrder) -> &'static str {
    match order {
        FileOrder::Sorted => "sorted",
        FileOrder::Numeric => "numeric",
        FileOrder::Given => "given",
    }
}

/// The folder of `location`, with its last slash.
fn folder_of(location: &str) -> &str {
    &location[..location.rfind('/').map_or(0, |slash| slash + 1)]
}

/// A saved index in the making. It gets its name only when it is whole.
#[derive(Debug)]
pub struct IndexWriter {
    location: String,
    file: NamedTempFile,
}

impl IndexWriter {
    /// Makes sure that the index can be saved at `path`, before any time goes into it.
    pub fn create(path: &str) -> Result<IndexWriter, Error> {
        let create = || {
            if is_url(path) {
                let message = "an index is saved on disk; save it there, and upload it";
                return Err(Error::invalid(message));
            }
            if !path.ends_with(EXTENSION) {
                let message = format!("an index is known by its name; end it with {EXTENSION}");
                return Err(Error::invalid(message));
            }
            let whole: PathBuf = Path::new(&anchor(path)?).components().collect();
            let location = as_text(&whole)?.to_owned();
            let is_taken = std::fs::metadata(&whole).is_ok_and(|it| !it.is_file() || it.len() > 0);
            if is_taken && Storage::default().find_saved(&location)?.is_none() {
                let message = "this exists, and is no index of Croupier's; choose another name";
                return Err(Error::invalid(message));
            }
            let file = tempfile::Builder::new()
                .prefix(".croupier-index-")
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder_of(&location));
            Ok(IndexWriter {
                file: file.map_err(Error::io)?,
                location,
            })
        };
        create().map_err(|error| error.in_file(path))
    }

    /// Saves the files' `indexes`, which were asked for in this `order` and `format`. Returns how
    /// many of the files lie outside the index's folder, and so are named in full.
    pub fn finish(
        self,
        catalog: &Catalog,
        indexes: &[Arc<FileIndex>],
        order: FileOrder,
        format: Option<&str>,
    ) -> Result<usize, Error> {
        let IndexWriter { location, file } = self;
        let entry = |(file, index): (&Listed, &Arc<FileIndex>)| {
            let below = file.location.strip_prefix(folder_of(&location));
            SavedFile {
                is_relative: below.is_some(),
                name: below.unwrap_or(&file.location).to_owned(),
                size: file.size,
                index: FileIndex::clone(index),
            }
        };
        let saved = Saved {
            format: format.unwrap_or_default().to_owned(),
            file_order: order_name(order).to_owned(),
            warnings: catalog.warnings.iter().take(MAX_NOTES).cloned().collect(),
            files: catalog.files.iter().zip(indexes).map(entry).collect(),
        };
        let restricted = match catalog.files.iter().any(Listed::holds_secret) {
            true => (file.as_file()).set_permissions(Permissions::from_mode(0o600)),
            false => Ok(()),
        };
        let written = restricted
            .and_then(|()| saved.write(BufWriter::new(file.as_file())))
            .and_then(|()| file.as_file().sync_all())
            .and_then(|()| Ok(file.persist(&location)?));
        written.map_err(|error| Error::io(error).in_file(&location))?;
        Ok(saved.files.iter().filter(|file| !file.is_relative).count())
    }
}

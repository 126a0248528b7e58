//! Groups an archive's files into samples, as the `webdataset` library does.

use std::collections::BTreeSet;
use std::ops::Range;

use super::archive::{Archive, Content, Member, quoted};
use super::audit::Audit;
use crate::error::{Error, Result};
use crate::limits::{MAX_CHUNK_BYTES, too_large};

pub(super) const KEY: &str = "__key__";
/// The library puts these in every sample itself.
const RESERVED_FIELDS: [&[u8]; 2] = [KEY.as_bytes(), b"__url__"];
/// A sample with data in this field is left out.
const BAD_FIELD: &[u8] = b"__bad__";
/// These two bound what a scan holds of one sample.
const MAX_FIELDS: usize = 65_536;
const MAX_NAMES_BYTES: usize = 4 << 20;

pub(super) struct Sample {
    pub key: Vec<u8>,
    /// From its first member's start to its last one's end.
    pub span: Range<u64>,
    pub fields: Vec<Field>,
}

pub(super) struct Field {
    pub name: Vec<u8>,
    pub data: Range<u64>,
    pub digest: u32,
    /// The checksum of all the field's data, if that was read.
    pub checksum: Option<u32>,
}

pub(super) struct Samples<'a, C> {
    archive: Archive<'a, C>,
    /// Sees every sample, and the members that belong to none.
    pub audit: Option<Audit<'a>>,
    /// The sample that the next member may belong to.
    open: Option<Sample>,
    field_names: BTreeSet<Vec<u8>>,
    names_bytes: usize,
}

impl<'a, C: Content> Samples<'a, C> {
    pub fn new(archive: Archive<'a, C>, audit: Option<Audit<'a>>) -> Self {
        Samples {
            archive,
            audit,
            open: None,
            field_names: BTreeSet::new(),
            names_bytes: 0,
        }
    }

    pub fn next(&mut self) -> Result<Option<Sample>> {
        while let Some(member) = self.archive.next()? {
            let Some((key, field)) = split(&member.name) else {
                continue;
            };
            let key = as_text(key, str::to_owned);
            let Some(field) = field.filter(|_| !member.is_link) else {
                match &mut self.audit {
                    Some(audit) if field.is_some() => audit.see_link(&member)?,
                    Some(audit) => audit.see_bare_name(&key, &member)?,
                    None => {}
                }
                continue;
            };
            let ended = self.open.take_if(|sample| sample.key != key);
            self.add(key, as_text(field, str::to_lowercase), &member)?;
            if let Some(sample) = self.close(ended)? {
                return Ok(Some(sample));
            }
        }
        let last = self.open.take();
        self.close(last)
    }

    /// Audits a finished sample, and returns it unless it is marked as bad.
    fn close(&mut self, sample: Option<Sample>) -> Result<Option<Sample>> {
        if let (Some(audit), Some(sample)) = (&mut self.audit, &sample) {
            audit.see_sample(sample)?;
        }
        Ok(sample.filter(is_good))
    }

    fn add(&mut self, key: Vec<u8>, name: Vec<u8>, member: &Member) -> Result<()> {
        let sample = self.open.get_or_insert_with(|| {
            self.field_names.clear();
            self.names_bytes = 0;
            Sample {
                key,
                span: member.span.clone(),
                fields: Vec::new(),
            }
        });
        sample.span.end = member.span.end;
        if sample.span.end - sample.span.start > MAX_CHUNK_BYTES as u64 {
            let what = format!("the sample {} runs", quoted(&sample.key));
            return Err(too_large(sample.span.start, &what));
        }
        self.names_bytes += name.len();
        if sample.fields.len() == MAX_FIELDS || self.names_bytes > MAX_NAMES_BYTES {
            return Err(Error::invalid(format!(
                "the sample {} is past the limit of {MAX_FIELDS} fields, or {} MiB of their names; \
                 a key ends at the first dot of a file's name, so rename the files",
                quoted(&sample.key),
                MAX_NAMES_BYTES >> 20
            ))
            .at(sample.span.start));
        }
        if RESERVED_FIELDS.contains(&&name[..]) || !self.field_names.insert(name.clone()) {
            return Err(Error::invalid(format!(
                "{} gives its sample the field {} a second time; rename or remove that member",
                quoted(&member.name),
                quoted(&name)
            ))
            .at(member.span.start));
        }
        sample.fields.push(Field {
            name,
            data: member.data.clone(),
            digest: member.digest,
            checksum: self.archive.sum_data(member)?,
        });
        Ok(())
    }
}

fn is_good(sample: &Sample) -> bool {
    let marks_bad = |field: &Field| field.name == BAD_FIELD && !field.data.is_empty();
    !sample.fields.iter().any(marks_bad)
}

/// A file's key, and its field if its name has a dot. `None` for metadata and hidden files.
fn split(path: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let top = path.split(|byte| *byte == b'/').next()?;
    if (top.strip_prefix(b"__")).is_some_and(|rest| rest.ends_with(b"__")) {
        return None;
    }
    let name = memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
    // The library takes `d/._a.jpg` and `d/.DS_Store`, which macOS leaves, for samples.
    match memchr::memchr(b'.', &path[name..]) {
        Some(0) => None,
        Some(dot) => Some((&path[..name + dot], Some(&path[name + dot + 1..]))),
        None => Some((path, None)),
    }
}

/// Applies `convert` to what is UTF-8. Any other byte becomes the lone surrogate that stands for
/// it in Python's file names, so that different names stay different.
fn as_text(name: &[u8], convert: fn(&str) -> String) -> Vec<u8> {
    let mut text = Vec::with_capacity(name.len());
    for run in name.utf8_chunks() {
        text.extend_from_slice(convert(run.valid()).as_bytes());
        for byte in run.invalid() {
            text.extend([0xed, 0xb0 | (byte >> 6), 0x80 | (byte & 0x3f)]);
        }
    }
    text
}

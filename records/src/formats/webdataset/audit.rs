//! Refuses an archive whose files, grouped by the `webdataset` library's rule, are not the samples
//! that its maker meant.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::archive::{Member, quoted};
use super::samples::Sample;
use crate::error::{Error, Result};
use crate::indexes::index::Findings;
use crate::listing::splits::{Split, words};

/// A set of fields, with a bit for each name. Names past the 63rd share bits with earlier ones.
type Fields = u64;
/// The bit of a file whose name has no dot.
const BARE_NAME: Fields = 1 << 63;
const MAX_NAMES: usize = 1024;
/// How much of a key's end is kept to compare it with those of other archives.
const KEPT_KEY_BYTES: usize = 256;
const NOTICES: [&str; 5] = ["readme", "license", "licence", "notice", "changelog"];
const NOTICE_FIELDS: [&[u8]; 3] = [b"md", b"txt", b"rst"];
const PICTURES: [&[u8]; 8] = [
    b"bmp", b"gif", b"jpeg", b"jpg", b"png", b"tif", b"tiff", b"webp",
];
/// Prefixes of the names of folders, such as `masks/`, whose pictures annotate other pictures.
const COUNTERPARTS: [&str; 14] = [
    "alpha", "ann", "depth", "gt", "hr", "label", "lr", "mask", "matte", "output", "seg", "target",
    "trimap", "truth",
];

#[derive(Default)]
pub(super) struct Audit<'a> {
    columns: &'a [String],
    hasher: RandomState,
    /// The number of each field's name, by its hash.
    numbers: HashMap<u64, usize>,
    /// The fields that each key has had, by its hash.
    by_key: HashMap<u64, Fields>,
    /// Likewise for the part of each key that follows its folder.
    by_name: HashMap<u64, Fields>,
    samples: u64,
    /// How many samples repeat a name from another folder with only new fields, as `labels/1.txt`
    /// does after `images/1.jpg`. Then the offset and key of the first such sample.
    complements: u64,
    first_complement: Option<(u64, Vec<u8>)>,
    /// Whether any sample is more than pictures in a folder that could be a class's.
    may_have_halves: bool,
    /// The first split among each folder's subfolders, by the folder's hash.
    splits: HashMap<u64, Split>,
}

impl<'a> Audit<'a> {
    pub fn new(columns: &'a [String]) -> Self {
        Audit {
            columns,
            ..Audit::default()
        }
    }

    pub fn memory(&self) -> usize {
        2 * (self.by_key.capacity() + self.by_name.capacity() + self.splits.capacity())
            * size_of::<(u64, Fields)>()
    }

    /// Refuses a link that is named as a field. A link holds no data, so its sample would lack it.
    pub fn see_link(&self, link: &Member) -> Result<()> {
        let cause = format!("{} is a link, so a sample lacks it", quoted(&link.name));
        let cure = "write the archive with `tar --dereference --hard-dereference`";
        Err(refusal(link.span.start, &cause, cure))
    }

    pub fn see_bare_name(&mut self, key: &[u8], member: &Member) -> Result<()> {
        self.see_key(key, BARE_NAME, member.span.start)
    }

    pub fn see_sample(&mut self, sample: &Sample) -> Result<()> {
        let (key, offset) = (&sample.key[..], sample.span.start);
        let name = key.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        check_is_no_notice(sample, name)?;
        self.check_dots(sample)?;
        let folder = String::from_utf8_lossy(&key[..key.len() - name.len()]);
        self.see_folder(&folder, offset)?;
        self.may_have_halves = self.may_have_halves || !may_be_of_a_class(sample, &folder);
        let fields = (sample.fields.iter()).fold(0, |all, field| all | self.bit_of(&field.name));
        self.see_key(key, fields, offset)?;
        self.samples += 1;
        let earlier = self.by_name.entry(self.hasher.hash_one(name)).or_default();
        if *earlier != 0 && *earlier & fields == 0 {
            self.complements += 1;
            (self.first_complement).get_or_insert_with(|| (offset, key.to_vec()));
        }
        *earlier |= fields;
        Ok(())
    }

    /// Refuses an archive in which most samples are halves that pair up across folders, such as
    /// `images/1.jpg` with `labels/1.txt` or `masks/1.png`. `cats/1.jpg` and `dogs/1.png` are fine.
    pub fn finish(self) -> Result<()> {
        match self.first_complement {
            Some((offset, key))
                if self.may_have_halves && 5 * self.complements >= 2 * self.samples =>
            {
                let cause = format!(
                    "the samples' files lie in several folders, as those of {} do, \
                     so each part is a sample by itself",
                    quoted(&key)
                );
                Err(refusal(
                    offset,
                    &cause,
                    "put each sample's files into one folder",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Refuses sibling folders of different splits, such as `train/` and `test/`. Only whole names
    /// count, since `train` and `test_tube` can be classes.
    fn see_folder(&mut self, folder: &str, offset: u64) -> Result<()> {
        let mut parent = 0;
        for name in folder.split_terminator('/') {
            if let Some(split) = Split::named(name.trim_matches(|it: char| !it.is_alphabetic())) {
                let hash = self.hasher.hash_one(&folder[..parent]);
                if *self.splits.entry(hash).or_insert(split) != split {
                    let path = quoted(&folder.as_bytes()[..parent + name.len()]);
                    let cause = format!("it holds several splits, of which {path} is the second");
                    return Err(refusal(offset, &cause, "write an archive for each split"));
                }
            }
            parent += name.len() + 1;
        }
        Ok(())
    }

    fn bit_of(&mut self, name: &[u8]) -> Fields {
        let (hash, count) = (self.hasher.hash_one(name), self.numbers.len());
        let number = match count {
            MAX_NAMES => self.numbers.get(&hash).map_or(count, |number| *number),
            _ => *self.numbers.entry(hash).or_insert(count),
        };
        1 << (number % 63)
    }

    /// Refuses a key that comes again with other fields. With the same fields, it is a repeated
    /// sample.
    fn see_key(&mut self, key: &[u8], fields: Fields, offset: u64) -> Result<()> {
        let earlier = *self
            .by_key
            .entry(self.hasher.hash_one(key))
            .or_insert(fields);
        if earlier == fields {
            return Ok(());
        }
        let key = quoted(key);
        Err(if (earlier | fields) & BARE_NAME != 0 {
            let cause = format!("the file {key} has no extension, so its sample lacks it");
            refusal(offset, &cause, "give it one")
        } else {
            let cause = format!(
                "the files of the sample {key} lie apart, so each part is a sample by itself"
            );
            refusal(offset, &cause, "write the archive with `tar --sort=name`")
        })
    }

    /// `a.1.jpg` has the field `1.jpg`, so the column `jpg` would leave its sample empty.
    fn check_dots(&self, sample: &Sample) -> Result<()> {
        let is_chosen = |name: &[u8]| self.columns.iter().any(|it| it.as_bytes() == name);
        let mut names = sample.fields.iter().map(|field| &field.name[..]);
        if self.columns.is_empty() || names.clone().any(is_chosen) {
            return Ok(());
        }
        let ends_as_chosen =
            |name: &&[u8]| memchr::memchr_iter(b'.', name).any(|dot| is_chosen(&name[dot + 1..]));
        names.find(ends_as_chosen).map_or(Ok(()), |name| {
            let cause = format!(
                "a key ends at the first dot of a file's name, so the sample {} has the field {}, \
                 and none of the columns",
                quoted(&sample.key),
                quoted(name)
            );
            Err(refusal(sample.span.start, &cause, "rename its files"))
        })
    }
}

/// What [`Findings::outer_samples`] holds of a sample.
pub(super) fn outline(sample: &Sample) -> (String, Vec<String>) {
    let key = &sample.key[sample.key.len().saturating_sub(KEPT_KEY_BYTES)..];
    let mut names = Vec::new();
    (sample.fields.iter()).for_each(|field| Findings::list(&mut names, &field.name));
    (String::from_utf8_lossy(key).into_owned(), names)
}

fn may_be_of_a_class(sample: &Sample, folder: &str) -> bool {
    let is_counterpart = |word: &str| COUNTERPARTS.iter().any(|it| word.starts_with(it));
    (sample.fields.iter()).all(|field| PICTURES.contains(&&field.name[..]))
        && !words(&folder.to_ascii_lowercase()).any(is_counterpart)
}

fn check_is_no_notice(sample: &Sample, name: &[u8]) -> Result<()> {
    let is_notice = |notice: &&str| notice.as_bytes().eq_ignore_ascii_case(name);
    match &sample.fields[..] {
        [only] if NOTICE_FIELDS.contains(&&only.name[..]) && NOTICES.iter().any(is_notice) => {
            let file = [&sample.key[..], b".", &only.name].concat();
            let cause = format!("{} would be a sample", quoted(&file));
            Err(refusal(
                sample.span.start,
                &cause,
                "remove it with `tar --delete`",
            ))
        }
        _ => Ok(()),
    }
}

fn refusal(offset: u64, cause: &str, cure: &str) -> Error {
    let other = "or give the format webdataset-unchecked to take the samples as they are";
    Error::invalid(format!("{cause}; {cure}, {other}")).at(offset)
}

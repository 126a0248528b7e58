//! Tells data from what tools leave beside it, by the names that a folder or a wildcard found.

use std::collections::{BTreeMap, HashSet};

use crate::error::{Error, Result};
use crate::indexes::index::Listed;
use crate::listing::pattern::{WILDCARDS, base_name};
use crate::listing::splits::Split;

// All tables are in lower case, with a space between entries.

/// Never data, without an extension or with one of [`PROSE`] or `txt`.
const NOTICES: &str = "readme license licence license-mit license-apache checksums md5sum md5sums \
    sha1sums sha256sum sha256sums sha512sums";
/// Never data.
const METADATA: &str = "_metadata _common_metadata _metadata.json citation.cff config.json \
    copying croissant.json dataset_dict.json dataset_info.json dataset_infos.json desktop.ini \
    features.json index.json info.json makefile manifest.json meta.json metadata.json notice \
    requirements.txt schema.json shardindex.json sizes.json special_tokens_map.json state.json \
    stats.json thumbs.db tokenizer.json tokenizer_config.json vocab.json";
/// The names in [`METADATA`] that a file of records could have as well.
const PLAIN_WORDS: &str = "features.json index.json info.json meta.json sizes.json state.json \
    stats.json";
/// Never data, with or without a number before or after.
const NUMBERED: &str = "_committed_ _started_ _stats.json";
/// Endings that a file has until it is downloaded or copied.
pub(super) const UNFINISHED: &str = "_copying_ aria2 crdownload download filepart gstmp incomplete part \
    partial tmp";
/// Endings that a backup, a lock or a checksum adds to a file's name.
const ADDED: &str = "asc bak crc lock md5 sha1 sha256 sha512 sig";
/// Endings of scripts, settings and the like.
const TOOLING: &str = "bat cfg gif index ini ipynb jpeg jpg lst pdf pickle pkl png py pyc sbatch sh \
    slurm svg toml yaml yml";
/// Endings that are data if the user asks for lines of text.
const PROSE: &str = "html log md rst";
/// Endings that only shards have.
const SHARDS: &str =
    "arrow feather jsonl ndjson npy parquet rec recordio tar tfrecord tfrecords tgz";
/// Endings that both shards and other files have.
const TEXTS: &str = "json text txt";
/// The formats under which an empty file has always been part of a data set, whatever its name.
const TAKE_EMPTY_FILES: &str = "jsonl lines mlio mxnet recordio tfrecord";

/// Fewer files of one kind are taken for a folder's scripts and figures, whatever their size.
const MANY_FILES: usize = 10;

pub(super) fn has(table: &str, entry: &str) -> bool {
    table.split(' ').any(|known| known == entry)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Data,
    PassedOver,
    /// The file is of another kind than the data. Only an unchecked listing reads it.
    Odd,
    /// The file's name suggests that it is no data, but the other files suggest that it may be.
    MayBeData,
    /// The file is the trace of an unfinished download or copy.
    Unfinished,
}

impl Role {
    pub fn is_read(self) -> bool {
        matches!(self, Role::Data | Role::Odd)
    }
}

/// A file, and the last name of the pattern that found it.
#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    pub file: &'a Listed,
    pub found_by: &'a str,
}

/// What a file's own name says.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// The pattern spells out the file's name, or the ending that would otherwise rule it out.
    AskedFor,
    Unremarkable,
    /// The file counts as data only if no other file does.
    Unlikely,
    Sidecar,
}

/// The role of each of one pattern's matches. `format` may have options.
pub(crate) fn roles(matches: &[Match], format: &str) -> Result<Vec<Role>> {
    let format_name = format.split('?').next().unwrap_or_default();
    let mut signs: Vec<_> = matches.iter().map(|it| sign(it, format)).collect();
    mark_companions(matches, &mut signs, format_name)?;

    let mut bytes_by_kind = BTreeMap::<_, u64>::new();
    for (Match { file, .. }, sign) in matches.iter().zip(&signs) {
        if *sign == Sign::Unremarkable && file.size > 0 {
            let bytes = bytes_by_kind.entry(kind(file)).or_default();
            *bytes = bytes.saturating_add(file.size);
        }
    }
    // Any text can be read as lines, so scripts among other source code are data.
    let is_plainly_data = |Kind { ending, .. }: &Kind| {
        format_name != "lines"
            || ending.is_empty()
            || [SHARDS, TEXTS, "csv tsv"].iter().any(|it| has(it, ending))
    };
    let has_data = !bytes_by_kind.is_empty() && bytes_by_kind.keys().all(is_plainly_data);
    let rank = |(kind, bytes): &(&Kind, &u64)| (has(SHARDS, &kind.ending), kind.packed, **bytes);
    let usual = bytes_by_kind.iter().max_by_key(rank).map(|(kind, _)| kind);
    let is_unusual = |file: &Listed| {
        let kind = kind(file);
        // Without a format, a file of any other ending is known by its content, or refused.
        let joins = has(TEXTS, &kind.ending) || !format.is_empty() && !has(SHARDS, &kind.ending);
        let differs = |usual: &Kind| match (&*kind.ending, kind.packed) {
            ("json", true) => !usual.ending.contains("json"),
            ("json", false) => kind != *usual,
            (ending, _) => ending != usual.ending,
        };
        // A table beside shards of another kind tends to describe them.
        let joins = joins || has("csv tsv", &kind.ending);
        joins && file.size > 0 && usual.is_some_and(differs)
    };
    let role = |(found, sign): (&Match, &Sign)| match sign {
        Sign::AskedFor => Role::Data,
        Sign::Sidecar => Role::PassedOver,
        Sign::Unlikely if has_data => Role::PassedOver,
        _ if is_unusual(found.file) && !asks_for_kind(found) => Role::Odd,
        _ => Role::Data,
    };
    let mut roles: Vec<_> = matches.iter().zip(&signs).map(role).collect();
    doubt_passing_over(matches, &signs, &mut roles);
    Ok(roles)
}

/// Whether the pattern ends with the file's ending, as `*.{jsonl,txt}` does and `*.json*` does not.
fn asks_for_kind(Match { file, found_by }: &Match) -> bool {
    !found_by.ends_with('*') && spells(found_by, &kind(file).ending)
}

pub(super) fn spells(pattern: &str, ending: &str) -> bool {
    let mut words = pattern.split(['.', '{', ',', '}', '*']);
    let is_glob = pattern.contains(WILDCARDS);
    is_glob && !ending.is_empty() && words.any(|it| it.eq_ignore_ascii_case(ending))
}

/// Marks passed-over files as `Unfinished` or `MayBeData`, if skipping them could lose records.
fn doubt_passing_over(matches: &[Match], signs: &[Sign], roles: &mut [Role]) {
    if !roles.contains(&Role::PassedOver) {
        return;
    }
    let (mut data, mut data_bytes) = (HashSet::new(), 0_u128);
    let mut unlikely = BTreeMap::<_, (usize, u128)>::new();
    for ((Match { file, .. }, sign), role) in matches.iter().zip(signs).zip(&*roles) {
        if role.is_read() {
            data.insert(&*file.location);
            data_bytes += u128::from(file.size);
        } else if *sign == Sign::Unlikely {
            let (count, bytes) = unlikely.entry(kind(file)).or_default();
            (*count, *bytes) = (*count + 1, *bytes + u128::from(file.size));
        }
    }
    // Such as a folder of pictures with one file of labels.
    unlikely
        .retain(|_, (count, bytes)| *count >= MANY_FILES.max(data.len()) && *bytes > data_bytes);
    // Beside `city.json`, `state.json` may be data. Beside `part-0.json` or `train.json` it is not.
    let has_plain_words = data.iter().map(|it| base_name(it)).any(|name| {
        let is_numbered = name.contains(|it: char| it.is_ascii_digit());
        name.ends_with(".json") && !is_numbered && Split::all_in(name).is_empty()
    });
    for ((Match { file, .. }, sign), role) in matches.iter().zip(signs).zip(roles) {
        if role.is_read() {
            continue;
        }
        let (finished, ending) = file.location.rsplit_once('.').unwrap_or_default();
        let ending = ending.to_ascii_lowercase();
        let name = base_name(&file.location).to_ascii_lowercase();
        // aria2 writes under the final name, and keeps its own file beside that until it is done.
        let is_lacking = ending == "aria2" || !data.contains(finished);
        if *sign == Sign::Sidecar && has(UNFINISHED, &ending) && is_lacking {
            *role = Role::Unfinished;
        } else if has_plain_words && has(PLAIN_WORDS, &name)
            || *sign == Sign::Unlikely && unlikely.contains_key(&kind(file))
        {
            *role = Role::MayBeData;
        }
    }
}

fn sign(Match { file, found_by }: &Match, format: &str) -> Sign {
    let name = base_name(&file.location);
    if name == *found_by {
        return Sign::AskedFor;
    }
    // An empty file has no records, but fingerprints count it, so it must stay in the data set.
    if file.size == 0 && (format.is_empty() || has(TAKE_EMPTY_FILES, format)) {
        return Sign::Unremarkable;
    }
    let name = name.to_ascii_lowercase();
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_prose = has(PROSE, ending);
    // Hugging Face writes the results of `map` and `shuffle` beside a saved data set's shards.
    let is_cache =
        ending == "arrow" && stem.starts_with("cache-") && !found_by.starts_with("cache");
    if is_about_the_data(&name) || is_cache {
        return Sign::Sidecar;
    }
    let is_added = has(ADDED, ending) || has(UNFINISHED, ending) || name.ends_with('~');
    let may_be_lines = format == "lines" || ending == "log" && format.starts_with("jsonl");
    if !(is_added || has(TOOLING, ending) || is_prose && !may_be_lines) {
        return Sign::Unremarkable;
    }
    let (_, inner) = stem.rsplit_once('.').unwrap_or_default();
    if spells(found_by, ending) {
        Sign::AskedFor
    } else if is_added && [SHARDS, TEXTS, "gz zst"].iter().any(|it| has(it, inner)) {
        Sign::Sidecar
    } else {
        Sign::Unlikely
    }
}

/// Whether a file of this name, in lower case, is a notice or metadata.
pub(super) fn is_about_the_data(name: &str) -> bool {
    let unnumbered = name.trim_matches(|it: char| it.is_ascii_digit());
    is_notice(name) || has(METADATA, name) || has(NUMBERED, unnumbered)
}

/// Whether this is a README or the like, even a compressed one, as `gzip *` leaves.
fn is_notice(name: &str) -> bool {
    let name = unpacked(name).unwrap_or(name);
    let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    has(NOTICES, stem) && (has(PROSE, ending) || ["", "txt"].contains(&ending))
}

/// The name without its codec's ending, if it has one.
pub(crate) fn unpacked(name: &str) -> Option<&str> {
    [".gz", ".gzip", ".zst", ".zstd"]
        .iter()
        .find_map(|it| name.strip_suffix(it))
}

/// Marks the files that describe a shard of the same name.
fn mark_companions(matches: &[Match], signs: &mut [Sign], format_name: &str) -> Result<()> {
    let locations: HashSet<_> = matches.iter().map(|it| &*it.file.location).collect();
    for (Match { file, .. }, sign) in matches.iter().zip(signs) {
        let is_beside = |ending: &str, other: &str| {
            let stem = file.location.strip_suffix(ending);
            stem.is_some_and(|stem| locations.contains(&*format!("{stem}{other}")))
        };
        if *sign != Sign::Unremarkable {
            continue;
        }
        let is_companion = match format_name {
            "" if is_beside(".parquet", ".tar") => {
                let message = "a .tar of the same name lies beside it, as img2dataset leaves them, \
                               and either could be the data; end the pattern with *.tar or *.parquet";
                return Err(Error::invalid(message).in_file(&file.location));
            }
            "parquet" => is_beside(".tar", ".parquet"),
            _ => is_beside(".parquet", ".tar") || is_beside(".csv.gz", ".npy"),
        };
        if is_companion {
            *sign = Sign::Sidecar;
        }
    }
    Ok(())
}

/// What the shards of one set have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    /// The letters that its extension starts with, so `tfrecord` for `a.tfrecord-00000-of-00004`.
    ending: String,
    packed: bool,
}

fn kind(file: &Listed) -> Kind {
    let name = base_name(&file.location).to_ascii_lowercase();
    let unpacked = unpacked(&name);
    let (_, extension) = unpacked
        .unwrap_or(&name)
        .rsplit_once('.')
        .unwrap_or_default();
    Kind {
        ending: extension
            .chars()
            .take_while(char::is_ascii_alphabetic)
            .collect(),
        packed: unpacked.is_some(),
    }
}

//! Refuses a data set whose patterns find more, or less, than the user can have meant.
//!
//! Files that are named outright, or in a saved list, are never refused here.

use super::Storage;
use super::listing_warnings::{and_more, examples};
use super::matching::Matches;
use crate::error::{Error, ErrorKind, Result};
use crate::listing::loose_files::check_splits;
use crate::listing::pattern::base_name;
use crate::listing::shard_sets::{Incomplete, check_written_once};
use crate::listing::sidecars::{Match, Role};
use crate::listing::splits::{check_no_dataset_dict, check_one_split};
use crate::listing::twins::{check_no_copies, check_no_labels_apart};

impl Storage {
    /// Checks one pattern's matches, which have these `roles`. With `are_records`, each file is a
    /// record.
    pub(super) fn check_matches(
        &self,
        matches: &Matches,
        roles: &[Role],
        are_records: bool,
    ) -> Result<()> {
        let (mut found, mut missing) = (Vec::new(), matches.missing.clone());
        let (mut roles, mut data_by_name) = (roles.iter().copied(), Vec::new());
        for named in &matches.names {
            let locations = named.files.iter().map(|(_, file)| file.location.as_str());
            let files: Vec<_> = locations.zip(roles.by_ref()).collect();
            let data = files.iter().filter(|(_, role)| role.is_read());
            let data: Vec<_> = data.map(|(location, _)| *location).collect();
            if data.is_empty() {
                missing.add(|| named.name.clone());
            }
            data_by_name.push((&named.name, data));
            found.extend((files.into_iter()).filter(|(it, _)| base_name(it) != named.last()));
        }
        let having = |role| -> Vec<_> {
            let files = found.iter().filter(|(_, its_role)| *its_role == role);
            files.map(|(location, _)| (*location).to_owned()).collect()
        };
        let check = || {
            if are_records {
                (data_by_name.iter()).try_for_each(|(name, data)| check_splits(name, data))?;
            } else {
                let all = Vec::from_iter(found.iter().map(|(location, _)| *location));
                self.check_no_table(&all)?;
                let read = found.iter().filter(|(_, role)| role.is_read());
                let read = Vec::from_iter(read.map(|(location, _)| *location));
                self.check_spark_output(&read)?;
                check_no_copies(&read)?;
                for (name, data) in &data_by_name {
                    check_one_split(name, data)?;
                    check_no_labels_apart(data)?;
                }
                check_no_dataset_dict(&all, &read)?;
            }
            if missing.count > 0 {
                return Err(Error::invalid(format!(
                    "no data is found at {}; restore what is missing, or name only what is there",
                    and_more(&missing.first, missing.count)
                )));
            }
            for (role, doubt, cure) in [
                (
                    Role::Unfinished,
                    "an unfinished download or copy",
                    "let it finish, or remove it",
                ),
                (
                    Role::Odd,
                    "what is named unlike the other files, and may be no data",
                    "narrow the pattern to the data's ending, and name any other data outright",
                ),
                (
                    Role::MayBeData,
                    "what is seldom data, but may be here",
                    "narrow the pattern to the data, or name that outright",
                ),
            ] {
                if let files @ [_, ..] = &having(role)[..] {
                    let files = examples(files);
                    return Err(Error::invalid(format!("it finds {doubt}: {files}; {cure}")));
                }
            }
            Ok(())
        };
        check().map_err(with_way_out)
    }
}

/// Checks the files of all patterns, of which these sets are `incomplete`.
pub(super) fn check_shards(matches: &[Match], incomplete: &[Incomplete]) -> Result<()> {
    check_written_once(matches).map_err(with_way_out)?;
    match incomplete.iter().find(|set| !set.is_asked_for) {
        None => Ok(()),
        Some(Incomplete { description, .. }) => Err(with_way_out(Error::invalid(format!(
            "{description}; restore them, or write a pattern for the part that is there"
        )))),
    }
}

fn with_way_out(error: Error) -> Error {
    if error.kind() != ErrorKind::Invalid {
        return error;
    }
    Error::invalid(format!(
        "{error}. To read the data as it is, name its files outright, or save them with \
         `croupier inspect PATTERN --list --unchecked > files.list` and give @files.list, \
         with the file order `given`"
    ))
}

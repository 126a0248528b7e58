//! Refuses a folder such as `val` whose labels would mean other classes than in `train` beside it.
//!
//! With `train/{cat,dog,emu}` and `val/{cat,emu}`, label 1 would be a dog in one and an emu in the
//! other.

use super::Storage;
use super::tables::unless_hidden;
use crate::error::{Error, Result};
use crate::formats::files::Classes;
use crate::listing::loose_files::SAME_FOLDERS;
use crate::listing::pattern::{base_name, folder_name, is_clutter};
use crate::listing::splits::{Split, common_folder};

impl Storage {
    /// `locations` are the files of a whole data set, each of which is a record.
    pub(super) fn check_labels_beside(&self, locations: &[&str]) -> Result<()> {
        let (root, ours) = (
            common_folder(locations),
            Classes::of(locations.iter().copied()).names,
        );
        let Some((own_split, last)) = Split::named(base_name(root)).zip(ours.last()) else {
            return Ok(());
        };
        let names_in = |folder: &str| -> Result<Vec<String>> {
            let mut names = unless_hidden(self.some_names_in(folder))?;
            names.retain(|name| !is_clutter(name));
            Ok(names)
        };
        let parent = folder_name(root);
        let is_ours = |name: &String| ours.binary_search(name).is_ok();
        for split in names_in(parent)? {
            if Split::named(&split).is_none_or(|it| it == own_split) {
                continue;
            }
            let theirs = names_in(&format!("{parent}/{split}"))?;
            // A split without labels, such as `test/images`, shares no class.
            if !theirs.iter().any(is_ours) {
                continue;
            }
            // Only a class that sorts before one of ours shifts a label.
            for class in theirs.iter().filter(|it| *it < last && !is_ours(it)) {
                if !names_in(&format!("{parent}/{split}/{class}"))?.is_empty() {
                    return Err(Error::invalid(format!(
                        "{root} has no files of the class {class:?}, and {split} beside it has, \
                         so their labels would differ; {SAME_FOLDERS}"
                    )));
                }
            }
        }
        Ok(())
    }
}

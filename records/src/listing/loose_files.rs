//! Judges the files that a pattern finds when each is a record, as in a folder of pictures.

use std::collections::{BTreeMap, BTreeSet};

use super::pattern::base_name;
use super::sidecars::{Match, Role, UNFINISHED, has, is_about_the_data, spells};
use super::splits::{Split, check_one_split, common_folder};
use crate::error::{Error, Result, without_secrets};
use crate::formats::files::Classes;

const MEDIA: &str = "aac aiff avi avif bmp dcm flac gif heic jpeg jpg m4a mkv mov mp3 mp4 ogg opus \
    png ppm tif tiff wav webm webp";
/// Hugging Face keeps the labels of a folder of media in these.
const TABLES: &str = "metadata.csv metadata.jsonl metadata.parquet";
pub(crate) const SAME_FOLDERS: &str = "give all splits the same folders, or give the columns path \
    and bytes and take the class from the path";

fn ending(name: &str) -> String {
    let (_, ending) = base_name(name).rsplit_once('.').unwrap_or_default();
    ending.to_ascii_lowercase()
}

/// The role of each match. Beside pictures or sound, any other file is most likely about them.
pub(crate) fn roles(matches: &[Match]) -> Vec<Role> {
    let media = matches
        .iter()
        .filter(|it| has(MEDIA, &ending(&it.file.location)));
    let is_media_folder = 3 * media.count() >= matches.len();
    let role = |Match { file, found_by }: &Match| {
        let (name, ending) = (base_name(&file.location), ending(&file.location));
        let lower = name.to_ascii_lowercase();
        match () {
            _ if name == *found_by || is_media_folder && has(MEDIA, &ending) => Role::Data,
            _ if is_about_the_data(&lower) || has(TABLES, &lower) => Role::PassedOver,
            _ if spells(found_by, &ending) => Role::Data,
            _ if has(UNFINISHED, &ending) => Role::Unfinished,
            _ if is_media_folder => Role::Odd,
            _ => Role::Data,
        }
    };
    matches.iter().map(role).collect()
}

/// Refuses pictures or sound among the data of a pattern that is given no format.
pub(crate) fn check_no_media(matches: &[Match], roles: &[Role]) -> Result<()> {
    let data = matches
        .iter()
        .zip(roles)
        .filter(|(_, role)| **role != Role::PassedOver);
    let mut locations = data.map(|(found, _)| &found.file.location);
    match locations.find(|it| has(MEDIA, &ending(it))) {
        Some(media) => Err(Error::invalid(format!(
            "it finds pictures, sound or video, such as {}; give the format files to make each \
             file a record, or narrow the pattern",
            without_secrets(media)
        ))),
        None => Ok(()),
    }
}

/// Refuses several splits. A class may be named `test_tube` or `train`, so folders are refused only
/// if two of them have exactly a split's name.
pub(crate) fn check_splits(pattern: &str, locations: &[&str]) -> Result<()> {
    let start = common_folder(locations).len() + 1;
    let top = |location: &&'_ str| Some(location.get(start..)?.split_once('/')?.0.to_owned());
    let folders: BTreeSet<_> = locations.iter().filter_map(top).collect();
    if folders.is_empty() {
        return check_one_split(pattern, locations);
    }
    let splits = folders
        .iter()
        .filter_map(|it| Some((Split::named(it)?, it)));
    let splits: BTreeMap<_, _> = splits.collect();
    if splits.len() > 1 && !splits.values().all(|it| pattern.contains(it.as_str())) {
        return Err(Error::invalid(format!(
            "it holds the splits {:?}; give split, or narrow the pattern to one split's files",
            Vec::from_iter(splits.values())
        )));
    }
    Ok(())
}

/// Refuses a split whose labels would mean other classes than those of the `others` do.
pub(crate) fn check_labels_agree<'a>(
    asked: &[&str],
    others: impl Iterator<Item = &'a Vec<&'a str>>,
) -> Result<()> {
    let ours = Classes::of(asked.iter().copied()).names;
    for theirs in others.map(|files| Classes::of(files.iter().copied()).names) {
        let differing = ours.iter().zip(&theirs).find(|(our, their)| our != their);
        if let Some((our, their)) = differing {
            return Err(Error::invalid(format!(
                "the splits have different folders, so one label would mean {our:?} here and \
                 {their:?} in another split; {SAME_FOLDERS}"
            )));
        }
    }
    Ok(())
}

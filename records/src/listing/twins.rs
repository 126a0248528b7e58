//! Finds files that are about the same rows, and so are no shards of one data set.

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::listing::sidecars::unpacked;
use crate::listing::splits::common_folder;

const INPUTS: [&str; 10] = [
    "x", "data", "feature", "features", "image", "images", "input", "inputs", "ids", "tokens",
];
const TARGETS: [&str; 7] = ["y", "label", "labels", "mask", "masks", "target", "targets"];

/// Refuses a file beside its compressed copy, as `gunzip --keep` leaves.
pub(crate) fn check_no_copies(locations: &[&str]) -> Result<()> {
    let mut seen = HashMap::new();
    for &location in locations {
        let plain = match location.strip_suffix(".tgz") {
            Some(stem) => format!("{stem}.tar"),
            None => unpacked(location).unwrap_or(location).to_owned(),
        };
        if let Some(other) = seen.insert(plain, location).filter(|it| *it != location) {
            return Err(Error::invalid(format!(
                "{other} and {location} differ in name only by their compression, so records may \
                 come twice; remove one, or end the pattern with one ending"
            )));
        }
    }
    Ok(())
}

/// Refuses arrays of inputs beside arrays of their labels, such as `x_train.npy` and `y_train.npy`.
pub(crate) fn check_no_labels_apart(locations: &[&str]) -> Result<()> {
    let is_array = |it: &&str| it.ends_with(".npy") || it.ends_with(".bin");
    let arrays: Vec<_> = locations.iter().copied().filter(is_array).collect();
    let folder = common_folder(&arrays);
    let (mut inputs, mut targets) = (HashMap::new(), Vec::new());
    for array in &arrays {
        let name = array[folder.len()..].trim_start_matches('/');
        let lower = name.to_ascii_lowercase();
        let runs = (lower.as_bytes()).chunk_by(|a, b| {
            a.is_ascii_digit() == b.is_ascii_digit()
                && a.is_ascii_punctuation() == b.is_ascii_punctuation()
        });
        let words = runs.filter(|run| !run[0].is_ascii_punctuation());
        let is_in = |table: &[&str], word: &[u8]| table.iter().any(|it| it.as_bytes() == word);
        let (roles, rest): (Vec<_>, Vec<_>) =
            words.partition(|it| is_in(&INPUTS, it) || is_in(&TARGETS, it));
        let rest = rest.join(&b' ');
        // `x0_y1.npy` is a tile.
        if roles.iter().any(|it| is_in(&TARGETS, it)) && !roles.iter().any(|it| *it == b"x") {
            targets.push((rest, name));
        } else {
            inputs.entry(rest).or_insert(name);
        }
    }
    let pairs = (targets.iter()).filter_map(|(rest, target)| Some((inputs.get(rest)?, target)));
    let pairs: Vec<_> = pairs.collect();
    // One pair among many names is chance, as with the chromosomes X and Y.
    match pairs.first().filter(|_| 4 * pairs.len() >= arrays.len()) {
        Some((input, target)) => Err(Error::invalid(format!(
            "{target} seems to hold the labels of {input}, and would be read as more rows; save \
             each row with its label, as in Parquet, or narrow the pattern to one kind of array"
        ))),
        None => Ok(()),
    }
}

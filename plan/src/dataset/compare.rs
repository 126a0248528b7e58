//! When two data sets are the same, and how they differ when they are not.

use std::collections::BTreeSet;

use croupier_records::{ReadOptions, without_query};
use sha2::{Digest, Sha256};

use super::{File, Plan, Recipe, TaskSize};

impl Recipe {
    /// A hash of all that decides which record stands where, but not of the root or the files'
    /// versions. Saved positions carry the hash, so its definition can never change.
    pub(super) fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        let (unit, size) = match self.task_size {
            TaskSize::Default => (0, 0),
            TaskSize::Chunks(size) => (1, size),
            TaskSize::Records(size) => (2, size),
        };
        let shuffle = u64::from(self.seed.is_some());
        for number in [
            self.length.unwrap_or(0),
            unit,
            size,
            shuffle,
            self.seed.unwrap_or(0),
        ] {
            hash.update(number.to_le_bytes());
        }
        if let Some(holdouts) = self.holdouts_in_words() {
            hash.update(holdouts);
        }
        for file in &self.files {
            let name = self.lasting_name(file);
            for number in [name.len() as u64, file.size, file.index.chunks.len() as u64] {
                hash.update(number.to_le_bytes());
            }
            hash.update(name);
            for chunk in file.index.chunks.iter() {
                hash.update(
                    (u64::from(chunk.records) << 32 | u64::from(chunk.digest)).to_le_bytes(),
                );
            }
        }
        hash.finalize()[..16]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    /// A file's name without the query of a web URL.
    pub(super) fn lasting_name<'a>(&self, file: &'a File) -> &'a str {
        if !file.name.contains('?') {
            return &file.name;
        }
        let location = format!("{}{}", self.root, file.name);
        let length = without_query(&location)
            .len()
            .saturating_sub(self.root.len());
        &file.name[..length]
    }

    fn holdouts_in_words(&self) -> Option<String> {
        let holdouts = self.holdouts().ok()?.into_iter().map(|it| {
            let side = if it.is_held { "" } else { "the rest of " };
            format!("{side}a holdout of {} with seed {}", it.size, it.seed)
        });
        holdouts.reduce(|outer, inner| format!("{inner} from {outer}"))
    }

    /// What a user can set, in words.
    fn settings(&self) -> [String; 4] {
        [
            (self.holdouts_in_words()).unwrap_or("no holdout".to_owned()),
            self.length
                .map_or("files".to_owned(), |length| format!("length {length}")),
            match self.task_size {
                TaskSize::Default => "the default task size".to_owned(),
                TaskSize::Chunks(size) => format!("{size} chunks per task"),
                TaskSize::Records(size) => format!("{size} records per task"),
            },
            self.seed.map_or("no shuffle".to_owned(), |seed| {
                format!("shuffle with seed {seed}")
            }),
        ]
    }
}

impl Plan {
    /// The first way in which a `requested` data set is not this one.
    pub fn difference(&self, requested: &Self) -> Option<String> {
        let (ours, theirs) = (&self.recipe, &requested.recipe);
        let format_of = |file: &File| file.index.format.clone();
        // A job that an earlier release indexed without shapes keeps its flat rows.
        let is_flat = |ours: &File, theirs: &File| {
            let flat = ReadOptions::parse(&theirs.index.format).map(|(name, options)| {
                let shape = Vec::new();
                ReadOptions { shape, ..options }.after(name)
            });
            !self.has_current_indexes() && flat.is_ok_and(|flat| flat == ours.index.format)
        };
        if self.info.fingerprint == requested.info.fingerprint {
            let (file, other) = ours
                .files
                .iter()
                .zip(&theirs.files)
                .find(|(a, b)| a.index.format != b.index.format && !is_flat(a, b))?;
            return Some(format!(
                "it reads {} as {}, not as {}",
                ours.lasting_name(file),
                format_of(file),
                format_of(other)
            ));
        }
        let mut settings = ours.settings().into_iter().zip(theirs.settings());
        if let Some((has, asked)) = settings.find(|(has, asked)| has != asked) {
            return Some(format!("it has {has}, not {asked}"));
        }
        Some(file_difference(ours, theirs))
    }
}

fn file_difference(ours: &Recipe, theirs: &Recipe) -> String {
    let names = |recipe: &Recipe| {
        recipe
            .files
            .iter()
            .map(|file| recipe.lasting_name(file).to_owned())
            .collect::<BTreeSet<_>>()
    };
    let (our_names, their_names) = (names(ours), names(theirs));
    let counts = format!(
        "files: {} in the job, {} in the request",
        our_names.len(),
        their_names.len()
    );
    if let Some(name) = their_names.difference(&our_names).next() {
        return format!("it lacks {}{name} ({counts})", theirs.root);
    }
    if let Some(name) = our_names.difference(&their_names).next() {
        return format!("it also has {}{name} ({counts})", ours.root);
    }
    let pairs = || ours.files.iter().zip(&theirs.files);
    if let Some((a, b)) = pairs().find(|(a, b)| ours.lasting_name(a) != theirs.lasting_name(b)) {
        return format!(
            "its files are in another order, with {} in place of {}; give the same file order",
            ours.lasting_name(a),
            theirs.lasting_name(b)
        );
    }
    let describe =
        |file: &File| format!("{} bytes and {} records", file.size, file.index.records());
    match pairs().find(|(a, b)| a.size != b.size || a.index.chunks != b.index.chunks) {
        Some((a, b)) if describe(a) != describe(b) => {
            format!(
                "its {} has {}, not {}",
                ours.lasting_name(a),
                describe(a),
                describe(b)
            )
        }
        Some((a, _)) => format!("its {} has other content", ours.lasting_name(a)),
        None => "its files have other content".to_owned(),
    }
}

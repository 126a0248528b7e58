//! Notices the folders that a Spark job left unfinished, or with files that it has replaced.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::Storage;
use super::tables::{folders_to_look_at, unless_hidden};
use crate::error::{Error, Result};
use crate::indexes::index::Listed;
use crate::limits::MAX_CHUNK_BYTES;
use crate::listing::pattern::{base_name, folder_name};
use crate::parallel::in_parallel;

/// What Databricks writes to `_committed_N` at the end of transaction N.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Commit {
    removed: Vec<String>,
}

impl Storage {
    /// Refuses these files unless they are what finished jobs meant to leave.
    pub(super) fn check_spark_output(&self, locations: &[&str]) -> Result<()> {
        let parts = locations.iter().copied().filter(|it| is_part(it));
        let (sure, plain) = folders_to_look_at(parts.clone());
        in_parallel(&[sure, plain].concat(), |it| self.check_job_ended(it))?;

        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for part in parts.filter(|it| transaction(it).is_some()) {
            by_folder.entry(folder_name(part)).or_default().push(part);
        }
        in_parallel(&Vec::from_iter(by_folder), |(folder, parts)| {
            self.check_committed(folder, parts)
        })?;
        Ok(())
    }

    fn check_job_ended(&self, folder: &str) -> Result<()> {
        let attempts = unless_hidden(self.some_names_in(&format!("{folder}/_temporary")))?;
        if attempts.is_empty() {
            return Ok(());
        }
        let success = self.describe(&format!("{folder}/_SUCCESS"));
        match unless_hidden(success.map(|_| true))? {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "{folder} has _temporary and no _SUCCESS, so the job that writes it has not \
                 finished; let it finish, or run it again"
            ))),
        }
    }

    fn check_committed(&self, folder: &str, parts: &[&str]) -> Result<()> {
        let found = unless_hidden(self.matches(&format!("{folder}/_*")))?;
        let files = found.names.iter().flat_map(|named| &named.files);
        let (mut markers, mut removed) = (HashSet::new(), HashSet::new());
        for (_, file) in files {
            let name = base_name(&file.location);
            markers.insert(name);
            if name.starts_with("_committed_") {
                removed.extend(unless_hidden(self.read_commit(file))?.removed);
            }
        }
        for part in parts {
            let number = transaction(part).unwrap_or_default();
            let has = |marker: &str| markers.contains(&*format!("_{marker}_{number}"));
            let cause = if removed.contains(base_name(part)) {
                "was replaced, as a _committed_ file beside it says"
            } else if has("started") && !has("committed") {
                "is from a write that was started and not committed"
            } else {
                continue;
            };
            return Err(Error::invalid(format!(
                "{part} {cause}; run VACUUM on the folder in Databricks, or write the paths of \
                 its live files, `spark.read.format(...).load(path).inputFiles()`, to a list and \
                 give @LIST"
            )));
        }
        Ok(())
    }

    fn read_commit(&self, file: &Listed) -> Result<Commit> {
        let mut bytes = Vec::new();
        if (1..=MAX_CHUNK_BYTES as u64).contains(&file.size) {
            let mut source = self.open(&file.location, file.size)?;
            source.append(0, file.size as usize, &mut bytes)?;
        }
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }
}

/// Whether the name starts as `part-00000` or `part-r-00000` does.
fn is_part(location: &str) -> bool {
    let rest = base_name(location).strip_prefix("part-");
    let number = rest.and_then(|it| it.trim_start_matches(['m', 'r', '-']).get(..5));
    number.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The `N` of `part-00000-tid-N-...`.
fn transaction(location: &str) -> Option<&str> {
    let (_, rest) = base_name(location).split_once("-tid-")?;
    rest.split('-').next()
}

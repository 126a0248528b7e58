//! The output files of one conversion. They are written in a hidden folder and renamed together at
//! the end, because half a data set would look just like a whole one.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, bail, ensure};
use croupier_records::Listed;

use crate::exit::Exit;
use crate::stop::Stop;

const EXTENSION: &str = ".recordio";

pub struct Output {
    folder: PathBuf,
    stem: String,
    staging: PathBuf,
    /// What an earlier run wrote under this prefix.
    earlier: HashSet<PathBuf>,
    /// Held while files are named or removed, so that a signal never cuts that short.
    renaming: Arc<Mutex<()>>,
    _lock: File,
}

impl Output {
    pub fn begin(prefix: &str, overwrite: bool, inputs: &[Listed]) -> anyhow::Result<Output> {
        ensure!(
            !prefix.contains("://"),
            "--output must be a local path; upload the files afterwards"
        );
        let (folder, stem) = prefix.split_at(prefix.rfind('/').map_or(0, |slash| slash + 1));
        let (folder, stem) = match stem {
            "" | "." | ".." => (prefix, "part"),
            _ => (folder, stem.strip_suffix(EXTENSION).unwrap_or(stem)),
        };
        let folder = Path::new(if folder.is_empty() { "." } else { folder });
        let unwritable = || format!("cannot write in {folder:?}; check --output");
        fs::create_dir_all(folder).with_context(unwritable)?;
        let earlier = earlier_files(folder, stem).with_context(unwritable)?;
        if let Some(first) = earlier.iter().min() {
            ensure!(
                overwrite,
                "{first:?} exists; choose another --output, or add --overwrite"
            );
            refuse_inputs_among(&earlier, inputs)?;
        }

        // The name is fixed, so that this run removes the files that a killed one left.
        let staging = folder.join(format!(".{stem}.partial"));
        fs::create_dir_all(&staging).with_context(unwritable)?;
        let lock = File::create(staging.join("lock")).with_context(unwritable)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another conversion is writing {prefix:?}; wait for it, or choose another --output"
            );
        }
        let output = Output {
            folder: folder.to_owned(),
            stem: stem.to_owned(),
            staging,
            earlier,
            renaming: Arc::default(),
            _lock: lock,
        };
        output.clean_up_on_signal()?;
        Ok(output)
    }

    /// The path for a temporary file, which is removed when the conversion ends.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.staging.join(name)
    }

    /// Where to write the output file with this number.
    pub fn staged(&self, number: usize) -> PathBuf {
        self.scratch(&number.to_string())
    }

    /// Gives the staged files their names, which sort in order, and returns those.
    pub fn publish(&self, count: usize) -> anyhow::Result<Vec<PathBuf>> {
        let _renaming = self.renaming.lock();
        let width = (count - 1).to_string().len().max(5);
        let name = |number| {
            self.folder
                .join(format!("{}-{number:0width$}{EXTENSION}", self.stem))
        };
        let names: Vec<_> = (0..count).map(name).collect();
        for path in &self.earlier {
            fs::remove_file(path).with_context(|| format!("cannot replace {path:?}"))?;
        }
        for (number, path) in names.iter().enumerate() {
            fs::rename(self.staged(number), path)
                .with_context(|| format!("cannot write {path:?}"))?;
        }
        File::open(&self.folder)?.sync_all()?;
        Ok(names)
    }

    fn clean_up_on_signal(&self) -> std::io::Result<()> {
        let (staging, renaming) = (self.staging.clone(), self.renaming.clone());
        Stop::on_signals()?.then(move |signal| {
            let _renaming = renaming.lock();
            // The other thread may add a file meanwhile, but none once the folder is gone.
            let _ = fs::remove_dir_all(&staging).or_else(|_| fs::remove_dir_all(&staging));
            std::process::exit(Exit::Signal(signal).status().into())
        })
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let _renaming = self.renaming.lock();
        let _ = fs::remove_dir_all(&self.staging);
    }
}

fn earlier_files(folder: &Path, stem: &str) -> std::io::Result<HashSet<PathBuf>> {
    let is_ours = |name: &str| {
        let number = name
            .strip_prefix(stem)?
            .strip_prefix('-')?
            .strip_suffix(EXTENSION)?;
        Some(number.len() >= 5 && number.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let mut files = HashSet::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_str().and_then(is_ours) == Some(true) {
            files.insert(entry.path());
        }
    }
    Ok(files)
}

fn refuse_inputs_among(outputs: &HashSet<PathBuf>, inputs: &[Listed]) -> anyhow::Result<()> {
    let outputs: HashSet<_> = outputs.iter().flat_map(fs::canonicalize).collect();
    for Listed { location, .. } in inputs {
        ensure!(
            !fs::canonicalize(location).is_ok_and(|input| outputs.contains(&input)),
            "{location:?} is both an input and an output; choose another --output"
        );
    }
    Ok(())
}

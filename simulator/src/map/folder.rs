//! An output folder, on a disk or in an object store.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use croupier_map::{Folder, NOTE_KEY};
use croupier_proto::Error;
use croupier_records::{Entry, ParquetSummary};

use super::world::{Env, File, Process, Record};

impl Env {
    /// The records whose outputs are published, each with the files that hold it.
    pub fn visible(&self) -> BTreeMap<Record, Vec<&str>> {
        let mut visible = BTreeMap::<_, Vec<_>>::new();
        for (name, file) in self.files.iter().filter(|(it, _)| !it.contains("staged")) {
            for record in &file.records {
                visible.entry(*record).or_default().push(name.as_str());
            }
        }
        visible
    }

    fn put(&mut self, name: String, file: Rc<File>) {
        let has_records = !file.records.is_empty();
        self.files.insert(name, file);
        let is_twice = |(_, files): &(Record, Vec<&str>)| files.len() > 1;
        if has_records && self.violation.is_none() {
            let twice = self.visible().into_iter().find(is_twice);
            self.violation = twice.map(|twice| format!("a reader sees {twice:?}"));
        }
    }
}

impl Process {
    /// Sends a request that changes the folder. Once it is sent, it lands.
    async fn change(&self, effect: impl FnOnce(&mut Env) -> bool + 'static) -> bool {
        let is_slow = self.env().strikes(2);
        self.change_within(if is_slow { 8000 } else { 20 }, effect)
            .await
    }

    async fn change_within(
        &self,
        longest: u64,
        effect: impl FnOnce(&mut Env) -> bool + 'static,
    ) -> bool {
        if !self.env().is_object_store {
            return effect(&mut self.env());
        }
        let delay = self.env().rng.within(1..=longest);
        let (world, answer) = (self.world.clone(), Rc::new(Cell::new(false)));
        let answered = answer.clone();
        let landing = async move { answered.set(effect(&mut world.env())) };
        (self.world).schedule(self.world.now() + delay, 0, Box::pin(landing));
        self.sleep(delay + 1).await;
        answer.get()
    }

    pub async fn stage(&self, name: String, file: File) {
        self.step("stage", 1).await;
        let put = move |env: &mut Env| {
            env.put(name, file.into());
            true
        };
        self.change(put).await;
    }
}

/// What a step is called in the tally: the first of `kinds` that `name` mentions.
fn kind_of(name: &str, kinds: [(&str, &'static str); 3], other: &'static str) -> &'static str {
    let found = kinds.into_iter().find(|(part, _)| name.contains(part));
    found.map_or(other, |(_, kind)| kind)
}

impl Folder for Process {
    fn location(&self) -> &str {
        "out"
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>, Error> {
        let kinds = [
            ("rounds", "list the rounds"),
            ("staged", "list what is staged"),
            ("without", "list the files without rows"),
        ];
        self.step(kind_of(folder, kinds, "list"), 1).await;
        let is_within = |name: &&String| name.rsplit_once('/').unwrap_or_default().0 == folder;
        let entry = |name: &String| Entry {
            name: name.rsplit('/').next().unwrap().to_owned(),
            size: 0,
        };
        Ok(self
            .env()
            .files
            .keys()
            .filter(is_within)
            .map(entry)
            .collect())
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.step("read", 1).await;
        Ok(self.env().files.get(name).map(|file| file.bytes.clone()))
    }

    async fn write(&self, name: &str, bytes: &[u8], replace: bool) -> Result<bool, Error> {
        let kinds = [
            ("rounds", "write a round"),
            ("verdicts", "write a verdict"),
            ("SUCCESS", "write the mark"),
        ];
        self.step(kind_of(name, kinds, "write"), 1).await;
        let (name, bytes) = (name.to_owned(), bytes.to_vec());
        let put = move |env: &mut Env| {
            let may_write = replace || !env.files.contains_key(&name);
            if may_write {
                env.put(
                    name,
                    File {
                        bytes,
                        ..File::default()
                    }
                    .into(),
                );
            }
            // A request whose reply was lost is sent again, and finds its own file.
            may_write && (replace || !env.strikes(1))
        };
        Ok(self.change(put).await)
    }

    async fn rename(&self, from: &str, to: &str) -> Result<bool, Error> {
        self.step("publish", 1).await;
        let (file, to) = (self.env().files.get(from).cloned(), to.to_owned());
        let is_found = file.is_some();
        let copy = move |env: &mut Env| file.map(|file| env.put(to, file)).is_some();
        let is_slow = !self.env().is_calm && self.env().rng.one_in(4);
        self.change_within(if is_slow { 20_000 } else { 20 }, copy)
            .await;
        if !self.env().is_object_store {
            self.env().files.remove(from);
            return Ok(is_found);
        }
        self.remove(from).await.map(|()| is_found)
    }

    async fn remove(&self, name: &str) -> Result<(), Error> {
        let kinds = [
            ("staged", "remove what is staged"),
            ("verdicts", "remove a verdict"),
            ("map-", "remove an output"),
        ];
        self.step(kind_of(name, kinds, "remove"), 1).await;
        let name = name.to_owned();
        (self.change(move |env| env.files.remove(&name).is_some())).await;
        Ok(())
    }

    async fn summaries(&self, files: &[Entry]) -> Result<Vec<Option<ParquetSummary>>, Error> {
        self.step("read footers", 1).await;
        let summary = |file: &Rc<File>| ParquetSummary {
            rows: file.records.len() as u64 * u64::from(file.has_rows),
            metadata: [(NOTE_KEY.into(), String::from_utf8_lossy(&file.bytes).into())].into(),
        };
        let env = self.env();
        Ok(Vec::from_iter(
            files.iter().map(|it| env.files.get(&it.name).map(summary)),
        ))
    }
}

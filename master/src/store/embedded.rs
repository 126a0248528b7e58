//! The default store: one redb file in a folder that one master holds at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write as _};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use redb::backends::InMemoryBackend;
use redb::{Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Backend, Contents, Op, Stalls, Store, StoreError, Write};

const STATE_FILE: &str = "state.redb";
/// A new state file has this name until it is complete, so a crash leaves no partial `STATE_FILE`.
const UNFINISHED_FILE: &str = "state.redb.new";
/// Locked by the master. It is empty until the state file exists.
const LOCK_FILE: &str = "lock";
const OWN_FILES: [&str; 3] = [STATE_FILE, UNFINISHED_FILE, LOCK_FILE];
/// The state holds the data's URLs, signatures included, so only its owner may read it.
const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;
/// The mode bit of a folder that is meant for all users, such as /tmp.
const STICKY: u32 = 0o1000;
const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("croupier");
/// The state is read once a term, so the cache only has to hold what writes touch.
const CACHE_BYTES: usize = 16 << 20;
const SLOW_WRITE: Duration = Duration::from_secs(10);
const FULL_DISK_PAUSE: Duration = Duration::from_millis(500);
const FULL_DISK_TRIES_PER_WARNING: u64 = 60;

/// State in a local folder. Its master always leads.
#[derive(Clone)]
pub struct Embedded {
    dir: PathBuf,
    folder: Arc<Mutex<Folder>>,
    stalls: Stalls,
}

impl Embedded {
    /// Takes the folder, making it if need be, and verifies what it holds. State that is already
    /// there stays as it is until the first write.
    pub fn open(dir: &Path) -> Result<Embedded, StoreError> {
        let unusable = |error| unusable(dir, error);
        create_folder(dir).map_err(unusable)?;
        refuse_foreign(dir)?;
        let mut folder = Folder {
            dir: dir.to_owned(),
            verified: None,
            database: None,
            lock: Lock::take(dir)?,
        };
        make_private(dir).map_err(unusable)?;
        if !dir.join(STATE_FILE).try_exists().map_err(unusable)? {
            folder.create()?;
        }
        folder.verified = Some(folder.load()?);
        Ok(Embedded {
            dir: dir.to_owned(),
            folder: Arc::new(Mutex::new(folder)),
            stalls: Stalls::default(),
        })
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn lead(
        &mut self,
        _: &watch::Sender<Option<String>>,
    ) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(Term {
            store: self.clone(),
            ended: CancellationToken::new(),
        }))
    }

    fn stalls(&self) -> Stalls {
        self.stalls.clone()
    }
}

struct Term {
    store: Embedded,
    ended: CancellationToken,
}

impl Term {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Folder) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let folder = self.store.folder.clone();
        tokio::task::spawn_blocking(move || work(&mut folder.lock()))
            .await
            .map_err(|error| StoreError::Fatal(format!("the embedded store stopped: {error}")))
    }
}

#[async_trait]
impl Store for Term {
    async fn load(&mut self) -> Result<Contents, StoreError> {
        self.blocking(Folder::load).await?
    }

    async fn write(&mut self, write: Write) -> Result<(), StoreError> {
        // The folder's lock keeps every other master out.
        if write.is_empty() {
            return Ok(());
        }
        let write = Arc::new(write);
        let Embedded { dir, stalls, .. } = &self.store;
        let (mut refusals, mut stall) = (0, None);
        // Retrying is safe: a refused write may have reached the file, but writes are idempotent.
        loop {
            let write = write.clone();
            let mut writing = pin!(self.blocking(move |folder| folder.write(&write)));
            let written = match tokio::time::timeout(SLOW_WRITE, &mut writing).await {
                Ok(written) => written,
                Err(_) => {
                    let trouble = format!(
                        "the disk that holds {dir:?} takes over {SLOW_WRITE:?} for a write. \
                         Check that disk or mount"
                    );
                    tracing::warn!("{trouble}");
                    stalls.note(&mut stall, "the disk does not answer", &trouble);
                    writing.await
                }
            };
            let Err(error) = written? else {
                if refusals > 0 {
                    tracing::info!("the disk has room again, and the master resumes");
                }
                return Ok(());
            };
            if !is_full(&error) {
                return Err(unusable(dir, error));
            }
            let trouble = format!(
                "the disk that holds {dir:?} is full ({error}). Nothing is lost: make room, and \
                 the master resumes by itself"
            );
            if refusals % FULL_DISK_TRIES_PER_WARNING == 0 {
                tracing::error!("{trouble}");
            }
            stalls.note(&mut stall, "the disk is full", &trouble);
            refusals += 1;
            tokio::time::sleep(FULL_DISK_PAUSE).await;
        }
    }

    fn is_leading(&self) -> bool {
        !self.ended.is_cancelled()
    }

    fn ended(&self) -> CancellationToken {
        self.ended.clone()
    }

    async fn resign(self: Box<Self>) {
        self.ended.cancel();
        // Every write is durable already. A clean close only spares the next start a repair.
        let close = self.blocking(|folder| folder.database = None);
        let _ = tokio::time::timeout(Duration::from_secs(2), close).await;
    }
}

struct Folder {
    dir: PathBuf,
    /// What `open` read, kept for the first load.
    verified: Option<Contents>,
    /// Opened by the first write, because redb changes a file as it opens it.
    database: Option<Database>,
    /// The last field, so that the lock is released after the database has closed.
    lock: Lock,
}

impl Folder {
    fn create(&mut self) -> Result<(), StoreError> {
        let dir = &self.dir;
        let lock = &mut self.lock.0;
        if lock.metadata().map_err(|error| unusable(dir, error))?.len() > 0 {
            return Err(damaged(dir, "the file is missing"));
        }
        let mut create = || -> Result<(), redb::Error> {
            let unfinished = dir.join(UNFINISHED_FILE);
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(FILE_MODE)
                .open(&unfinished)?;
            let database = Database::create(&unfinished)?;
            commit(&database, &[])?;
            database.close()?;
            fs::rename(unfinished, dir.join(STATE_FILE))?;
            // The file's name must outlast a power cut, and so must the folder's.
            File::open(dir)?.sync_all()?;
            if let Ok(parent) = File::open(dir.join("..")) {
                parent.sync_all()?;
            }
            Ok(writeln!(lock, "{STATE_FILE}")?)
        };
        create().map_err(|error| unusable(dir, error))
    }

    fn load(&mut self) -> Result<Contents, StoreError> {
        if let Some(contents) = self.verified.take() {
            return Ok(contents);
        }
        let contents = match &self.database {
            Some(database) => read_all(database),
            None => {
                let copy = copy_to_memory(&self.dir.join(STATE_FILE));
                read_verified(copy.map_err(|error| unusable(&self.dir, error))?)
            }
        };
        contents.map_err(|error| damaged(&self.dir, error))
    }

    fn write(&mut self, write: &[Op]) -> Result<(), redb::Error> {
        self.verified = None;
        // After an error redb must be opened afresh, so the handle is kept only on success.
        let database = match self.database.take() {
            Some(database) => database,
            None => Database::builder()
                .set_cache_size(CACHE_BYTES)
                .open(self.dir.join(STATE_FILE))?,
        };
        commit(&database, write)?;
        self.database = Some(database);
        Ok(())
    }
}

struct Lock(File);

impl Lock {
    fn take(dir: &Path) -> Result<Lock, StoreError> {
        let file = File::options()
            .append(true)
            .create(true)
            .mode(FILE_MODE)
            .open(dir.join(LOCK_FILE))
            .map_err(|error| unusable(dir, error))?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::Error(error)) => Err(unusable(dir, error)),
            Err(TryLockError::WouldBlock) => Err(StoreError::Fatal(format!(
                "another master is using the state folder {dir:?}. Stop it, or give this one its \
                 own --state-dir. For a standby, start both with --etcd"
            ))),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file would not unlock it while a newly forked child shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// Creates `dir` as a private folder. Its parents may hold other things, so they get the usual
/// mode.
fn create_folder(dir: &Path) -> io::Result<()> {
    dir.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new()
        .recursive(true)
        .mode(FOLDER_MODE)
        .create(dir)
}

/// Removes other users' access to the store's files, and to the folder unless it is shared.
fn make_private(dir: &Path) -> io::Result<()> {
    let mode = |path: &Path| fs::metadata(path).map(|it| it.permissions().mode());
    let restrict = |path: &Path| match mode(path)? {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !0o077)),
    };
    let mut is_shared = mode(dir)? & STICKY != 0;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if !OWN_FILES.iter().any(|name| entry.file_name() == *name) {
            is_shared = true;
        } else if let Err(error) = restrict(&entry.path()) {
            // This happens on file systems without modes. Only warn, so that the stored jobs go on.
            let file = entry.path();
            tracing::warn!(
                "other users may read {file:?}, whose mode cannot be set ({error}); make this user its owner, or move the state folder"
            );
        }
    }
    if !is_shared {
        // A volume's top folder is often root's. The files are private all the same.
        let _ = restrict(dir);
    }
    Ok(())
}

/// Refuses a folder that holds other files and no state. Otherwise a mistyped path would silently
/// start every job afresh.
fn refuse_foreign(dir: &Path) -> Result<(), StoreError> {
    let names = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
        .map_err(|error| unusable(dir, error));
    let names: Vec<_> = names?;
    if names.iter().any(|name| name == STATE_FILE) {
        return Ok(());
    }
    let is_expected = |name: &str| {
        name.starts_with('.') || [LOCK_FILE, UNFINISHED_FILE, "lost+found"].contains(&name)
    };
    let foreign = names
        .iter()
        .filter(|name| !is_expected(&name.to_string_lossy()));
    match foreign.min() {
        None => Ok(()),
        Some(name) => Err(StoreError::Fatal(format!(
            "{dir:?} is not a state folder: it holds {name:?} and no {STATE_FILE}. Give \
             --state-dir a master's folder, an empty one or a new one"
        ))),
    }
}

fn copy_to_memory(path: &Path) -> Result<InMemoryBackend, redb::Error> {
    let mut file = File::open(path)?;
    let copy = InMemoryBackend::new();
    let mut block = vec![0; 1 << 20];
    let mut offset = 0;
    loop {
        let length = file.read(&mut block)?;
        if length == 0 {
            return Ok(copy);
        }
        let end = offset + length as u64;
        copy.set_len(end)
            .and_then(|()| copy.write(offset, &block[..length]))
            .map_err(io::Error::other)?;
        offset = end;
    }
}

/// Verifies every page, and reads all keys. Any repair by redb changes only the copy.
fn read_verified(copy: InMemoryBackend) -> Result<Contents, redb::Error> {
    let database = Database::builder()
        .set_cache_size(CACHE_BYTES)
        .set_check_integrity_on_open(true)
        .create_with_backend(copy)?;
    read_all(&database)
}

fn read_all(database: &Database) -> Result<Contents, redb::Error> {
    let table = database.begin_read()?.open_table(TABLE)?;
    let mut contents = Contents::new();
    for entry in table.iter()? {
        let (key, value) = entry?;
        contents.insert(key.value().to_owned(), value.value().to_owned());
    }
    Ok(contents)
}

fn commit(database: &Database, write: &[Op]) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(TABLE)?;
    for op in write {
        match op {
            Op::Put(key, value) => drop(table.insert(key.as_str(), value.as_slice())?),
            Op::DeletePrefix(prefix) => {
                let end = format!("{prefix}{}", char::MAX);
                table.retain_in(prefix.as_str()..end.as_str(), |_, _| false)?;
            }
        }
    }
    drop(table);
    Ok(transaction.commit()?)
}

fn is_full(error: &redb::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match error {
        redb::Error::Io(error) => {
            [StorageFull, QuotaExceeded, FileTooLarge].contains(&error.kind())
        }
        // redb met the first error while it emptied its cache. The next try shows the cause.
        redb::Error::PreviousIo => true,
        _ => false,
    }
}

fn unusable(dir: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Fatal(format!(
        "cannot use the state folder {dir:?}: {cause}. Give --state-dir a folder that this user \
         can write, on a disk with room"
    ))
}

fn damaged(dir: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Fatal(format!(
        "the state in {:?} is damaged, or is not Croupier's ({cause}). It was left untouched. \
         Restore the folder from a backup, or start with a new --state-dir and restore each job \
         from a position",
        dir.join(STATE_FILE)
    ))
}

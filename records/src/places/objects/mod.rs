//! Objects in S3, Google Cloud Storage and Azure: finding, reading and writing them.

mod aws;
mod bucket;
mod client;
mod failure;
mod page;
mod search;
mod transport;
mod writing;

use std::collections::HashMap;
use std::sync::Arc;

use object_store::ObjectMeta;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;

use self::bucket::{Bucket, Service, version};
use self::client::Client;
use self::page::Entry;
use crate::error::{Error, ErrorKind, Result};
use crate::indexes::index::Listed;
use crate::listing::found::Found;
use crate::places::patience::Waiter;
use crate::places::remote::{Executor, Remote};
use crate::places::roots::Roots;
use crate::sync::Mutex;

/// A caller can name any number of buckets, so the cache of their clients needs a limit.
const MAX_BUCKETS: usize = 256;

/// Starts no thread and opens no connection until a URL is used.
#[derive(Default)]
pub(crate) struct Objects {
    executor: Mutex<Option<Arc<Executor>>>,
    s3_settings: Mutex<Option<AmazonS3Builder>>,
    clients: Mutex<HashMap<String, Arc<Client>>>,
}

/// A URL whose key is taken as it stands: no percent-escapes, and no query.
struct Url<'a> {
    service: Service,
    /// Such as `s3://bucket`.
    origin: &'a str,
    bucket: &'a str,
    key: &'a str,
}

impl<'a> Url<'a> {
    fn parse(url: &'a str) -> Result<Url<'a>> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let service = Service::named(scheme)?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if !bucket.starts_with(char::is_alphanumeric) || !bucket.bytes().all(allowed) {
            return Err(Error::invalid(format!(
                "the bucket's name is missing or malformed; write {scheme}://BUCKET/KEY"
            )));
        }
        Ok(Url {
            service,
            origin: &url[..url.len() - rest.len() + bucket.len()],
            bucket,
            key,
        })
    }

    fn path(&self) -> Result<Path> {
        Path::parse(self.key).map_err(|error| Error::invalid(format!("{error}; correct the URL")))
    }

    fn listed(&self, object: ObjectMeta) -> Listed {
        Listed {
            location: format!("{}/{}", self.origin, object.location),
            size: object.size,
            version: version(&object),
        }
    }
}

/// Whether a location, or the start of one, is in S3, Google Cloud Storage or Azure.
pub fn is_in_object_store(location: &str) -> bool {
    (location.split_once("://")).is_some_and(|(scheme, _)| Service::named(scheme).is_ok())
}

pub(crate) fn check_url(url: &str) -> Result<()> {
    Url::parse(url)?.path().map(drop)
}

impl Objects {
    /// Makes no request. Each read checks that the object still has this size.
    pub fn open(&self, location: &str, size: u64, waiter: &Waiter) -> Result<Remote> {
        let url = Url::parse(location)?;
        let (path, bucket) = (url.path()?, self.bucket(&url, waiter)?);
        Ok(bucket.open(path, size))
    }

    pub fn describe(&self, location: &str, waiter: &Waiter) -> Result<Listed> {
        let url = Url::parse(location)?;
        let path = url.path()?;
        Ok(url.listed(self.bucket(&url, waiter)?.head(path)?))
    }

    /// Adds the object with this very key, or else all that the key matches as a folder or glob.
    pub fn find(
        &self,
        roots: &Roots,
        pattern: &str,
        found: &mut Found,
        waiter: &Waiter,
    ) -> Result<()> {
        roots.check_url(pattern)?;
        let url = Url::parse(pattern)?;
        let path = url.path()?;
        let is_folder = url.key.is_empty() || url.key.ends_with('/');
        let mut refusal = None;
        let exact = match (!is_folder)
            .then(|| self.describe(pattern, waiter))
            .transpose()
        {
            Err(error) if error.kind() == ErrorKind::Unopenable => None,
            // Some policies refuse a key that does not exist, such as a glob.
            Err(error) if error.kind() == ErrorKind::Refused => {
                refusal = Some(error);
                None
            }
            outcome => outcome?,
        };
        let files = match exact {
            Some(file) if file.size > 0 => vec![file],
            // Some stores show a folder as an empty object.
            Some(empty) => match self.search(&url, path.as_ref(), waiter) {
                Ok(files) if !files.is_empty() => files,
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                _ => vec![empty],
            },
            None => self.search(&url, path.as_ref(), waiter)?,
        };
        if let Some(refusal) = refusal.filter(|_| files.is_empty()) {
            return Err(refusal);
        }
        for file in without_folder_markers(files) {
            // A root's own name may hold glob characters, which then match its neighbours.
            if roots.check_url(&file.location).is_ok() {
                check_key(&file.location[url.origin.len() + 1..])
                    .map_err(|error| error.in_file(&file.location))?;
                found.add(file.location.clone(), file)?;
            }
        }
        Ok(())
    }

    /// The names on the first page of a folder's listing.
    pub fn some_names_in(&self, folder: &str, waiter: &Waiter) -> Result<Vec<String>> {
        let url = Url::parse(folder)?;
        let prefix = format!("{}/", url.key);
        let page = self
            .bucket(&url, waiter)?
            .page(prefix.clone(), true, None)?;
        let keys = (page.objects.into_iter().map(|object| object.key)).chain(page.folders);
        Ok(keys
            .filter_map(|key| Some(key.strip_prefix(&prefix)?.to_owned()))
            .collect())
    }

    fn search(&self, url: &Url, pattern: &str, waiter: &Waiter) -> Result<Vec<Listed>> {
        let listed = |entry: Entry| Listed {
            location: format!("{}/{}", url.origin, entry.key),
            size: entry.size,
            version: entry.version,
        };
        let entries = search::search(&self.bucket(url, waiter)?, pattern)?;
        Ok(entries.into_iter().map(listed).collect())
    }

    fn bucket(&self, url: &Url, waiter: &Waiter) -> Result<Bucket> {
        let executor = match &mut *self.executor.lock() {
            Some(executor) => executor.clone(),
            none => none.insert(Arc::new(Executor::start()?)).clone(),
        };
        Ok(Bucket {
            client: self.client(url, &executor)?,
            executor,
            waiter: waiter.clone(),
        })
    }

    fn client(&self, url: &Url, executor: &Executor) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(url.origin) {
            return Ok(client.clone());
        }
        let client = Arc::new(match url.service {
            Service::S3 => {
                let settings = match &mut *self.s3_settings.lock() {
                    Some(settings) => settings.clone(),
                    none => none.insert(executor.run(aws::settings())?).clone(),
                };
                Client::s3(settings, url.bucket)?
            }
            Service::Google => Client::google(url.bucket)?,
            Service::Azure => Client::azure(url.bucket)?,
        });
        if clients.len() == MAX_BUCKETS {
            clients.clear();
        }
        clients.insert(url.origin.to_owned(), client.clone());
        Ok(client)
    }
}

/// Refuses a key that `object_store` cannot request. Skipping it would silently lose its records.
fn check_key(key: &str) -> Result<()> {
    if Path::parse(key).is_ok_and(|path| path.as_ref() == key) {
        return Ok(());
    }
    Err(Error::invalid(
        "a key with an empty name, `.`, `..` or a control character cannot be read; \
         rename it, or narrow the pattern",
    ))
}

/// Drops the empty objects that consoles make for folders, so a bucket lists like its copy on disk.
fn without_folder_markers(mut files: Vec<Listed>) -> Vec<Listed> {
    files.sort_unstable_by(|left, right| left.location.cmp(&right.location));
    let is_marker = |file: &Listed| {
        let folder = format!("{}/", file.location);
        let next = files.get(files.partition_point(|other| other.location < folder));
        next.is_some_and(|next| next.location.starts_with(&folder))
    };
    let kept = files
        .iter()
        .filter(|file| !file.location.ends_with('/') && (file.size > 0 || !is_marker(file)));
    kept.cloned().collect()
}

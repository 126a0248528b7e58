//! Blocking requests to one bucket.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectMeta};

use super::client::{Client, Store};
use super::failure::explain;
use super::page::{Page, unusable};
use super::transport::{RawListing, Wanted};
use crate::error::{Error, ErrorKind, Result};
use crate::places::patience::Waiter;
use crate::places::remote::{About, Executor, Fetched, Remote, RemoteFile};
use crate::places::source::check_size;

#[derive(Clone, Copy)]
pub(super) enum Service {
    S3,
    Google,
    Azure,
}

impl Service {
    pub fn named(scheme: &str) -> Result<Service> {
        match scheme {
            "s3" => Ok(Service::S3),
            "gs" => Ok(Service::Google),
            "az" => Ok(Service::Azure),
            _ => Err(Error::invalid(format!(
                "{scheme}:// is not a store that Croupier reads; use s3://, gs://, az://, hf://, https:// or a path"
            ))),
        }
    }
}

pub(super) struct Bucket {
    pub client: Arc<Client>,
    pub executor: Arc<Executor>,
    pub waiter: Waiter,
}

impl Bucket {
    pub fn head(&self, path: Path) -> Result<ObjectMeta> {
        self.waiter.wait_out(|| {
            let (client, path) = (self.client.clone(), path.clone());
            self.executor.run(async move { head(&client, &path).await })
        })
    }

    /// The keys that start with `prefix`, by pages. With `one_level`, a subfolder is one entry.
    pub fn pages(&self, prefix: &str, one_level: bool) -> impl Iterator<Item = Result<Page>> {
        let (mut seen, mut next) = (HashSet::new(), Some(None));
        std::iter::from_fn(move || {
            let page = self.page(prefix.to_owned(), one_level, next.take()?);
            if let Some(token) = page.as_ref().ok().and_then(|it| it.token.as_ref()) {
                if !seen.insert(token.clone()) {
                    return Some(Err(unusable("it leads back to an earlier page")));
                }
                next = Some(Some(token.clone()));
            }
            Some(page)
        })
    }

    /// The first of [`pages`](Self::pages), or the one that `page_token` names.
    pub fn page(
        &self,
        prefix: String,
        one_level: bool,
        page_token: Option<String>,
    ) -> Result<Page> {
        let options = PaginatedListOptions {
            page_token,
            delimiter: one_level.then_some("/".into()),
            extensions: Wanted::Listing.mark(),
            ..PaginatedListOptions::default()
        };
        let prefix = Some(prefix).filter(|prefix| !prefix.is_empty());
        let answer = self.waiter.wait_out(|| {
            let (client, prefix, options) = (self.client.clone(), prefix.clone(), options.clone());
            self.executor.run(async move {
                let (prefix, options) = (prefix.as_deref(), &options);
                let list = |store: Arc<dyn Store>| async move {
                    store.list_paginated(prefix, options.clone()).await
                };
                client.request(list).await
            })
        })?;
        let listing = answer.result.extensions.get::<RawListing>();
        Page::parse(&listing.ok_or_else(|| unusable("it has no body"))?.0)
    }

    pub fn open(self, path: Path, size: u64) -> Remote {
        let client = self.client;
        Remote {
            file: Arc::new(Object { client, path }),
            size,
            executor: self.executor,
            waiter: self.waiter,
        }
    }
}

struct Object {
    client: Arc<Client>,
    path: Path,
}

#[async_trait]
impl RemoteFile for Object {
    async fn about(&self, _: u64) -> Result<About> {
        let object = head(&self.client, &self.path).await?;
        Ok(About {
            size: object.size,
            version: Some(version(&object)),
        })
    }

    async fn get(&self, size: u64, range: Range<u64>) -> Result<Fetched> {
        get(&self.client, &self.path, size, range).await
    }
}

pub(super) fn version(object: &ObjectMeta) -> String {
    (object.e_tag.clone()).unwrap_or_else(|| object.last_modified.to_rfc3339())
}

async fn request(client: &Client, path: &Path, mut options: GetOptions) -> Result<GetResult> {
    options.extensions = Wanted::Object.mark();
    let options = &options;
    let get = |store: Arc<dyn Store>| async move { store.get_opts(path, options.clone()).await };
    client.request(get).await
}

async fn head(client: &Client, path: &Path) -> Result<ObjectMeta> {
    Ok(request(client, path, GetOptions::new().with_head(true))
        .await?
        .meta)
}

async fn get(client: &Client, path: &Path, size: u64, range: Range<u64>) -> Result<Fetched> {
    let options = GetOptions::new().with_range(Some(range.clone()));
    let response = match request(client, path, options).await {
        Ok(response) => response,
        Err(error) => {
            // Stores refuse a range past the end in many ways. The size tells if that was it.
            if error.kind() != ErrorKind::Unavailable
                && let Ok(object) = head(client, path).await
            {
                check_size(object.size, size)?;
            }
            return Err(error);
        }
    };
    check_size(response.meta.size, size)?;
    let version = Some(version(&response.meta));
    let body: Vec<Bytes> = response
        .into_stream()
        .try_collect()
        .await
        .map_err(explain)?;
    if body.iter().map(|bytes| bytes.len() as u64).sum::<u64>() != range.end - range.start {
        let message = "the store sent an incomplete answer; check the network";
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(Fetched {
        bytes: body,
        version,
    })
}

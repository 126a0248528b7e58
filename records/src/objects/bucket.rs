//! Blocking requests to one bucket.

use std::error::Error as StdError;
use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, RetryConfig};

use super::failure::explain;
use super::page::{Page, unusable};
use super::transport::{Connector, RawListing, Transcoded, Wanted};
use crate::error::{Error, ErrorKind, Result};
use crate::remote::{About, Executor, Part, Remote, RemoteFile, choose_cryptography};
use crate::source::check_size;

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

trait Store: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Store for T {}

#[derive(Clone)]
pub(super) struct Bucket {
    store: Arc<dyn Store>,
    executor: Arc<Executor>,
}

impl Bucket {
    /// Takes its endpoint and credentials from the environment.
    pub fn connect(service: Service, name: &str, executor: Arc<Executor>) -> Result<Bucket> {
        choose_cryptography();
        // Enough for a dropped connection. Callers sit out a real outage themselves.
        let retry = RetryConfig {
            max_retries: 4,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        fn shared(store: impl Store) -> Arc<dyn Store> {
            Arc::new(store)
        }
        let connector = Connector {
            transcodes: matches!(service, Service::Google),
        };
        let store = match service {
            Service::S3 => s3()
                .with_bucket_name(name)
                .with_http_connector(connector)
                .with_retry(retry)
                .build()
                .map(shared),
            Service::Google => {
                let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name);
                builder
                    .with_http_connector(connector)
                    .with_retry(retry)
                    .build()
                    .map(shared)
            }
            Service::Azure => {
                let builder = MicrosoftAzureBuilder::from_env().with_container_name(name);
                builder
                    .with_http_connector(connector)
                    .with_retry(retry)
                    .build()
                    .map(shared)
            }
        };
        let store = store.map_err(|error| {
            let message = explain_setup(service, &error.to_string());
            Error::new(ErrorKind::Refused, message)
        })?;
        Ok(Bucket { store, executor })
    }

    pub fn head(&self, path: Path) -> Result<ObjectMeta> {
        let store = self.store.clone();
        self.executor.run(async move { head(&*store, &path).await })
    }

    /// With `one_level`, what lies in a folder is summed up as that folder.
    pub fn list(
        &self,
        prefix: String,
        one_level: bool,
        page_token: Option<String>,
    ) -> Result<Page> {
        let store = self.store.clone();
        let options = PaginatedListOptions {
            page_token,
            delimiter: one_level.then_some("/".into()),
            extensions: Wanted::Listing.mark(),
            ..PaginatedListOptions::default()
        };
        let answer = self.executor.run(async move {
            let prefix = Some(prefix.as_str()).filter(|prefix| !prefix.is_empty());
            store.list_paginated(prefix, options).await.map_err(explain)
        })?;
        let listing = answer.result.extensions.get::<RawListing>();
        Page::parse(&listing.ok_or_else(|| unusable("it has no body"))?.0)
    }

    pub fn open(&self, path: Path, size: u64) -> Remote {
        let store = self.store.clone();
        Remote {
            file: Arc::new(Object { store, path }),
            size,
            executor: self.executor.clone(),
        }
    }
}

struct Object {
    store: Arc<dyn Store>,
    path: Path,
}

#[async_trait]
impl RemoteFile for Object {
    async fn about(&self, _: u64) -> Result<About> {
        let object = head(&*self.store, &self.path).await?;
        Ok(About {
            size: object.size,
            version: Some(version(&object)),
        })
    }

    async fn get(&self, size: u64, range: Range<u64>) -> Result<Part> {
        get(&*self.store, &self.path, size, range).await
    }
}

pub(super) fn version(object: &ObjectMeta) -> String {
    (object.e_tag.clone()).unwrap_or_else(|| object.last_modified.to_rfc3339())
}

fn explain_setup(service: Service, cause: &str) -> String {
    // The library knows two types of Google's credentials, and reports any other as bad JSON.
    let kind = (cause.split_once("unknown variant `")).and_then(|(_, rest)| rest.split_once('`'));
    match (service, kind) {
        (Service::Google, Some((kind, _))) => format!(
            "Google credentials of type {kind} are not supported; set \
             GOOGLE_APPLICATION_CREDENTIALS to a file of type service_account or authorized_user, \
             or use the machine's own service account"
        ),
        (Service::Google, None) if cause.contains("missing field `private_key`") => {
            "the Google credentials hold no service account's key, and other types such as \
             external_account are not supported here; check GOOGLE_SERVICE_ACCOUNT"
                .to_owned()
        }
        _ => format!("{cause}; check the store's environment variables"),
    }
}

/// Whoever names an `http://` endpoint means it, and need not say so twice.
fn s3() -> AmazonS3Builder {
    let builder = AmazonS3Builder::from_env();
    let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    match endpoints
        .iter()
        .find_map(|key| builder.get_config_value(key))
    {
        Some(endpoint) if endpoint.starts_with("http://") => builder.with_allow_http(true),
        _ => builder,
    }
}

async fn request(store: &dyn Store, path: &Path, mut options: GetOptions) -> Result<GetResult> {
    options.extensions = Wanted::Object.mark();
    store.get_opts(path, options).await.map_err(|error| {
        let first: &(dyn StdError + 'static) = &error;
        if successors(Some(first), |&cause| cause.source()).any(|cause| cause.is::<Transcoded>()) {
            return Error::invalid(Transcoded.to_string());
        }
        explain(error)
    })
}

async fn head(store: &dyn Store, path: &Path) -> Result<ObjectMeta> {
    Ok(request(store, path, GetOptions::new().with_head(true))
        .await?
        .meta)
}

async fn get(store: &dyn Store, path: &Path, size: u64, range: Range<u64>) -> Result<Part> {
    let options = GetOptions::new().with_range(Some(range.clone()));
    let response = match request(store, path, options).await {
        Ok(response) => response,
        Err(error) => {
            // Stores refuse a range past the end in many ways. The size tells if that was it.
            if error.kind() != ErrorKind::Unavailable
                && let Ok(object) = head(store, path).await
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
    Ok(Part {
        bytes: body,
        version,
    })
}

//! The library's client of one bucket, which moves to the bucket's region when S3 names it.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::{ObjectStore, RetryConfig};

use super::aws::FIRST_REGION;
use super::failure::{cause_of_type, explain, explain_google_setup, explain_setup};
use super::transport::{Connector, Habits, Moved};
use crate::error::Result;
use crate::places::remote::choose_cryptography;
use crate::sync::Mutex;

pub(super) trait Store: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Store for T {}

pub(super) enum Client {
    Fixed(Arc<dyn Store>),
    S3 {
        settings: Box<AmazonS3Builder>,
        bucket: String,
        /// The region, and the client that signs for it.
        current: Mutex<(String, Arc<dyn Store>)>,
    },
}

/// Five tries, enough for a dropped connection. Callers wait out a real outage themselves.
fn retry() -> RetryConfig {
    RetryConfig {
        max_retries: 4,
        retry_timeout: Duration::from_secs(10),
        ..RetryConfig::default()
    }
}

impl Client {
    pub fn s3(settings: AmazonS3Builder, bucket: &str) -> Result<Client> {
        let region = settings.get_config_value(&AmazonS3ConfigKey::Region);
        let region = region.unwrap_or_else(|| FIRST_REGION.to_owned());
        let store = s3_in(&region, &settings, bucket)?;
        Ok(Client::S3 {
            settings: Box::new(settings),
            bucket: bucket.to_owned(),
            current: Mutex::new((region, store)),
        })
    }

    pub fn google(bucket: &str) -> Result<Client> {
        choose_cryptography();
        let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket);
        let builder = builder.with_http_connector(Connector(Habits::Transcodes));
        let store = builder.with_retry(retry()).build();
        Ok(Client::Fixed(Arc::new(
            store.map_err(explain_google_setup)?,
        )))
    }

    pub fn azure(container: &str) -> Result<Client> {
        choose_cryptography();
        let builder = MicrosoftAzureBuilder::from_env().with_container_name(container);
        let builder = builder.with_http_connector(Connector(Habits::None));
        let store = builder.with_retry(retry()).build();
        Ok(Client::Fixed(Arc::new(store.map_err(explain_setup)?)))
    }

    /// Makes a request, and makes it again if it went to the wrong region.
    pub async fn request<T, F>(&self, request: impl Fn(Arc<dyn Store>) -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let error = match request(self.store(None)?).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let store = match cause_of_type(&error) {
            Some(Moved(region)) => self.store(Some(region))?,
            None => return Err(explain(error)),
        };
        request(store).await.map_err(explain)
    }

    fn store(&self, moved_to: Option<&str>) -> Result<Arc<dyn Store>> {
        match self {
            Client::Fixed(store) => Ok(store.clone()),
            Client::S3 {
                settings,
                bucket,
                current,
            } => {
                let mut current = current.lock();
                if let Some(region) = moved_to.filter(|region| *region != current.0) {
                    *current = (region.to_owned(), s3_in(region, settings, bucket)?);
                }
                Ok(current.1.clone())
            }
        }
    }
}

fn s3_in(region: &str, settings: &AmazonS3Builder, bucket: &str) -> Result<Arc<dyn Store>> {
    choose_cryptography();
    let connector = Connector(Habits::HasRegions {
        bucket: bucket.to_owned(),
        region: region.to_owned(),
    });
    let builder = settings
        .clone()
        .with_bucket_name(bucket)
        .with_region(region);
    let store = builder
        .with_http_connector(connector)
        .with_retry(retry())
        .build();
    Ok(Arc::new(store.map_err(explain_setup)?))
}

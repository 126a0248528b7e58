//! A layer between `object_store` and the network, which keeps the parts of an answer that the
//! crate would drop: raw listings, a bucket's region and an object's stored encoding.

use async_trait::async_trait;
use bytes::Bytes;
use http::Uri;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{ClientOptions, Extensions, HeaderValue};

/// Marks a request as ours. Those for credentials have no mark, and pass untouched.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    /// The answer's body comes back as a [`RawListing`] among its extensions.
    Listing,
    /// An object's bytes or size, as they are stored.
    Object,
}

impl Wanted {
    pub fn mark(self) -> Extensions {
        let mut extensions = Extensions::new();
        extensions.insert(self);
        extensions
    }
}

#[derive(Clone)]
pub(super) struct RawListing(pub Bytes);

/// The library reads this as an empty page, from any store.
const EMPTY_LISTING: &[u8] = b"<Listing><Blobs/></Listing>";

/// Google decompressed an object on its way, and then serves no ranges of it.
#[derive(Debug, thiserror::Error)]
#[error(
    "it is stored with Content-Encoding: gzip, and the store insists on decompressing it; \
     clear that header, or set Cache-Control: no-transform"
)]
pub(super) struct Transcoded;

/// S3 keeps the bucket in this region, and the request was for another.
#[derive(Debug, thiserror::Error)]
#[error(
    "the bucket is in the region {0}, which the endpoint does not serve; check AWS_ENDPOINT_URL"
)]
pub(super) struct Moved(pub String);

/// What sets a store apart from the others.
#[derive(Clone, Debug)]
pub(super) enum Habits {
    None,
    /// The store decompresses objects for clients that do not accept gzip, as Google's does.
    Transcodes,
    /// The store serves a bucket only in the bucket's own region, as S3 does.
    HasRegions {
        bucket: String,
        region: String,
    },
}

#[derive(Debug)]
pub(super) struct Connector(pub Habits);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport {
            network: ReqwestConnector::default().connect(options)?,
            habits: self.0.clone(),
        }))
    }
}

#[derive(Debug)]
struct Transport {
    network: HttpClient,
    habits: Habits,
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Some(&wanted) = request.extensions().get() else {
            return self.network.execute(request).await;
        };
        let uri = request.uri().clone();
        let response = match (wanted, &self.habits) {
            (Wanted::Listing, _) => self.listing(request).await?,
            (Wanted::Object, Habits::Transcodes) => self.as_stored(request).await?,
            (Wanted::Object, _) => self.network.execute(request).await?,
        };
        if let Habits::HasRegions { bucket, region } = &self.habits
            && matches!(response.status().as_u16(), 301 | 307 | 400 | 403)
        {
            let named = match region_named(&response) {
                None if response.status() != 403 => self.ask_region(&uri, bucket).await,
                named => named,
            };
            if let Some(named) = named.filter(|named| named != region) {
                return Err(HttpError::new(HttpErrorKind::Unknown, Moved(named)));
            }
        }
        Ok(response)
    }
}

fn region_named(response: &HttpResponse) -> Option<String> {
    let region = response
        .headers()
        .get("x-amz-bucket-region")?
        .to_str()
        .ok()?;
    // The region becomes part of a host's name, so check its characters.
    let is_name = region
        .bytes()
        .all(|it| it.is_ascii_alphanumeric() || it == b'-');
    (is_name && !region.is_empty()).then(|| region.to_owned())
}

impl Transport {
    /// S3 names the region to anyone who asks for the bucket itself, even in a refusal.
    async fn ask_region(&self, refused: &Uri, bucket: &str) -> Option<String> {
        let (path, name) = (refused.path(), format!("/{bucket}"));
        let is_in_host = refused.host()?.starts_with(&format!("{bucket}.s3"));
        let end = path.find(&name).filter(|_| !is_in_host);
        let path = end.map_or("/", |at| &path[..at + name.len()]);
        let url = format!("{}://{}{path}", refused.scheme()?, refused.authority()?);
        let request = http::Request::head(url).body(HttpRequestBody::empty());
        region_named(&self.network.execute(request.ok()?).await.ok()?)
    }

    async fn listing(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.network.execute(request).await?;
        if !response.status().is_success() {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        head.extensions.insert(RawListing(body.bytes().await?));
        let body = Bytes::from_static(EMPTY_LISTING).into();
        Ok(HttpResponse::from_parts(head, body))
    }

    /// See <https://cloud.google.com/storage/docs/transcoding>.
    async fn as_stored(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let gzip = HeaderValue::from_static("gzip");
        request
            .headers_mut()
            .insert("accept-encoding", gzip.clone());
        let mut response = self.network.execute(request).await?;
        let stored_as = response.headers().get("x-goog-stored-content-encoding");
        if !response.status().is_success() || stored_as != Some(&gzip) {
            return Ok(response);
        }
        let headers = response.headers_mut();
        if headers.get("content-encoding") != Some(&gzip) {
            return Err(HttpError::new(HttpErrorKind::Unknown, Transcoded));
        }
        // Such an answer may lack a length, which the library needs, and takes as the object's size.
        if let Some(size) = headers.get("x-goog-stored-content-length").cloned() {
            headers.entry("content-length").or_insert(size);
        }
        Ok(response)
    }
}

//! Sits between the library and the network, where the library would lose what a store said.

use async_trait::async_trait;
use bytes::Bytes;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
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

#[derive(Debug)]
pub(super) struct Connector {
    /// Whether the store decompresses objects for clients that do not accept gzip.
    pub transcodes: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport {
            network: ReqwestConnector::default().connect(options)?,
            transcodes: self.transcodes,
        }))
    }
}

#[derive(Debug)]
struct Transport {
    network: HttpClient,
    transcodes: bool,
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        match request.extensions().get().copied() {
            Some(Wanted::Listing) => self.listing(request).await,
            Some(Wanted::Object) if self.transcodes => self.as_stored(request).await,
            _ => self.network.execute(request).await,
        }
    }
}

impl Transport {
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

//! One page of a listing, with its keys exactly as the store has them.
//!
//! The `object_store` crate's parser will not do. It fails a whole page for one key such as `a//b`,
//! strips the slash that marks a folder, and drops an Azure blob whose name equals the prefix.

use serde::Deserialize;

use crate::error::{Error, ErrorKind, Result};

pub(super) struct Page {
    pub objects: Vec<Entry>,
    /// Each ends with a slash. Only a listing with a delimiter has any.
    pub folders: Vec<String>,
    /// Asks for the next page.
    pub token: Option<String>,
}

pub(super) struct Entry {
    /// A folder's marker ends with a slash.
    pub key: String,
    pub size: u64,
    pub version: String,
}

impl Page {
    /// Reads S3's answer, which Google gives too, or Azure's.
    pub fn parse(xml: &[u8]) -> Result<Page> {
        let listing: Listing = quick_xml::de::from_reader(xml).map_err(unusable)?;
        let token = match listing.blobs {
            Some(_) => listing.next_marker,
            None => listing.next_continuation_token,
        };
        let token = token.filter(|token| !token.is_empty());
        if listing.is_truncated.as_deref() == Some("true") && token.is_none() {
            return Err(unusable("it is incomplete, and names no next page"));
        }
        let blobs = listing.blobs.unwrap_or_default();
        let objects = listing.contents.into_iter().map(Entry::from);
        let folders = listing.common_prefixes.into_iter().chain(blobs.blob_prefix);
        Ok(Page {
            objects: objects
                .chain(blobs.blob.into_iter().map(Entry::from))
                .collect(),
            folders: folders.map(|folder| folder.prefix).collect(),
            token,
        })
    }
}

pub(super) fn unusable(cause: impl std::fmt::Display) -> Error {
    let message =
        format!("the store's listing cannot be used ({cause}); check the URL and the endpoint");
    Error::new(ErrorKind::Refused, message)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<Object>,
    #[serde(default)]
    common_prefixes: Vec<Folder>,
    is_truncated: Option<String>,
    next_continuation_token: Option<String>,
    blobs: Option<Blobs>,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    size: u64,
    last_modified: String,
    e_tag: Option<String>,
}

#[derive(Deserialize)]
struct Folder {
    #[serde(rename = "Prefix", alias = "Name")]
    prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blobs {
    blob: Vec<Blob>,
    blob_prefix: Vec<Folder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
    properties: Properties,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Properties {
    #[serde(rename = "Content-Length")]
    size: u64,
    #[serde(rename = "Last-Modified")]
    last_modified: String,
    etag: Option<String>,
    resource_type: Option<String>,
}

impl From<Object> for Entry {
    fn from(object: Object) -> Entry {
        Entry {
            key: object.key,
            size: object.size,
            version: object.e_tag.unwrap_or(object.last_modified),
        }
    }
}

impl From<Blob> for Entry {
    fn from(Blob { name, properties }: Blob) -> Entry {
        let is_folder = properties.resource_type.as_deref() == Some("directory");
        Entry {
            key: if is_folder { name + "/" } else { name },
            size: properties.size,
            version: properties.etag.unwrap_or(properties.last_modified),
        }
    }
}

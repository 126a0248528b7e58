//! What an `https://` or `http://` location may look like.

use reqwest::Url;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

pub(super) const NO_LISTING: &str = "a web server's files cannot be listed; name each one, as in \
     part-{000..127}.tar, or put their URLs in a list and give @LIST";

pub(super) fn parse(location: &str) -> Result<Url> {
    let mut url = Url::parse(location)
        .map_err(|error| Error::invalid(format!("{error}; correct the URL")))?;
    if has_user(&url) {
        return Err(Error::invalid(
            "a user or password in a URL would be shown with the job; use a signed URL",
        ));
    }
    url.set_fragment(None);
    // Escape the query's slashes. A data set's root is shown, and ends at the last slash that its
    // locations share, which must not lie inside a secret query.
    let query = url.query().map(|query| query.replace('/', "%2F"));
    url.set_query(query.as_deref());
    Ok(url)
}

pub(super) fn has_user(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// The name under which formats see a URL that has a query. It ends with the file's name, and a
/// hash stands for the query, so the name is unique and holds no secret.
pub(crate) struct Alias<'a> {
    pub name: String,
    mark: String,
    query: &'a str,
}

impl<'a> Alias<'a> {
    pub fn of(location: &'a str) -> Option<Alias<'a>> {
        let (bare, query) = location.split_once('?')?;
        let (scheme, rest) = bare.split_once("://")?;
        let mark = format!("{:.16x}@", Sha256::digest(query));
        let name = format!("{scheme}://{mark}{rest}");
        matches!(scheme, "http" | "https").then_some(Alias { name, mark, query })
    }

    /// The real URL of a companion whose name was derived from this alias. It gets the same query.
    pub fn locate(&self, other: &str) -> String {
        format!("{}?{}", other.replacen(&self.mark, "", 1), self.query)
    }
}

#[test]
fn an_alias_hides_the_query_and_leads_back_to_it() {
    let alias = Alias::of("https://host/a.bin?sig=secret").unwrap();
    assert!(alias.name.ends_with("host/a.bin") && !alias.name.contains("secret"));
    assert_ne!(alias.name, Alias::of("https://host/a.bin?b").unwrap().name);
    let other = alias.name.replace(".bin", ".idx");
    assert_eq!(alias.locate(&other), "https://host/a.idx?sig=secret");
    assert!(Alias::of("s3://bucket/what?").is_none());
}

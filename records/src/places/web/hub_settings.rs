//! The Hub's address and token, from the variables and the file that its own library reads.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::PathBuf;

use reqwest::Url;
use reqwest::header::HeaderValue;

use super::address::has_user;
use crate::error::{Error, Result};

pub(super) fn endpoint() -> Result<Url> {
    if is_on("HF_HUB_OFFLINE") {
        return Err(Error::invalid(
            "HF_HUB_OFFLINE forbids requests to the Hub; unset it, or read a copy on disk",
        ));
    }
    let text = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
    let usable = |url: &Url| matches!(url.scheme(), "http" | "https") && !has_user(url);
    (text.parse().ok().filter(usable))
        .ok_or_else(|| Error::invalid("HF_ENDPOINT must be a URL such as https://HOST"))
}

/// The `Authorization` header. The file is read each time, so a new login reaches a running job.
pub(super) fn token() -> Result<Option<HeaderValue>> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return Ok(None);
    }
    let token = match variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")) {
        Some(token) => token,
        None => saved_token()?,
    };
    let token = token.trim_start_matches('\u{feff}').trim();
    if token.is_empty() {
        return Ok(None);
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
        Error::invalid(
            "the Hub's token is not one line of text; check HF_TOKEN, or the token's file",
        )
    })?;
    header.set_sensitive(true);
    Ok(Some(header))
}

fn saved_token() -> Result<String> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
    let Some(file) = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token"))) else {
        return Ok(String::new());
    };
    match std::fs::read_to_string(&file) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(String::new()),
        outcome => outcome.map_err(|error| {
            let file = file.display();
            Error::invalid(format!(
                "the Hub's token cannot be read from {file} ({error}); set HF_TOKEN"
            ))
        }),
    }
}

fn path(name: &str) -> Option<PathBuf> {
    let text = variable(name)?;
    match text.strip_prefix("~/") {
        Some(below) => Some(dirs::home_dir()?.join(below)),
        None => Some(text.into()),
    }
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

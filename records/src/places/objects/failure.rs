//! Tells an outage from a refusal.
//!
//! The `object_store` crate's messages hold timings and request ids, so equal causes would give
//! different texts. These messages leave them out.

use std::error::Error as StdError;
use std::iter::successors;

use object_store::client::HttpError;

use super::transport::{Moved, Transcoded};
use crate::error::{Error, ErrorKind};
use crate::places::patience::UNREACHABLE;

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    let first: &(dyn StdError + 'static) = error;
    successors(Some(first), |&cause| cause.source())
}

pub(super) fn cause_of_type<T: StdError + 'static>(error: &object_store::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

pub(super) fn explain(error: object_store::Error) -> Error {
    if let Some(about_credentials) = cause_of_type::<Error>(&error) {
        return about_credentials.clone();
    }
    if let Some(transcoded) = cause_of_type::<Transcoded>(&error) {
        return Error::invalid(transcoded.to_string());
    }
    if let Some(moved) = cause_of_type::<Moved>(&error) {
        return Error::new(ErrorKind::Refused, moved.to_string());
    }
    let deepest = causes(&error).last().map(ToString::to_string);
    let deepest = deepest.unwrap_or_default();

    if let Some((number, status, body)) = http_status(&deepest) {
        let code = error_code(body);
        let (kind, advice) = match number {
            _ if matches!(code, Some("RequestTimeout" | "SlowDown" | "InternalError")) => {
                (ErrorKind::Unavailable, "try again later")
            }
            408 | 429 | 500.. => (ErrorKind::Unavailable, "try again later"),
            404 => (ErrorKind::Unopenable, "check the bucket and the key"),
            401 | 403 => (ErrorKind::Refused, "check this machine's credentials"),
            _ => (
                ErrorKind::Refused,
                "check the URL, the region and the credentials",
            ),
        };
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        return Error::new(kind, format!("the store answered {status}{code}; {advice}"));
    }
    if deepest.contains("incorrectly configured region") {
        let message = "the bucket is in another region; set AWS_REGION";
        return Error::new(ErrorKind::Refused, message);
    }
    if cause_of_type::<HttpError>(&error).is_some() {
        return Error::new(
            ErrorKind::Unavailable,
            format!(
                "the store or its source of credentials {UNREACHABLE} ({deepest}); check the network, the endpoint and the credentials"
            ),
        );
    }
    let message =
        format!("the store's answer cannot be used ({deepest}); check the URL and the endpoint");
    Error::new(ErrorKind::Refused, message)
}

pub(super) fn explain_setup(error: object_store::Error) -> Error {
    let message = format!("{error}; check the store's environment variables");
    Error::new(ErrorKind::Refused, message)
}

/// The library knows two types of Google's credentials, and reports any other as bad JSON.
pub(super) fn explain_google_setup(error: object_store::Error) -> Error {
    let cause = error.to_string();
    let kind = (cause.split_once("unknown variant `")).and_then(|(_, rest)| rest.split_once('`'));
    let message = match kind {
        Some((kind, _)) => format!(
            "Google credentials of type {kind} are not supported; set \
             GOOGLE_APPLICATION_CREDENTIALS to a file of type service_account or authorized_user, \
             or use the machine's own service account"
        ),
        None if cause.contains("missing field `private_key`") => {
            "the Google credentials hold no service account's key, and other types such as \
             external_account are not supported here; check GOOGLE_SERVICE_ACCOUNT"
                .to_owned()
        }
        None => return explain_setup(error),
    };
    Error::new(ErrorKind::Refused, message)
}

/// A refusal's status, as a number and as text, and its body. The library keeps their type private.
fn http_status(message: &str) -> Option<(u16, &str, &str)> {
    let (_, rest) = message.split_once("non-2xx status code: ")?;
    let (status, body) = rest.split_once(": ")?;
    Some((status.get(..3)?.parse().ok()?, status, body))
}

/// The name of the fault in an XML error body, such as `NoSuchBucket`.
fn error_code(body: &str) -> Option<&str> {
    let (code, _) = body.split_once("<Code>")?.1.split_once("</Code>")?;
    (code.len() <= 64).then_some(code)
}

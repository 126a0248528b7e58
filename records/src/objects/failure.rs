//! Tells an outage from a refusal.
//!
//! The library's own messages hold timings and request ids, which would keep equal causes apart.

use std::error::Error as StdError;
use std::iter::successors;

use object_store::client::HttpError;

use crate::error::{Error, ErrorKind};

pub(super) fn explain(error: object_store::Error) -> Error {
    let causes = || {
        successors(Some(&error as &(dyn StdError + 'static)), |&cause| {
            cause.source()
        })
    };
    let deepest = causes().last().map(ToString::to_string).unwrap_or_default();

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
    if causes().any(|cause| cause.is::<HttpError>()) {
        return Error::new(
            ErrorKind::Unavailable,
            format!(
                "the store or its source of credentials cannot be reached ({deepest}); check the network, the endpoint and the credentials"
            ),
        );
    }
    let message =
        format!("the store's answer cannot be used ({deepest}); check the URL and the endpoint");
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

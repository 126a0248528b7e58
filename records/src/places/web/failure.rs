//! Tells an outage from a refusal. No message holds a URL, whose query may be a secret.

use std::error::Error as StdError;
use std::iter::successors;
use std::time::Duration;

use reqwest::Response;

use crate::error::{Error, ErrorKind};
use crate::places::patience::{RATE_LIMITED, UNREACHABLE};

/// The Hub counts requests in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(305);

/// An attempt that failed.
pub(super) struct Failure {
    pub error: Error,
    /// How long the server wants to be left alone.
    pub wait: Option<Duration>,
}

pub(super) type Attempt<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { error, wait: None }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Failure {
        let error = error.without_url();
        let first: &(dyn StdError + 'static) = &error;
        let deepest = successors(Some(first), |&cause| cause.source()).last();
        let cause = deepest.unwrap_or(first).to_string();
        if cause.contains("certificate") {
            return refused(format!(
                "the server is not trusted ({cause}); check the URL, or name its authority in SSL_CERT_FILE"
            ));
        }
        let message = format!("the server {UNREACHABLE} ({cause}); check the URL and the network");
        Error::new(ErrorKind::Unavailable, message).into()
    }
}

pub(super) fn refused(message: impl Into<String>) -> Failure {
    Error::new(ErrorKind::Refused, message).into()
}

pub(super) fn told_to_wait(wait: Duration) -> Failure {
    let message = format!("the server {RATE_LIMITED}, or is busy; try again in a few minutes");
    Failure {
        error: Error::new(ErrorKind::Unavailable, message),
        wait: Some(wait),
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// What an answer that is no success means. `from_hub` says that the Hub itself gave it.
pub(super) fn explain(response: &Response, from_hub: bool) -> Failure {
    use ErrorKind::*;
    let status = response.status();
    if let (429 | 503, Some(wait)) = (status.as_u16(), wait_asked(response)) {
        return told_to_wait(wait);
    }
    let code = header(response, "x-error-code").filter(|_| from_hub);
    let (kind, advice) = match (status.as_u16(), code) {
        (408 | 429 | 500.., _) => (Unavailable, "try again later"),
        (_, Some("GatedRepo")) => (
            Refused,
            "the repository is gated: accept its terms on the Hub, and set HF_TOKEN to that account's token",
        ),
        // A token that has expired looks the same, so this must not count as a missing file.
        (_, Some("RepoNotFound")) => (
            Refused,
            "the repository does not exist or is private: check its name, and HF_TOKEN",
        ),
        (_, Some("RevisionNotFound")) => (Unopenable, "the repository has no such revision"),
        (_, Some("EntryNotFound")) => (Unopenable, "the repository has no such file or folder"),
        (401 | 403, _) if from_hub => (Refused, "check the repository's name, and HF_TOKEN"),
        (401 | 403, _) => (
            Refused,
            "check the URL and, if it is signed, that it has not expired",
        ),
        (404 | 410, _) => (Unopenable, "check the URL"),
        _ => (Refused, "check the URL"),
    };
    let server = if from_hub { "Hub" } else { "server" };
    Error::new(kind, format!("the {server} answered {status}; {advice}")).into()
}

/// From `Retry-After: 55`, and from `RateLimit: "api";r=0;t=55`, where `t` is the time until the
/// quota is renewed. That matters only if nothing of the quota remains.
fn wait_asked(response: &Response) -> Option<Duration> {
    let limits = header(response, "ratelimit").filter(|_| response.status() == 429);
    let resets = limits.unwrap_or_default().split(',').filter_map(|limit| {
        let field = |start| {
            limit
                .split(';')
                .find_map(|it| it.trim().strip_prefix(start))
        };
        field("t=").filter(|_| field("r=") == Some("0"))
    });
    let waits = resets.chain(header(response, "retry-after"));
    let seconds = waits.filter_map(|seconds| seconds.parse().ok()).max()?;
    Some(Duration::from_secs(seconds).clamp(Duration::from_secs(1), LONGEST_WAIT))
}

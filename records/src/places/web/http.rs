//! Requests, with their redirects, retries and rate limits.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::header::HeaderValue;
use reqwest::{Client, Method, Response, Url, redirect};

use super::address::has_user;
use super::failure::{Attempt, explain, header, refused, told_to_wait};
use crate::error::{Error, ErrorKind, Result};
use crate::places::remote::choose_cryptography;
use crate::places::roots::Roots;
use crate::sync::Mutex;

const MAX_REDIRECTS: usize = 10;
/// Five tries, enough for a dropped connection. Callers wait out a real outage themselves.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_times(4);
const RETRY_TIME: Duration = Duration::from_secs(10);
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// The connections, and the servers that have asked for a pause.
pub(super) struct Http {
    client: Client,
    closed_until: Mutex<HashMap<String, Instant>>,
}

impl Http {
    pub fn new() -> Result<Http> {
        choose_cryptography();
        let client = Client::builder()
            .user_agent(concat!("croupier/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            // HTTP/2 would squeeze all ranges through one connection.
            .http1_only()
            .no_gzip()
            .connect_timeout(RETRY_TIME)
            .read_timeout(SILENCE_TIMEOUT)
            .build();
        let client = client.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::invalid(format!(
                "HTTP cannot be set up ({cause}); install the system's certificates, or set SSL_CERT_FILE"
            ))
        })?;
        let closed_until = Mutex::default();
        Ok(Http {
            client,
            closed_until,
        })
    }
}

/// Where a request goes.
#[derive(Clone, PartialEq)]
pub(super) struct Target {
    pub url: Url,
    /// Whether this URL and every redirect before it are on the Hub. Only then is the token sent.
    pub on_hub: bool,
}

/// What holds for all requests about one location.
#[derive(Clone)]
pub(super) struct Caller {
    pub http: Arc<Http>,
    pub token: Option<HeaderValue>,
    /// Where redirects may lead. The Hub may send a reader anywhere.
    pub roots: Option<Arc<Roots>>,
}

impl Caller {
    /// Repeats an attempt that meets an outage or a rate limit.
    pub async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Attempt<T>>,
    {
        // Leave long waits to the caller, which can warn the user and be stopped.
        let mut wait_left = RETRY_TIME;
        let (mut began, mut pauses) = (Instant::now(), RETRIES.build());
        loop {
            let failure = match attempt().await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            let is_outage = failure.error.kind() == ErrorKind::Unavailable;
            let pause = match failure.wait {
                Some(wait) if wait <= wait_left => {
                    wait_left -= wait;
                    began += wait;
                    wait
                }
                None if is_outage && began.elapsed() < RETRY_TIME => {
                    pauses.next().ok_or(failure.error)?
                }
                _ => return Err(failure.error),
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Follows redirects to a success or a 416, and says where they led.
    pub async fn get(
        &self,
        target: Target,
        range: Option<&Range<u64>>,
    ) -> Attempt<(Target, Response)> {
        self.send(Method::GET, target, range, |_, _| false).await
    }

    /// The first answer that names a commit, or else the last.
    pub async fn head_for_commit(&self, target: Target) -> Attempt<Response> {
        let has_commit = |answer: &Response, _: &Target| header(answer, "x-repo-commit").is_some();
        Ok(self.send(Method::HEAD, target, None, has_commit).await?.1)
    }

    /// The URL to request a file's ranges from. The Hub would sign that URL for just the range in
    /// the request, so this request has none.
    pub async fn resolve(&self, home: Target) -> Attempt<Target> {
        if !home.on_hub {
            return Ok(home);
        }
        let leaves_hub = |_: &Response, next: &Target| !next.on_hub;
        Ok(self.send(Method::HEAD, home, None, leaves_hub).await?.0)
    }

    /// Sends a request and follows its redirects. `is_last` sees each redirect and its target, and
    /// returns true to stop there.
    async fn send(
        &self,
        method: Method,
        mut target: Target,
        range: Option<&Range<u64>>,
        is_last: impl Fn(&Response, &Target) -> bool,
    ) -> Attempt<(Target, Response)> {
        for _ in 0..=MAX_REDIRECTS {
            let origin = target.url.origin().ascii_serialization();
            let closed_until = self.http.closed_until.lock().get(&origin).copied();
            if let Some(wait) =
                closed_until.and_then(|end| end.checked_duration_since(Instant::now()))
            {
                return Err(told_to_wait(wait));
            }
            let mut request = (self.http.client.request(method.clone(), target.url.clone()))
                .header("accept-encoding", "identity");
            if let Some(range) = range {
                request =
                    request.header("range", format!("bytes={}-{}", range.start, range.end - 1));
            }
            if let Some(token) = self.token.as_ref().filter(|_| target.on_hub) {
                request = request.header("authorization", token);
            }
            let response = request.send().await?;
            match (response.status().as_u16(), header(&response, "location")) {
                (200 | 206, _) => return Ok((target, response)),
                (416, _) if range.is_some() => return Ok((target, response)),
                (301..=303 | 307 | 308, Some(link)) => {
                    target = self.follow(&target, link)?;
                    if is_last(&response, &target) {
                        return Ok((target, response));
                    }
                }
                _ => {
                    let failure = explain(&response, target.on_hub);
                    if let Some(wait) = failure.wait {
                        let (mut closed, now) = (self.http.closed_until.lock(), Instant::now());
                        closed.retain(|_, end| *end > now);
                        closed.insert(origin, now + wait);
                    }
                    return Err(failure);
                }
            }
        }
        Err(refused("the server's redirects do not end; check the URL"))
    }

    /// Where a redirect or a paging link leads.
    pub fn follow(&self, from: &Target, link: &str) -> Attempt<Target> {
        let url = from.url.join(link).ok().filter(|url| !has_user(url));
        let mut url = url.ok_or_else(|| refused("the server leads on to a malformed URL"))?;
        url.set_fragment(None);
        if url.scheme() != "https" && url.scheme() != from.url.scheme() {
            let (from, to) = (from.url.scheme(), url.scheme());
            return Err(refused(format!(
                "the server leads on from {from}:// to {to}://, which is not followed; check the URL"
            )));
        }
        if (self.roots.as_ref()).is_some_and(|roots| roots.check_url(url.as_str()).is_err()) {
            let origin = url.origin().ascii_serialization();
            let message = format!(
                "it redirects to a place on {origin} that is outside the master's --data-root; add a root for it"
            );
            return Err(Error::new(ErrorKind::Forbidden, message).into());
        }
        let on_hub = from.on_hub && url.origin() == from.url.origin();
        Ok(Target { url, on_hub })
    }
}

#[test]
fn the_token_stays_with_one_scheme_host_and_port() {
    let caller = Caller {
        http: Arc::new(Http::new().unwrap()),
        token: None,
        roots: None,
    };
    let on_hub = |from: &str, on_hub, link| {
        let url = from.parse().unwrap();
        let next = caller.follow(&Target { url, on_hub }, link);
        next.ok().map(|next| next.on_hub)
    };
    assert_eq!(on_hub("https://hub.test/a", true, "/b"), Some(true));
    assert_eq!(on_hub("https://hub.test/a", false, "/b"), Some(false));
    for link in ["//cdn.hub.test/b", "https://hub.test:444/b"] {
        assert_eq!(on_hub("https://hub.test/a", true, link), Some(false));
    }
    assert_eq!(
        on_hub("http://hub.test:1/a", true, "https://hub.test:1/a"),
        Some(false)
    );
    for link in ["http://hub.test/a", "file:///a", "https://me@hub.test/a"] {
        assert_eq!(on_hub("https://hub.test/a", true, link), None);
    }
}

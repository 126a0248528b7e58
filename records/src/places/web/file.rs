//! One file on a web server or on the Hub.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::Response;

use super::answer;
use super::failure::Attempt;
use super::http::{Caller, SILENCE_TIMEOUT, Target};
use crate::error::{Error, ErrorKind, Result};
use crate::places::remote::{About, Fetched, RemoteFile};
use crate::places::source::check_size;
use crate::sync::Mutex;

/// Enough to tell a web page from data.
const PROBE_BYTES: u64 = 64;
/// How long a redirect is kept although its server is down. Asking again counts against a rate limit.
const REDIRECT_LIFE_IN_OUTAGE: Duration = Duration::from_secs(60);

/// What is kept of a file between reads.
#[derive(Default)]
pub(super) struct Known {
    /// Where the file's redirects led, and when. Locked meanwhile, so that one request follows
    /// them.
    redirect: tokio::sync::Mutex<Option<(Target, Instant)>>,
    /// Set for a file that cannot change.
    pub size: Mutex<Option<u64>>,
}

#[derive(Clone)]
pub(super) struct WebFile {
    pub caller: Caller,
    pub home: Target,
    /// For a file on the Hub, the commit that serves as its version.
    pub commit: Option<String>,
    pub known: Arc<Known>,
}

impl WebFile {
    /// Asks with a short GET, since a URL that is signed for GET refuses HEAD.
    pub async fn probe(&self) -> Result<About> {
        Ok(self.fetch(0..PROBE_BYTES).await?.0)
    }

    async fn fetch(&self, range: Range<u64>) -> Result<(About, Vec<Bytes>)> {
        let may_be_page = [".html", ".htm"]
            .iter()
            .any(|end| self.home.url.path().ends_with(end));
        let attempt =
            || async { answer::read(self.request(&range).await?, &range, may_be_page).await };
        match self.caller.retrying(attempt).await {
            Ok((mut about, bytes)) => {
                about.version = self.commit.clone().or(about.version);
                Ok((about, bytes))
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(error) => {
                *self.known.redirect.lock().await = None;
                Err(error)
            }
        }
    }

    async fn request(&self, range: &Range<u64>) -> Attempt<Response> {
        let mut expired = None;
        loop {
            let redirect = tokio::time::timeout(SILENCE_TIMEOUT, self.known.redirect.lock()).await;
            let mut redirect = redirect.map_err(|_| {
                let message = "the server does not answer; check the URL and the network";
                Error::new(ErrorKind::Unavailable, message)
            })?;
            let Some((target, since)) = redirect.clone().filter(|_| *redirect != expired) else {
                *redirect = None;
                let resolved = self.caller.resolve(self.home.clone()).await?;
                let (target, response) = self.caller.get(resolved, Some(range)).await?;
                *redirect = Some((target, Instant::now()));
                return Ok(response);
            };
            drop(redirect);
            let failure = match self.caller.get(target.clone(), Some(range)).await {
                Ok((_, response)) => return Ok(response),
                Err(failure) => failure,
            };
            let may_pass = failure.error.kind() == ErrorKind::Unavailable
                && since.elapsed() < REDIRECT_LIFE_IN_OUTAGE;
            if may_pass || failure.wait.is_some() || target == self.home {
                return Err(failure);
            }
            expired = Some((target, since));
        }
    }
}

#[async_trait]
impl RemoteFile for WebFile {
    async fn about(&self, size: u64) -> Result<About> {
        match self.commit.clone() {
            None => self.probe().await,
            version => Ok(About { size, version }),
        }
    }

    async fn get(&self, size: u64, mut range: Range<u64>) -> Result<Fetched> {
        let (mut bytes, mut versions) = (Vec::new(), Vec::new());
        // A server may give less of a range than was asked for.
        while !range.is_empty() {
            let (about, pieces) = self.fetch(range.clone()).await?;
            check_size(about.size, size)?;
            if pieces.is_empty() {
                return Err(Error::changed(range.start, "a read lies past its end"));
            }
            range.start += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
            bytes.extend(pieces);
            versions.push(about.version);
        }
        versions.dedup();
        let version = versions.pop().flatten().filter(|_| versions.is_empty());
        Ok(Fetched { bytes, version })
    }
}

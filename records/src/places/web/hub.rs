//! Requests to the Hugging Face Hub: a revision's commit, and the files below a folder.

use std::collections::HashSet;
use std::sync::Arc;

use reqwest::Url;
use serde::Deserialize;

use super::failure::{Attempt, header, refused};
use super::http::{Caller, Http, Target};
use super::hub_path::{HubPath, is_commit};
use super::hub_settings;
use crate::error::Result;
use crate::places::patience::Waiter;
use crate::places::remote::Executor;

/// The Hub's pages have a thousand entries, in less than a megabyte.
const MAX_PAGE_BYTES: usize = 32 << 20;
const MAX_PAGES: usize = 100_000;

#[derive(Deserialize)]
pub(super) struct Entry {
    #[serde(rename = "type")]
    kind: String,
    pub path: String,
    pub size: Option<u64>,
}

pub(super) struct Hub {
    pub caller: Caller,
    endpoint: Url,
    executor: Arc<Executor>,
    waiter: Waiter,
}

impl Hub {
    pub fn new(http: Arc<Http>, executor: Arc<Executor>, waiter: &Waiter) -> Result<Hub> {
        Ok(Hub {
            endpoint: hub_settings::endpoint()?,
            caller: Caller {
                http,
                token: hub_settings::token()?,
                roots: None,
            },
            waiter: waiter.clone(),
            executor,
        })
    }

    /// Where a file is read.
    pub fn home(&self, file: &HubPath) -> Target {
        self.target(&["datasets"], "resolve", file)
    }

    fn target(&self, start: &[&str], action: &str, place: &HubPath) -> Target {
        let mut url = self.endpoint.clone();
        if let Ok(mut names) = url.path_segments_mut() {
            names.pop_if_empty().extend(start);
            names.extend(place.repository.split('/'));
            names.extend([action, &place.revision]);
            names.extend(place.path.split_terminator('/'));
        }
        Target { url, on_hub: true }
    }

    /// The commit at which a file's revision stands.
    pub fn commit(&self, file: &HubPath) -> Result<String> {
        let ask = |caller: Caller, home: Target| async move {
            let attempt = || caller.head_for_commit(home.clone());
            let response = caller.retrying(attempt).await?;
            let commit = header(&response, "x-repo-commit").filter(|commit| is_commit(commit));
            let unnamed = || refused("the Hub names no commit for it; check HF_ENDPOINT").error;
            commit.map(str::to_owned).ok_or_else(unnamed)
        };
        (self.waiter).wait_out(|| self.executor.run(ask(self.caller.clone(), self.home(file))))
    }

    /// Shows `visit` each file below a folder, for as long as it returns true.
    pub fn walk(
        &self,
        folder: &HubPath,
        mut visit: impl FnMut(Entry) -> Result<bool>,
    ) -> Result<()> {
        let mut first = self.target(&["api", "datasets"], "tree", folder);
        first.url.set_query(Some("recursive=true"));
        let (mut next, mut seen) = (Some(first), HashSet::new());
        while let Some(target) = next {
            if !seen.insert(target.url.clone()) || seen.len() > MAX_PAGES {
                return Err(refused("the Hub's listing does not end; check HF_ENDPOINT").error);
            }
            let entries;
            (entries, next) = self.waiter.wait_out(|| {
                let (caller, target) = (self.caller.clone(), target.clone());
                (self.executor)
                    .run(async move { caller.retrying(|| page(&caller, target.clone())).await })
            })?;
            for entry in entries.into_iter().filter(|entry| entry.kind == "file") {
                if !visit(entry)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// A page's entries, and where the next page is.
async fn page(caller: &Caller, target: Target) -> Attempt<(Vec<Entry>, Option<Target>)> {
    let (target, mut response) = caller.get(target, None).await?;
    let links = response.headers().get_all("link");
    let next = links
        .iter()
        .find_map(|links| next_link(links.to_str().ok()?));
    let next = next.map(|link| caller.follow(&target, link)).transpose()?;
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await? {
        body.extend_from_slice(&piece);
        if body.len() > MAX_PAGE_BYTES {
            break;
        }
    }
    let entries = serde_json::from_slice(&body)
        .map_err(|_| refused("the Hub's answer is not a list of files; check HF_ENDPOINT"))?;
    Ok((entries, next))
}

/// From `<URL>; rel="prev", <URL>; rel="next"`.
fn next_link(links: &str) -> Option<&str> {
    links.split('<').find_map(|link| {
        let (url, fields) = link.split_once('>')?;
        let is_next = |field: &str| {
            field
                .replace(['"', ' '], "")
                .eq_ignore_ascii_case("rel=next")
        };
        fields.split([';', ',']).any(is_next).then_some(url)
    })
}

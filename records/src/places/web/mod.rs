//! Files on web servers and on the Hugging Face Hub: finding them and reading them.

mod address;
mod answer;
mod failure;
mod file;
mod http;
mod hub;
mod hub_path;
mod hub_settings;
mod pins;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use self::address::Alias;
use self::address::NO_LISTING;
use self::file::{Known, WebFile};
use self::http::{Caller, Http, Target};
use self::hub::Hub;
use self::hub_path::HubPath;
use self::pins::Pins;
use crate::error::{Error, ErrorKind, Result};
use crate::indexes::index::Listed;
use crate::listing::found::{Found, check_file_count};
use crate::listing::pattern::{Segment, WILDCARDS, matches_path};
use crate::places::patience::Waiter;
use crate::places::remote::{About, Executor, Remote};
use crate::places::roots::Roots;
use crate::sync::Mutex;

/// The most files to remember. Each entry keeps a signed URL, of a kilobyte or two.
const MAX_KNOWN_FILES: usize = 32_768;

pub(crate) fn is_web(location: &str) -> bool {
    is_hub(location) || location.starts_with("https://") || location.starts_with("http://")
}

fn is_hub(location: &str) -> bool {
    location.starts_with("hf://")
}

/// A `--data-root`, spelled as the locations under it are.
pub(crate) fn root(root: &str) -> Result<String> {
    if is_hub(root) {
        return hub_path::check_root(root).map(|()| root.to_owned());
    }
    let url = address::parse(root)?;
    if url.query().is_some() {
        return Err(Error::invalid(
            "a --data-root has no query; end it before the `?`",
        ));
    }
    Ok(url.into())
}

/// Starts no thread and opens no connection until a URL is used.
#[derive(Default)]
pub(crate) struct Web {
    roots: Arc<Roots>,
    network: Mutex<Option<(Arc<Http>, Arc<Executor>)>>,
    files: Mutex<HashMap<String, Arc<Known>>>,
    pins: Pins,
}

impl Web {
    pub fn under(roots: Roots) -> Web {
        Web {
            roots: Arc::new(roots),
            ..Web::default()
        }
    }

    /// Makes no request for a location that listing gave. Each read checks the size.
    pub fn open(&self, location: &str, size: u64, waiter: &Waiter) -> Result<Remote> {
        let file = if is_hub(location) {
            let (hub, place) = self.hub(location, waiter)?;
            let open = |pinned: &HubPath| Ok(self.hub_file(&hub, pinned));
            self.pins.at_commit(&place, || hub.commit(&place), open)?
        } else {
            self.plain_file(location)?
        };
        Ok(Remote {
            file: Arc::new(file),
            size,
            executor: self.network()?.1,
            waiter: waiter.clone(),
        })
    }

    /// Whether the server gives the file now, whatever it did before.
    pub fn can_open(&self, location: &str) -> bool {
        self.files.lock().remove(location);
        self.describe(location, &Waiter::default()).is_ok()
    }

    pub fn describe(&self, location: &str, waiter: &Waiter) -> Result<Listed> {
        if !is_hub(location) {
            return self.describe_plain(location, waiter);
        }
        let (hub, place) = self.hub(location, waiter)?;
        let describe = |pinned: &HubPath| {
            let file = self.hub_file(&hub, pinned);
            let known = file.known.clone();
            let size = *known.size.lock();
            let size = size.map_or_else(|| Ok(self.probe(&file, waiter)?.size), Ok::<_, Error>)?;
            *known.size.lock() = Some(size);
            Ok(listed_on_hub(pinned, size))
        };
        self.pins.at_commit(&place, || hub.commit(&place), describe)
    }

    /// Adds the file at this very location or else, on the Hub, all that it matches as a folder or glob.
    pub fn find(&self, pattern: &str, found: &mut Found, waiter: &Waiter) -> Result<()> {
        let files = match is_hub(pattern) {
            true => self.find_on_hub(pattern, waiter)?,
            false => vec![self.describe(pattern, waiter)?],
        };
        (files.into_iter()).try_for_each(|file| found.add(file.location.clone(), file))
    }

    /// The paths of the first files below a folder on the Hub, at a commit.
    pub fn some_names_in(&self, folder: &str, waiter: &Waiter) -> Result<Vec<String>> {
        let ((hub, folder), mut names) = (self.hub(folder, waiter)?, Vec::new());
        hub.walk(&folder, |entry| {
            names.push(entry.path);
            Ok(names.len() < 100)
        })?;
        Ok(names)
    }

    fn describe_plain(&self, location: &str, waiter: &Waiter) -> Result<Listed> {
        let url = address::parse(location)?;
        // A redirect may lead elsewhere by now.
        self.files.lock().remove(url.as_str());
        let file = self.plain_file(location)?;
        if url.path().contains('*') || url.path().ends_with('/') && url.query().is_none() {
            return Err(Error::invalid(NO_LISTING));
        }
        let may_be_glob =
            url.path().contains('[') || url.query().is_some_and(|query| !query.contains('='));
        let About { size, version } =
            self.probe(&file, waiter)
                .map_err(|error| match error.kind() {
                    ErrorKind::Unopenable if may_be_glob => {
                        let message =
                            format!("the server has no file of this very name, and {NO_LISTING}");
                        Error::new(ErrorKind::Unopenable, message)
                    }
                    _ => error,
                })?;
        Ok(Listed {
            location: url.into(),
            size,
            // No cache takes in a file whose version is empty.
            version: version.unwrap_or_default(),
        })
    }

    fn find_on_hub(&self, pattern: &str, waiter: &Waiter) -> Result<Vec<Listed>> {
        let (hub, place) = self.hub(pattern, waiter)?;
        if !place.path.is_empty() && !place.path.contains(WILDCARDS) && !pattern.ends_with('/') {
            match self.describe(pattern, waiter) {
                Err(error) if error.kind() == ErrorKind::Unopenable => {}
                outcome => return Ok(vec![outcome?]),
            }
        }
        let fixed = place
            .path
            .split('/')
            .take_while(|name| !name.contains(WILDCARDS));
        let folder = HubPath {
            path: fixed.collect::<Vec<_>>().join("/"),
            ..place.clone()
        };
        // A listing does not say which commit it shows, but the answer about any file does.
        let look_up = || {
            let mut first = None;
            hub.walk(&folder, |entry| {
                first = Some(entry.path);
                Ok(false)
            })?;
            let first = first.ok_or_else(|| Error::invalid("it holds no files; check the path"))?;
            hub.commit(&folder.with_path(&first)?)
        };
        let search = |folder: &HubPath| self.search(&hub, folder, &place.path);
        self.pins.at_commit(&folder, look_up, search)
    }

    fn search(&self, hub: &Hub, folder: &HubPath, pattern: &str) -> Result<Vec<Listed>> {
        let (segments, mut files) = (Segment::split(pattern), Vec::new());
        hub.walk(folder, |entry| {
            let is_exact = entry.path == pattern;
            if is_exact {
                files.clear();
            } else if !matches_path(&segments, &entry.path)? {
                return Ok(true);
            }
            let file = folder.with_path(&entry.path)?;
            let unsized_file =
                || Error::invalid("the Hub's listing gives no size; check HF_ENDPOINT");
            // A root's own name may hold glob characters, which then match its neighbours.
            if self.roots.check_url(&file.location()).is_ok() {
                files.push(listed_on_hub(&file, entry.size.ok_or_else(unsized_file)?));
            }
            check_file_count(files.len())?;
            Ok(!is_exact)
        })?;
        Ok(files)
    }

    fn probe(&self, file: &WebFile, waiter: &Waiter) -> Result<About> {
        waiter.wait_out(|| {
            let file = file.clone();
            self.network()?.1.run(async move { file.probe().await })
        })
    }

    fn plain_file(&self, location: &str) -> Result<WebFile> {
        let url = address::parse(location)?;
        self.roots.check_url(url.as_str())?;
        Ok(WebFile {
            caller: Caller {
                http: self.network()?.0,
                token: None,
                roots: Some(self.roots.clone()),
            },
            known: self.known(url.as_str()),
            home: Target { url, on_hub: false },
            commit: None,
        })
    }

    fn hub(&self, location: &str, waiter: &Waiter) -> Result<(Hub, HubPath)> {
        let place = HubPath::parse(location)?;
        self.roots.check_url(&place.location())?;
        let (http, executor) = self.network()?;
        Ok((Hub::new(http, executor, waiter)?, place))
    }

    fn hub_file(&self, hub: &Hub, pinned: &HubPath) -> WebFile {
        WebFile {
            caller: hub.caller.clone(),
            home: hub.home(pinned),
            commit: Some(pinned.revision.clone()),
            known: self.known(&pinned.location()),
        }
    }

    fn known(&self, location: &str) -> Arc<Known> {
        let mut files = self.files.lock();
        if files.len() >= MAX_KNOWN_FILES {
            let mut keep = false;
            files.retain(|_, _| {
                keep = !keep;
                keep
            });
        }
        files.entry(location.to_owned()).or_default().clone()
    }

    fn network(&self) -> Result<(Arc<Http>, Arc<Executor>)> {
        Ok(match &mut *self.network.lock() {
            Some(network) => network.clone(),
            none => (none.insert((Arc::new(Http::new()?), Arc::new(Executor::start()?)))).clone(),
        })
    }
}

fn listed_on_hub(pinned: &HubPath, size: u64) -> Listed {
    Listed {
        location: pinned.location(),
        size,
        version: pinned.revision.clone(),
    }
}

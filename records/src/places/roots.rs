//! Keeps reading inside the data roots.
//!
//! A path is followed one name at a time, and refused the moment that it leaves the roots and the
//! way to them. So nothing outside is ever looked at, and a refusal says nothing about it.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode;
use rustix::fs::{Mode, OFlags};

use crate::error::{Error, ErrorKind, Result};
use crate::listing::pattern::{anchor, is_url};

/// As many as Linux follows.
const MAX_LINKS: u32 = 40;

/// The folders and URLs of `--data-root`. Without any root, everything is allowed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Roots {
    folders: Vec<Folder>,
    /// Each ends with a slash.
    urls: Vec<String>,
}

#[derive(Clone, Debug)]
struct Folder {
    as_given: PathBuf,
    real: PathBuf,
}

impl Roots {
    pub fn new(roots: &[String]) -> Result<Roots> {
        let mut all = Roots::default();
        for root in roots {
            if is_url(root) {
                all.urls.push(format!("{}/", root.trim_end_matches('/')));
                continue;
            }
            let as_given = PathBuf::from(anchor(root)?);
            let real = fs::canonicalize(&as_given)
                .ok()
                .filter(|real| real.is_dir());
            let real = real.ok_or_else(|| {
                Error::invalid("--data-root must be a folder that exists, or a URL").in_file(root)
            })?;
            all.folders.push(Folder { as_given, real });
        }
        Ok(all)
    }

    fn unrestricted(&self) -> bool {
        self.folders.is_empty() && self.urls.is_empty()
    }

    pub fn check_url(&self, url: &str) -> Result<()> {
        let inside = |url: &str| {
            let url = format!("{url}/");
            self.urls.iter().any(|root| url.starts_with(root)) && !url.contains("/../")
        };
        let allowed = match url.split_once("://").unwrap_or_default().0 {
            "http" | "https" => {
                let bare = url.split('?').next().unwrap_or_default();
                inside(bare) && !may_climb(bare)
            }
            // A root without a revision holds all revisions.
            "hf" => inside(url) || inside(&without_revision(url)),
            _ => inside(url),
        };
        allow(allowed || self.unrestricted())
    }

    /// Whether a path without links may be read or listed.
    pub fn contain(&self, real: &Path) -> bool {
        self.unrestricted() || self.folders.iter().any(|root| real.starts_with(&root.real))
    }

    /// Where an absolute path leads, which is inside the roots.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let real = self.follow(Path::new("/"), path)?;
        allow(self.contain(&real))?;
        Ok(real)
    }

    /// Where `path` leads from `real`: inside the roots, or on the way to one.
    pub fn follow(&self, real: &Path, path: &Path) -> Result<PathBuf> {
        if self.unrestricted() {
            return fs::canonicalize(real.join(path)).map_err(Error::io);
        }
        self.follow_links(real.to_owned(), path, &mut 0)
    }

    fn follow_links(&self, mut real: PathBuf, path: &Path, links: &mut u32) -> Result<PathBuf> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                _ => real.push(part),
            }
            if !self.contain(&real) {
                let leads_to = |root: &Folder| {
                    root.real.starts_with(&real) || root.as_given.starts_with(&real)
                };
                allow(self.folders.iter().any(leads_to))?;
                if let Some(root) = self.folders.iter().find(|root| root.as_given == real) {
                    real.clone_from(&root.real);
                }
            } else if fs::symlink_metadata(&real).map_err(Error::io)?.is_symlink() {
                *links += 1;
                if *links > MAX_LINKS {
                    let message = "its symbolic links form a loop; remove it";
                    return Err(Error::new(ErrorKind::Unopenable, message));
                }
                let target = fs::read_link(&real).map_err(Error::io)?;
                real.pop();
                real = self.follow_links(real, &target, links)?;
            }
        }
        Ok(real)
    }

    /// Opens a file for reading. It never waits, even on a pipe.
    pub fn open(&self, path: &Path) -> Result<File> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let open = |path: &Path| rustix::fs::open(path, flags, Mode::empty()).map_err(Error::io);
        if self.unrestricted() {
            return Ok(open(path)?.into());
        }
        let real = self.resolve(path)?;
        let (root, below) = (self.folders.iter())
            .find_map(|root| Some((&root.real, real.strip_prefix(&root.real).ok()?)))
            .ok_or_else(forbidden)?;
        // Open one name at a time, so that a link swapped in since the check is not followed.
        let mut opened = open(root)?;
        for name in below {
            opened = rustix::fs::openat(&opened, name, flags | OFlags::NOFOLLOW, Mode::empty())
                .map_err(Error::io)?;
        }
        Ok(opened.into())
    }
}

/// Web servers and their proxies find `..` in many spellings, such as `..%2F` and `..;`.
fn may_climb(url: &str) -> bool {
    let decode = |text: &[u8]| percent_decode(text).collect::<Vec<_>>();
    let decoded = decode(&decode(url.as_bytes()));
    (decoded.split(|byte| b"/\\;".contains(byte))).any(|name| name == b"..")
}

/// Drops the `@REVISION` from `hf://datasets/OWNER/NAME@REVISION/PATH`.
fn without_revision(url: &str) -> String {
    let mut parts: Vec<_> = url.split('/').collect();
    if let Some(name) = parts.get_mut(4) {
        *name = name.split('@').next().unwrap_or_default();
    }
    parts.join("/")
}

fn allow(allowed: bool) -> Result<()> {
    if allowed { Ok(()) } else { Err(forbidden()) }
}

pub(crate) fn forbidden() -> Error {
    let message =
        "it reaches outside the master's --data-root; keep the data under a root, or add one";
    Error::new(ErrorKind::Forbidden, message)
}

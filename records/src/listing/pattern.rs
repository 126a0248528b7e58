//! What patterns mean, on disk and in object stores alike.

use std::path::{Component, Path};

use globset::{GlobBuilder, GlobMatcher};

use crate::error::{Error, Result};

/// Anchors a relative pattern, or `@` list, at the current folder. URLs stay as they are.
///
/// The folder's name needs no escaping, because a name that exists is never taken as a glob.
pub fn absolute(pattern: &str) -> Result<String, Error> {
    match pattern.strip_prefix('@') {
        Some(list) => Ok(format!("@{}", anchor(list)?)),
        None => anchor(pattern),
    }
}

pub(crate) fn anchor(location: &str) -> Result<String> {
    if location.is_empty() {
        return Err(Error::invalid(
            "a path is empty; name a file, a folder or a pattern",
        ));
    }
    if is_url(location) || location.starts_with('/') {
        return Ok(location.to_owned());
    }
    if location.starts_with("pipe:") && !Path::new(location).exists() {
        let message = "`pipe:` would run a command, which Croupier never does; \
                       give the path or URL that the command reads";
        return Err(Error::invalid(message).in_file(location));
    }
    let mut path = std::env::current_dir().map_err(|error| Error::io(error).in_file("."))?;
    // The current folder's path has no links, so a leading `..` is simply its parent.
    let mut parts = Path::new(location).components().peekable();
    while let Some(part) = parts.next_if(|part| !matches!(part, Component::Normal(_))) {
        if part == Component::ParentDir {
            path.pop();
        }
    }
    path.extend(parts);
    Ok(as_text(&path)?.to_owned())
}

/// The location without a web URL's query, which may hold a secret signature and change on renewal.
pub fn without_query(location: &str) -> &str {
    match location.split_once('?') {
        Some((bare, _)) if bare.starts_with("https://") || bare.starts_with("http://") => bare,
        _ => location,
    }
}

pub(crate) fn as_text(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::invalid("the name is not UTF-8; rename it").in_file(path.display()))
}

pub(crate) fn is_url(location: &str) -> bool {
    location.split_once("://").is_some_and(|(scheme, _)| {
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

/// The last name of a path or a URL.
pub(crate) fn base_name(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or_default()
}

/// All before the last slash.
pub(crate) fn folder_name(location: &str) -> &str {
    location.rsplit_once('/').unwrap_or_default().0
}

/// Names that tools leave beside data. Folders and wildcards pass over them without a warning.
pub(crate) fn is_clutter(name: &str) -> bool {
    name.starts_with('.') || name.ends_with(".idx") || ["_SUCCESS", "_temporary"].contains(&name)
}

pub(crate) const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// The part of a pattern between two slashes.
pub(crate) struct Segment<'a> {
    pub text: &'a str,
    /// `None` without wildcards. A bad glob is an error only if no file has `text` as its name.
    glob: Option<Result<GlobMatcher>>,
}

impl<'a> Segment<'a> {
    pub fn split(pattern: &'a str) -> Vec<Segment<'a>> {
        let names = pattern.split('/').filter(|name| !["", "."].contains(name));
        let mut segments: Vec<_> = names.map(Segment::new).collect();
        segments.dedup_by(|segment, previous| segment.is_any_depth() && previous.is_any_depth());
        segments
    }

    pub fn new(text: &'a str) -> Segment<'a> {
        let compile = || match GlobBuilder::new(text).backslash_escape(false).build() {
            Ok(glob) => Ok(glob.compile_matcher()),
            Err(error) => Err(Error::invalid(format!("{error}; correct the pattern"))),
        };
        // No file system has longer names, and the matcher panics on a huge expression.
        let glob = (text.contains(WILDCARDS) && text.len() <= 1024).then(compile);
        Segment { text, glob }
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    pub fn is_any_depth(&self) -> bool {
        self.text == "**"
    }

    /// As in a shell, a wildcard finds a hidden name only if the pattern spells the dot.
    pub fn matches(&self, name: &str) -> Result<bool> {
        match &self.glob {
            _ if name == self.text => Ok(true),
            None => Ok(false),
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(glob)) => {
                let asked_for = self.text.starts_with('.') && name.starts_with('.');
                Ok((asked_for || !is_clutter(name)) && glob.is_match(name))
            }
        }
    }
}

/// Whether an absolute pattern would find a file at `location`, which need not exist yet.
pub fn would_match(pattern: &str, location: &str) -> bool {
    let without_links = |text: &str| {
        let path = Path::new(text);
        let existing = path.ancestors().filter(|_| !is_url(text)).find_map(|part| {
            let rest = path.strip_prefix(part).ok()?;
            Some(part.canonicalize().ok()?.join(rest).display().to_string())
        });
        existing.unwrap_or_else(|| text.to_owned())
    };
    let matches = |pattern: &str, location: &str| {
        let names = Segment::split(location).into_iter().map(|name| name.text);
        let path = Vec::from_iter(names).join("/");
        matches_path(&Segment::split(pattern), &path).unwrap_or(false)
    };
    matches(pattern, location) || matches(&without_links(pattern), &without_links(location))
}

/// Whether a pattern matches a path, or a folder that holds it as data.
pub(crate) fn matches_path(segments: &[Segment], path: &str) -> Result<bool> {
    // `reached[n]`: the names so far can use up exactly `n` segments.
    let mut reached = vec![false; segments.len() + 1];
    reached[0] = true;
    for name in path.split('/') {
        let mut next = vec![false; segments.len() + 1];
        for (number, segment) in segments.iter().enumerate() {
            if reached[number] && segment.is_any_depth() {
                reached[number + 1] = true;
                next[number] |= !is_clutter(name);
            } else if reached[number] {
                next[number + 1] |= segment.matches(name)?;
            }
        }
        next[segments.len()] |= reached[segments.len()] && !is_clutter(name);
        reached = next;
    }
    Ok(reached[segments.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_match_as_paths_on_disk_do() {
        for (pattern, key, expected) in [
            ("data", "data/a/b.rec", true),
            ("data", "data2/b.rec", false),
            ("data", "data/_SUCCESS", false),
            ("data", "data/.cache/b.rec", false),
            ("data/*", "data/b.idx", false),
            ("data/.*", "data/.b", true),
            ("data/*.rec", "data/a/b.rec", false),
            ("data/**/*.rec", "data/b.rec", true),
            ("data/**/*.rec", "data/a/a/b.rec", true),
            ("data/**", "data/a/b.rec", true),
            ("data/**", "data", false),
            ("{a,b}-?.rec", "b-1.rec", true),
            ("run[1]/*", "run[1]/x", true),
        ] {
            let matched = matches_path(&Segment::split(pattern), key).unwrap();
            assert_eq!(matched, expected, "{pattern} on {key}");
        }
    }
}

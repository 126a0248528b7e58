//! The form `hf://datasets/OWNER/NAME[@REVISION]/PATH`.

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

const START: &str = "hf://datasets/";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct HubPath {
    /// `OWNER/NAME`.
    pub repository: String,
    pub revision: String,
    /// As it stands in the repository: no percent-escapes, and no slash at either end.
    pub path: String,
}

impl HubPath {
    pub fn parse(location: &str) -> Result<HubPath> {
        let malformed = || Error::invalid(format!("write it as {START}OWNER/NAME[@REVISION]/PATH"));
        let rest = location.strip_prefix(START).ok_or_else(malformed)?;
        let (owner, rest) = rest.split_once('/').ok_or_else(malformed)?;
        let (name, rest) = rest.split_at(rest.find(['@', '/']).unwrap_or(rest.len()));
        let (revision, path) = match rest.strip_prefix('@') {
            None => ("main", rest),
            Some(rest) => {
                let has_slashes = ["refs/pr/", "refs/convert/"]
                    .iter()
                    .any(|start| rest.starts_with(start));
                let end = rest.match_indices('/').nth(if has_slashes { 2 } else { 0 });
                rest.split_at(end.map_or(rest.len(), |(at, _)| at))
            }
        };
        let revision = percent_decode_str(revision)
            .decode_utf8()
            .map_err(|_| malformed())?;
        if !is_name(owner) || !is_name(name) || !is_path(&revision) {
            return Err(malformed());
        }
        let repository = HubPath {
            repository: format!("{owner}/{name}"),
            revision: revision.into_owned(),
            path: String::new(),
        };
        match path.trim_matches('/') {
            "" => Ok(repository),
            path => repository.with_path(path),
        }
    }

    pub fn with_path(&self, path: &str) -> Result<HubPath> {
        if !is_path(path) {
            return Err(Error::invalid(format!(
                "the path {path:?} has an empty name, `.`, `..` or a control character, and cannot be read"
            )));
        }
        let path = path.to_owned();
        Ok(HubPath {
            path,
            ..self.clone()
        })
    }

    pub fn is_pinned(&self) -> bool {
        is_commit(&self.revision)
    }

    pub fn location(&self) -> String {
        let revision = self.revision.replace('/', "%2F");
        format!("{START}{}@{revision}/{}", self.repository, self.path)
    }
}

/// A root is all data sets, an owner, or a place in a repository.
pub(super) fn check_root(root: &str) -> Result<()> {
    let folder = format!("{}/", root.trim_end_matches('/'));
    match folder
        .strip_prefix(START)
        .map(|rest| rest.trim_end_matches('/'))
    {
        Some(owner) if owner.is_empty() || is_name(owner) => Ok(()),
        rest => {
            let name = rest.and_then(|rest| rest.split('/').nth(1));
            if !HubPath::parse(root)?.is_pinned() && name.is_some_and(|name| name.contains('@')) {
                return Err(Error::invalid(
                    "a branch or tag can move, so a --data-root cannot name one; give a whole commit id, or no revision",
                ));
            }
            Ok(())
        }
    }
}

pub(super) fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_name(name: &str) -> bool {
    is_path(name)
        && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn is_path(path: &str) -> bool {
    !path.contains(char::is_control) && path.split('/').all(|name| !["", ".", ".."].contains(&name))
}

#[test]
fn a_revision_ends_at_a_slash_unless_it_is_one_of_the_hubs_own() {
    for (text, revision, path) in [
        ("", "main", ""),
        ("/a@b/c/", "main", "a@b/c"),
        ("@v1", "v1", ""),
        ("@my%2Fbranch/a%20", "my/branch", "a%20"),
        ("@refs/pr/3/a", "refs/pr/3", "a"),
        ("@refs/convert/parquet", "refs/convert/parquet", ""),
    ] {
        let parsed = HubPath::parse(&format!("{START}o/n{text}")).unwrap();
        assert_eq!((&*parsed.revision, &*parsed.path), (revision, path));
    }
    for text in [
        "o",
        "o/",
        "../n",
        "o/n@/a",
        "o/n@..%2F..",
        "o/n/../m",
        "o/n/.\t./m",
    ] {
        assert!(HubPath::parse(&format!("{START}{text}")).is_err(), "{text}");
    }
}

//! Local files: finding them and reading them.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::indexes::index::Listed;
use crate::listing::found::Found;
use crate::listing::pattern::{Segment, as_text, is_clutter};
use crate::places::roots::{Roots, forbidden};
use crate::places::source::Source;

pub(crate) struct DiskFile {
    file: File,
    size: u64,
}

impl DiskFile {
    pub fn open(roots: &Roots, location: &str) -> Result<DiskFile> {
        let file = roots.open(Path::new(location))?;
        let metadata = file.metadata().map_err(Error::io)?;
        require_file(&metadata)?;
        let size = metadata.len();
        Ok(DiskFile { file, size })
    }
}

impl Source for DiskFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn request_cost(&self) -> usize {
        4096
    }

    fn append(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> Result<()> {
        out.reserve_exact(length);
        self.file.seek(SeekFrom::Start(offset)).map_err(Error::io)?;
        // Unlike `read_exact`, this fills spare capacity without zeroing it first.
        let outcome = (&self.file).take(length as u64).read_to_end(out);
        if outcome.map_err(Error::io)? < length {
            return Err(Error::changed(offset, "it shrank while it was read"));
        }
        Ok(())
    }
}

fn require_file(metadata: &Metadata) -> Result<()> {
    if !metadata.is_file() {
        let message = "this is not a regular file; save the data in one, or leave it out";
        return Err(Error::new(ErrorKind::Unopenable, message));
    }
    Ok(())
}

/// Describes the one file at an absolute path, and says where the path really leads.
pub(crate) fn describe(roots: &Roots, location: &str) -> Result<(PathBuf, Listed)> {
    let shown: PathBuf = Path::new(location).components().collect();
    let real = roots.resolve(&shown)?;
    let listed = listed(&shown, &fs::metadata(&real).map_err(Error::io)?)?;
    Ok((real, listed))
}

fn listed(shown: &Path, metadata: &Metadata) -> Result<Listed> {
    require_file(metadata)?;
    Ok(Listed {
        location: as_text(shown)?.to_owned(),
        size: metadata.len(),
        // `cp -p` and `rsync` set the modification time, but nothing can set the change time.
        version: format!(
            "{}.{:09}-{}",
            metadata.ctime(),
            metadata.ctime_nsec(),
            metadata.ino()
        ),
    })
}

/// How many bytes of an absolute pattern exist as written, up to a name with a brace in it.
pub(crate) fn literal_length(roots: &Roots, pattern: &str) -> usize {
    let slashes = pattern.rmatch_indices('/').map(|(at, _)| at);
    let ends = std::iter::once(pattern.len()).chain(slashes);
    let mut ends = ends.take_while(|&end| pattern[..end].contains('{'));
    let exists = |&end: &usize| (roots.follow(Path::new("/"), Path::new(&pattern[..end]))).is_ok();
    ends.find(exists).unwrap_or(0)
}

/// Adds the files that an absolute pattern matches.
pub(crate) fn find(roots: &Roots, pattern: &str, found: &mut Found) -> Result<()> {
    let segments = Segment::split(pattern);
    let top = Place {
        shown: "/".into(),
        real: "/".into(),
    };
    let mut walk = Walk {
        roots,
        found,
        waiting: vec![(top, &segments)],
        seen: HashSet::new(),
    };
    while let Some((place, segments)) = walk.waiting.pop() {
        walk.visit(&place, segments)
            .map_err(|error| blame(error, &place.shown, roots, &place.real))?;
    }
    Ok(())
}

/// Names the path in an error. A path outside the roots stays secret, so the caller names the
/// pattern.
fn blame(error: Error, shown: &Path, roots: &Roots, real: &Path) -> Error {
    if roots.contain(real) {
        error.in_file(shown.display())
    } else {
        error
    }
}

#[derive(Clone)]
struct Place {
    /// The path as the user would write it. Links keep their names, which decide order and format.
    shown: PathBuf,
    /// The path with all links resolved.
    real: PathBuf,
}

struct Walk<'a> {
    roots: &'a Roots,
    found: &'a mut Found,
    /// Places, each with the segments of the pattern that are left. The next in name order is last.
    waiting: Vec<(Place, &'a [Segment<'a>])>,
    /// Each folder that was listed, with the count of segments left, so that links cannot make a
    /// loop.
    seen: HashSet<(PathBuf, usize)>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, place: &Place, segments: &'a [Segment<'a>]) -> Result<()> {
        let inside = self.roots.contain(&place.real);
        if inside {
            let metadata = fs::metadata(&place.real).map_err(Error::io)?;
            if !metadata.is_dir() {
                if segments.is_empty() {
                    self.found
                        .add(&place.real, listed(&place.shown, &metadata)?)?;
                }
                return Ok(());
            }
        }
        if let Some((segment, rest)) = segments.split_first() {
            let exists = || fs::symlink_metadata(place.real.join(segment.text));
            let absent = |error: std::io::Error| {
                segment.is_glob() || error.kind() == std::io::ErrorKind::NotFound
            };
            if !inside || !exists().is_err_and(absent) {
                return self.enter(place, Path::new(segment.text), rest);
            }
            if !segment.is_glob() {
                return Ok(());
            }
        }
        if !inside {
            return Err(forbidden());
        }
        self.list(place, segments)
    }

    fn list(&mut self, folder: &Place, segments: &'a [Segment<'a>]) -> Result<()> {
        if !self.seen.insert((folder.real.clone(), segments.len())) {
            return Ok(());
        }
        let entries = fs::read_dir(&folder.real).map_err(Error::io)?;
        let mut names = Vec::new();
        for entry in entries {
            let name = entry.map_err(Error::io)?.file_name();
            let text = name.to_string_lossy();
            match segments {
                [] if !is_clutter(&text) => names.push((name, segments)),
                [segment, rest @ ..] if segment.is_any_depth() && !is_clutter(&text) => {
                    names.push((name, if rest.is_empty() { rest } else { segments }));
                }
                [segment, rest @ ..] if segment.matches(&text)? => names.push((name, rest)),
                _ => {}
            }
        }
        names.sort_unstable_by(|left, right| right.0.cmp(&left.0));
        for (name, rest) in names {
            match self.enter(folder, Path::new(&name), rest) {
                // A broken link is an error only as a match, and not as a folder to search.
                Err(error) if error.kind() == ErrorKind::Unopenable && !rest.is_empty() => {}
                outcome => outcome?,
            }
        }
        if let [segment, rest @ ..] = segments
            && segment.is_any_depth()
            && !rest.is_empty()
        {
            self.waiting.push((folder.clone(), rest));
        }
        Ok(())
    }

    fn enter(&mut self, folder: &Place, name: &Path, segments: &'a [Segment<'a>]) -> Result<()> {
        let mut shown = folder.shown.join(name);
        let real = (self.roots.follow(&folder.real, name))
            .map_err(|error| blame(error, &shown, self.roots, &folder.real))?;
        if name == Path::new("..") {
            shown.clone_from(&real);
        }
        self.waiting.push((Place { shown, real }, segments));
        Ok(())
    }
}

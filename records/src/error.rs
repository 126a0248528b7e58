//! Errors that say which file, where in it, and what to do.

use std::{fmt, io};

use rustix::io::Errno;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// A pattern or a format is wrong, or a limit is passed.
    Invalid,
    /// The location is outside the data roots.
    Forbidden,
    /// The file is missing, may not be opened, or is not the size that it was indexed at.
    Unopenable,
    /// A store or a server turned the request down, as it does when credentials expire.
    Refused,
    /// The file is damaged, or changed after it was indexed.
    Damaged,
    /// An outage or a passing I/O fault. Try again later.
    Unavailable,
}

/// A failure to list, index, read or write. The same cause always gives the same text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    location: Option<String>,
    offset: Option<u64>,
    decompressed: bool,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What a caller can do about this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// Whether the file's bytes were read and found wrong, as opposed to not being readable.
    pub(crate) fn is_about_bytes(&self) -> bool {
        match self.kind() {
            // Such as a chunk that inflates past the limit.
            ErrorKind::Invalid => self.offset().is_some(),
            kind => kind == ErrorKind::Damaged,
        }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error {
            kind,
            message: message.into(),
            location: None,
            offset: None,
            decompressed: false,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn damaged(offset: u64, cause: impl fmt::Display) -> Error {
        let message = format!("{cause}; restore the file from a good copy, or leave it out");
        Error::new(ErrorKind::Damaged, message).at(offset)
    }

    pub(crate) fn changed(offset: u64, sign: impl fmt::Display) -> Error {
        let message = format!(
            "the file changed after it was indexed ({sign}); put it back, or start a new job, \
             after running `croupier index` again if the data set is a saved index"
        );
        Error::new(ErrorKind::Damaged, message).at(offset)
    }

    /// The file's size differs from its index. That counts as `Unopenable` and not as damage, since
    /// this machine alone may have a stale or partial copy.
    pub(crate) fn resized(actual: u64, indexed: u64) -> Error {
        let sign = format!("it has {actual} bytes in place of {indexed}");
        Error {
            kind: ErrorKind::Unopenable,
            ..Error::changed(actual.min(indexed), sign)
        }
    }

    pub(crate) fn at(mut self, offset: u64) -> Error {
        self.offset = Some(offset);
        self
    }

    /// Names the file, unless one is named already.
    pub(crate) fn in_file(mut self, location: impl fmt::Display) -> Error {
        (self.location).get_or_insert_with(|| without_secrets(&location.to_string()));
        self
    }

    /// Blames line `number` of a list without quoting the line, since any file can be given as a
    /// list.
    pub(crate) fn in_line_of_list(self, number: usize) -> Error {
        let cause = match self.kind {
            // These messages quote parts of the name.
            ErrorKind::Invalid => "it is no path or URL of one file; correct it",
            _ => &self.message,
        };
        let message =
            format!("line {number} of this list names a file that cannot be used: {cause}");
        Error::new(self.kind, message)
    }

    /// Says whether the offset counts decompressed bytes.
    pub(crate) fn decompressed(mut self, decompressed: bool) -> Error {
        self.decompressed = decompressed;
        self
    }

    pub(crate) fn io(error: impl Into<io::Error>) -> Error {
        use io::ErrorKind::*;
        let error = error.into();
        let (kind, advice) = match error.kind() {
            NotFound | NotADirectory | IsADirectory => (
                ErrorKind::Unopenable,
                "check the path, and that it is mounted on this machine",
            ),
            PermissionDenied | ReadOnlyFilesystem => {
                (ErrorKind::Unopenable, "check its permissions")
            }
            InvalidInput | InvalidFilename => (ErrorKind::Invalid, "check the path"),
            _ if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                (ErrorKind::Unopenable, "check its symbolic links")
            }
            _ => (ErrorKind::Unavailable, "check the disk or mount"),
        };
        Error::new(kind, format!("{error}; {advice}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(location) = &self.location {
            write_as_text(out, location)?;
            out.write_str(": ")?;
        }
        match self.offset {
            Some(offset) if self.decompressed => {
                write!(out, "at offset {offset} of the decompressed data: ")?;
            }
            Some(offset) => write!(out, "at offset {offset}: ")?,
            None => {}
        }
        write_as_text(out, &self.message)
    }
}

impl std::error::Error for Error {}

/// A location, or a text that names some, as it may be shown: URLs lose their passwords and
/// signatures, and web URLs their users and whole queries.
pub fn without_secrets(mut text: &str) -> String {
    let mut shown = String::new();
    while let Some(at) = text.find("://") {
        let (before, rest) = text.split_at(at + 3);
        shown += before;
        text = rest;
        let before = before.to_ascii_lowercase();
        let is_web = before.ends_with("http://") || before.ends_with("https://");
        let host = text.split(['/', '?', ' ']).next().unwrap_or_default();
        if let Some((user, _)) = host.rsplit_once('@')
            && (is_web || user.contains(':'))
        {
            text = &text[user.len() + 1..];
        }
        if let Some((path, rest)) = text.split_once('?')
            && !path.contains("://")
        {
            let end = rest.find([' ', '\n']).unwrap_or(rest.len());
            // In an object store's URL, a `?` is a wildcard unless a signature was pasted with it.
            if is_web || is_signed(&rest[..end]) {
                shown += &format!("{path}?...");
                text = &rest[end..];
            }
        }
    }
    without_signatures(&(shown + text))
}

/// Hides signed queries outside URLs too, since libraries quote a request's path without its host.
fn without_signatures(text: &str) -> String {
    let words = text.split_inclusive([' ', '\n']).map(|word| {
        let query = word.split_once('?').filter(|(_, query)| is_signed(query));
        let end = &word[word.trim_end_matches([' ', '\n']).len()..];
        query.map_or(word.to_owned(), |(path, _)| format!("{path}?...{end}"))
    });
    words.collect()
}

fn is_signed(query: &str) -> bool {
    let query = query.to_ascii_lowercase();
    query.contains("sig=") || query.contains("signature=")
}

/// A file's name must not be able to drive a terminal or forge a log line.
fn write_as_text(out: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    without_secrets(text).chars().try_for_each(|character| {
        if character.is_control() {
            write!(out, "{}", character.escape_default())
        } else {
            write!(out, "{character}")
        }
    })
}

#[test]
fn urls_lose_their_secrets() {
    for (text, shown) in [
        ("@HTTPS://me:pw@h/a b?s=1&u=http://x", "@HTTPS://h/a b?..."),
        (
            "http://h/a, http://h/b?1 and http://h?2",
            "http://h/a, http://h/b?... and http://h?...",
        ),
        ("hf://datasets/o/n@v/a?.txt", "hf://datasets/o/n@v/a?.txt"),
        ("/a/b?c", "/a/b?c"),
        ("url: /a?X-Amz-Signature=1 (x)", "url: /a?... (x)"),
        ("s3://key:pw@b/?/x=1", "s3://b/?/x=1"),
        ("az://c/a?sv=1&sig=2\nb", "az://c/a?...\nb"),
    ] {
        assert_eq!(without_secrets(text), shown);
        assert_eq!(without_secrets(shown), shown);
    }
}

//! Tells JSON Lines from other JSON, by its first and last lines.
//!
//! The checks are lenient, since writers stray from JSON: Python writes `NaN` and `Infinity`.

use serde::de::IgnoredAny;

use crate::error::{Error, Result};
use crate::limits::MAX_CHUNK_BYTES;

/// What to make of a file that has just one line.
#[derive(Clone, Copy)]
pub(crate) enum Trust {
    /// The name or the user says that it is JSON Lines.
    Lines,
    /// The name says only that it is JSON.
    Json,
}

pub(crate) fn check_first(line: &[u8]) -> Result<()> {
    let line = line.trim_ascii_start();
    let cause = if !opens_a_value(line) {
        "its first line is not JSON; remove it"
    } else if is_unfinished(line) {
        "its first JSON value does not end with its line; if the file is one JSON document, \
         leave it out, or write one value a line, as `jq -c` does"
    } else if after_brackets(line).is_some_and(opens_another) {
        "its JSON values have no line breaks between them; write one value a line, as `jq -c .` does"
    } else {
        return Ok(());
    };
    Err(Error::invalid(cause))
}

pub(crate) fn first_is_too_long() -> Error {
    Error::invalid(format!(
        "its first line runs past the limit of {} MiB; \
         if the file is one JSON document, write one value a line, as `jq -c` does",
        MAX_CHUNK_BYTES >> 20
    ))
}

/// Checks a last line that has no line ending, and so may be cut short.
pub(crate) fn check_last(line: &[u8], offset: u64) -> Result<()> {
    if !opens_a_value(line.trim_ascii_start()) {
        return Err(Error::invalid("its last line is not JSON; remove it").at(offset));
    }
    if is_unfinished(line) {
        return Err(Error::damaged(offset, "its last JSON value is cut short"));
    }
    Ok(())
}

/// The error to give if `line` turns out to be the file's only line, and looks like one document.
///
/// `json.dump` leaves its line without an ending, and writers of JSON Lines seldom do.
pub(crate) fn as_only_line(line: &[u8], has_ending: bool, trust: Trust) -> Option<Error> {
    let items = line.trim_ascii_start().strip_prefix(b"[");
    let is_list_of_rows = items.is_some_and(|items| items.trim_ascii_start().starts_with(b"{"));
    let cause = match trust {
        _ if is_list_of_rows && !has_ending => {
            "this is one JSON list, not JSON Lines; give the format json, \
             or, if the list is one record, end its line and name the file .jsonl"
        }
        Trust::Json if items.is_some() => {
            "this is one JSON list, not JSON Lines; write one row a line, as `jq -c '.[]'` does, \
             or give the format jsonl if the list is one record"
        }
        Trust::Json if !has_ending => {
            "this is one JSON document, not JSON Lines; leave the file out, \
             write one row a line, or give the format jsonl if the document is one record"
        }
        _ => return None,
    };
    Some(Error::invalid(cause))
}

/// Whether the value is a list, or an object with a list or an object in it.
///
/// An object that ends its line in a file of JSON Lines is a row, such as a chat with its messages.
pub(crate) fn may_hold_rows(line: &[u8], has_ending: bool, trust: Trust) -> bool {
    let (line, mut in_string) = (line.trim_ascii_start(), false);
    if has_ending && matches!(trust, Trust::Lines) && line.starts_with(b"{") {
        return false;
    }
    let mut bytes = line.strip_prefix(b"{").unwrap_or(line).iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'{' | b'[', false) => return true,
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            _ => {}
        }
    }
    false
}

fn opens_a_value(json: &[u8]) -> bool {
    (json.first()).is_some_and(|byte| b"{[\"-0123456789tfnNI".contains(byte))
}

fn is_unfinished(json: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(json).is_err_and(|error| error.is_eof())
}

/// What follows the object or array that `json` starts with.
fn after_brackets(json: &[u8]) -> Option<&[u8]> {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    loop {
        match (bytes.next()?, in_string) {
            (b'{' | b'[', false) => depth += 1,
            _ if depth == 0 => return None,
            (b'}' | b']', false) if depth == 1 => return Some(bytes.as_slice()),
            (b'}' | b']', false) => depth -= 1,
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            _ => {}
        }
    }
}

/// Between values there may be blanks, a comma, or a line break that was escaped by mistake.
fn opens_another(rest: &[u8]) -> bool {
    let next = rest.iter().find(|byte| !b" \t\r,\\n".contains(byte));
    matches!(next, Some(b'{' | b'['))
}

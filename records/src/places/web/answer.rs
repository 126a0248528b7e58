//! Takes a range out of a server's answer, whether or not the server heeded it.

use std::ops::Range;

use bytes::Bytes;
use reqwest::Response;

use super::failure::{Attempt, header, refused};
use crate::error::{Error, ErrorKind};
use crate::places::remote::About;

/// Without ranges every read starts at the file's start, which only a small file can afford.
const MAX_BYTES_WITHOUT_RANGES: u64 = 16 << 20;

/// What the answer says about the file, and the bytes from the range's start. They may be fewer
/// than were asked for. With `may_be_page`, the file may be HTML.
pub(super) async fn read(
    mut response: Response,
    range: &Range<u64>,
    may_be_page: bool,
) -> Attempt<(About, Vec<Bytes>)> {
    let version = version(&response);
    let is_html =
        header(&response, "content-type").is_some_and(|kind| kind.starts_with("text/html"));
    let (mut offset, size) = extent(&response, range)?;
    let is_whole = header(&response, "content-range").is_none();
    let mut pieces = Vec::new();
    // Without a size, the body is counted to its end.
    while size.is_none_or(|size| offset < range.end.min(size)) {
        let Some(piece) = response.chunk().await? else {
            break;
        };
        if offset == 0 && is_html && !may_be_page && starts_a_page(&piece) {
            return Err(refused(
                "the server sent a web page in place of the file; give the URL of the file itself, with no login",
            ));
        }
        let end = offset.saturating_add(piece.len() as u64);
        if is_whole && size.unwrap_or(end) > MAX_BYTES_WITHOUT_RANGES {
            return Err(refused(format!(
                "the server ignores range requests, which a file over {} MiB needs; download the file, or use a server that has them",
                MAX_BYTES_WITHOUT_RANGES >> 20
            )));
        }
        let within = |place: u64| (place.clamp(offset, end) - offset) as usize;
        if within(range.start) < within(range.end) {
            pieces.push(piece.slice(within(range.start)..within(range.end)));
        }
        offset = end;
    }
    // Only a body that was read to its end leaves its connection fit for another request.
    if !is_whole {
        let _ = response.chunk().await;
    }
    let size = size.unwrap_or(offset);
    if pieces.is_empty() && range.start < size {
        let message = "the server sent an incomplete answer; check the network";
        return Err(Error::new(ErrorKind::Unavailable, message).into());
    }
    Ok((About { size, version }, pieces))
}

/// Where in the file the body starts, and the file's size if it is stated.
fn extent(response: &Response, range: &Range<u64>) -> Attempt<(u64, Option<u64>)> {
    let stated = header(response, "content-range").and_then(|text| text.split_once('/'));
    let size = stated.and_then(|(_, size)| size.parse().ok());
    let no_length = || {
        refused(
            "the server does not tell the file's length; download the file, or use a server that does",
        )
    };
    match (response.status().as_u16(), stated) {
        (416, _) if size.is_some() || range.start == 0 => Ok((u64::MAX, size.or(Some(0)))),
        (416, _) => {
            let error = Error::changed(range.start, "it has become shorter").to_string();
            Err(Error::new(ErrorKind::Unopenable, error).into())
        }
        (200, None) => match response.content_length() {
            // A body that ends with its connection could be cut short unnoticed.
            None if header(response, "transfer-encoding").is_none() => Err(no_length()),
            length => Ok((0, length)),
        },
        _ => {
            let start = stated.and_then(|(span, _)| span.strip_prefix("bytes ")?.split_once('-'));
            if start.and_then(|(start, _)| start.parse().ok()) != Some(range.start) {
                return Err(refused(
                    "the server sent another range than was asked for; download the file, or use another server",
                ));
            }
            Ok((range.start, Some(size.ok_or_else(no_length)?)))
        }
    }
}

fn version(response: &Response) -> Option<String> {
    match (header(response, "etag"), header(response, "last-modified")) {
        // A weak tag may stay the same when the bytes change.
        (Some(tag), Some(date)) if tag.starts_with("W/") => Some(format!("{tag} {date}")),
        (tag, date) => tag.or(date).map(str::to_owned),
    }
}

fn starts_a_page(body: &[u8]) -> bool {
    let body = body.trim_ascii_start();
    ["<!doctype html", "<html"].iter().any(|start| {
        (body.get(..start.len())).is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()))
    })
}

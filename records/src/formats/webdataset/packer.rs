//! Turns a sample into a MessagePack map inside its chunk's buffer.
//!
//! The map's framing overwrites the tar headers. The largest field stays where it is and the
//! others move up to it, so an image with a label costs a copy of the label alone.

use std::ops::Range;

use rmp::encode::{ByteBuf, write_bin_len, write_map_len, write_nil, write_str_len};

use super::samples::{KEY, Sample};
use crate::error::Result;
use crate::formats::block::Span;
use crate::limits::{MAX_CHUNK_BYTES, too_large};

/// Some of the map's framing, and the data in the buffer that follows it.
struct Segment {
    framing: Vec<u8>,
    data: Range<usize>,
}

/// `buffer` holds the archive from `offset` on. Of its bytes, only the sample's own are changed.
pub(super) fn pack(
    buffer: &mut Vec<u8>,
    offset: u64,
    sample: &Sample,
    columns: &[String],
) -> Result<Span> {
    let parts = parts(offset, sample, columns);
    let start = (sample.span.start - offset) as usize;
    if framing_fits(start, &parts) {
        return Ok(Span::new(join_in_place(buffer, &parts)));
    }
    let start = buffer.len();
    if start > 2 * MAX_CHUNK_BYTES {
        return Err(too_large(offset, "a chunk's samples run"));
    }
    for part in parts {
        buffer.extend(part.framing);
        buffer.extend_from_within(part.data);
    }
    Ok(Span::new(start..buffer.len()))
}

/// The segments of a sample's map: the key, a nil for each column that the sample lacks, and the
/// fields. There is always at least one segment.
fn parts(offset: u64, sample: &Sample, columns: &[String]) -> Vec<Segment> {
    let is_wanted = |name: &[u8]| columns.iter().any(|column| column.as_bytes() == name);
    let fields: Vec<_> = (sample.fields.iter())
        .filter(|field| columns.is_empty() || is_wanted(&field.name))
        .collect();
    let is_present = |name: &str| fields.iter().any(|field| field.name == name.as_bytes());
    let missing: Vec<_> = (columns.iter())
        .filter(|name| *name != KEY && !is_present(name))
        .collect();

    // Writing to a `ByteBuf` cannot fail.
    let mut framing = ByteBuf::new();
    let _ = write_map_len(&mut framing, (1 + missing.len() + fields.len()) as u32);
    write_text(&mut framing, KEY.as_bytes());
    write_text(&mut framing, &sample.key);
    for name in missing {
        write_text(&mut framing, name.as_bytes());
        let _ = write_nil(&mut framing);
    }
    let mut parts = Vec::with_capacity(fields.len());
    for field in fields {
        let data = (field.data.start - offset) as usize..(field.data.end - offset) as usize;
        write_text(&mut framing, &field.name);
        let _ = write_bin_len(&mut framing, data.len() as u32);
        let framing = std::mem::take(&mut framing).into_vec();
        parts.push(Segment { framing, data });
    }
    if parts.is_empty() {
        let end = (sample.span.end - offset) as usize;
        parts.push(Segment {
            framing: framing.into_vec(),
            data: end..end,
        });
    }
    parts
}

fn write_text(out: &mut ByteBuf, text: &[u8]) {
    let _ = write_str_len(out, text.len() as u32);
    out.as_mut_vec().extend_from_slice(text);
}

/// Whether each part's framing fits before its data. Only very long names can prevent that.
fn framing_fits(mut free_from: usize, parts: &[Segment]) -> bool {
    parts.iter().all(|part| {
        let room = part.data.start - free_from;
        free_from = part.data.end;
        part.framing.len() <= room
    })
}

fn join_in_place(buffer: &mut [u8], parts: &[Segment]) -> Range<usize> {
    let largest = (0..parts.len()).max_by_key(|number| parts[*number].data.len());
    let largest = largest.expect("a sample has a part");
    let mut place = |part: &Segment, start: usize| {
        let data_start = start + part.framing.len();
        if data_start != part.data.start {
            buffer.copy_within(part.data.clone(), data_start);
        }
        buffer[start..data_start].copy_from_slice(&part.framing);
    };
    let (mut start, mut end) = (parts[largest].data.end, parts[largest].data.end);
    for part in parts[..=largest].iter().rev() {
        start -= part.framing.len() + part.data.len();
        place(part, start);
    }
    for part in &parts[largest + 1..] {
        place(part, end);
        end += part.framing.len() + part.data.len();
    }
    start..end
}

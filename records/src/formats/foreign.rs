//! Says what a file is that no format reads, and what to do about it.

use super::names;
use crate::error::{Error, Result};

const UTF_32: &str = "this is UTF-32 text; save it as UTF-8";
const UTF_16: &str =
    "this is UTF-16 text; save it as UTF-8, or run `croupier convert` on a local, unpacked copy";
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// What the user can do with a kind of file.
#[derive(Clone, Copy)]
enum Cure {
    Recompress,
    UnpackOnce,
    Unpack,
    Export,
    TakeWhole,
    NameTokens,
    LeaveOut,
}

/// Refuses content that starts with the signature of an unsupported format. No plain text does.
pub(super) fn refuse_by_content(head: &[u8]) -> Result<()> {
    use Cure::*;
    refuse_lfs_pointer(head)?;
    let has =
        |offset: usize, bytes: &[u8]| head.get(offset..).is_some_and(|at| at.starts_with(bytes));
    let (what, cure) = match head {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err(Error::invalid(UTF_32).at(0)),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err(Error::invalid(UTF_16).at(0)),
        [0x1f, 0x8b, ..] => ("gzip inside a compressed file", UnpackOnce),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("zstd inside a compressed file", UnpackOnce),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] if has(4, b"1AY&SY") || has(4, b"\x17rE8P\x90") => {
            ("bzip2", Recompress)
        }
        _ if has(0, b"\xfd7zXZ\0") => ("xz", Recompress),
        _ if has(0, b"\x04\x22\x4d\x18") || has(0, b"\x02\x21\x4c\x18") => ("lz4", Recompress),
        _ if has(0, b"\xff\x06\0\0sNaPpY") => ("snappy", Recompress),
        _ if has(0, b"\x1f\x9d") => ("the output of `compress`", Recompress),
        _ if has(0, b"PK\x03\x04") || has(0, b"PK\x05\x06") => {
            ("a zip archive, as .npz and PyTorch's files are too", Unpack)
        }
        _ if has(0, b"7z\xbc\xaf\x27\x1c") => ("a 7z archive", Unpack),
        _ if has(0, b"Rar!\x1a\x07") => ("a RAR archive", Unpack),
        _ if has(0, b"FEA1") => ("Feather of version 1", Export),
        _ if has(0, b"\x89HDF\r\n\x1a\n") => ("HDF5", Export),
        _ if has(0, b"Obj\x01") => ("Avro", Export),
        _ if has(0, b"SQLite format 3\0") => ("an SQLite database", Export),
        _ if has(0, b"MMIDIDX\0\0") => ("Megatron's index", NameTokens),
        [0x80, 2..=5, ..] => ("a Python pickle", Export),
        _ if has(0, b"\xff\xd8\xff") => ("a JPEG image", TakeWhole),
        _ if has(0, b"\x89PNG\r\n") => ("a PNG image", TakeWhole),
        _ if has(0, b"II*\0") || has(0, b"MM\0*") => ("a TIFF image", TakeWhole),
        _ if has(0, b"RIFF") && has(8, b"WEBPVP8") => ("a WebP image", TakeWhole),
        _ if has(0, b"RIFF") && has(8, b"WAVEfmt ") => ("WAV audio", TakeWhole),
        _ if has(0, b"fLaC\0") || has(0, b"OggS\0") => ("FLAC or Ogg audio", TakeWhole),
        [b'I', b'D', b'3', 2..=4, 0, ..] => ("MP3 audio", TakeWhole),
        _ if has(0, b"\0\0") && has(4, b"ftyp") => ("MP4 or a related kind of media", TakeWhole),
        _ => return Ok(()),
    };
    Err(refusal(what, cure))
}

pub(super) fn refuse_lfs_pointer(head: &[u8]) -> Result<()> {
    if head.starts_with(LFS_POINTER) {
        return Err(Error::invalid("this is a Git LFS pointer; run `git lfs pull`").at(0));
    }
    Ok(())
}

/// Refuses a file that has the extension of an unsupported format.
pub(super) fn refuse_by_extension(extension: &str) -> Result<()> {
    use Cure::*;
    let (what, cure) = match extension {
        "xls" | "xlsx" | "ods" => ("a spreadsheet", Export),
        "br" => ("Brotli", Recompress),
        "lzma" | "lz" => ("LZMA", Recompress),
        "orc" => ("ORC", Export),
        "mds" => ("a shard of MosaicML Streaming", Export),
        "mdb" => ("an LMDB database", Export),
        "pkl" | "pickle" => ("a Python pickle", Export),
        "safetensors" => ("a safetensors file", Export),
        "gif" | "bmp" | "jpg" | "jpeg" | "png" => ("an image", TakeWhole),
        "mp3" | "wav" | "mkv" | "webm" | "avi" => ("audio or video", TakeWhole),
        "pdf" => ("a PDF document", TakeWhole),
        "md" | "yaml" | "yml" | "toml" | "py" | "sh" => ("a document or a program", LeaveOut),
        _ => return Ok(()),
    };
    Err(refusal(what, cure))
}

/// The error for a file that is recognised by neither its content nor its name.
pub(super) fn unknown(head: &[u8], is_packed: bool) -> Error {
    let message = if !head.contains(&0) {
        let format = match head.trim_ascii_start() {
            [b'{' | b'[', ..] => "jsonl",
            _ => "lines",
        };
        format!(
            "this looks like text, but is not named as data; \
             leave the file out, or give the format {format} if each line is a record, or files if each file is"
        )
    } else {
        let tokens = match is_packed {
            true => "",
            false => ", or give dtype if it holds bare tokens",
        };
        format!(
            "this is binary, in no format that Croupier reads ({}); leave the file out{tokens}",
            names()
        )
    };
    Error::invalid(message).at(0)
}

fn refusal(what: &str, cure: Cure) -> Error {
    let advice = match cure {
        Cure::Recompress => "unpack it, or compress it with zstd or gzip instead",
        Cure::UnpackOnce => "unpack it once",
        Cure::Unpack => "leave the file out, or unpack it",
        Cure::Export => "leave the file out, or save its rows as Parquet or JSON Lines",
        Cure::TakeWhole => "give the format files to make each file a record, or leave it out",
        Cure::NameTokens => "name the .bin beside it instead",
        Cure::LeaveOut => "leave the file out, or give the format lines if each line is a record",
    };
    Error::invalid(format!("this is {what}; {advice}")).at(0)
}

//! Chooses a file's format.

use std::io::Read;

use super::{
    FORMATS, File, Format, Layout, Meter, Reader, foreign, json, lines, named, paddle, tokens,
};
use crate::compression::FileCodec;
use crate::compression::input::Input;
use crate::error::{Error, ErrorKind, Result};
use crate::formats::options::ReadOptions;
use crate::places::source::Source;

/// How much of a file's content the signatures see.
const HEAD_BYTES: usize = 4096;

/// Chooses by what was asked for, then by content, then by the name's ending.
///
/// The input stands at the start of the content, for a format that is read in sequence.
pub(super) fn choose<'a>(
    file: &dyn File,
    mut source: Box<dyn Source + 'a>,
    asked: Option<&str>,
    options: ReadOptions,
    meter: &mut dyn Meter,
) -> Result<(Layout, Input<'a>)> {
    let name = Name::of(file.location());
    let by_name = name.format(FORMATS.iter().chain([&lines::NAMED_JSON]));
    let asked = match (asked, by_name) {
        (Some(asked), Some(finer)) if finer.refines == Some(asked) => Some(finer),
        _ => asked.map(named).transpose()?,
    };
    let layout = |format, codec| Layout {
        format,
        codec,
        options: options.clone(),
    };
    let mut head = Vec::new();
    source.append(0, source.size().min(HEAD_BYTES as u64) as usize, &mut head)?;

    if let Some(format) = by_options(FORMATS, &name, asked, &options)?.filter(|_| !head.is_empty())
    {
        foreign::refuse_lfs_pointer(&head)?;
        return Ok((layout(format, name.codec), Input::new(source, None)));
    }
    let expected = asked.or(by_name);
    let codec = FileCodec::suggested_by(&head, name.codec)
        .filter(|codec| *codec != FileCodec::Zlib || is_zlib(&head));
    // Megatron's tokens can spell any signature by chance, so the index beside them outranks it.
    if let Some(format) = expected.filter(|format| holds_tokens(format))
        && (codec.is_some() || by_content(&head, Some(format)).is_err())
        && tokens::has_idx(file)?
    {
        return Ok((layout(format, None), Input::new(source, None)));
    }
    if let Some(format) = by_content(&head, asked)? {
        return Ok((layout(format, None), Input::new(source, None)));
    }

    let mut input = match codec {
        Some(FileCodec::Zstd) => Input::new(source, codec).watched(meter.admit_decoder()),
        _ => Input::new(source, codec),
    };
    if codec.is_some() {
        head = match (input.peek(HEAD_BYTES), expected) {
            // Probably bare tokens that only look compressed. Their format will ask for a dtype.
            (Err(error), Some(format))
                if error.kind() == ErrorKind::Damaged
                    && holds_tokens(format)
                    && name.codec.is_none() =>
            {
                return Ok((layout(format, None), input));
            }
            (content, _) => content.map_err(|error| error.decompressed(true))?.to_vec(),
        };
        if let Some(format) = by_content(&head, asked)? {
            return Ok((layout(format, codec), input));
        }
    }

    // A format with a footer or an index may know an empty file to be cut short.
    let may_object = codec.is_none()
        && by_name.is_some_and(|format| matches!(format.reader, Reader::Seeking { .. }));
    if head.is_empty() && asked.is_none() && !may_object {
        // No records, so there is nothing for an option or a name to be wrong about.
        let format = name.format([&lines::TEXT, &lines::JSON]);
        let layout = Layout {
            options: ReadOptions::default(),
            ..layout(format.unwrap_or(&paddle::FORMAT), codec)
        };
        return Ok((layout, input));
    }
    match expected {
        Some(format) if holds_tokens(format) => foreign::refuse_lfs_pointer(&head)?,
        _ => foreign::refuse_by_content(&head)?,
    }
    let Some(format) = expected else {
        foreign::refuse_by_extension(&name.extension)?;
        return Err(foreign::unknown(&head, codec.is_some()));
    };
    let is_named_json = asked.is_none() && format.extensions == lines::NAMED_JSON.extensions;
    let is_array = is_named_json
        && json::array::is_array(&mut input).map_err(|it| it.decompressed(codec.is_some()))?;
    let format = if is_array {
        &json::array::FORMAT
    } else {
        format
    };
    Ok((layout(format, codec), input))
}

/// Bare tokens can spell any signature, so their options choose the format whatever the content.
/// Only the name can then keep other files from being read as tokens.
fn by_options(
    formats: &'static [Format],
    name: &Name,
    asked: Option<&'static Format>,
    options: &ReadOptions,
) -> Result<Option<&'static Format>> {
    if options.dtype.is_none() && options.window.is_none() {
        return Ok(None);
    }
    let by_name = name.format(formats.iter().chain([&lines::NAMED_JSON]));
    if asked.is_none() {
        foreign::refuse_by_extension(&name.extension)?;
    }
    Ok(match asked.or(by_name) {
        Some(format) => Some(format).filter(|format| holds_tokens(format)),
        None if formats.iter().any(|format| format.name == name.extension) => None,
        None => formats.iter().find(|format| holds_tokens(format)),
    })
}

fn holds_tokens(format: &Format) -> bool {
    format.takes.contains(&"dtype")
}

fn by_content(head: &[u8], asked: Option<&'static Format>) -> Result<Option<&'static Format>> {
    let mut candidates = asked.into_iter().chain(FORMATS);
    match (candidates.find(|format| (format.signature)(head)), asked) {
        (Some(found), Some(asked)) if found.name != asked.name => Err(Error::invalid(format!(
            "its content is {}, not {}; leave out the file or the format",
            found.name, asked.name
        ))
        .at(0)),
        (found, _) => Ok(found),
    }
}

/// Whether `head` is zlib. Text can spell zlib's header, so the content must also decompress to a
/// known signature, or to nothing at all.
fn is_zlib(head: &[u8]) -> bool {
    let mut inner = Vec::new();
    let decoder = FileCodec::Zlib.decoder(head);
    let outcome = decoder.take(HEAD_BYTES as u64).read_to_end(&mut inner);
    matches!(outcome, Ok(0)) || FORMATS.iter().any(|format| (format.signature)(&inner))
}

/// What the end of a file's name claims.
struct Name {
    /// The extension in lower case, not counting a codec's: `json` for `a.JSON.gz`.
    extension: String,
    codec: Option<FileCodec>,
}

impl Name {
    fn of(location: &str) -> Name {
        let name = location.rsplit('/').next().unwrap_or_default();
        let name = name.to_ascii_lowercase();
        let mut endings = name.split('.').skip(1).collect::<Vec<_>>().into_iter();
        let (extension, codec) = match endings.next_back() {
            Some("gz" | "gzip") => (endings.next_back(), Some(FileCodec::Gzip)),
            Some("zst" | "zstd") => (endings.next_back(), Some(FileCodec::Zstd)),
            Some("tgz") => (Some("tar"), Some(FileCodec::Gzip)),
            Some("tzst") => (Some("tar"), Some(FileCodec::Zstd)),
            extension => (extension, None),
        };
        let extension = extension.unwrap_or_default().to_owned();
        Name { extension, codec }
    }

    fn format(&self, among: impl IntoIterator<Item = &'static Format>) -> Option<&'static Format> {
        (among.into_iter()).find(|format| format.extensions.contains(&self.extension.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_claims_an_extension_and_a_packing() {
        for (location, extension, codec) in [
            ("/d/a.b.JSON.ZSTD", "json", Some(FileCodec::Zstd)),
            ("/d/a.tgz", "tar", Some(FileCodec::Gzip)),
            ("/d.txt/txt.gz", "", Some(FileCodec::Gzip)),
            ("/d.txt/txt", "", None),
        ] {
            let name = Name::of(location);
            assert_eq!((&*name.extension, name.codec), (extension, codec));
        }
    }

    #[test]
    fn options_for_tokens_choose_their_format_unless_the_name_says_otherwise() {
        const NUMBERS: Format = Format {
            name: "numbers",
            extensions: &["bin"],
            takes: &["dtype", "window"],
            ..lines::TEXT
        };
        const FORMATS: &[Format] = &[paddle::FORMAT, lines::TEXT, NUMBERS];
        let window = ReadOptions {
            window: Some(8),
            ..ReadOptions::default()
        };
        let choose = |location, asked, options| {
            by_options(FORMATS, &Name::of(location), asked, options)
                .map(|format| format.map(|format| format.name))
        };
        for location in ["a.bin", "a.ds", "a"] {
            assert_eq!(choose(location, None, &window), Ok(Some("numbers")));
        }
        for location in ["a.txt", "a.json", "a.recordio"] {
            assert_eq!(choose(location, None, &window), Ok(None));
        }
        assert!(choose("meta.pkl", None, &window).is_err());
        assert_eq!(
            choose("a.txt", Some(&NUMBERS), &window),
            Ok(Some("numbers"))
        );
        assert_eq!(choose("a.bin", Some(&lines::TEXT), &window), Ok(None));
        assert_eq!(choose("a.bin", None, &ReadOptions::default()), Ok(None));
    }
}

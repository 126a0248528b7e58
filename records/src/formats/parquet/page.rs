//! Finds pages, and decompresses them within the sizes that they may claim.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::fetch::Fetcher;
use super::footer::Leaf;
use super::levels;
use super::thrift::Cursor;
use crate::error::Result;
use crate::formats::columnar::contain::{contain, malformed};

/// The sizes to try in turn for a header. It is short unless its statistics hold whole values.
const HEADER_GUESSES: [u64; 4] = [256, 16 << 10, 1 << 20, 16 << 20];
/// A page may claim this size even if the footer gives its column less, as some footers wrongly do.
const UNQUESTIONED_BYTES: u64 = 16 << 20;

const DATA_PAGE: u32 = 0;
const DICTIONARY_PAGE: u32 = 2;
const DATA_PAGE_V2: u32 = 3;
const DICTIONARY_ENCODINGS: [u32; 2] = [2, 8];

/// What a page says of itself.
#[derive(Default)]
pub(super) struct Header {
    /// The page's place in the file, header included.
    pub bytes: Range<u64>,
    pub values: u32,
    kind: u32,
    encoding: u32,
    uncompressed: u32,
    rows: Option<u32>,
}

impl Header {
    /// Reads the header of the first page in `within`. A request reads on to `ahead`.
    pub fn read(
        fetcher: &mut Fetcher,
        leaf: &Leaf,
        within: Range<u64>,
        ahead: u64,
    ) -> Result<Self> {
        let start = within.start;
        for guess in HEADER_GUESSES {
            let bytes = fetcher.get(start..within.end.min(start + guess), ahead)?;
            let mut cursor = Cursor::new(&bytes);
            match Header::parse(&mut cursor, start) {
                Some(header) => return header.check(leaf, within.end),
                None if cursor.ran_out => {}
                None => break,
            }
        }
        Err(malformed(start, "a page's header is malformed"))
    }

    fn parse(cursor: &mut Cursor, start: u64) -> Option<Header> {
        let (mut header, mut kind, mut stored) = (Header::default(), None, None);
        let mut described = None;
        cursor.fields(|cursor, part, field| match part {
            1 => cursor.count(field).map(|found| kind = Some(found)),
            2 => cursor.count(field).map(|found| header.uncompressed = found),
            3 => cursor.count(field).map(|found| stored = Some(found)),
            5 | 7 | 8 if described.replace(part).is_some() => None,
            5 | 7 | 8 => cursor.fields(|cursor, id, field| match (part, id) {
                (_, 1) => cursor.count(field).map(|found| header.values = found),
                (5, 2) | (8, 4) => cursor.count(field).map(|found| header.encoding = found),
                (8, 3) => cursor.count(field).map(|found| header.rows = Some(found)),
                _ => cursor.skip(field),
            }),
            _ => cursor.skip(field),
        })?;
        header.kind = kind?;
        header.bytes = start..start + cursor.position as u64 + u64::from(stored?);
        let agrees = matches!(
            (header.kind, described),
            (DATA_PAGE, Some(5)) | (DICTIONARY_PAGE, Some(7)) | (DATA_PAGE_V2, Some(8))
        );
        agrees.then_some(header)
    }

    fn check(self, leaf: &Leaf, end: u64) -> Result<Header> {
        let (start, size) = (self.bytes.start, u64::from(self.uncompressed));
        if self.bytes.end > end || size > leaf.uncompressed.max(UNQUESTIONED_BYTES) {
            return Err(malformed(
                start,
                "a page claims more bytes than its column has",
            ));
        }
        let most = if self.is_dictionary() {
            size.max(1)
        } else {
            leaf.values
        };
        if u64::from(self.values) > most {
            return Err(malformed(
                start,
                "a page claims more values than it can have",
            ));
        }
        Ok(self)
    }

    pub fn is_dictionary(&self) -> bool {
        self.kind == DICTIONARY_PAGE
    }

    pub fn needs_dictionary(&self) -> bool {
        DICTIONARY_ENCODINGS.contains(&self.encoding)
    }

    /// How many rows the page holds. The first version's header does not say for lists.
    pub fn rows(&self, leaf: &Leaf) -> Option<u64> {
        match leaf.is_repeated {
            _ if self.is_dictionary() || self.values == 0 => Some(0),
            true => self.rows.map(u64::from),
            false => Some(self.values.into()),
        }
    }
}

/// A page as the file has it.
pub(super) struct StoredPage {
    pub header: Header,
    bytes: Bytes,
    codec: Compression,
}

impl StoredPage {
    pub fn fetch(fetcher: &mut Fetcher, leaf: &Leaf, header: Header, ahead: u64) -> Result<Self> {
        Ok(StoredPage {
            bytes: fetcher.get(header.bytes.clone(), ahead)?,
            codec: leaf.codec,
            header,
        })
    }

    /// Verifies the page's checksum, if there is one, and decompresses the page.
    pub fn open(self, column: &ColumnDescPtr) -> Result<Page> {
        let StoredPage {
            header,
            bytes,
            codec,
        } = self;
        let what = format_args!("a page of column {}", column.path());
        contain(header.bytes.start, what, || {
            // The crate puts no limit on what gzip and Brotli inflate to, so `inflate` does those.
            let is_unbounded = matches!(codec, Compression::GZIP(_) | Compression::BROTLI(_));
            let alone = ColumnChunkMetaData::builder(column.clone())
                .set_compression(if is_unbounded {
                    Compression::UNCOMPRESSED
                } else {
                    codec
                })
                .set_data_page_offset(0)
                .set_total_compressed_size(bytes.len() as i64)
                .build()?;
            let page =
                SerializedPageReader::new(Arc::new(bytes), &alone, 0, None)?.get_next_page()?;
            let mut page = page.ok_or_else(|| ParquetError::General("it is empty".into()))?;
            if is_unbounded {
                inflate(&mut page, codec, header.uncompressed as usize)?;
            }
            levels::check_lengths(&page, column)
                .ok_or_else(|| ParquetError::General("its counts are wrong".into()))?;
            Ok::<_, ParquetError>(page)
        })
    }
}

fn inflate(page: &mut Page, codec: Compression, size: usize) -> io::Result<()> {
    let (stored, plain) = match page {
        Page::DataPageV2 {
            is_compressed: false,
            ..
        } => return Ok(()),
        Page::DataPageV2 {
            buf,
            def_levels_byte_len,
            rep_levels_byte_len,
            ..
        } => (
            buf,
            *def_levels_byte_len as usize + *rep_levels_byte_len as usize,
        ),
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    let wrong_size = || io::Error::other("its size is not the one that it claims");
    let (levels, packed) = stored.split_at_checked(plain).ok_or_else(wrong_size)?;
    let mut bytes = Vec::with_capacity(size);
    bytes.extend_from_slice(levels);
    if size > plain {
        let decoder: Box<dyn Read> = match codec {
            Compression::GZIP(_) => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            _ => Box::new(brotli::Decompressor::new(packed, 32 << 10)),
        };
        decoder
            .take((size - plain) as u64 + 1)
            .read_to_end(&mut bytes)?;
    }
    if bytes.len() != size {
        return Err(wrong_size());
    }
    *stored = bytes.into();
    Ok(())
}

//! Encoders for every format, written apart from the code under test, and ways to read files.

use std::io::Write;
use std::path::Path;

use croupier_records::{Chunk, Error, FileIndex, Listed, Storage};

pub type Records = Vec<Vec<u8>>;

pub const MXNET_MAGIC: [u8; 4] = [0x0a, 0x23, 0xd7, 0xce];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    GoPlain,
    GoSnappy,
    GoGzip,
    FluidPlain,
    FluidSnappy,
    ElasticPlain,
    ElasticSnappy,
    ElasticGzip,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Paddle(Dialect),
    Mxnet,
    Mlio,
    Tf,
    TfGzip,
    TfZlib,
    Lines,
    LinesGzip,
}

pub const KINDS: [Kind; 15] = [
    Kind::Paddle(Dialect::GoPlain),
    Kind::Paddle(Dialect::GoSnappy),
    Kind::Paddle(Dialect::GoGzip),
    Kind::Paddle(Dialect::FluidPlain),
    Kind::Paddle(Dialect::FluidSnappy),
    Kind::Paddle(Dialect::ElasticPlain),
    Kind::Paddle(Dialect::ElasticSnappy),
    Kind::Paddle(Dialect::ElasticGzip),
    Kind::Mxnet,
    Kind::Mlio,
    Kind::Tf,
    Kind::TfGzip,
    Kind::TfZlib,
    Kind::Lines,
    Kind::LinesGzip,
];

/// A file, and the sizes at which a cut leaves a valid shorter one.
pub struct Sample {
    pub bytes: Vec<u8>,
    pub boundaries: Vec<usize>,
}

impl Kind {
    /// What a user has to pass as `--format`.
    pub fn flag(self) -> Option<&'static str> {
        match self {
            Kind::Mlio => Some("mlio"),
            Kind::Lines | Kind::LinesGzip => Some("lines"),
            _ => None,
        }
    }

    /// The nearest records that this kind can hold.
    pub fn fit(self, mut records: Records) -> Records {
        if self.flag() == Some("lines") {
            for byte in records.iter_mut().flatten() {
                *byte = b'a' + *byte % 26;
            }
        }
        records
    }

    pub fn encode(self, records: &[Vec<u8>]) -> Sample {
        let each = |encode: fn(&[u8]) -> Vec<u8>| records.iter().map(|r| encode(r)).collect();
        let pieces: Records = match self {
            Kind::Paddle(dialect) => records.chunks(3).map(|run| paddle(dialect, run)).collect(),
            Kind::Mxnet => each(mxnet),
            Kind::Mlio => each(|record| parts(&record.chunks(5).collect::<Vec<_>>())),
            Kind::Tf => each(tfrecord),
            Kind::TfGzip => vec![gzip(&Kind::Tf.encode(records).bytes)],
            Kind::TfZlib => vec![zlib(&Kind::Tf.encode(records).bytes)],
            Kind::Lines => each(|record| [record, b"\n"].concat()),
            Kind::LinesGzip => vec![gzip(&Kind::Lines.encode(records).bytes)],
        };
        let mut boundaries = vec![0];
        for piece in &pieces {
            boundaries.push(boundaries[boundaries.len() - 1] + piece.len());
        }
        let bytes = pieces.concat();
        Sample { bytes, boundaries }
    }
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn masked(bytes: &[u8]) -> u32 {
    let crc = crc_fast::crc32_iscsi(bytes);
    crc.rotate_left(17).wrapping_add(0xa282_ead8)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn raw_snappy(bytes: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes).unwrap()
}

pub fn paddle(dialect: Dialect, records: &[Vec<u8>]) -> Vec<u8> {
    let prefixed = |record: &Vec<u8>| [&words(&[record.len() as u32]), &record[..]].concat();
    let body = records.iter().map(prefixed).collect::<Vec<_>>().concat();
    let stored = match dialect {
        Dialect::GoPlain | Dialect::FluidPlain | Dialect::ElasticPlain => body,
        Dialect::GoGzip | Dialect::ElasticGzip => gzip(&body),
        Dialect::ElasticSnappy => raw_snappy(&body),
        Dialect::GoSnappy => {
            let mut encoder = snap::write::FrameEncoder::new(Vec::new());
            encoder.write_all(&body).unwrap();
            encoder.into_inner().unwrap()
        }
        Dialect::FluidSnappy => {
            let mut stored = b"snappy\0".to_vec();
            for block in body.chunks(32_768) {
                let packed = raw_snappy(block);
                stored.push(1);
                stored.extend((packed.len() as u16).to_be_bytes());
                stored.extend(masked(block).to_be_bytes());
                stored.extend(packed);
            }
            stored
        }
    };
    paddle_around(dialect, records.len() as u32, &stored)
}

/// A chunk with a correct checksum, whatever its body and count are.
pub fn paddle_around(dialect: Dialect, count: u32, stored: &[u8]) -> Vec<u8> {
    let size = stored.len() as u32;
    let (ieee, castagnoli) = (crc32fast::hash(stored), crc_fast::crc32_iscsi(stored));
    let fields = match dialect {
        Dialect::GoPlain => [ieee, 0, size, count],
        Dialect::GoSnappy => [ieee, 1, size, count],
        Dialect::GoGzip => [ieee, 2, size, count],
        Dialect::FluidPlain => [count, ieee, 0, size],
        Dialect::FluidSnappy => [count, ieee, 1, size],
        Dialect::ElasticPlain => [count, castagnoli, 1, size],
        Dialect::ElasticSnappy => [count, castagnoli, 2, size],
        Dialect::ElasticGzip => [count, castagnoli, 3, size],
    };
    [&words(&[0x0102_0304]), &words(&fields), stored].concat()
}

pub fn tfrecord_header(length: u64) -> Vec<u8> {
    let length = length.to_le_bytes();
    [&length[..], &words(&[masked(&length)])].concat()
}

pub fn tfrecord(record: &[u8]) -> Vec<u8> {
    [
        &tfrecord_header(record.len() as u64),
        record,
        &words(&[masked(record)]),
    ]
    .concat()
}

fn mxnet(record: &[u8]) -> Vec<u8> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for at in (0..record.len()).step_by(4) {
        if record[at..].starts_with(&MXNET_MAGIC) {
            pieces.push(&record[start..at]);
            start = at + 4;
        }
    }
    pieces.push(&record[start..]);
    parts(&pieces)
}

fn parts(pieces: &[&[u8]]) -> Vec<u8> {
    if pieces.len() < 2 {
        return mxnet_part(0, &pieces.concat());
    }
    let flag = |number| 1 + u32::from(number > 0) + u32::from(number == pieces.len() - 1);
    let numbered = pieces.iter().enumerate();
    numbered
        .flat_map(|(number, piece)| mxnet_part(flag(number), piece))
        .collect()
}

pub fn mxnet_part(flag: u32, data: &[u8]) -> Vec<u8> {
    let mut part = [
        &MXNET_MAGIC,
        &words(&[flag << 29 | data.len() as u32])[..],
        data,
    ]
    .concat();
    part.resize(part.len().next_multiple_of(4), 0);
    part
}

pub fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_str().unwrap().to_owned()
}

/// Writes a file, and any folders above it.
pub fn put(folder: impl AsRef<Path>, name: &str, bytes: impl AsRef<[u8]>) -> String {
    let path = folder.as_ref().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    text(path)
}

pub fn index(location: &str, format: Option<&str>) -> Result<(Listed, FileIndex), Error> {
    let storage = Storage::default();
    let file = storage.list(&[location.to_owned()])?.remove(0);
    let index = storage.index(&file, format, &|_| {})?;
    Ok((file, index))
}

/// Indexes one file as a whole data set.
pub fn check_alone(name: &str, bytes: impl AsRef<[u8]>, format: Option<&str>) -> Result<(), Error> {
    let folder = tempfile::tempdir().unwrap();
    let (file, index) = index(&put(&folder, name, bytes), format)?;
    croupier_records::check_contents(&[(&file.location, &index)])
}

pub fn read_chunk(
    storage: &Storage,
    file: &Listed,
    index: &FileIndex,
    number: usize,
) -> Result<Records, Error> {
    let block = storage.read(
        &file.location,
        file.size,
        &index.format,
        &index.chunks.at(number),
    )?;
    Ok(block.iter().map(<[u8]>::to_vec).collect())
}

pub fn read_path(location: &str, format: Option<&str>) -> Result<Records, Error> {
    let (storage, (file, index)) = (Storage::default(), index(location, format)?);
    let mut records = Vec::new();
    for number in 0..index.chunks.len() {
        records.extend(read_chunk(&storage, &file, &index, number)?);
    }
    assert_eq!(index.records(), records.len() as u64);
    Ok(records)
}

/// Reads these bytes as a file with this name.
pub fn read(name: &str, bytes: impl AsRef<[u8]>, format: Option<&str>) -> Result<Records, Error> {
    let folder = tempfile::tempdir().unwrap();
    read_path(&put(&folder, name, bytes), format)
}

pub fn change_first_chunk(index: &mut FileIndex, change: impl FnOnce(&mut Chunk)) {
    let mut chunks = Vec::from_iter(index.chunks.iter());
    change(&mut chunks[0]);
    index.chunks = chunks.into_iter().collect();
}

pub fn records(texts: &[&str]) -> Records {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// Distinct records of `size` bytes that every format can hold.
pub fn numbered(count: usize, size: usize) -> Records {
    let record = |number: usize| {
        let mut record = number.to_string().into_bytes();
        record.resize(size, b'.');
        record
    };
    (0..count).map(record).collect()
}

#[track_caller]
pub fn assert_fails<T>(
    outcome: Result<T, Error>,
    kind: croupier_records::ErrorKind,
    words: &[&str],
) {
    let error = outcome.map(drop).expect_err("it should fail");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
}

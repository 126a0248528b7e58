//! WebDataset archives. python/tests/test_webdataset.py compares them with that library.

use std::os::unix::fs::FileExt;

use croupier_records::ErrorKind::{Damaged, Invalid};
use croupier_records::{Error, MAX_CHUNK_BYTES, Storage};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rmpv::Value;

use crate::alone::{is_alone, run_alone};
use crate::long_records::{peak_memory, sparse};
use crate::samples::*;

const MIB: usize = 1 << 20;
const END: [u8; 1024] = [0; 1024];
const FORMAT: Option<&str> = Some("webdataset");
const UNCHECKED: Option<&str> = Some("webdataset-unchecked");

fn header_with(name: &str, kind: u8, size_field: [u8; 12]) -> Vec<u8> {
    let mut block = vec![0; 512];
    block[..name.len()].copy_from_slice(name.as_bytes());
    block[124..136].copy_from_slice(&size_field);
    block[148..156].fill(b' ');
    block[156] = kind;
    block[257..265].copy_from_slice(b"ustar\x0000");
    let sum: u32 = block.iter().map(|byte| u32::from(*byte)).sum();
    block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    block
}

fn header(name: &str, kind: u8, size: usize) -> Vec<u8> {
    let octal = format!("{size:011o}\0");
    header_with(name, kind, octal.as_bytes().try_into().unwrap())
}

fn base_256(size: u128) -> [u8; 12] {
    (size | 1 << 95).to_be_bytes()[4..].try_into().unwrap()
}

fn padded(data: impl AsRef<[u8]>) -> Vec<u8> {
    let mut data = data.as_ref().to_vec();
    data.resize(data.len().next_multiple_of(512), 0);
    data
}

fn member(name: &str, kind: u8, data: impl AsRef<[u8]>) -> Vec<u8> {
    [header(name, kind, data.as_ref().len()), padded(data)].concat()
}

fn file(name: &str, data: impl AsRef<[u8]>) -> Vec<u8> {
    member(name, b'0', data)
}

fn pax(kind: u8, records: &[(&str, &str)]) -> Vec<u8> {
    let record = |(key, value): &(&str, &str)| {
        let rest = format!(" {key}={value}\n");
        let length = (rest.len()..).find(|all| all.to_string().len() + rest.len() == *all);
        format!("{}{rest}", length.unwrap())
    };
    member("pax", kind, records.iter().map(record).collect::<String>())
}

fn archive(members: &[Vec<u8>]) -> Vec<u8> {
    [members.concat(), END.to_vec()].concat()
}

fn sample(key: &str, fields: &[(&str, &str)]) -> Value {
    let fields = (fields.iter()).map(|(name, data)| ((*name).into(), data.as_bytes().into()));
    Value::Map(
        [("__key__".into(), key.into())]
            .into_iter()
            .chain(fields)
            .collect(),
    )
}

fn values(records: Records) -> Vec<Value> {
    let value = |record: Vec<u8>| {
        let mut rest = &record[..];
        let value = rmpv::decode::read_value(&mut rest).unwrap();
        assert!(rest.is_empty());
        value
    };
    records.into_iter().map(value).collect()
}

fn samples(members: &[Vec<u8>], format: Option<&str>) -> Result<Vec<Value>, Error> {
    read("shard", archive(members), format).map(values)
}

/// What `work` gives, and how many bytes it read from files.
#[cfg(target_os = "linux")]
pub fn with_bytes_read<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let so_far = || -> usize {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let before = so_far();
    (work(), so_far() - before)
}

#[test]
fn neighbouring_files_with_one_key_make_a_sample() {
    let members = [
        header("d", b'5', 0),
        file("d/._a.jpg", "fork"),
        file("d/a.JPG", "image"),
        file("d/._a.cls", "fork"),
        header("d/b.link", b'1', 700),
        member("d/c.odd", b'V', "unknown type"),
        file("d/.DS_Store", "view"),
        file("README", "text"),
        file("__m__/b.x", "meta"),
        member("d/a.seg.png", b'7', ""),
        file("b.x", "1"),
        file("b.__bad__", "yes"),
        member("d/a.y", 0, "2"),
    ];
    let expected = [
        sample("d/a", &[("jpg", "image"), ("seg.png", "")]),
        sample("d/a", &[("y", "2")]),
    ];
    assert_eq!(samples(&members, UNCHECKED).unwrap(), expected);
    for name in ["a.JPG", "a.__key__"] {
        let twice = samples(&[file("a.jpg", ""), file(name, "")], None);
        assert_fails(twice, Invalid, &["offset 512", name, "second time"]);
    }
}

#[test]
fn an_archive_whose_samples_would_lose_fields_is_refused() {
    let files = |names: &str| -> Vec<_> {
        let member = |name: &str| match name.split_once(':') {
            Some((kind, name)) => header(name, kind.as_bytes()[0], 0),
            None => file(name, "1"),
        };
        names.split(' ').map(member).collect()
    };
    let columns = r#"?{"columns":["jpg"]}"#;
    for (names, words) in [
        ("1.jpg 2.jpg 1.txt 2.txt", "--sort=name"),
        ("1.jpg 1.txt 2.jpg 2.txt 1.txt", "lie apart"),
        ("1.jpg 2.jpg 1.__bad__", "lie apart"),
        ("a/1.jpg a/2.jpg b/1.txt b/2.txt", "several folders"),
        (
            "images/1.jpg images/2.jpg masks/1.png masks/2.png",
            "several folders",
        ),
        ("Annotations/a/1.png JPEGImages/a/1.jpg", "several folders"),
        ("train/1.jpg test/1.jpg", "several splits"),
        ("coco/train2017/1.jpg coco/val2017/2.jpg", "val2017"),
        ("1.jpg 1.cls 2.jpg 1:2.cls", "--hard-dereference"),
        ("1.jpg 1.cls 2:2.jpg 2.cls", "is a link"),
        ("1 1.jpg", "no extension"),
        ("1.jpg d/README.md", "README.md\" would be a sample"),
        ("1.jpg 2.v2.jpg", "first dot"),
    ] {
        let refused = samples(&files(names), Some(columns));
        assert_fails(
            refused,
            Invalid,
            &["/shard: at offset", words, "webdataset-unchecked"],
        );
        samples(
            &files(names),
            Some(&format!("webdataset-unchecked{columns}")),
        )
        .unwrap();
    }
    for (names, count) in [
        ("1.jpg 1.txt 2.jpg 3.jpg 3.txt", 3),
        ("1.jpg 1.txt 2.jpg 2.txt 1.jpg 1.txt", 3),
        ("cat/1.jpg cat/2.jpg dog/1.png dog/2.jpg", 4),
        (
            "cat/0.jpg cat/1.jpg cat/2.jpg dog/0.png dog/1.png dog/2.png",
            6,
        ),
        ("val/test_tube/1.jpg val/train/2.jpg", 2),
        ("README 2:latest 1.jpg 1.seg.jpg", 1),
    ] {
        assert_eq!(samples(&files(names), Some(columns)).unwrap().len(), count);
    }
}

#[test]
fn archives_that_dots_make_one_sample_each_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let indexed = |names: &str, format| {
        let members: Vec<_> = names.split(' ').map(|name| file(name, "1")).collect();
        index(&put(&folder, "shard", archive(&members)), format)
            .unwrap()
            .1
    };
    let check = croupier_records::check_contents;
    let names = "img_0.0.jpg img_0.0.cls img_0.1.jpg img_0.1.cls";
    let merged = indexed(names, None);
    assert_fails(
        check(&[("a", &merged)]),
        Invalid,
        &["first dot", "img_0", "webdataset-unchecked"],
    );
    let views = indexed("a.0.jpg a.1.jpg b.0.jpg b.1.jpg", None);
    assert_eq!(check(&[("a", &views), ("b", &merged)]), Ok(()));
    for meant in [
        indexed(names, Some("webdataset-unchecked")),
        indexed(names, Some(r#"?{"columns":["0.jpg"]}"#)),
        indexed("a.0.jpg a.1.jpg a.json", None),
    ] {
        assert_eq!(check(&[("a", &meant)]), Ok(()));
    }
}

#[test]
fn a_flipped_bit_gives_no_wrong_sample_if_indexing_read_it() {
    let folder = tempfile::tempdir().unwrap();
    let noise = |seed: u32, count: u32| {
        let word = |n: u32| crc32fast::hash(&(n + seed * count).pow(2).to_le_bytes());
        words(&Vec::from_iter((0..count).map(word)))
    };
    // Decoding the first chunk ends well before the checksum at the stream's end.
    let with_fields_of = |count| {
        let mut members: Vec<_> = (0..4)
            .map(|n| file(&format!("{n}.x"), noise(n, count)))
            .collect();
        members.extend(["y.x", "z.x"].map(|name| file(name, vec![0; 6 * MIB])));
        members
    };
    let (large, small) = (
        archive(&with_fields_of(4000)),
        archive(&with_fields_of(1000)[..4]),
    );
    for good in [
        gzip(&large),
        zlib(&large),
        crate::zstandard::zstd(&large),
        small,
    ] {
        let (file, index) = index(&put(&folder, "shard", &good), None).unwrap();
        let expected = read_chunk(&Storage::default(), &file, &index, 0).unwrap();
        let mut noticed_by_checksum = 0;
        for at in (1500..16_000).step_by(1500) {
            let mut bytes = good.clone();
            bytes[at] ^= 1;
            put(&folder, "shard", bytes);
            match read_chunk(&Storage::default(), &file, &index, 0) {
                Ok(records) => assert!(records == expected, "{} at {at}", index.format),
                Err(error) => {
                    assert_eq!(error.kind(), Damaged);
                    noticed_by_checksum += usize::from(error.to_string().contains("data differs"));
                }
            }
        }
        assert!(noticed_by_checksum > 0, "{}", index.format);
    }
}

#[test]
fn extension_headers_give_names_and_sizes() {
    let (gnu, posix) = ("g".repeat(300), "p\né".repeat(200));
    let members = [
        pax(b'g', &[("comment", "commit")]),
        member("././@LongLink", b'L', format!("{gnu}.x\0")),
        file("short", "1"),
        pax(
            b'x',
            &[
                ("SCHILY.xattr.a", "\n\0\n"),
                ("path", &format!("{posix}.x")),
            ],
        ),
        file("short", "2"),
        pax(b'x', &[("size", "3")]),
        header("sized.x", b'0', 0),
        padded("333"),
        header_with("binary.x", b'0', base_256(4)),
        padded("4444"),
        pax(b'g', &[]),
    ];
    let expected = [
        (&*gnu, "1"),
        (&posix, "2"),
        ("sized", "333"),
        ("binary", "4444"),
    ];
    let expected = expected.map(|(key, data)| sample(key, &[("x", data)]));
    assert_eq!(samples(&members, None).unwrap(), expected);
}

#[test]
fn columns_keep_their_fields_and_a_missing_one_is_nil() {
    let members = [file("a.x", "1"), file("a.y", "2"), file("b.y", "3")];
    let lacking = Value::Map(vec![
        ("__key__".into(), "b".into()),
        ("x".into(), Value::Nil),
    ]);
    let chosen = samples(&members, Some(r#"?{"columns":["x"]}"#));
    assert_eq!(chosen.unwrap(), [sample("a", &[("x", "1")]), lacking]);
    let keys = samples(&members, Some(r#"?{"columns":["__key__"]}"#));
    assert_eq!(keys.unwrap(), [sample("a", &[]), sample("b", &[])]);
    let misspelt = check_alone(
        "shard",
        archive(&members),
        Some(r#"?{"columns":["x","Y"]}"#),
    );
    assert_fails(
        misspelt,
        Invalid,
        &["/shard", r#"column "Y""#, r#""x", "y""#],
    );
}

#[test]
fn a_map_may_be_larger_than_the_headers_that_it_replaces() {
    let long = "n".repeat(900);
    let members = [
        file("a.x", "1"),
        pax(b'x', &[("path", &format!("b.{long}"))]),
        file("b", "2"),
    ];
    let format = format!(r#"?{{"columns":["x","{long}"]}}"#);
    let rows = samples(&members, Some(&format)).unwrap();
    let cells = [
        &rows[0]["x"],
        &rows[0][&*long],
        &rows[1]["x"],
        &rows[1][&*long],
    ];
    let expected = [Some(&b"1"[..]), None, None, Some(b"2")];
    assert_eq!(cells.map(Value::as_slice), expected);
}

#[test]
fn chunks_start_at_extension_headers_and_grow_with_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let data = "d".repeat(100_000);
    for (count, chunks) in [(33, 3), (320, 16)] {
        let named = |n| {
            [
                pax(b'x', &[("path", &format!("{n}.x"))]),
                file("short", &data),
            ]
        };
        let bytes = archive(&(0..count).flat_map(named).collect::<Vec<_>>());
        let path = put(&folder, "a.tar", &bytes);
        assert_eq!(index(&path, None).unwrap().1.chunks.len(), chunks);
        let expected = (0..count).map(|n| sample(&n.to_string(), &[("x", &data)]));
        assert!(expected.eq(values(read_path(&path, None).unwrap())));
    }
}

#[test]
fn gzip_of_several_members_holds_an_archive() {
    let data = "d".repeat(MIB);
    let members: Vec<_> = (0..8).map(|n| file(&format!("{n}.x"), &data)).collect();
    let bytes = archive(&members);
    let packed: Vec<_> = bytes.chunks(3 * MIB).flat_map(gzip).collect();
    assert!(read("a.tar.gz", packed, None).unwrap() == read("a.tar", bytes, None).unwrap());
}

#[test]
fn an_archive_without_samples_has_no_records() {
    for bytes in [vec![], vec![0; 10_240], archive(&[file("README", "text")])] {
        assert_eq!(
            read("a.tar", bytes, Some(r#"?{"columns":["x"]}"#)),
            Ok(vec![])
        );
    }
}

#[test]
fn what_follows_the_last_member_is_checked() {
    let one = file("a.x", "1");
    for (rest, words) in [
        (vec![], ["offset 1024", "before its end marker"]),
        (vec![0; 511], ["offset 1024", "cut short in a header"]),
        ([&END[..], &one, &END].concat(), ["offset 2048", "joined"]),
        (vec![0; 5 * MIB], ["offset 1024", "unfinished download"]),
        (
            archive(&[pax(b'x', &[])]),
            ["offset 1536", "after an extension"],
        ),
    ] {
        let bytes = [one.clone(), rest].concat();
        assert_fails(read("a.tar", gzip(&bytes), None), Damaged, &words);
        assert_fails(read("a.tar", bytes, None), Damaged, &words);
    }
}

#[test]
fn headers_that_cannot_be_followed_are_refused() {
    let giant = u64::MAX.to_string();
    for (bad, kind, words) in [
        (header("b.x", b'0', 1 << 32), Damaged, "4294967296 bytes"),
        (
            header_with("b.x", b'0', base_256(1 << 64)),
            Damaged,
            "no valid size",
        ),
        (
            header_with("b.x", b'0', [0xff; 12]),
            Damaged,
            "no valid size",
        ),
        (
            [pax(b'x', &[("size", &giant)]), file("b.x", "")].concat(),
            Damaged,
            "cut short",
        ),
        (header("long", b'L', 1 << 32), Invalid, "limit of 1 MiB"),
        (header("pax", b'x', 1 << 32), Invalid, "limit of 1 MiB"),
        (member("pax", b'x', "0 path=b.x\n"), Damaged, "malformed"),
        (member("pax", b'x', "99 path=b.x\n"), Damaged, "malformed"),
        (pax(b'g', &[("path", "b.x")]), Invalid, "global"),
        (header("b.x", b'S', 0), Invalid, "sparse"),
        (
            [pax(b'x', &[("GNU.sparse.major", "1")]), file("b.x", "")].concat(),
            Invalid,
            "sparse",
        ),
    ] {
        let outcome = samples(&[file("a.x", "1"), bad], None);
        assert_fails(outcome, kind, &["/shard: at offset 1024", words]);
    }
    let claim = gzip(&header("a.x", b'0', 1 << 32));
    assert_fails(
        read("a.tar.gz", claim, None),
        Invalid,
        &["offset 0", "256 MiB"],
    );
    assert_fails(
        read("a.tar", [b'x'; 600], None),
        Damaged,
        &["not a tar archive"],
    );

    let long = "n".repeat(MIB - 100);
    let named = |n| {
        [
            pax(b'x', &[("path", &format!("a.{n}{long}"))]),
            file("short", ""),
        ]
    };
    let many: Vec<_> = (0..5).flat_map(named).collect();
    assert_fails(
        samples(&many, None),
        Invalid,
        &["offset 0", "4 MiB of their names"],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn indexing_passes_over_data() {
    let folder = tempfile::tempdir().unwrap();
    let image = vec![7; 100_000];
    let pair = |n| {
        [
            file(&format!("{n}.cls"), "1"),
            file(&format!("{n}.jpg"), &image),
        ]
    };
    let bytes = archive(&(0..100).flat_map(pair).collect::<Vec<_>>());
    let path = put(&folder, "a.tar", &bytes);
    let (records, read) = with_bytes_read(|| index(&path, None).unwrap().1.records());
    assert_eq!(records, 100);
    assert!(read < bytes.len() / 8, "{read} bytes");
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_member_is_not_kept() {
    if !is_alone() {
        return run_alone("webdataset::a_large_member_is_not_kept", &[]);
    }
    let (folder, large) = (tempfile::tempdir().unwrap(), MAX_CHUNK_BYTES - 512);
    let start = [file("a.x", "1"), header("b.x", b'0', large)].concat();
    let path = sparse(&folder, "a.tar", &start, 1536 + large + 512 + 1024);
    let tar = std::fs::File::options().write(true).open(&path).unwrap();
    tar.write_all_at(&file("c.x", ""), 1536 + large as u64)
        .unwrap();
    let chunks = index(&path, None).unwrap().1.chunks;
    let sizes: Vec<_> = chunks.iter().map(|chunk| chunk.size as usize).collect();
    assert_eq!(sizes, [1024, MAX_CHUNK_BYTES, 512]);

    tar.write_all_at(&file("b.y", ""), 1536 + large as u64)
        .unwrap();
    assert_fails(
        index(&path, None),
        Invalid,
        &["offset 1024", "\"b\"", "256 MiB"],
    );

    let zeros = gzip(&vec![0; MIB]).repeat(64);
    let packed = [gzip(&header("a.x", b'0', 63 * MIB)), zeros].concat();
    assert_eq!(
        index(&put(&folder, "a.tar.gz", packed), None)
            .unwrap()
            .1
            .records(),
        1
    );
    assert!(peak_memory() < 48 * MIB, "{} bytes", peak_memory());
}

#[test]
fn the_digest_is_fixed() {
    let folder = tempfile::tempdir().unwrap();
    let members = [
        pax(b'x', &[("mtime", "1.5")]),
        file("a.x", "1"),
        file("b.x", [2; 600]),
    ];
    let chunks = index(&put(&folder, "a.tar", archive(&members)), None)
        .unwrap()
        .1
        .chunks;
    assert_eq!(chunks.at(0).digest, 2_398_747_815);
}

/// Samples of one to four fields, of sizes on both sides of a block's.
fn some_samples(most_bytes: usize) -> impl Strategy<Value = Vec<Vec<String>>> {
    let data = vec(b'a'..=b'z', 0..most_bytes).prop_map(|text| String::from_utf8(text).unwrap());
    vec(vec(data, 1..5), 1..5)
}

/// The archive, where each header starts, and its samples.
fn encode(samples: &[Vec<String>]) -> (Vec<u8>, Vec<usize>, Vec<Value>) {
    let (mut bytes, mut headers, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for (key, fields) in samples.iter().enumerate() {
        let fields: Vec<_> = ["w", "x", "y", "z"]
            .into_iter()
            .zip(fields.iter().map(String::as_str))
            .collect();
        for (name, data) in &fields {
            if data.len() % 2 == 1 {
                headers.push(bytes.len());
                bytes.extend(pax(b'x', &[("mtime", "1.5")]));
            }
            headers.push(bytes.len());
            bytes.extend(file(&format!("{key}.{name}"), data));
        }
        expected.push(sample(&key.to_string(), &fields));
    }
    (archive(&[bytes]), headers, expected)
}

#[track_caller]
pub fn assert_located(error: &Error, name: &str) {
    let message = error.to_string();
    assert!(
        message.contains(name) && message.contains(": at offset "),
        "{message}"
    );
    assert!(matches!(error.kind(), Damaged | Invalid), "{message}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whole_archives_give_their_samples(samples in some_samples(3000)) {
        let (bytes, _, expected) = encode(&samples);
        prop_assert_eq!(&values(read("shard", gzip(&bytes), FORMAT).unwrap()), &expected);
        prop_assert_eq!(&values(read("shard", bytes, None).unwrap()), &expected);
    }

    #[test]
    fn a_cut_before_the_end_marker_is_found_by_indexing(samples in some_samples(1200), cuts in vec(any::<Index>(), 6)) {
        let folder = tempfile::tempdir().unwrap();
        let (bytes, headers, _) = encode(&samples);
        let anywhere = cuts.iter().map(|cut| 1 + cut.index(bytes.len() - 513));
        for cut in anywhere.chain(headers.into_iter().skip(1)) {
            for content in [bytes[..cut].to_vec(), gzip(&bytes[..cut])] {
                assert_located(&index(&put(&folder, "shard", content), FORMAT).unwrap_err(), "/shard");
            }
        }
    }

    #[test]
    fn damage_is_reported_wherever_a_checksum_covers_it(
        samples in some_samples(1200),
        hits in vec((any::<Index>(), 1..=255_u8), 8),
    ) {
        let (bytes, headers, _) = encode(&samples);
        for (place, flip) in hits {
            let (mut bytes, at) = (bytes.clone(), place.index(bytes.len()));
            bytes[at] ^= flip;
            // A checksum field can spell its number in several ways.
            let covered = at >= bytes.len() - END.len()
                || headers.contains(&(at / 512 * 512)) && !(148..156).contains(&(at % 512));
            match read("shard", bytes, FORMAT) {
                Err(error) => assert_located(&error, "/shard"),
                Ok(records) => prop_assert!(!covered && values(records).len() == samples.len()),
            }
        }
    }

    #[test]
    fn a_change_to_headers_or_short_fields_is_never_misread(
        samples in some_samples(513),
        hits in vec((any::<Index>(), 1..=255_u8), 8),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (bytes, _, expected) = encode(&samples);
        let (file, index) = index(&put(&folder, "shard", &bytes), None).unwrap();
        for (place, flip) in hits {
            let mut bytes = bytes.clone();
            *place.get_mut(&mut bytes) ^= flip;
            put(&folder, "shard", bytes);
            match read_chunk(&Storage::default(), &file, &index, 0) {
                Ok(records) => prop_assert_eq!(&values(records), &expected),
                Err(error) => assert_located(&error, "/shard"),
            }
        }
    }
}

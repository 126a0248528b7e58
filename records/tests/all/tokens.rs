//! Token files. python/tests/test_tokens.py compares them with NumPy.

use croupier_records::ErrorKind::{Damaged, Invalid, Unopenable};
use croupier_records::{Error, ReadOptions, RecordKind, Storage, record_kind};
use tempfile::TempDir;

use crate::long_records::sparse;
use crate::mock_web::{Answer, Server};
use crate::samples::*;
use crate::webdataset::assert_located;

const MIB: usize = 1 << 20;

fn asked(dtype: Option<&str>, window: Option<u64>) -> String {
    let options = ReadOptions {
        dtype: dtype.map(str::to_owned),
        window,
        ..ReadOptions::default()
    };
    options.after("tokens")
}

/// So many tokens of uint16.
fn tokens(count: usize) -> Vec<u8> {
    (0..count)
        .flat_map(|n| ((n % 50_257) as u16).to_le_bytes())
        .collect()
}

fn cut(bytes: &[u8], size: usize) -> Records {
    bytes.chunks_exact(size).map(<[u8]>::to_vec).collect()
}

pub fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let dict = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}");
    [
        b"\x93NUMPY\x01\x00\x76\x00",
        format!("{dict:117}\n").as_bytes(),
        data,
    ]
    .concat()
}

fn llmc(magic: u32, version: u32, count: u32, data: &[u8]) -> Vec<u8> {
    [&words(&[magic, version, count]), &[0; 1012][..], data].concat()
}

fn lit_gpt(version: u64, code: u8, count: u64, data: &[u8]) -> Vec<u8> {
    let (version, count) = (version.to_le_bytes(), count.to_le_bytes());
    [&b"LITPKDS"[..], &version, &[code], &count, data].concat()
}

/// The `.idx` of uint16 documents, each given as its sequences' lengths.
fn idx(documents: &[Vec<u32>]) -> Vec<u8> {
    let lengths = documents.concat();
    let (mut offsets, mut starts) = (vec![0_u64], vec![0_u64]);
    for length in &lengths {
        offsets.push(offsets[offsets.len() - 1] + 2 * u64::from(*length));
    }
    for document in documents {
        starts.push(starts[starts.len() - 1] + document.len() as u64);
    }
    let longs = |numbers: &[u64]| numbers.iter().flat_map(|n| n.to_le_bytes()).collect();
    [
        b"MMIDIDX\0\0".to_vec(),
        longs(&[1]),
        vec![8],
        longs(&[lengths.len() as u64, starts.len() as u64]),
        words(&lengths),
        longs(&offsets[..lengths.len()]),
        longs(&starts),
    ]
    .concat()
}

/// Writes `a.bin` and `a.idx`, and gives the former's path and its documents.
fn megatron(folder: &TempDir, documents: &[Vec<u32>]) -> (String, Records) {
    let bin = tokens(documents.concat().iter().sum::<u32>() as usize);
    let mut rest = &bin[..];
    let take = |lengths: &Vec<u32>| {
        let bytes = 2 * lengths.iter().sum::<u32>() as usize;
        rest.split_off(..bytes).unwrap().to_vec()
    };
    let records = documents.iter().map(take).collect();
    put(folder, "a.idx", idx(documents));
    (put(folder, "a.bin", &bin), records)
}

fn few_documents() -> Vec<Vec<u32>> {
    vec![vec![], vec![3], vec![2, 0, 4], vec![0], vec![1], vec![]]
}

#[test]
fn windows_cut_every_kind_of_file_and_the_remainder_is_noted() {
    let (folder, data) = (tempfile::tempdir().unwrap(), tokens(10));
    put(&folder, "megatron.idx", idx(&[vec![4], vec![6]]));
    put(&folder, "other.idx", "not Megatron's index");
    for (name, bytes, dtype) in [
        ("bare.bin", data.clone(), Some("uint16")),
        ("other.bin", data.clone(), Some("uint16")),
        ("olmo.npy", data.clone(), Some("uint16")),
        ("flat.npy", npy("'<u2'", "False", "(10,)", &data), None),
        (
            "rows.npy",
            npy("'<u2'", "False", "(2L, 5L)", &data),
            Some("uint16"),
        ),
        ("llmc.bin", llmc(20_240_520, 1, 10, &data), None),
        ("lit.bin", lit_gpt(1, 8, 10, &data), Some("uint16")),
        ("megatron.bin", data.clone(), None),
    ] {
        let path = put(&folder, name, bytes);
        for (window, remainder) in [(4, Some(2)), (5, None), (11, Some(10))] {
            let format = asked(dtype, Some(window));
            let expected = cut(&data, 2 * window as usize);
            assert_eq!(read_path(&path, Some(&format)), Ok(expected), "{name}");
            let found = index(&path, Some(&format)).unwrap().1.format;
            assert_eq!(ReadOptions::parse(&found).unwrap().1.remainder, remainder);
            assert_eq!(record_kind(&found), Ok(RecordKind::Array("uint16".into())));
        }
    }
}

#[test]
fn headers_are_recognised_under_any_name() {
    let data = tokens(12);
    let rows = npy("'<u2'", "False", "(2, 3, 2)", &data);
    assert_eq!(read("a", rows, None), Ok(cut(&data, 12)));
    let wide = llmc(20_240_801, 7, 6, &data);
    assert_eq!(read("a", wide, Some(r#"?{"window":2}"#)), Ok(cut(&data, 8)));
}

#[test]
fn bare_tokens_may_spell_the_magic_of_llmc() {
    let data = [words(&[20_240_520]), tokens(1000)].concat();
    let format = asked(Some("uint16"), Some(2));
    assert_eq!(read("a.bin", &data, Some(&format)), Ok(cut(&data, 4)));
}

#[test]
fn files_without_tokens_have_no_records() {
    for bytes in [
        vec![],
        npy("'<u2'", "False", "(3, 0)", &[]),
        llmc(20_240_520, 1, 0, &[]),
    ] {
        assert_eq!(read("a.bin", bytes, None), Ok(vec![]));
    }
}

#[test]
fn options_that_are_missing_or_wrong_are_named() {
    let folder = tempfile::tempdir().unwrap();
    put(&folder, "bare.bin", tokens(3));
    put(&folder, "meta.pkl", tokens(3));
    put(&folder, "a.npy", npy("'<u2'", "False", "(3,)", &tokens(3)));
    megatron(&folder, &few_documents());
    for (name, dtype, window, words) in [
        ("bare.bin", None, Some(1), "give their dtype"),
        ("bare.bin", None, None, "/bare.idx"),
        ("bare.bin", Some("uint16"), None, "give window"),
        (
            "bare.bin",
            Some("uint32"),
            Some(1),
            "6 bytes are no multiple",
        ),
        ("bare.bin", Some("u2"), Some(1), "use one of uint8, uint16"),
        ("bare.bin", Some("uint16"), Some(u64::MAX), "smaller window"),
        ("meta.pkl", Some("uint16"), Some(1), "narrow the pattern"),
        ("a.npy", None, None, "give window"),
        (
            "a.npy",
            Some("int16"),
            Some(1),
            "header says that it holds uint16, not int16",
        ),
        (
            "a.bin",
            Some("int32"),
            Some(1),
            ".idx says that it holds uint16, not int32",
        ),
    ] {
        let outcome = index(&text(folder.path().join(name)), Some(&asked(dtype, window)));
        assert_fails(outcome, Invalid, &[name, words]);
    }
}

#[test]
fn headers_that_cannot_be_followed_are_refused() {
    let data = tokens(4);
    let giant = format!("({0}, {0})", u64::MAX);
    let mut long_header = npy("'<u2'", "False", "(2, 2)", &data);
    long_header.splice(6..10, [2, 0, 0xff, 0xff, 0xff, 0xff]);
    for (bytes, kind, words) in [
        (npy("'|O'", "False", "(1,)", &data), Invalid, "object array"),
        (
            npy("[('a', '<u2')]", "False", "(4,)", &data),
            Invalid,
            "structured",
        ),
        (npy("'>u2'", "False", "(4,)", &data), Invalid, "big-endian"),
        (
            npy("'<U1'", "False", "(2,)", &data),
            Invalid,
            "the type \"<U1\"",
        ),
        (npy("'<u2'", "True", "(2, 2)", &data), Invalid, "Fortran"),
        (npy("'<u2'", "False", "(-4,)", &data), Damaged, "malformed"),
        (npy("'<u2'", "False", &giant, &data), Damaged, "cut short"),
        (
            npy("'<u2'", "False", "(3,)", &data),
            Damaged,
            "2 more bytes follow",
        ),
        (long_header, Damaged, "cut short"),
        (b"\x93NUMPY\x04\x00".to_vec(), Invalid, "version 4"),
        (llmc(20_240_520, 1, u32::MAX, &data), Damaged, "cut short"),
        (llmc(20_240_520, 2, 4, &data), Invalid, "version 2"),
        (lit_gpt(2, 8, 4, &data), Invalid, "version 2"),
        (lit_gpt(1, 9, 4, &data), Damaged, "code 9"),
        (lit_gpt(1, 8, 5, &data), Damaged, "cut short"),
    ] {
        assert_fails(read("a", bytes, None), kind, &["/a: at offset ", words]);
    }
}

#[test]
fn megatrons_records_are_its_documents() {
    let folder = tempfile::tempdir().unwrap();
    let (path, expected) = megatron(&folder, &few_documents());
    assert_eq!(read_path(&path, None).unwrap(), expected);
    put(
        &folder,
        "a.idx",
        [idx(&few_documents()), vec![1; 6]].concat(),
    );
    assert_eq!(read_path(&path, None).unwrap(), expected, "with modes");

    // Empty documents start the second chunk, and are all of the third.
    let large = MIB as u32 / 2;
    for last in [vec![], vec![0]] {
        let documents = [vec![large], vec![], vec![0], vec![1, large], last];
        let (path, expected) = megatron(&folder, &documents);
        assert_eq!(index(&path, None).unwrap().1.chunks.len(), 3);
        assert!(read_path(&path, None).unwrap() == expected);
    }
}

#[test]
fn megatrons_tokens_may_spell_any_signature() {
    let folder = tempfile::tempdir().unwrap();
    put(&folder, "a.idx", idx(&[vec![100]]));
    for start in [
        &b"\x1f\x8b"[..],
        &gzip(b"a"),
        b"\x28\xb5\x2f\xfd\x00\xf8",
        b"\x28\xb5\x2f\xfd\x01\x10\x05",
        b"PAR1\x15\x00",
        &words(&[0xced7_230a]),
        &words(&[0x0102_0304]),
    ] {
        let bin = [start, &tokens(100)[start.len()..]].concat();
        let path = put(&folder, "a.bin", &bin);
        for format in [None, Some("tokens")] {
            assert_eq!(read_path(&path, format), Ok(vec![bin.clone()]));
        }
    }
}

#[test]
fn an_idx_by_itself_points_to_its_bin() {
    let outcome = read("a.idx", idx(&few_documents()), None);
    assert_fails(outcome, Invalid, &["Megatron", "name the .bin"]);
}

#[test]
fn megatrons_files_behind_a_signed_url_are_found_and_indexed_once() {
    let test = "tokens::megatrons_files_behind_a_signed_url_are_found_and_indexed_once";
    let Some(server) = Server::alone(test, &[]) else {
        return;
    };
    let serve = |documents: &[Vec<u32>], version| {
        let idx = idx(documents);
        server.answer(move |request| match (&*request.path, &*request.query) {
            ("/a.bin", "sig=1") => Answer::file(request, &tokens(10), 1),
            ("/a.idx", "sig=1") => Answer::file(request, &idx, version),
            _ => Answer::new(404, ""),
        });
    };
    let cache = tempfile::tempdir().unwrap();
    let count_and_read = |name: &str| {
        let storage = Storage::default().with_index_cache_in(cache.path().to_owned());
        let files = storage.list(&[format!("{}/{name}?sig=1", server.url)]);
        let [file] = files.unwrap().try_into().unwrap();
        server.requests();
        let scan = storage.scan(&file, None, &|_| {}, &|| true);
        let is_read = (server.requests().iter()).any(|request| request.path == "/a.bin");
        (scan.unwrap().unwrap().index.records(), is_read)
    };
    serve(&[vec![4], vec![6]], 1);
    assert_eq!(count_and_read("a.bin"), (2, true));
    assert_eq!(count_and_read("a"), (2, false));
    assert_eq!(count_and_read("a.{bin,idx}"), (2, false));
    serve(&[vec![10]], 2);
    assert_eq!(count_and_read("a.bin"), (1, true));
}

#[test]
fn an_idx_that_does_not_describe_its_bin_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, _) = megatron(&folder, &[vec![2], vec![3], vec![4]]);
    let good = idx(&[vec![2], vec![3], vec![4]]);
    for (at, byte, words) in [
        (17, 9, "a.idx: at offset 17: no type"),
        (25, 0xff, "a.idx: at offset 102: its header announces"),
        (34, 1, "a.idx: at offset 54: a sequence does not start"),
        (42, 5, "a.bin: at offset 18: it has 18 bytes"),
        (78, 3, "a.idx: at offset 86: its documents are out of order"),
        (94, 2, "a.idx: at offset 70: its documents do not cover"),
    ] {
        let mut bad = good.clone();
        bad[at] = byte;
        put(&folder, "a.idx", bad);
        assert_fails(index(&path, None), Damaged, &[words]);
    }
    put(&folder, "a.idx", idx(&[vec![1 << 30]]));
    sparse(&folder, "a.bin", &[], 2 << 30);
    assert_fails(
        index(&path, None),
        Invalid,
        &["a.bin", "a document", "256 MiB"],
    );
}

#[test]
fn chunks_grow_with_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let format = asked(Some("uint16"), Some(2048));
    for (size, chunks) in [(4 * MIB, 4), (64 * MIB, 16), (6000 * MIB, 1000)] {
        let path = sparse(&folder, "a.bin", &[], size);
        assert_eq!(index(&path, Some(&format)).unwrap().1.chunks.len(), chunks);
    }
    let (data, format) = (tokens(MIB + 5), asked(Some("uint16"), Some(1025)));
    assert!(read("a.bin", &data, Some(&format)).unwrap() == cut(&data, 2050));
}

#[test]
#[cfg(target_os = "linux")]
fn indexing_reads_no_tokens_and_a_chunk_only_its_part_of_the_idx() {
    use crate::webdataset::with_bytes_read;

    let (folder, slack) = (tempfile::tempdir().unwrap(), 16 << 10);
    let table = idx(&vec![vec![512]; 65_536]);
    put(&folder, "a.idx", &table);
    let path = sparse(&folder, "a.bin", &[], 64 * MIB);
    let (_, read) = with_bytes_read(|| index(&path, Some(&asked(None, Some(9)))).unwrap());
    assert!(read < slack, "{read} bytes");
    let ((file, index), read) = with_bytes_read(|| index(&path, None).unwrap());
    assert!(read < table.len() + slack, "{read} bytes");
    let (records, read) = with_bytes_read(|| read_chunk(&Storage::default(), &file, &index, 9));
    assert_eq!(records.unwrap().len(), 4096);
    assert!(read < 4 * MIB + table.len() / 16 + slack, "{read} bytes");
}

#[test]
fn digests_are_fixed_and_tell_ways_of_cutting_apart() {
    let folder = tempfile::tempdir().unwrap();
    let digest = |path: &str, dtype, window| {
        index(path, Some(&asked(dtype, window)))
            .unwrap()
            .1
            .chunks
            .at(0)
            .digest
    };
    let bare = put(&folder, "bare.bin", tokens(10));
    let digests = [
        digest(&bare, Some("uint16"), Some(4)),
        digest(&bare, Some("uint16"), Some(5)),
        digest(&bare, Some("int16"), Some(5)),
        digest(&megatron(&folder, &few_documents()).0, None, None),
    ];
    assert_eq!(
        digests,
        [1_744_721_037, 2_874_430_483, 3_656_878_844, 2_908_550_671]
    );
}

/// A file of each kind that says how long it is: its name, its bytes, and the format to ask for.
/// The `.idx` belongs to `a.bin`.
fn described(folder: &TempDir) -> [(&'static str, Vec<u8>, String); 3] {
    megatron(folder, &few_documents());
    let windows = asked(None, Some(2));
    [
        (
            "b.npy",
            npy("'<u2'", "False", "(2, 2)", &tokens(4)),
            asked(None, None),
        ),
        ("b.bin", llmc(20_240_520, 1, 4, &tokens(4)), windows),
        ("a.idx", idx(&few_documents()), asked(None, None)),
    ]
}

/// Writes a file, and gives the path that a user would name.
fn place(folder: &TempDir, name: &str, bytes: &[u8]) -> String {
    put(folder, name, bytes).replace("a.idx", "a.bin")
}

/// Without its signature a file is bare tokens, and lacks only a dtype.
fn assert_explained(error: &Error, at: usize) {
    if at >= 9 || !error.to_string().contains("give their dtype") {
        assert_located(error, "/");
    }
}

#[test]
fn every_cut_is_found_by_indexing() {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes, format) in described(&folder) {
        for end in 1..bytes.len() {
            let outcome = index(&place(&folder, name, &bytes[..end]), Some(&format));
            assert_explained(&outcome.unwrap_err(), end);
        }
    }
    put(&folder, "a.idx", idx(&few_documents()));
    for end in 0..20 {
        let path = put(&folder, "a.bin", &tokens(10)[..end]);
        assert_fails(
            index(&path, None),
            Damaged,
            &["a.bin: at offset", "a.idx describes 20"],
        );
    }
}

#[test]
fn damage_is_reported_or_loses_no_token_and_a_later_change_is_never_misread() {
    let (folder, storage) = (tempfile::tempdir().unwrap(), Storage::default());
    for (name, bytes, format) in described(&folder) {
        let path = place(&folder, name, &bytes);
        let good = read_path(&path, Some(&format)).unwrap();
        let (file, before) = index(&path, Some(&format)).unwrap();
        for (at, flip) in (0..bytes.len().min(200)).flat_map(|at| [(at, 1), (at, 0x80)]) {
            let mut bytes = bytes.clone();
            bytes[at] ^= flip;
            place(&folder, name, &bytes);
            match read_path(&path, Some(&format)) {
                Ok(records) => assert_eq!(records.concat().len(), good.concat().len()),
                Err(error) => assert_explained(&error, at),
            }
            match read_chunk(&storage, &file, &before, 0) {
                Ok(records) => assert_eq!(records, good, "{name} at {at}"),
                Err(error) if error.kind() == Unopenable => assert!(name == "a.idx" && at < 9),
                Err(error) => assert_located(&error, "/"),
            }
        }
    }
}

#[test]
fn a_rewritten_bare_file_or_a_lost_idx_is_noticed() {
    let (folder, storage) = (tempfile::tempdir().unwrap(), Storage::default());
    let (mut data, format) = (tokens(MIB), asked(Some("uint16"), Some(512)));
    let (file, before) = index(&put(&folder, "bare.bin", &data), Some(&format)).unwrap();
    data[4095] ^= 1;
    put(&folder, "bare.bin", data);
    assert_fails(
        read_chunk(&storage, &file, &before, 1),
        Damaged,
        &["changed"],
    );

    let (file, before) = index(&megatron(&folder, &[vec![1], vec![2]]).0, None).unwrap();
    put(&folder, "a.idx", idx(&[vec![2], vec![1]]));
    assert_fails(
        read_chunk(&storage, &file, &before, 0),
        Damaged,
        &["changed", "a.idx"],
    );
    std::fs::remove_file(folder.path().join("a.idx")).unwrap();
    assert_fails(
        read_chunk(&storage, &file, &before, 0),
        Unopenable,
        &["a.idx is missing"],
    );
}

#[test]
fn unchecked_options_read_any_bytes_as_tokens() {
    let unchecked = Some(r#"tokens-unchecked?{"dtype":"uint8","window":1}"#);
    for start in [
        gzip(b"a"),
        crate::zstandard::zstd(b"a"),
        tfrecord(b"a"),
        lit_gpt(1, 1, 1, b"a"),
    ] {
        for name in ["a.bin", "a.npy", "a.ds"] {
            assert_eq!(read(name, &start, unchecked).unwrap().concat(), start);
        }
    }
}

#[test]
fn what_other_tools_call_bin_is_not_taken_for_bare_tokens() {
    let (folder, data) = (tempfile::tempdir().unwrap(), tokens(4000));
    let wide = words(&Vec::from_iter((0..2000).map(|n| n * 61)));
    let lit_data = words(&[2, 16, 20, 28, 7, 8, 9]);
    let safetensors = [&words(&[20, 0])[..], b"{\"weight\":", &data].concat();
    let hash = |n: u32| crc32fast::hash(&n.pow(2).to_le_bytes());
    let numbers = |make: &dyn Fn(u32) -> u32| words(&Vec::from_iter((0..2000).map(make)));
    let (hashes, ids) = (numbers(&hash), numbers(&|n| hash(n) >> 1));
    let serials = numbers(&|n| 5_000_000 + n);
    // A few tokens are frequent, and the vocabulary fills 16 bits.
    let skewed = (0..4000).flat_map(|n| (65_535 - (hash(n) % 300) as u16).to_le_bytes());
    put(&folder, "fairseq.idx", b"TNTIDX\0\0\x01");
    for (name, bytes, dtype, words) in [
        ("a.bin", lit_data, "uint32", "LitData"),
        ("a.bin", crate::zstandard::zstd(&data), "uint8", "zstd"),
        ("a.bin", gzip(&data), "uint8", "gzip"),
        ("a.bin", tfrecord(&data), "uint16", "TFRecord"),
        ("a.bin", llmc(20_240_522, 1, 9, &data), "uint16", "llm.c"),
        (
            "a.bin",
            [b"PK\x03\x04", &data[..]].concat(),
            "uint16",
            "torch.save",
        ),
        ("a.bin", safetensors, "uint16", "safetensors"),
        ("a.bin", b"some words\n".repeat(100), "uint16", "text"),
        ("a.pbin", data.clone(), "uint16", "Modalities"),
        ("fairseq.bin", data.clone(), "uint16", "fairseq"),
        ("a.bin", data.clone(), "uint32", "narrower type than uint32"),
        ("a.bin", skewed.collect(), "uint32", "narrower"),
        ("a.bin", wide.clone(), "int64", "narrower type than int64"),
        ("a.bin", wide.clone(), "uint16", "wider type than uint16"),
    ] {
        let (path, format) = (put(&folder, name, &bytes), asked(Some(dtype), Some(1)));
        let refused = index(&path, Some(&format));
        assert_fails(refused, Invalid, &[name, words, "tokens-unchecked"]);
        let unchecked = format.replace("tokens", "tokens-unchecked");
        assert_eq!(read_path(&path, Some(&unchecked)).unwrap().concat(), bytes);
    }
    let labels = (-100_i32).to_le_bytes().repeat(2000);
    let like_gzip = [b"\x1f\x8b\x08\x00", &[0xff; 8][..], &data].concat();
    for (bytes, dtype) in [
        (wide, "uint32"),
        (labels, "int32"),
        (hashes, "uint32"),
        (ids, "int32"),
        (serials, "int32"),
        (vec![0; 8000], "uint16"),
        (like_gzip, "uint16"),
        (b"some words\n".repeat(100), "uint8"),
    ] {
        let (path, format) = (put(&folder, "a.bin", bytes), asked(Some(dtype), Some(1)));
        let unchecked = format.replace("tokens", "tokens-unchecked");
        assert_eq!(
            index(&path, Some(&format)).unwrap(),
            index(&path, Some(&unchecked)).unwrap()
        );
    }
}

#[test]
fn a_name_of_another_kind_outranks_the_options_for_tokens() {
    let format = Some(r#"?{"dtype":"uint8","window":1}"#);
    for (name, words) in [
        ("a.bin.gz", "inside gzip"),
        ("meta.pkl", "pickle"),
        ("a.jsonl", "takes no dtype"),
    ] {
        assert_fails(
            read(name, "{}\n", format),
            croupier_records::ErrorKind::Invalid,
            &[words],
        );
    }
    assert_eq!(read("a.bin", tfrecord(b"a"), None), Ok(records(&["a"])));

    let folder = tempfile::tempdir().unwrap();
    put(&folder, "a.idx", idx(&few_documents()));
    let like_gzip = [b"\x1f\x8b", &tokens(10)[2..]].concat();
    assert_eq!(
        read_path(&put(&folder, "a.bin", &like_gzip), None)
            .unwrap()
            .concat(),
        like_gzip
    );
}

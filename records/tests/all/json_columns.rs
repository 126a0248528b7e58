//! `columns` on JSON Lines.

use croupier_records::ErrorKind::{Damaged, Invalid};
use croupier_records::{Error, Fault, ReadOptions, RecordKind, Storage, extension, record_kind};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rmpv::Value;
use serde_json::Value as Json;

use crate::samples::*;
use crate::zstandard::zstd;

fn asking(columns: &[&str]) -> String {
    let columns = columns.iter().map(|name| name.to_string()).collect();
    let options = ReadOptions {
        columns,
        ..ReadOptions::default()
    };
    options.after("")
}

fn unpack(mut row: &[u8]) -> Value {
    let value = rmpv::decode::read_value(&mut row).unwrap();
    assert!(row.is_empty());
    value
}

fn rows(saved: impl AsRef<[u8]>, columns: &[&str]) -> Result<Vec<Value>, Error> {
    let records = read("a.jsonl", saved, Some(&asking(columns)))?;
    Ok(records.iter().map(|row| unpack(row)).collect())
}

fn value_of(json: &str) -> Value {
    rows(format!("{{\"a\": {json}}}\n"), &["a"]).unwrap()[0]["a"].clone()
}

fn row<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.map(|(key, value)| (key.into(), value)).into())
}

fn to_value(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap().into(), Value::from),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(to_value).collect(),
        Json::Object(entries) => Value::Map(
            (entries.iter())
                .map(|(key, value)| (key.as_str().into(), to_value(value)))
                .collect(),
        ),
    }
}

#[test]
fn a_row_has_the_columns_in_their_order_and_nil_for_a_missing_key() {
    let saved = "\u{feff}{\"a\": 1, \"c\": [{}], \"\\u0062\": 2, \"a\": 3}\r\n\n {\"a\": 4} ";
    let expected = vec![
        row([("b", 2.into()), ("a", 3.into())]),
        row([("b", Value::Nil), ("a", 4.into())]),
    ];
    assert_eq!(rows(saved, &["b", "a"]), Ok(expected));
}

#[test]
fn numbers_are_as_python_has_them() {
    let big = |text: &str| Value::Ext(extension::BIG_INTEGER, text.into());
    for (json, value) in [
        ("-0", 0.into()),
        ("1.0", 1.0.into()),
        ("1E2", 100.0.into()),
        ("1e999", f64::INFINITY.into()),
        ("-Infinity", f64::NEG_INFINITY.into()),
        ("-9223372036854775808", i64::MIN.into()),
        ("18446744073709551615", u64::MAX.into()),
        ("18446744073709551616", big("18446744073709551616")),
        ("-9223372036854775809", big("-9223372036854775809")),
    ] {
        assert_eq!(value_of(json), value, "{json}");
    }
    assert!(value_of("NaN").as_f64().unwrap().is_nan());
}

#[test]
fn half_a_surrogate_pair_is_kept_wherever_it_stands() {
    let text = value_of(r#""\ud83d\ude00\\ud800\ud83d\u0041\uDE00\/""#);
    let expected = b"\xf0\x9f\x98\x80\\ud800\xed\xa0\xbdA\xed\xb8\x80/";
    assert_eq!(text.as_slice(), Some(&expected[..]));
    let unwanted = r#"{"\udc00": ["\ud800"], "a": "\ud55c"}"#;
    assert_eq!(rows(unwanted, &["a"]), Ok(vec![row([("a", "한".into())])]));
}

#[test]
fn chunks_are_those_of_the_lines() {
    let folder = tempfile::tempdir().unwrap();
    let line = |size| format!("{{\"skip\": \"{}\", \"size\": {size}}}\n", "x".repeat(size));
    let sizes = [400_000, 400_001, 400_002, 1_500_000, 3];
    let path = put(
        &folder,
        "a.json.zst",
        zstd(sizes.map(line).concat().as_bytes()),
    );
    let format = asking(&["size"]);
    let (_, with) = index(&path, Some(&format)).unwrap();
    assert_eq!(with.chunks, index(&path, None).unwrap().1.chunks);
    assert_eq!(record_kind(&with.format), Ok(RecordKind::Row));
    let read = read_path(&path, Some(&format)).unwrap();
    let read: Vec<_> = read.iter().map(|row| unpack(row)).collect();
    assert_eq!(read, sizes.map(|size| row([("size", size.into())])));
}

#[test]
fn short_lines_with_long_rows_make_shorter_chunks() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "k".repeat(8000));
    let saved = format!("{{\"{name}\": 1}}\n{}", "{}\n".repeat(4999));
    let (file, index) = index(&put(&folder, "a.jsonl", saved), Some(&asking(&[&name]))).unwrap();
    assert_eq!((index.records(), index.chunks.len()), (5000, 3));
    let block = Storage::default().read(
        &file.location,
        file.size,
        &index.format,
        &index.chunks.at(1),
    );
    assert!((16_000_000..=16 << 20).contains(&block.unwrap().size()));
}

#[test]
fn a_line_that_gives_no_row_fails_alone_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let deep = format!("{{\"a\": {}", "[".repeat(100_000));
    let long = format!("{{\"a\": \"{}", "x".repeat(2 << 20));
    for (bad, words) in [
        (&b"[1]"[..], "not a JSON object"),
        (b"{\"a\": 1}{\"a\": 2}", "trailing characters"),
        (b"{\"a\": 1, \"b\": tru}", "not JSON"),
        (b"{\"a\": [\"\xe9\"]}", "not UTF-8"),
        (b"{\"a\": \"\\ud800\\", "not JSON"),
        (deep.as_bytes(), "recursion limit"),
        (long.as_bytes(), "not JSON"),
    ] {
        let good = b"{\"a\": 1}\n";
        let saved = [good, good, bad, b"\n\n", bad, b"\n", good].concat();
        let path = put(&folder, "a.jsonl.gz", gzip(&saved));
        let (file, index) = index(&path, Some(&asking(&["a"]))).unwrap();
        let counts: Vec<_> = index.chunks.iter().map(|chunk| chunk.records).collect();
        assert_eq!(counts, [2, 1, 1, 1], "{words}");
        let storage = Storage::default();
        let read = |number| read_chunk(&storage, &file, &index, number);
        assert_eq!(read(0).unwrap().len(), 2);
        assert_fails(read(1), Invalid, &["a.jsonl.gz: at offset 18 ", words]);
        assert_eq!(storage.fault(&read(2).unwrap_err(), []), Fault::Damage);
        assert_eq!(unpack(&read(3).unwrap()[0]), row([("a", 1.into())]));
        assert_eq!(storage.bytes_decompressed(), saved.len() as u64);
    }
}

#[test]
fn a_file_of_other_lines_is_refused() {
    assert_fails(
        rows("[1]\n[2]\n", &["a"]),
        Invalid,
        &["offset 0", "not a JSON object"],
    );
    let mostly_bad = format!("{{\"a\": 1}}\n{}", "?\n".repeat(10_000));
    assert_fails(
        rows(mostly_bad, &["a"]),
        Invalid,
        &["offset 9", "101 of the first 102"],
    );
    assert_fails(
        read("a.txt", "{}", Some(&asking(&["a"]))),
        Invalid,
        &["takes no columns"],
    );
    for name in ["a.jsonl", "a.json", "a"] {
        assert_eq!(read(name, "", Some(&asking(&["a"]))), Ok(vec![]));
    }
}

#[test]
fn a_column_must_be_in_some_row() {
    let saved = format!(
        "{}{{\"rare\": null}}\n",
        "{\"id\": 1, \"text\": \"\"}\n".repeat(2000)
    );
    assert_eq!(rows(&saved, &["text", "rare"]).unwrap().len(), 2001);
    let words = ["a.jsonl", "\"txet\"", "[\"id\", \"text\", \"rare\"]"];
    let misspelt = check_alone("a.jsonl", &saved, Some(&asking(&["id", "txet"])));
    assert_fails(misspelt, Invalid, &words);
}

fn some_lines() -> impl Strategy<Value = Vec<Json>> {
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        any::<f64>().prop_map(Json::from),
        vec(any::<char>(), 0..9).prop_map(|text| Json::from(String::from_iter(text))),
    ];
    let value = leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Json::from),
            btree_map(any::<char>(), inner, 0..4).prop_map(Json::from_iter),
        ]
    });
    let line = (value.clone(), value).prop_map(|(a, b)| serde_json::json!({"a": a, "b": b}));
    vec(line, 2..6)
}

fn save(lines: &[Json]) -> Vec<u8> {
    lines
        .iter()
        .flat_map(|line| format!("{line}\n").into_bytes())
        .collect()
}

fn expected(lines: &[Json]) -> Vec<Value> {
    lines
        .iter()
        .map(|line| row([("b", to_value(&line["b"]))]))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whole_lines_give_their_values_and_a_cut_one_is_found(lines in some_lines(), cut: Index) {
        let saved = save(&lines);
        prop_assert_eq!(rows(&saved, &["b"]), Ok(expected(&lines)));
        let cut = cut.index(saved.len());
        match rows(&saved[..cut], &["b"]) {
            Ok(read) => {
                prop_assert!(cut == 0 || saved[cut - 1..=cut].contains(&b'\n'));
                prop_assert!(expected(&lines).starts_with(&read));
            }
            Err(error) => prop_assert!(error.to_string().contains("a.jsonl: at offset "), "{}", error),
        }
    }

    #[test]
    fn damage_costs_only_the_line_that_it_hits(lines in some_lines(), place: Index, flip in 1..=255_u8) {
        let folder = tempfile::tempdir().unwrap();
        let (healthy, mut hit) = (save(&lines), save(&lines[..1]));
        let length = hit.len() - 1;
        *place.get_mut(&mut hit[..length]) ^= flip;
        let saved = [&healthy[..], &hit, &healthy].concat();
        let (file, index) = index(&put(&folder, "a.jsonl", &saved), Some(&asking(&["b"]))).unwrap();
        let mut read = Vec::new();
        for (number, chunk) in index.chunks.iter().enumerate() {
            match read_chunk(&Storage::default(), &file, &index, number) {
                Ok(rows) => read.extend(rows.iter().map(|row| unpack(row))),
                Err(error) => prop_assert!(chunk.records == 1 && error.kind() == Invalid, "{}", error),
            }
        }
        prop_assert!(read.starts_with(&expected(&lines)) && read.ends_with(&expected(&lines)));

        let mut changed = saved;
        changed[0] ^= flip;
        put(&folder, "a.jsonl", changed);
        assert_fails(read_chunk(&Storage::default(), &file, &index, 0), Damaged, &["changed after"]);
    }
}

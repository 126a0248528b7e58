//! Lines as people save them.

use croupier_records::ErrorKind::{Damaged, Invalid};
use croupier_records::check_contents;

use crate::samples::*;
use crate::zstandard::zstd;

#[test]
fn endings_and_a_byte_order_mark_make_no_difference() {
    for saved in ["a\n\né\n", "a\r\n\r\né\r\n", "a\n\né", "\u{feff}a\r\n\né"] {
        let expected = Ok(records(&["a", "", "é"]));
        assert_eq!(read("DATA.TXT", saved, None), expected);
        assert_eq!(read("data.txt.gz", gzip(saved.as_bytes()), None), expected);
        assert_eq!(read("data.log", saved, Some("lines")), expected);
    }
    assert_eq!(read("data.txt", "\u{feff}", None), Ok(vec![]));
}

#[test]
fn json_lines_has_no_blank_records() {
    let saved = "\u{feff}\n{}\r\n \t\r\n\u{feff}[1]\n\n";
    for (name, format) in [
        ("a.jsonl", None),
        ("a.ndjson", Some("lines")),
        ("a.json", Some("jsonl")),
    ] {
        assert_eq!(read(name, saved, format), Ok(records(&["{}", "[1]"])));
    }
    let far_apart = format!("1{}2", " \n".repeat(1_200_000));
    assert_eq!(read("a.jsonl", far_apart, None), Ok(records(&["1 ", "2"])));
}

#[test]
fn only_a_line_feed_ends_a_line() {
    assert_eq!(
        read("a.txt", "a\rb\u{2028}c\r\r\nd", None),
        Ok(records(&["a\rb\u{2028}c\r", "d"]))
    );
}

#[test]
fn a_line_may_end_on_either_side_of_a_chunk_boundary() {
    for length in (1 << 20) - 2..=(1 << 20) + 1 {
        let line = "x".repeat(length);
        assert!(read("a.txt", format!("{line}\r\ny"), None) == Ok(records(&[&line, "y"])));
        assert!(read("a.txt", &line, None) == Ok(records(&[&line])));
    }
}

#[test]
fn text_that_spells_a_zlib_header_is_text() {
    assert_eq!(
        read("a.txt", "x^2\n80\n", None),
        Ok(records(&["x^2", "80"]))
    );
}

#[test]
fn what_would_split_into_nonsense_is_refused() {
    assert_fails(read("a.txt", "a\rb\r", None), Invalid, &["CR alone"]);
    assert_fails(
        read("a", gzip(&tfrecord(b"\n")), Some("lines")),
        Invalid,
        &["is tfrecord, not lines"],
    );
    assert_fails(
        read("a.txt", b"\xff\xfea\0\n\0", None),
        Invalid,
        &["UTF-16", "croupier convert"],
    );
    for (content, name) in [
        (&b"BZh91AY&SY\n"[..], "bzip2"),
        (b"BZh11AY&SY\n", "bzip2"),
        (&gzip(&gzip(b"a\n")), "gzip inside"),
        (&gzip(&zstd(b"a\n")), "zstd inside"),
        (b"a\0\r\0\n\0", "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ] {
        assert_fails(read("a", content, Some("lines")), Invalid, &[name]);
    }
}

#[test]
fn json_that_is_not_one_whole_value_a_line_is_refused() {
    for (saved, kind, words) in [
        ("[\r\n 1\r\n]", Invalid, "one value a line"),
        ("\n{\"a\": 1,\n \"b\": 2}\n", Invalid, "one value a line"),
        ("[{\"a\": 1},\n{\"a\": 2}]", Invalid, "one value a line"),
        ("{\"a\": NaN}{\"a\": 2}", Invalid, "no line breaks"),
        ("{\"a\": \"}\\\"\"}, {}\n", Invalid, "no line breaks"),
        ("{}\\n{}\\n", Invalid, "no line breaks"),
        ("[{\"a\": 1}, {\"a\": 2}]", Invalid, "one JSON list"),
        ("{}\nDone.", Invalid, "offset 3: its last line is not JSON"),
        ("```json\n{}\n```\n", Invalid, "not JSON"),
        ("// rows\n{}\n", Invalid, "not JSON"),
        ("{}\n{\"a\":", Damaged, "offset 3: its last JSON value"),
    ] {
        // Under the name .json, an array of objects is rows.
        for name in &["a.jsonl", "a.json"][..2 - usize::from(saved.starts_with("[{"))] {
            assert_fails(read(name, saved, None), kind, &[name, words]);
        }
    }
    let from_python = ["{\"loss\": NaN}", "[Infinity]"];
    let read = read("a.jsonl", from_python.join("\n"), None);
    assert_eq!(read, Ok(records(&from_python)));
}

#[test]
fn a_readme_that_is_named_is_text() {
    assert_eq!(read("README.txt", "a\n", None), Ok(records(&["a"])));
}

#[test]
fn a_file_named_json_may_hold_json_lines() {
    for lines in [
        &["{\"a\": \"}{\"}"][..],
        &["{}", "{}"],
        &["[{}, {}]", "[{}]"],
    ] {
        let saved = (lines.join("\n") + "\n").into_bytes();
        for (name, bytes) in [
            ("a.json.gz", gzip(&saved)),
            ("a.json.zst", zstd(&saved)),
            ("a.json", saved),
        ] {
            assert_eq!(read(name, bytes, None), Ok(records(lines)));
        }
    }
    let as_text = read("a.json", "[\n\n]", Some("lines"));
    assert_eq!(as_text, Ok(records(&["[", "", "]"])));
}

#[test]
fn a_single_value_is_a_record_only_if_the_file_claims_to_have_lines() {
    for saved in ["{\"rows\": [{}]}", "[1, 2]", "[[{}]]\n"] {
        assert_fails(read("a.json", saved, None), Invalid, &["not JSON Lines"]);
        let expected = Ok(records(&[saved.trim_end()]));
        assert_eq!(read("a.json", saved, Some("jsonl")), expected);
        assert_eq!(read("a.jsonl", saved, None), expected);
    }
    let long = format!("[{}{{}}]", "{}, ".repeat(300_000));
    assert_fails(read("a.jsonl", long, None), Invalid, &["one JSON list"]);
}

#[test]
fn padding_after_the_last_line_is_named() {
    for padding in [vec![0x1a], vec![0; 509], vec![0; 2 << 20]] {
        for name in ["a.txt", "a.jsonl"] {
            let saved = [b"{}\n", &padding[..]].concat();
            assert_fails(read(name, saved, None), Invalid, &["offset 3", "padding"]);
        }
    }
}

#[test]
fn json_that_may_have_all_its_rows_on_one_line_needs_its_format() {
    let folder = tempfile::tempdir().unwrap();
    let indexed = |name, text| index(&put(&folder, name, text), None).unwrap().1;
    let empty = indexed("empty.jsonl", "");
    let usual = indexed("usual.jsonl", "1\n2\n");
    for text in ["[{}, {}]\n", r#"["a", "b"]"#, r#"{"rows": [{}, {}]}"#] {
        let one = indexed("one.jsonl", text);
        let alone = check_contents(&[("empty", &empty), ("one", &one)]);
        assert_fails(alone, Invalid, &["one: ", "only one line", "format jsonl"]);
        assert_eq!(check_contents(&[("one", &one), ("usual", &usual)]), Ok(()));
        assert_eq!(check_alone("one.jsonl", text, Some("jsonl")), Ok(()));
    }
    assert_eq!(check_alone("a.jsonl", r#"{"a": "\"[{"}"#, None), Ok(()));
    assert_eq!(check_alone("a.txt", "[a]", None), Ok(()));
    let chat = "{\"messages\": [{\"role\": \"user\"}]}\n";
    assert_eq!(check_alone("a.jsonl", chat, None), Ok(()));
    assert_fails(
        check_alone("a.json", chat, None),
        Invalid,
        &["only one line"],
    );
}

//! Lines as people save them.

use croupier_records::ErrorKind::Invalid;

use crate::samples::*;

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
        read("a.jsonl", "[\r\n 1\r\n]", None),
        Invalid,
        &["one value a line"],
    );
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
    assert_fails(
        read("a.zst", b"\x28\xb5\x2f\xfd\n", Some("lines")),
        Invalid,
        &["zstd"],
    );
}

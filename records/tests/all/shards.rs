//! Sets of shards: their names, their order, their gaps, and what lies beside them.

use croupier_records::ErrorKind::Invalid;
use croupier_records::FileOrder::{self, Given, Numeric, Sorted};
use croupier_records::{Error, Storage, absolute};
use tempfile::TempDir;

use crate::samples::{assert_fails, put, text};

/// Names and patterns are given with spaces between them, and are relative to the folder.
struct Folder(TempDir);

impl Folder {
    fn with(names: &str) -> Folder {
        let folder = tempfile::tempdir().unwrap();
        for name in names.split_whitespace() {
            put(&folder, name, "{}\n");
        }
        Folder(folder)
    }

    /// The files, and the warnings.
    fn list_as(
        &self,
        patterns: &str,
        order: FileOrder,
        format: Option<&str>,
    ) -> Result<(String, Vec<String>), Error> {
        let prefix = text(self.0.path()) + "/";
        let anchored = |pattern: &str| match pattern.strip_prefix('@') {
            Some(list) => format!("@{prefix}{list}"),
            None => format!("{prefix}{pattern}"),
        };
        let patterns: Vec<_> = patterns.split(' ').map(anchored).collect();
        let listing = Storage::default().list_as(&patterns, order, format)?;
        let files: Vec<_> = listing.files.into_iter().map(|it| it.location).collect();
        let warnings = listing.warnings.iter().map(|it| it.replace(&prefix, ""));
        Ok((files.join(" ").replace(&prefix, ""), warnings.collect()))
    }

    /// The files, which must come without a warning.
    #[track_caller]
    fn files(&self, patterns: &str, order: FileOrder) -> String {
        let (files, warnings) = self.list_as(patterns, order, None).unwrap();
        assert_eq!(warnings, [""; 0], "{patterns}");
        files
    }

    /// The files, and the one warning.
    #[track_caller]
    fn warned(&self, patterns: &str, format: Option<&str>) -> (String, String) {
        let (files, mut warnings) = self.list_as(patterns, Sorted, format).unwrap();
        assert_eq!(warnings.len(), 1, "{patterns}: {warnings:?}");
        (files, warnings.remove(0))
    }
}

#[test]
fn what_lies_beside_data_is_passed_over_with_one_warning() {
    let beside = "_stats.json 00000_stats.json dataset_info.json index.json state.json README.md \
        README.txt LICENSE SHA256SUMS _metadata a.json.gz.crc c.json.gz.part meta.pkl get.sh \
        prepare.py _committed_71 a.json.gz.md5";
    for name in beside.split_whitespace() {
        let folder = Folder::with(&format!("a.json.gz b.json.gz {name}"));
        for format in [None, Some("jsonl"), Some("lines")] {
            for pattern in ["", "*", "**"] {
                let (files, warning) = folder.warned(pattern, format);
                assert_eq!(files, "a.json.gz b.json.gz");
                assert!(warning.contains(&format!("data: {name};")), "{warning}");
            }
        }
        put(&folder.0, ".list", name);
        assert_eq!(folder.files("@.list", Sorted), name);
        assert_eq!(folder.files(name, Sorted), name);
        assert!(folder.files(&format!("* {name}"), Sorted).contains(name));
    }
    let (_, warning) = Folder::with(&format!("a.rec {beside}")).warned("", None);
    assert!(warning.contains("prepare.py") && warning.contains("LICENSE"));
}

#[test]
fn a_notice_that_was_compressed_with_the_data_is_passed_over() {
    let folder = Folder::with("LICENSE.zst README.txt.gz a.txt.gz");
    let (files, warnings) = folder.warned("*", None);
    assert_eq!(files, "a.txt.gz");
    assert!(warnings.contains("LICENSE.zst") && warnings.contains("README.txt.gz"));
}

#[test]
fn a_warning_names_each_kind_of_file_once_and_stays_text() {
    let stats: String = (10..99).map(|n| format!("{n}_stats.json ")).collect();
    let (_, warning) = Folder::with(&(stats + "0.tar z\x1b.sh")).warned("", None);
    assert!(
        warning.contains(r"10_stats.json, z\u{1b}.sh and 88 more"),
        "{warning}"
    );
}

#[test]
fn shards_with_unlucky_names_are_data() {
    for names in [
        "index.jsonl license-00001.jsonl metadata.jsonl readme.jsonl stats.jsonl",
        "player_stats.json team_stats.json",
        "0.part 1.part",
        "a.py b.py",
        "a.json.gz b.jsonl.zst c.rec d",
    ] {
        assert_eq!(Folder::with(names).files("", Sorted), names);
    }
    let folder = Folder::with("a.py b.txt");
    assert_eq!(folder.files("*.{py,txt}", Sorted), "a.py b.txt");
    // Fingerprints count an empty file.
    put(&folder.0, "README", "");
    assert_eq!(folder.files("[Rb]*", Sorted), "README b.txt");
}

#[test]
fn a_file_that_may_not_be_meant_is_read_with_a_warning() {
    for (names, format, odd) in [
        ("a.json.gz b.json.gz summary.json", None, "summary.json"),
        ("a.tfrecord classes.txt", None, "classes.txt"),
        ("a.jsonl labels.csv", Some("lines"), "labels.csv"),
        ("a.txt run.log z.txt", Some("lines"), "run.log"),
        ("a.log a.log.1 a.log.2", Some("jsonl"), "a.log"),
        ("a.c b.c c.py", Some("lines"), "c.py"),
    ] {
        let (files, warning) = Folder::with(names).warned("", format);
        assert_eq!(files, names);
        assert!(
            warning.contains(&format!("other files: {odd};")),
            "{warning}"
        );
    }
}

#[test]
fn a_shard_is_told_from_its_companion() {
    let (files, warning) = Folder::with("a.npy a.csv.gz").warned("", None);
    assert_eq!((&*files, warning.contains("a.csv.gz")), ("a.npy", true));
    let folder = Folder::with("0.tar 0.parquet");
    let either = folder.list_as("", Sorted, None);
    assert_fails(either, Invalid, &["0.parquet", "img2dataset", "*.tar"]);
    assert_eq!(folder.warned("", Some("parquet")).0, "0.parquet");
    assert_eq!(folder.warned("", Some("webdataset")).0, "0.tar");
    assert_eq!(folder.files("*.tar", Sorted), "0.tar");
    let only = Folder::with("state.json a.arrow").list_as("*.json", Sorted, Some("jsonl"));
    assert_fails(only, Invalid, &["no data file", "state.json"]);
}

#[test]
fn missing_shards_are_named() {
    let shards = |numbers: &[u32], total: u32| -> String {
        let name = |n| format!("t-{n:05}-of-{total:05}-{n:x}f.rec ");
        numbers.iter().map(name).collect()
    };
    let lacks = |numbers, total| Folder::with(&shards(numbers, total)).warned("", None).1;
    assert_eq!(
        lacks(&[0, 1, 3, 4, 5], 8),
        "the data set has 5 of the 8 shards of t-*, and lacks 00002, 00006 to 00007"
    );
    assert!(lacks(&[1, 3], 3).ends_with("lacks 00002"));
    assert!(lacks(&[7], u32::MAX).ends_with("to 4294967294"));
    let odd: Vec<_> = (0..100).map(|n| 2 * n + 1).collect();
    assert!(lacks(&odd, 200).ends_with("00014 and more"));
    for whole in [[0, 1, 2], [1, 2, 3]] {
        Folder::with(&shards(&whole, 3)).files("", Sorted);
    }
}

#[test]
fn names_in_braces_that_match_nothing_are_named() {
    let folder = Folder::with("2.rec 4.rec en/a.rec");
    let (files, warning) = folder.warned("{2,3,4}.rec", None);
    assert_eq!(files, "2.rec 4.rec");
    assert!(warning.contains("without 3.rec,"), "{warning}");
    assert!(
        folder
            .warned("{1..100}.rec", None)
            .1
            .contains("7.rec and 93 more")
    );
    assert!(folder.warned("{en,fr}/*", None).1.contains("without fr/*"));
    assert_eq!(folder.files("*.{rec,pr}", Sorted), "2.rec 4.rec");
    let none = folder.list_as("{5..9}.rec", Sorted, None);
    assert_fails(none, Invalid, &["{5..9}.rec", "no data file"]);
}

#[test]
fn ranges_and_counts_name_shards_in_numeric_order() {
    let folder = Folder::with("s8 s9 s10 s11 s12 t-00000-of-00002 t-00001-of-00002");
    assert_eq!(folder.files("s{8..11}", Sorted), "s8 s9 s10 s11");
    assert_eq!(folder.files("s{12..8..2}", Sorted), "s8 s10 s12");
    assert_eq!(folder.files("s{12..8..2}", Given), "s12 s10 s8");
    assert_eq!(folder.files("s{9,10}", Sorted), "s10 s9");
    assert_eq!(folder.files("t@2", Sorted), folder.files("t*", Sorted));
    let short = Folder::with("t-00001-of-00002.gz");
    assert!(short.warned("t@2.gz", None).1.ends_with("lacks 00000"));
    for huge in [
        "{0..99999999999999999999}",
        "{0..1000}{0..1000}",
        "t@9999999",
    ] {
        assert_fails(
            folder.list_as(huge, Sorted, None),
            Invalid,
            &["1000000 files"],
        );
    }
}

#[test]
fn a_name_that_exists_is_no_pattern() {
    let folder = Folder::with("a{1..2} a1 d{x,y}/1 d{x,y}/2 dx/1 t@1 t-00000-of-00001");
    assert_eq!(folder.files("a{1..2} t@1", Sorted), "a{1..2} t@1");
    assert_eq!(folder.files("d{x,y}/{1..2}", Sorted), "d{x,y}/1 d{x,y}/2");
}

#[test]
fn a_prefix_names_its_tokens_if_their_index_is_there() {
    let folder = Folder::with("c.v1_text.bin c.v1_text.idx bare.bin");
    assert_eq!(folder.files("c.v1_text", Sorted), "c.v1_text.bin");
    assert_eq!(folder.files("c.v1_text.{bin,idx}", Sorted), "c.v1_text.bin");
    assert_fails(folder.list_as("bare", Sorted, None), Invalid, &["no data"]);
}

#[test]
fn a_pipe_is_refused_by_name() {
    let pipe = "pipe:cat {0..1}.tar";
    assert_fails(absolute(pipe), Invalid, &["`pipe:`"]);
    assert_fails(
        Storage::default().list(&[pipe.into()]),
        Invalid,
        &["`pipe:`"],
    );
}

#[test]
fn files_come_sorted_or_by_number_or_as_given() {
    let folder = Folder::with("p-2 p-10 p-02 p-a o-99999999999999999999999 o-3");
    assert_eq!(folder.files("p*", Sorted), "p-02 p-10 p-2 p-a");
    assert_eq!(folder.files("p*", Numeric), "p-02 p-2 p-10 p-a");
    assert_eq!(folder.files("o*", Numeric), "o-3 o-99999999999999999999999");
    assert_eq!(folder.files("p-a p* o-3", Given), "p-a p-02 p-2 p-10 o-3");
    put(&folder.0, ".list", "p-2\no-3\np-10\np-2\n");
    assert_eq!(folder.files("@.list", Given), "p-2 o-3 p-10");
    assert_eq!(folder.files("@.list", Sorted), "o-3 p-10 p-2");
}

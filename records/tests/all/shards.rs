//! Sets of shards: their names, their order, their gaps, and what lies beside them.

mod spark;
mod splits;
mod tables;
mod twins;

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

    /// Checks that a pattern is refused with these `words`, and that its advice works. Returns the
    /// files that the advice gives.
    #[track_caller]
    fn refused(&self, pattern: &str, format: Option<&str>, words: &str) -> String {
        let prefix = text(self.0.path()) + "/";
        let error = self.list_as(pattern, Sorted, format).expect_err(pattern);
        let message = error.to_string().replace(&prefix, "");
        assert_eq!(error.kind(), Invalid);
        assert!(
            message.contains(words) && message.contains("--list --unchecked"),
            "{message}"
        );

        let found =
            Storage::default().list_unchecked(&[format!("{prefix}{pattern}")], Sorted, format);
        let found: Vec<_> = found
            .unwrap()
            .files
            .into_iter()
            .map(|it| it.location)
            .collect();
        put(&self.0, ".list", found.join("\n"));
        let files = found.join(" ").replace(&prefix, "");
        for named in ["@.list", &files] {
            assert_eq!(self.list_as(named, Given, format).unwrap().0, files);
        }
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

pub const UNFIT_FILES: [&str; 14] = [
    "s/test/0.rec",
    "s/train/0.rec",
    "g/a-0-of-2.rec",
    "delta/_delta_log/0.json",
    "delta/y=1/a.parquet",
    "ice/data/a.parquet",
    "ice/metadata/v1.metadata.json",
    "hudi/.hoodie/hoodie.properties",
    "hudi/2026/01/0a1b2c3d-0000-4000-8000-123456789abc-0_1-2-3_20260105100000000.parquet",
    "plain/data/a.parquet",
    "spark/_temporary/0/part-00001.rec",
    "spark/part-00000.rec",
    "dbx/_started_7",
    "dbx/part-00000-tid-7-a.rec",
];

/// For a remote `folder` that holds [`UNFIT_FILES`].
pub fn assert_unfit_files_are_refused(folder: &str) {
    let storage = Storage::default();
    let list = |pattern| storage.list(&[format!("{folder}/{pattern}")]);
    for (pattern, words) in [
        ("s", "2 splits"),
        ("s/*/*.rec", "2 splits"),
        ("g/a-*", "1 of the 2 shards"),
        ("delta/y=1/*.parquet", "Delta Lake"),
        ("ice/data", "Iceberg"),
        ("hudi/2026", "Hudi"),
        ("spark/*.rec", "no _SUCCESS"),
        ("dbx/*.rec", "not committed"),
    ] {
        assert_fails(list(pattern), Invalid, &[words]);
    }
    for pattern in ["s/test", "g/a-0-*", "delta/y=1/a.parquet", "plain"] {
        assert_eq!(list(pattern).unwrap().len(), 1);
    }
}

#[test]
fn what_lies_beside_data_is_passed_over_with_one_warning() {
    let beside = "_stats.json 00000_stats.json dataset_info.json index.json state.json README.md \
        README.txt LICENSE SHA256SUMS _metadata a.json.gz.crc b.json.gz.part meta.pkl get.sh \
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
    let (_, warning) = Folder::with(&format!("b.json.gz {beside}")).warned("", None);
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
fn a_file_that_may_not_be_meant_is_refused() {
    for (names, format, odd) in [
        ("a.jsonl b.jsonl notes.txt", None, "notes.txt"),
        ("a.json.gz b.json.gz summary.json", None, "summary.json"),
        ("a.tfrecord classes.txt", None, "classes.txt"),
        ("a.jsonl labels.csv", Some("lines"), "labels.csv"),
        ("a.txt run.log z.txt", Some("lines"), "run.log"),
        ("a.log a.log.1 a.log.2", Some("jsonl"), "a.log"),
        ("a.c b.c c.py", Some("lines"), "c.py"),
    ] {
        let words = format!("may be no data: {odd};");
        assert_eq!(Folder::with(names).refused("", format, &words), names);
    }
    let folder = Folder::with("a.json.gz b.txt summary.json");
    folder.refused("*.json*", None, "summary.json");
    assert_eq!(folder.files("*.{json.gz,txt}", Sorted), "a.json.gz b.txt");
}

#[test]
fn what_may_be_data_is_not_passed_over() {
    let papers: String = (0..10).map(|n| format!("{n}.pdf ")).collect();
    for (names, words, read) in [
        (
            "a.tar b.tar.part",
            "unfinished download or copy: b.tar.part",
            "a.tar",
        ),
        (
            "a.tar a.tar.aria2",
            "unfinished download or copy: a.tar.aria2",
            "a.tar",
        ),
        (
            "city.json state.json",
            "may be here: state.json",
            "city.json",
        ),
        (
            &(papers + "labels.jsonl"),
            "may be here: 0.pdf and 9 more",
            "labels.jsonl",
        ),
    ] {
        assert_eq!(Folder::with(names).refused("", None, words), read);
    }
    for data in ["part-0.json", "train.json"] {
        assert_eq!(
            Folder::with(&format!("{data} state.json"))
                .warned("", None)
                .0,
            data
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
fn missing_shards_are_refused() {
    let shards = |numbers: &[u32], total: u32| {
        let name = |n| format!("t-{n:05}-of-{total:05}-{n:x}f.rec ");
        Folder::with(&numbers.iter().map(name).collect::<String>())
    };
    let gaps = "the data set has 5 of the 8 shards of t-*, and lacks 00002, 00006 to 00007;";
    for pattern in ["", "**", "t-*", "*.rec", "t-0000[0-2]-* t-0000[3-5]-*"] {
        let folder = shards(&[0, 1, 3, 4, 5], 8);
        assert_fails(
            folder.list_as(pattern, Sorted, None),
            Invalid,
            &["5 of the 8"],
        );
    }
    shards(&[0, 1, 3, 4, 5], 8).refused("t-*", None, gaps);
    shards(&[1, 3], 3).refused("", None, "lacks 00002;");
    shards(&[7], 1_000_000).refused("", None, "to 999999;");
    let odd: Vec<_> = (0..100).map(|n| 2 * n + 1).collect();
    shards(&odd, 200).refused("", None, "00014 and more");
    for whole in [[0, 1, 2], [1, 2, 3]] {
        shards(&whole, 3).files("", Sorted);
    }
    Folder::with("en/t-0-of-2 en/t-1-of-2 fr/t-0-of-2").refused("", None, "fr/t-*, and lacks 1");
    Folder::with("t-0-of-1 t-0-of-2 t-1-of-2").refused("", None, "may come twice");
}

#[test]
fn a_pattern_may_ask_for_a_part_of_a_set() {
    let folder = Folder::with("t-00-of-20 t-01-of-20 t-10-of-20");
    for pattern in [
        "t-0[01]-*",
        "t-{00..01}-of-20",
        "t-{00,01}*",
        "t-00-of-20 t-01-of-20",
    ] {
        let (files, warning) = folder.warned(pattern, None);
        assert_eq!(files, "t-00-of-20 t-01-of-20");
        assert!(warning.contains("2 of the 20"), "{warning}");
    }
    assert_eq!(folder.warned("t-?0-*", None).0, "t-00-of-20 t-10-of-20");
    folder.refused("t-0*", None, "lacks 02");
    let spread = Folder::with("a/t-0-of-2 b/t-1-of-2");
    assert_eq!(spread.files("", Sorted), spread.files("a b", Sorted));
}

#[test]
fn names_in_braces_that_match_nothing_are_refused() {
    let folder = Folder::with("2.rec 4.rec de/README en/a.rec");
    assert_eq!(
        folder.refused("{2,3,4}.rec", None, "found at 3.rec;"),
        "2.rec 4.rec"
    );
    folder.refused("{1..100}.rec", None, "7.rec and 93 more");
    folder.refused("{en,fr}/*", None, "found at fr/*;");
    folder.refused("{en,de}", None, "found at de;");
    assert_eq!(folder.files("*.{rec,pr}", Sorted), "2.rec 4.rec");
    assert_eq!(folder.files("2.{rec,idx}", Sorted), "2.rec");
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
    short.refused("t@2.gz", None, "found at t-00000-of-00002.gz;");
    for huge in [
        "{0..99999999999999999999}",
        "{0..2000}{0..2000}",
        "t@9999999",
    ] {
        assert_fails(
            folder.list_as(huge, Sorted, None),
            Invalid,
            &["4000000 files"],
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

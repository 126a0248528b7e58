//! `croupier convert` and `croupier inspect`, which need no master.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use croupier_records::{Storage, Writer};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Finished, Launch, Signal, croupier};

struct Folder(TempDir);

impl Folder {
    fn with(name: &str, content: impl AsRef<[u8]>) -> Folder {
        let folder = Folder(
            tempfile::Builder::new()
                .prefix("my data [1]")
                .tempdir()
                .unwrap(),
        );
        folder.put(name, content);
        folder
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = croupier(line);
        command.current_dir(&self.0);
        command
    }

    fn run(&self, line: &str) -> Finished {
        self.command(line).run()
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        self.run(line).success().stdout
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, words: &str) {
        self.run(line).exits(status, words);
    }

    /// All that is in `out`, hidden or not.
    fn written(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join("out"))
            .into_iter()
            .flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Each file's records in `out`, joined with commas.
    fn contents(&self) -> Vec<String> {
        let storage = Storage::default();
        let files = storage
            .list(&[format!("{}/out", self.0.path().display())])
            .unwrap();
        let content = |file| {
            let index = storage.index(file, None, &|_| {}).unwrap();
            let mut records = Vec::new();
            for chunk in index.chunks.iter() {
                let block = storage
                    .read(&file.location, file.size, &index.format, &chunk)
                    .unwrap();
                records.extend(
                    block
                        .iter()
                        .map(|record| String::from_utf8(record.into()).unwrap()),
                );
            }
            records.join(",")
        };
        files.iter().map(content).collect()
    }
}

#[test]
fn records_are_split_as_asked_and_no_file_is_empty() {
    let folder = Folder::with("in.txt", "1\n2\n\n4\n5\n6\n");
    for (flags, expected) in [
        ("--records-per-file 4", &["1,2,,4", "5,6"][..]),
        ("--files 9", &["1", "2", "", "4", "5", "6"]),
        (
            "--records-per-file 3 --compression gzip",
            &["1,2,", "4,5,6"],
        ),
        ("--files 4", &["1,2", ",4", "5", "6"]),
        ("--records-per-file 100", &["1,2,,4,5,6"]),
        ("--compression none", &["1,2,,4,5,6"]),
    ] {
        folder.succeeds(&format!(
            "convert in.txt --output out/a --overwrite {flags}"
        ));
        assert_eq!(folder.contents(), expected, "{flags}");
    }
    assert_eq!(folder.written(), ["a-00000.recordio"]);
}

#[test]
fn utf_16_and_record_files_are_inputs_like_any_other() {
    let text = "\u{feff}\"é\"\r\n\r\n\"😀\"";
    let utf_16 =
        |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let folder = Folder::with("a.jsonl", utf_16(u16::to_le_bytes));
    folder.put("b.jsonl", utf_16(u16::to_be_bytes));
    folder.put("c.jsonl", text);
    folder.fails("inspect a.jsonl", 1, "croupier convert");
    folder.succeeds("convert *.jsonl --output first --files 2");
    folder.succeeds("convert first-* --output out/ --files 3");
    assert_eq!(folder.contents(), ["\"é\",\"😀\""; 3]);
    for bad in [&b"\x00\xdca\0"[..], b"\x3d\xd8a\0", b"\x3d\xd8", b"a"] {
        folder.put("d.txt", [b"\xff\xfea\0", bad].concat());
        folder.fails("convert d.txt --output bad", 1, "malformed UTF-16");
    }
}

#[test]
fn bad_input_writes_nothing() {
    let folder = Folder::with("empty.txt", "");
    folder.put("a.txt", "1\n2\n");
    folder.put("notes.md", "words");
    folder.fails("convert empty.txt --output out/a", 1, "no records");
    folder.fails("convert a.txt notes.md --output out/a", 1, "notes.md");
    folder.fails("convert *.rec --output out/a", 1, "*.rec");
    folder.fails(
        "convert a.txt --output out/a --records-per-file 0",
        2,
        "--records-per-file",
    );
    folder.fails("convert a.txt --output out/a --format xml", 2, "tfrecord");
    folder.fails("convert a.txt --output s3://bucket/a", 1, "local path");

    // This damage is found only after two files are complete.
    folder.succeeds("convert a.txt --output b --compression none");
    let mut bytes = fs::read(folder.0.path().join("b-00000.recordio")).unwrap();
    bytes[24] ^= 1;
    folder.put("b-00000.recordio", bytes);
    folder.fails(
        "convert a.txt b-* --output out/a --records-per-file 1",
        1,
        "checksum",
    );
    assert_eq!(folder.written(), [""; 0]);
}

#[test]
fn earlier_files_are_replaced_only_on_request_and_inputs_never() {
    let folder = Folder::with("a.txt", "1\n");
    folder.succeeds("convert a.txt --output out/a");
    folder.fails("convert a.txt --output out/a", 1, "--overwrite");
    folder.fails(
        "convert out --output out/a --overwrite",
        1,
        "both an input and an output",
    );
    assert_eq!(folder.contents(), ["1"]);
}

#[test]
fn an_interrupted_run_leaves_no_final_name_and_can_be_repeated() {
    let folder = Folder::with("unused", "");
    let start = |input: &[u8]| {
        let mut command = folder.command("convert - --output out/a --records-per-file 2");
        let mut child = command
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        child.stdin.as_mut().unwrap().write_all(input).unwrap();
        child
    };
    for (signal, left) in [
        (Signal::SIGINT, &[][..]),
        (Signal::SIGKILL, &[".a.partial"]),
    ] {
        // More than a pipe holds, so the run is under way once this is written.
        let mut child = start(&b"x\n".repeat(1 << 20));
        let _open = child.stdin.take();
        folder.fails("convert - --output out/a", 1, "another conversion");
        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        assert!(!child.wait().unwrap().success());
        assert_eq!(folder.written(), left);
    }
    assert!(start(b"1\n2\n3").wait().unwrap().success());
    assert_eq!(folder.contents(), ["1,2", "3"]);
    assert_eq!(folder.written(), ["a-00000.recordio", "a-00001.recordio"]);
}

#[test]
fn inspect_counts_records_and_verify_finds_damage() {
    let folder = Folder::with("a.txt", "1\n2\n3\n");
    folder.succeeds("convert a.txt --output out/a --files 2 --compression none");
    let table = folder.succeeds("inspect out --verify");
    let total: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(total, ["3", "2", "55", "total", "of", "2", "files"]);

    let mut bytes = fs::read(folder.0.path().join("out/a-00001.recordio")).unwrap();
    bytes[24] ^= 1;
    folder.put("out/a-00001.recordio", bytes);
    folder.succeeds("inspect out");
    folder.fails("inspect out --verify", 1, "a-00001.recordio: at offset 0");
    let report: Value =
        serde_json::from_str(&folder.run("inspect out --verify --json").stdout).unwrap();
    assert_eq!(report["records"], 3);
    assert_eq!(report["files"][0]["errors"], json!([]));
    assert!(
        report["files"][1]["errors"][0]
            .as_str()
            .unwrap()
            .contains("checksum")
    );
}

#[test]
fn inspect_finds_a_record_by_its_id_among_files_and_chunks() {
    let line = |id: u64| format!("{id:<500}\n");
    let folder = Folder::with("00.txt", (0..10_000).map(line).collect::<String>());
    folder.put("01.txt", "");
    for file in 2..70 {
        folder.put(&format!("{file:02}.txt"), line(10_000 + file - 2));
    }
    let report: Value = serde_json::from_str(&folder.succeeds("inspect 00.txt --json")).unwrap();
    assert!(report["chunks"].as_u64() > Some(1));
    for (id, place) in [
        (0, "0 of"),
        (9_999, "9999 of"),
        (10_000, "02.txt"),
        (10_067, "69.txt"),
    ] {
        let shown = folder
            .run(&format!("inspect . --record {id}"))
            .exits(0, place);
        assert_eq!(shown.stdout, line(id));
    }
    folder.fails("inspect . --record 10068", 1, "hold 10068 records");
    folder.fails("inspect . --record 1 --verify", 2, "cannot be used with");

    folder.put("01.unknown", [0xff; 40]);
    assert_eq!(folder.succeeds("inspect . --record 7"), line(7));
    folder.fails("inspect . --record 10000", 1, "01.unknown");
}

#[test]
fn inspect_prints_text_as_text_and_nothing_that_steers_a_terminal() {
    let folder = Folder::with("a.txt", "");
    let path = folder.0.path().join("a.recordio");
    let mut writer = Writer::create(&path, "none".parse().unwrap()).unwrap();
    let records: [&[u8]; 4] = [
        "é\tb\nc\r\u{202e}".as_bytes(),
        b"",
        b"\x1b[2J",
        b"\xff0123456789abcdef",
    ];
    records
        .iter()
        .for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap();
    let shown = |id: u64| folder.succeeds(&format!("inspect a.recordio --record {id}"));
    assert_eq!(shown(0), "é\tb\nc\\r\\u{202e}\n");
    assert_eq!(shown(1), "\n");
    assert_eq!(shown(2), format!("00000000  {:48} |.[2J|\n", "1b 5b 32 4a"));
    assert!(shown(3).ends_with(&format!("|.0123456789abcde|\n00000010  {:48} |f|\n", "66")));
    for (id, record) in records.iter().enumerate() {
        let json = folder.succeeds(&format!("inspect a.recordio --record {id} --json"));
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["hex"], hex::encode(record));
        assert_eq!(
            json["text"].as_str().map(str::as_bytes),
            (id < 2).then_some(*record)
        );
    }

    let mut bytes = fs::read(&path).unwrap();
    bytes[24] ^= 1;
    folder.put("a.recordio", bytes);
    folder.fails("inspect a.recordio --record 1", 1, "checksum");
}

#[test]
fn a_saved_list_leaves_out_files_that_come_later() {
    let folder = Folder::with("a.txt", "1\n");
    folder.put("train.list", folder.succeeds("inspect *.txt --list"));
    folder.put("b.txt", "2\n");
    folder.succeeds("convert @train.list --output out/a");
    assert_eq!(folder.contents(), ["1"]);
}

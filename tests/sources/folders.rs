//! Folders, lists and text as people have them, through a master and a trainer.

use std::fs::{self, File};

use tempfile::TempDir;

use crate::harness::{Data, Launch, Master, assert_each_once, croupier, ids_by_pass};

#[test]
fn a_saved_list_resumes_after_a_shard_is_added() {
    let (master, data) = (Master::start(""), Data::new(3, 100));
    let list = master.folder().join("train.list");
    fs::write(
        &list,
        croupier("inspect --list")
            .arg(data.path())
            .run()
            .success()
            .stdout,
    )
    .unwrap();
    let saved = format!("@{}", list.display());
    master.command("read").arg(&saved).run().success();
    let position = master.client().position().unwrap();

    fs::copy(data.file(0), data.file(3)).unwrap();
    master
        .command("read --passes 2")
        .arg(data.path())
        .run()
        .exits(1, "00003.recordio");
    let fresh = Master::start("");
    fresh.command("job submit").arg(&saved).run().success();
    assert_eq!(fresh.client().restore(&position).unwrap(), 1);
    let read = fresh
        .command("read --passes 2 --output hex")
        .arg(&saved)
        .run()
        .success();
    assert_each_once(&ids_by_pass(&read.stdout)[&1], 300);
}

#[test]
fn clutter_is_passed_over_and_an_unknown_file_is_named() {
    let (master, folder) = (Master::start(""), TempDir::new().unwrap());
    for (name, content) in [
        ("a.jsonl", "\u{feff}{\"n\":1}\r\n\r\n{\"n\":2}"),
        ("b.txt", "3\r\n4\r\n5"),
        ("_SUCCESS", ""),
        (".DS_Store", "\0"),
        ("a.idx", "0\t0\n"),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let read = |job| {
        master
            .command("read --output lines --job")
            .arg(job)
            .arg(folder.path())
            .run()
    };
    read("mixed").exits(1, "may be no data");
    fs::rename(folder.path().join("b.txt"), folder.path().join("b.jsonl")).unwrap();
    assert_eq!(
        read("tidy").success().stdout,
        "{\"n\":1}\n{\"n\":2}\n3\n4\n5\n"
    );
    fs::write(folder.path().join("notes.md"), "# Notes\n").unwrap();
    let annotated = read("annotated").exits(0, "notes.md");
    assert_eq!(annotated.stdout.lines().count(), 5);
    fs::write(folder.path().join("notes.doc"), "Notes\n").unwrap();
    read("cluttered").exits(1, "notes.doc");
}

#[test]
fn the_order_of_files_is_part_of_a_job_and_of_a_saved_list() {
    let (mut master, folder) = (Master::start(""), TempDir::new().unwrap());
    for name in ["1", "2", "10"] {
        fs::write(folder.path().join(format!("{name}.txt")), name).unwrap();
    }
    let pattern = folder.path().join("{10,1,2}.txt");
    let listed = croupier("inspect --list --file-order given")
        .arg(&pattern)
        .run()
        .success();
    let list = master.folder().join("train.list");
    fs::write(&list, listed.stdout).unwrap();
    let saved = format!("@{}", list.display());
    let submit = "job submit --file-order given";
    master.command(submit).arg(&pattern).run().success();

    master.restart();
    let read = |order: &str| {
        let mut command = master.command("read --output lines --file-order");
        command.args([order, &saved]).run()
    };
    read("numeric").exits(1, "another order, with 10.txt in place of 1.txt");
    read("sorted").exits(1, "another order");
    assert_eq!(read("given").success().stdout, "10\n1\n2\n");
}

#[test]
fn a_file_rewritten_at_the_same_size_and_time_is_never_misread() {
    let (master, folder) = (Master::start(""), TempDir::new().unwrap());
    let file = folder.path().join("a.txt");
    let read = |job| {
        master
            .command("read --output lines --job")
            .arg(job)
            .arg(&file)
            .run()
    };
    fs::write(&file, "1\n2\n3\n").unwrap();
    let written = fs::metadata(&file).unwrap().modified().unwrap();
    assert_eq!(read("before").success().stdout, "1\n2\n3\n");
    fs::write(&file, "12\n34\n").unwrap();
    File::options()
        .write(true)
        .open(&file)
        .unwrap()
        .set_modified(written)
        .unwrap();
    assert_eq!(read("after").success().stdout, "12\n34\n");
}

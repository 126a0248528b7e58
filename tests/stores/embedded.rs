//! State folders that are in use, damaged, foreign or half made.

use std::fs;
use std::path::Path;

use croupier_master::store::{Contents, Embedded};
use tempfile::TempDir;

use super::{assert_fatal, contents, lead, put};

/// A folder with some state, that state, and its file as a crash would have left it.
async fn used_folder() -> (TempDir, Contents, Vec<u8>) {
    let dir = TempDir::new().unwrap();
    let mut store = lead(&mut Embedded::open(dir.path()).unwrap()).await;
    let write = (0..40).map(|n| put(&format!("key/{n}"), format!("value {n} ").repeat(50)));
    store.write(write.collect()).await.unwrap();
    // Damage to the last commit before a crash looks like a torn write, so that one changes nothing.
    let again = put("key/0", "value 0 ".repeat(50));
    store.write(vec![again]).await.unwrap();
    let crashed = fs::read(dir.path().join("state.redb")).unwrap();
    let state = store.load().await.unwrap();
    store.resign().await;
    (dir, state, crashed)
}

fn names(dir: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name();
    let names = fs::read_dir(dir).unwrap().map(name);
    names.map(|name| name.into_string().unwrap()).collect()
}

#[test]
fn a_second_master_is_refused_until_the_first_has_gone() {
    let dir = TempDir::new().unwrap();
    let state = dir.path().join("new folder/state");
    let first = Embedded::open(&state).unwrap();
    assert_fatal(Embedded::open(&state), "another master is using");
    drop(first);
    Embedded::open(&state).unwrap();
}

#[tokio::test]
async fn a_cut_or_overwritten_file_is_refused_and_untouched() {
    let (dir, _, crashed) = used_folder().await;
    let file = dir.path().join("state.redb");
    for whole in [fs::read(&file).unwrap(), crashed] {
        let cuts = [0, 1, 100, 4096, 8192].map(|length| whole[..length].to_vec());
        let others = [vec![0; whole.len()], b"not a database\n".repeat(999)];
        for damaged in cuts.into_iter().chain(others) {
            fs::write(&file, &damaged).unwrap();
            assert_fatal(Embedded::open(dir.path()), "state.redb\" is damaged");
            assert!(fs::read(&file).unwrap() == damaged);
        }
    }
    fs::remove_file(&file).unwrap();
    assert_fatal(Embedded::open(dir.path()), "the file is missing");
    assert_eq!(names(dir.path()), ["lock"]);
}

#[tokio::test]
async fn a_flipped_bit_is_refused_or_harmless() {
    let (dir, state, crashed) = used_folder().await;
    let file = dir.path().join("state.redb");
    for whole in [fs::read(&file).unwrap(), crashed] {
        let in_header = (0..320).step_by(3);
        let in_pages = (4096..whole.len()).step_by(1021);
        let mut refusals = 0;
        for at in in_header.chain(in_pages.filter(|&at| whole[at] != 0)) {
            let mut damaged = whole.clone();
            damaged[at] ^= 1 << (at % 8);
            fs::write(&file, &damaged).unwrap();
            match Embedded::open(dir.path()) {
                Ok(mut opened) => {
                    let loaded = lead(&mut opened).await.load().await.unwrap();
                    assert!(loaded == state, "a flip at byte {at} changed the state");
                }
                refused => {
                    assert_fatal(refused, "is damaged");
                    refusals += 1;
                }
            }
            assert!(fs::read(&file).unwrap() == damaged);
        }
        assert!(refusals > 10);
    }
}

#[test]
fn a_folder_of_other_things_is_refused_and_untouched() {
    let dir = TempDir::new().unwrap();
    let model = dir.path().join("model.pt");
    fs::write(&model, "weights").unwrap();
    assert_fatal(Embedded::open(dir.path()), "it holds \"model.pt\"");
    assert_fatal(Embedded::open(&model), "cannot use the state folder");
    assert_eq!(names(dir.path()), ["model.pt"]);
}

#[tokio::test]
async fn a_fresh_volume_and_a_crash_during_creation_are_no_obstacle() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    fs::write(dir.path().join("lock"), "").unwrap();
    fs::write(dir.path().join("state.redb.new"), "redb\x1a\x0a").unwrap();
    let mut store = lead(&mut Embedded::open(dir.path()).unwrap()).await;
    store.write(vec![put("a", "1")]).await.unwrap();
    assert_eq!(store.load().await.unwrap(), contents(&[("a", "1")]));
    assert!(!dir.path().join("state.redb.new").exists());
}

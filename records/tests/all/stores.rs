//! Odd keys and odd answers of object stores. Each test starts a mock, then runs again as its client.

mod aws;

use croupier_records::ErrorKind::Invalid;
use croupier_records::{Error, FileOrder, Listing, Storage};

use crate::alone::is_alone;
use crate::mock_store::MockStore;
use crate::samples::*;

const SCHEMES: [&str; 3] = ["s3", "gs", "az"];

fn holding(keys: &[impl AsRef<str>]) -> MockStore {
    MockStore::start(keys.iter().map(AsRef::as_ref).map(|key| {
        let content = if key.ends_with('/') { "" } else { "a\n" };
        (key.to_owned(), content.into())
    }))
}

fn keys(scheme: &str, pattern: &str) -> Result<Vec<String>, Error> {
    let files = Storage::default().list(&[format!("{scheme}://{pattern}")])?;
    let key = |location: &str| location.splitn(4, '/').last().unwrap().to_owned();
    Ok(files.iter().map(|file| key(&file.location)).collect())
}

fn assert_finds(pattern: &str, expected: &[&str]) {
    for scheme in SCHEMES {
        assert_eq!(
            keys(scheme, pattern).unwrap(),
            expected,
            "{scheme}://{pattern}"
        );
    }
}

fn assert_refused<T>(outcome: Result<T, Error>, words: &str) {
    let message = outcome.map(drop).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_wildcard_may_match_nothing() {
    let parts = ["d/part-1", "d/part-10", "d/part-11"];
    if !is_alone() {
        return holding(&parts).run("stores::a_wildcard_may_match_nothing", &[]);
    }
    assert_finds("b/d/part-1*", &parts);
    assert_finds("b/*/part-1", &parts[..1]);
}

#[test]
fn braces_need_no_listing() {
    let parts = ["d/9", "d/10", "d/11"];
    if !is_alone() {
        let store = holding(&[&parts[..], &["d/90"]].concat());
        store.run("stores::braces_need_no_listing", &[]);
        return assert_eq!(store.listed(), [""; 0]);
    }
    assert_finds("b/d/{9..11}", &parts);
}

#[test]
fn braces_may_name_folders_or_nothing_or_be_a_name() {
    if !is_alone() {
        let store = holding(&["en/a", "en/README", "fr/a", "x{1,2}/a"]);
        return store.run(
            "stores::braces_may_name_folders_or_nothing_or_be_a_name",
            &[],
        );
    }
    assert_finds("b/x{1,2}", &["x{1,2}/a"]);
    assert_refused(keys("s3", "b/{fr,de,en}"), "no data is found at s3://b/de;");
    let patterns = ["s3://b/{fr,en}".to_owned()];
    let listing = Storage::default().list_as(&patterns, FileOrder::Given, None);
    let Listing { files, warnings } = listing.unwrap();
    let locations: Vec<_> = files.iter().map(|file| &file.location).collect();
    assert_eq!(locations, ["s3://b/fr/a", "s3://b/en/a"]);
    assert!(warnings[0].contains("s3://b/en/README"), "{warnings:?}");
}

#[test]
fn splits_tables_and_gaps_are_refused_in_a_store() {
    if !is_alone() {
        let store = holding(&crate::shards::UNFIT_FILES);
        return store.run("stores::splits_tables_and_gaps_are_refused_in_a_store", &[]);
    }
    for scheme in SCHEMES {
        crate::shards::assert_unfit_files_are_refused(&format!("{scheme}://b"));
    }
}

#[test]
fn every_listing_ends() {
    let all = ["a", "b", "c & d", "e", "f"];
    if !is_alone() {
        return holding(&all).run("stores::every_listing_ends", &[]);
    }
    assert_finds("b", &all);
    for scheme in SCHEMES {
        assert_refused(keys(scheme, "circle"), "leads back to an earlier page");
    }
    assert_refused(keys("s3", "cut"), "names no next page");
}

#[test]
fn a_flat_glob_stays_out_of_other_folders() {
    if !is_alone() {
        let store = holding(&["d/a.txt", "d/b.txt/1", "d/logs//x.log", "d/logs/y.txt"]);
        store.run("stores::a_flat_glob_stays_out_of_other_folders", &[]);
        let once = ["d/a.txt", "d/b.txt/", "d/logs/", "d/b.txt/1"];
        return assert_eq!(store.listed(), once.repeat(3));
    }
    assert_finds("b/d/*.txt", &["d/a.txt", "d/b.txt/1"]);
}

#[test]
fn an_odd_key_matters_only_if_it_matches() {
    if !is_alone() {
        let store = holding(&[
            "/r",
            "d/../u",
            "d//v",
            "d/a.txt",
            "d/logs//x.log",
            "d/logs/y.txt",
            "d/t\tb",
        ]);
        return store.run("stores::an_odd_key_matters_only_if_it_matches", &[]);
    }
    assert_finds("b/d/*.txt", &["d/a.txt"]);
    assert_finds("b/*/*/*.txt", &["d/logs/y.txt"]);
    assert_finds("b/**/*.txt", &["d/a.txt", "d/logs/y.txt"]);
    for scheme in SCHEMES {
        let words = ["b/d/logs//x.log", "rename it"];
        assert_fails(keys(scheme, "b/d/logs"), Invalid, &words);
    }
}

#[test]
fn many_matching_folders_are_listed_together() {
    let wanted: Vec<_> = (100..200).map(|day| format!("d/{day}/x")).collect();
    if !is_alone() {
        let store = holding(&[&wanted[..], &["d/100/y".to_owned()]].concat());
        store.run("stores::many_matching_folders_are_listed_together", &[]);
        return assert!(!store.listed().contains(&"d/199/".to_owned()));
    }
    assert_eq!(keys("s3", "b/d/*/x"), Ok(wanted));
}

#[test]
fn the_marker_of_a_folder_is_no_file() {
    if !is_alone() {
        let store = holding(&["d/", "d/a", "d/done/", "d/done/_SUCCESS", "d/empty/"]);
        return store.run("stores::the_marker_of_a_folder_is_no_file", &[]);
    }
    for pattern in ["b", "b/d", "b/d/", "b/d/*", "b/d/**"] {
        assert_finds(pattern, &["d/a"]);
    }
    for scheme in SCHEMES {
        assert_fails(
            keys(scheme, "b/d/empty"),
            Invalid,
            &["no data file matches"],
        );
    }
}

#[test]
fn an_encoded_object_is_read_as_stored() {
    if !is_alone() {
        let store = MockStore::start([("d/a.txt".to_owned(), gzip(b"1\n2\n"))]);
        return store.run("stores::an_encoded_object_is_read_as_stored", &[]);
    }
    for pattern in ["d/a.txt", "d/*.txt"] {
        let read = |bucket| read_path(&format!("gs://{bucket}/{pattern}"), None);
        assert_eq!(read("encoded"), Ok(records(&["1", "2"])));
        assert_fails(
            read("stubborn"),
            Invalid,
            &["a.txt", "Content-Encoding: gzip"],
        );
    }
}

#[test]
fn unsupported_credentials_are_named() {
    if !is_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = put(&folder, "key.json", r#"{"type": "external_account"}"#);
        for variable in ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"] {
            holding(&["a"]).run(
                "stores::unsupported_credentials_are_named",
                &[(variable, &path)],
            );
        }
        return;
    }
    assert_refused(keys("gs", "b/a"), "external_account are not supported");
}

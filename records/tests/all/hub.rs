//! `hf://` locations, against a mock of the Hub and of the host that it keeps large files on.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use croupier_records::ErrorKind::*;
use croupier_records::{Error, Fault, Listed, Storage};
use serde_json::json;

use crate::mock_web::{Answer, Request, Server};
use crate::samples::*;

const REPOSITORY: &str = "hf://datasets/o/n";
const FILES: [&str; 6] = [
    ".gitattributes",
    "d/a #1.txt",
    "d/b.txt",
    "d/e/large.txt",
    "d2/[c].txt",
    "d2/c.txt",
];

fn commit(number: usize) -> String {
    format!("{number:040x}")
}

#[derive(Default)]
struct Hosted {
    /// The commit that `main` is at. A file holds its name and its commit.
    main: AtomicUsize,
    /// The only signature that has not expired.
    signature: AtomicUsize,
    /// What comes before a paging link's path.
    next_host: Mutex<String>,
    /// Files beside [`FILES`].
    more: Mutex<Vec<&'static str>>,
    /// Given before any proper answer, last first.
    upsets: Mutex<Vec<Answer>>,
}

fn start(hub: &Server) -> (Arc<Hosted>, Server) {
    let (state, store) = (Arc::new(Hosted::default()), Server::start());
    let (shared, store_url) = (state.clone(), store.url.clone());
    hub.answer(move |request| {
        let upset = shared.upsets.lock().unwrap().pop();
        upset.unwrap_or_else(|| shared.answer(request, &store_url))
    });
    let shared = state.clone();
    store.answer(move |request| match request.path.strip_prefix("/blob/") {
        Some(_)
            if ![
                shared.signed(None),
                shared.signed(request.headers.get("range")),
            ]
            .contains(&request.query) =>
        {
            Answer::new(403, "")
        }
        Some(content) => Answer::file(request, content.as_bytes(), 0),
        None => shared.answer(request, ""),
    });
    (state, store)
}

impl Hosted {
    /// The query of a download. One that was asked for with a range is good for that range alone.
    fn signed(&self, range: Option<&String>) -> String {
        format!(
            "sig={}&{}",
            self.signature.load(SeqCst),
            range.map_or("any", |range| range)
        )
    }

    fn answer(&self, request: &Request, store: &str) -> Answer {
        let error = |status, code| Answer::new(status, "").with("x-error-code", code);
        let decode = |text| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8()
                .unwrap()
        };
        let names: Vec<_> = request
            .path
            .trim_start_matches("/api")
            .splitn(7, '/')
            .collect();
        let (action, path) = (names[4], decode(names.get(6).copied().unwrap_or_default()));
        match names[3] {
            "n" => {}
            "old" => {
                return Answer::redirect(
                    request.path.replace("/old/", "/n/") + "?" + &request.query,
                );
            }
            "gated" => return error(403, "GatedRepo"),
            _ => return error(401, "RepoNotFound"),
        }
        let commit = match names[5] {
            "main" => commit(self.main.load(SeqCst)),
            "refs%2Fpr%2F1" => commit(9),
            pinned if pinned.len() == 40 => pinned.to_owned(),
            _ => return error(404, "RevisionNotFound"),
        };
        let content = |path: &str| format!("{path}@{commit}");
        let all = [&FILES[..], &self.more.lock().unwrap()].concat();
        if action == "resolve" {
            let answer = match &*path {
                path if !all.contains(&path) => return error(404, "EntryNotFound"),
                "d/e/large.txt" => Answer::redirect(format!(
                    "{store}/blob/{}?{}",
                    content(&path),
                    self.signed(request.headers.get("range"))
                )),
                path => Answer::file(request, content(path).as_bytes(), 0),
            };
            return answer.with("x-repo-commit", commit);
        }
        assert!(request.query.contains("recursive=true"));
        let below = all
            .iter()
            .filter(|file| path.is_empty() || file.starts_with(&format!("{path}/")));
        let files = below.map(
            |file| json!({"type": "file", "path": file, "size": content(file).len(), "oid": "1"}),
        );
        // Folders come first, and here fill the first page.
        let folders =
            ["x", "y"].map(|name| json!({"type": "directory", "path": format!("{path}/{name}")}));
        let entries: Vec<_> = folders.into_iter().chain(files).collect();
        if entries.len() == 2 {
            return error(404, "EntryNotFound");
        }
        let page = request
            .query
            .split_once("cursor=")
            .map_or(0, |(_, page)| page.parse().unwrap());
        let answer = Answer::new(200, json!(entries.chunks(2).nth(page)).to_string());
        let next = format!(
            "{}{}?recursive=true&cursor={}",
            self.next_host.lock().unwrap(),
            request.path,
            page + 1
        );
        match 2 * (page + 1) < entries.len() {
            true => answer.with(
                "link",
                format!("</first>; rel=\"first\", <{next}>; rel=\"next\""),
            ),
            false => answer,
        }
    }
}

fn list(storage: &Storage, rest: &str) -> Result<Vec<Listed>, Error> {
    storage.list(&[format!("{REPOSITORY}{rest}")])
}

fn content(storage: &Storage, file: &Listed) -> Result<String, Error> {
    let index = storage.index(file, None, &|_| {})?;
    Ok(String::from_utf8(read_chunk(storage, file, &index, 0)?.concat()).unwrap())
}

fn tokens(server: &Server) -> Vec<Option<String>> {
    let requests = server.requests().into_iter();
    let mut tokens: Vec<_> = requests
        .map(|mut request| request.headers.remove("authorization"))
        .collect();
    tokens.dedup();
    tokens
}

#[test]
fn files_folders_and_globs_are_listed_at_one_commit() {
    let Some(hub) = Server::alone("hub::files_folders_and_globs_are_listed_at_one_commit", &[])
    else {
        return;
    };
    let (state, _) = start(&hub);
    let reader = Storage::default();
    for (pattern, number, expected) in [
        ("", 0, &FILES[1..]),
        ("/d", 0, &FILES[1..4]),
        ("@main/d/e/", 0, &FILES[3..4]),
        ("/d/a #1.txt", 0, &FILES[1..2]),
        ("/d/e/large.txt", 0, &FILES[3..4]),
        ("/d/*.txt", 0, &FILES[1..3]),
        ("/**/l?rge.*", 0, &FILES[3..4]),
        ("/d2/[c].txt", 0, &FILES[4..5]),
        ("@refs/pr/1/d/b.txt", 9, &FILES[2..3]),
        (&format!("@{}/d2", commit(5)), 5, &FILES[4..]),
    ] {
        state.main.store(0, SeqCst);
        let files = list(&Storage::default(), pattern).unwrap();
        state.main.store(1, SeqCst);
        assert_eq!(files.len(), expected.len(), "{pattern}");
        for (file, name) in files.iter().zip(expected) {
            assert_eq!(
                file.location,
                format!("{REPOSITORY}@{}/{name}", commit(number))
            );
            assert_eq!(
                content(&reader, file),
                Ok(format!("{name}@{}", commit(number)))
            );
        }
    }
    let first = list(&reader, "/d/b.txt").unwrap();
    state.main.store(2, SeqCst);
    assert_eq!(
        list(&reader, "/d/b.*").unwrap(),
        first,
        "two patterns of one data set"
    );
    assert_eq!(
        reader
            .list(&["hf://datasets/o/old/d".into()])
            .unwrap()
            .len(),
        3
    );
    for (split, files) in [("d2", 2), ("e", 1), ("train", 5)] {
        let format = format!(r#"?{{"split":"{split}"}}"#);
        let listing = reader.list_as(&[REPOSITORY.into()], Default::default(), Some(&format));
        assert_eq!(listing.unwrap().files.len(), files, "{split}");
    }
    assert_eq!(tokens(&hub), [None]);
}

#[test]
fn a_file_is_resolved_once_until_its_url_expires() {
    let Some(hub) = Server::alone("hub::a_file_is_resolved_once_until_its_url_expires", &[]) else {
        return;
    };
    let (state, _) = start(&hub);
    let (storage, (file, index)) = (
        Storage::default(),
        index(&format!("{REPOSITORY}/d/e"), None).unwrap(),
    );
    hub.requests();
    for signature in 0..3 {
        state.signature.store(signature, SeqCst);
        croupier_records::in_parallel(&[(); 40], |()| read_chunk(&storage, &file, &index, 0))
            .unwrap();
        assert_eq!(hub.requests().len(), 1);
    }
}

#[test]
fn one_resolve_serves_every_range() {
    let Some(hub) = Server::alone("hub::one_resolve_serves_every_range", &[]) else {
        return;
    };
    let ((state, store), lines) = (start(&hub), format!("{}\n", "x".repeat(9999)).repeat(500));
    let serve = move |request: &Request| Answer::file(request, lines.as_bytes(), 0);
    let from_store = serve.clone();
    store.answer(move |request| match request.query == state.signed(None) {
        true => from_store(request),
        false => Answer::new(403, ""),
    });
    let read_all = || {
        let storage = Storage::default();
        let file = list(&storage, &format!("@{}/d/e/large.txt", commit(1)))
            .unwrap()
            .remove(0);
        let index = storage.index(&file, None, &|_| {}).unwrap();
        let chunks = (0..index.chunks.len()).map(|n| read_chunk(&storage, &file, &index, n));
        assert_eq!(chunks.map(|it| it.unwrap().len()).sum::<usize>(), 500);
    };
    read_all();
    assert_eq!(hub.requests().len(), 1);
    assert!(
        store
            .requests()
            .iter()
            .all(|it| it.headers.contains_key("range"))
    );

    // A mirror may serve a large file itself.
    hub.answer(serve);
    read_all();
    assert!(
        hub.requests()[1..]
            .iter()
            .all(|it| it.headers.contains_key("range"))
    );
}

#[test]
fn splits_tables_and_gaps_are_refused_on_the_hub() {
    let Some(hub) = Server::alone("hub::splits_tables_and_gaps_are_refused_on_the_hub", &[]) else {
        return;
    };
    let named = ["data/en-00000-of-00001.rec", "data/fr-00000-of-00001.rec"];
    *start(&hub).0.more.lock().unwrap() = [&crate::shards::UNFIT_FILES[..], &named].concat();
    crate::shards::assert_unfit_files_are_refused(REPOSITORY);
    assert_fails(
        list(&Storage::default(), "/data"),
        Invalid,
        &["2 splits: en (", "fr ("],
    );
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let Some(hub) = Server::alone(
        "hub::the_token_goes_to_the_hub_alone",
        &[("HF_TOKEN", "secret\n")],
    ) else {
        return;
    };
    let ((state, store), storage) = (start(&hub), Storage::default());
    state.next_host.lock().unwrap().clone_from(&store.url);
    let files = storage.list(&["hf://datasets/o/old/d".into()]).unwrap();
    assert_eq!(files.len(), 3);
    for file in &files {
        content(&storage, file).unwrap();
    }
    assert_eq!(tokens(&hub), [Some("Bearer secret".into())]);
    assert_eq!(tokens(&store), [None]);
    read_path(
        &format!("{}/datasets/o/n/resolve/main/d/b.txt", hub.url),
        None,
    )
    .unwrap();
    assert_eq!(tokens(&hub), [None]);
}

#[test]
fn the_token_comes_from_where_the_hubs_library_takes_it() {
    let test = "hub::the_token_comes_from_where_the_hubs_library_takes_it";
    // Each outranks those before it.
    let sources = [
        (("HF_TOKEN", ""), "default"),
        (("XDG_CACHE_HOME", "~/caches"), "caches"),
        (("HF_HOME", "~/home"), "home"),
        (("HF_TOKEN_PATH", "~/path"), "path"),
        (("HUGGING_FACE_HUB_TOKEN", "older"), "older"),
        (("HF_TOKEN", "newer"), "newer"),
        (("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), ""),
    ];
    let mut variables = Vec::new();
    let hub = sources.into_iter().find_map(|(variable, expected)| {
        variables.extend([variable, ("EXPECTED", expected)]);
        Server::alone(test, &variables)
    });
    let Some(hub) = hub else { return };
    for (file, token) in [
        (".cache/huggingface/token", "default\n"),
        ("caches/huggingface/token", "caches\r\n"),
        ("home/token", "\u{feff}home"),
        ("path", "path"),
    ] {
        put(std::env::var("HOME").unwrap(), file, token);
    }
    start(&hub);
    list(&Storage::default(), "/d/b.txt").unwrap();
    let expected = std::env::var("EXPECTED")
        .ok()
        .filter(|token| !token.is_empty());
    assert_eq!(
        tokens(&hub),
        [expected.map(|token| format!("Bearer {token}"))]
    );
}

#[test]
fn the_hubs_errors_are_named() {
    let Some(hub) = Server::alone("hub::the_hubs_errors_are_named", &[]) else {
        return;
    };
    let ((state, _), storage) = (start(&hub), Storage::default());
    for (location, kind, cause) in [
        ("datasets/o/gated/d/b.txt", Refused, "accept its terms"),
        ("datasets/o/none", Refused, "does not exist or is private"),
        ("datasets/o/n@v9/d", Unopenable, "no such revision"),
        ("datasets/o/n/d/z.txt", Unopenable, "no such file or folder"),
        ("datasets/o/n/d/*.tar", Invalid, "no data file matches"),
        ("datasets/n", Invalid, "OWNER/NAME"),
        ("o/model/a.txt", Invalid, "hf://datasets/"),
    ] {
        assert_fails(
            storage.list(&[format!("hf://{location}")]),
            kind,
            &[location, cause],
        );
    }
    let circle = || Answer::new(200, "[]").with("link", "<?again>; rel=next");
    *state.upsets.lock().unwrap() = vec![circle(), circle()];
    assert_fails(list(&storage, ""), Refused, &["does not end"]);
    state
        .upsets
        .lock()
        .unwrap()
        .push(Answer::new(200, "<html>"));
    assert_fails(list(&storage, ""), Refused, &["not a list of files"]);

    // When a whole commit goes, files that could be read a moment ago must not say otherwise.
    let file = list(&storage, "/d/b.txt").unwrap().remove(0);
    hub.answer(|_| Answer::new(404, "").with("x-error-code", "RevisionNotFound"));
    let error = content(&storage, &file).unwrap_err();
    assert_eq!(storage.fault(&error, [file.location]), Fault::Mount);
}

#[test]
fn a_rate_limit_is_waited_out_and_not_hammered() {
    let Some(hub) = Server::alone("hub::a_rate_limit_is_waited_out_and_not_hammered", &[]) else {
        return;
    };
    let ((state, _), storage) = (start(&hub), Storage::default());
    let limited =
        |seconds| Answer::new(429, "").with("ratelimit", format!("\"api\";r=0;t={seconds}"));
    *state.upsets.lock().unwrap() = vec![limited(1), Answer::new(502, "")];
    let file = list(&storage, "/d/*.txt").unwrap().remove(0);
    let index = storage.index(&file, None, &|_| {}).unwrap();
    // A reader would give up at once if it were to wait until the quota is renewed.
    let busy = || Answer::new(429, "").with("ratelimit", "\"resolvers\";r=4000;t=40");
    *state.upsets.lock().unwrap() = vec![busy(), busy().with("retry-after", 1)];
    read_chunk(&storage, &file, &index, 0).unwrap();
    for upset in [
        limited(200).with("retry-after", 1),
        Answer::new(429, "").with("retry-after", 200),
    ] {
        let reader = Storage::default();
        state.upsets.lock().unwrap().push(upset);
        hub.requests();
        for _ in 0..3 {
            assert_fails(
                read_chunk(&reader, &file, &index, 0),
                Unavailable,
                &["rate of requests"],
            );
        }
        assert_eq!(hub.requests().len(), 1);
    }
}

#[test]
fn roots_hold_an_owner_a_folder_or_a_commit() {
    let Some(hub) = Server::alone("hub::roots_hold_an_owner_a_folder_or_a_commit", &[]) else {
        return;
    };
    start(&hub);
    let under = |root: &str| Storage::with_roots(&[format!("hf://datasets/{root}")]);
    let pinned = format!("@{}/d", commit(5));
    for (root, inside, outside) in [
        ("o", "/d/e", "o2/n"),
        ("o/n", "@refs/pr/1/d/e", "o/n2"),
        ("o/n/d", "/d", "o/n/d2/c.txt"),
        ("o/n/d/", "@main/d/*", "o/n/*/c.txt"),
        (&format!("o/n{pinned}"), &pinned, "o/n/d"),
    ] {
        let storage = under(root).unwrap();
        assert_fails(
            storage.list(&[format!("hf://datasets/{outside}")]),
            Forbidden,
            &["--data-root"],
        );
        assert_fails(storage.list(&[format!("{}/a", hub.url)]), Forbidden, &[]);
        assert_fails(list(&storage, "/d/../d2"), Invalid, &["`..`"]);
        assert!(hub.requests().is_empty());
        for file in list(&storage, inside).unwrap() {
            content(&storage, &file).unwrap();
        }
        hub.requests();
    }
    assert_fails(under("o/n@main"), Invalid, &["commit id"]);
}

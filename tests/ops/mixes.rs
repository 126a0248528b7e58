//! A mix in `croupier status`, on the page and in the metrics.

use croupier_client::{Dataset, SourceStatus};
use croupier_proto::v1::HeartbeatRequest;
use croupier_proto::{limits, message};
use serde_json::Value;

use super::monitoring::{HOSTILE, assert_documented, metrics_with};
use super::page::show;
use super::wire::{self, answer, assert_refused, heartbeat, numbers};
use crate::groups::sources::{Source, account};
use crate::harness::{Launch, Master, wait_for, wait_until};

const MARKUP: &str = "<img src=x onerror=alert(1)>\n";

/// The mix "lm": one source that moves, and others that never do.
fn mix(master: &Master, sources: usize, odd_name: &str) -> Vec<Source> {
    let join = |name: &str, weight| {
        Source::join(master, &format!("lm/{name}"), account("lm", name, weight))
    };
    let mut mix = vec![join("books", 0.7), join(odd_name, 0.000_001)];
    mix.extend((2..sources).map(|number| join(&format!("part-{number:02}"), 0.0)));
    let books = &mut mix[0].status;
    (books.tokens, books.dropped) = (1_234_567, 3);
    (books.cut, books.cut_tokens) = (4, 900);
    mix[0].reach(2, 50, &[1]);
    let client = master.client();
    wait_until("all accounts", || {
        let jobs = client.master_status(None).unwrap().jobs;
        let mut expected = mix.iter().map(|source| Some(&source.status));
        expected.all(|status| jobs.iter().any(|job| job.source.as_ref() == status))
            && jobs.iter().any(|job| (job.pass, job.done) == (2, 50))
    });
    mix
}

fn status(master: &Master, flags: &str) -> String {
    let mut command = master.command(&format!("status {flags}"));
    command.run().success().stdout
}

#[test]
fn status_shows_a_mix_as_one_table() {
    let master = Master::start("");
    master.client().set_dataset(&Dataset::length(7)).unwrap();
    let _mix = mix(&master, 3, "z\u{1b}[2J\n");
    let expected = "\
Mix lm: 3 sources
  Being read by rank-0.
   WEIGHT  PASSES  RECORDS   TOKENS  DROPPED  FAILED             CUT  SOURCE
      70%       2     2050  1234567        3       1  4 (900 tokens)  books
       0%       0        0        0        0       0               0  part-02
  0.0001%       0        0        0        0       0               0  z\\u{1b}[2J\\n
Failures:
  books, pass 1: 1 record in 1 range: a bad checksum
";
    // A busy machine can make the trainer look silent for a moment.
    wait_until(expected, || status(&master, "--job lm") == expected);
    let all = status(&master, "");
    let titles = all
        .split("\n\n")
        .map(|part| part.split(':').next().unwrap());
    assert_eq!(titles.collect::<Vec<_>>(), ["Job default", "Mix lm"]);
    let one = status(&master, "--job lm/books");
    assert!(
        one.contains("pass 1: 999 done") && one.contains("1234567"),
        "{one}"
    );
    master.command("status --job l").run().exits(1, "\"l\"");

    let json: Value = serde_json::from_str(&status(&master, "--json")).unwrap();
    let mix = &json["mixes"][0];
    assert_eq!(mix["name"], "lm");
    assert_eq!(mix["sources"][0]["cut_tokens"], 900);
    assert_eq!(mix["sources"][2]["name"], "z\u{1b}[2J\n");
    assert_eq!(mix["sources"][0], json["jobs"][1]["source"]);
    assert_eq!(json["jobs"][0]["source"], Value::Null);
}

#[test]
fn the_page_shows_fifty_sources_in_one_card() {
    let master = Master::start("");
    master.client().set_dataset(&Dataset::length(7)).unwrap();
    let browser = show(&master);
    let _mix = mix(&master, 50, MARKUP);
    let _packed = Source::join(&master, "packed", account("packed", "data", 1.0));
    let rows = wait_for("all sources", || {
        Some(browser.texts(".sources tbody tr")).filter(|rows| rows.len() == 51)
    });
    assert_eq!(
        rows[0],
        "<img src=x onerror=alert(1)>\\n\t0.0001%\t0\t0\t0\t0\t0\t0"
    );
    assert_eq!(rows[50], "data\t100%\t0\t0\t0\t0\t0\t0");
    assert_eq!(
        browser.wait_for_text(".sources tbody tr", "2,050"),
        "books\t70%\t2\t2,050\t1,234,567\t3\t1\t4 (900 tokens)"
    );
    assert_eq!(browser.texts("h2"), ["lm", "packed", "default"]);
    assert_eq!(
        browser.wait_for_text(".failures tbody tr", "books"),
        "books\ta bad checksum\t1\t1"
    );
    wait_until("no alarm", || browser.texts("main .alarming").is_empty());
    assert!(browser.texts("main img").is_empty());
    browser.resize(400);
    let fits = "document.documentElement.scrollWidth <= innerWidth";
    assert_eq!(browser.evaluate(fits), true);

    browser.type_into("#search", "PART-17");
    wait_until("one source", || {
        browser.texts(".sources .name") == ["part-17"]
    });
    assert_eq!(browser.texts("h2"), ["lm"]);
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}

#[test]
fn metrics_account_for_sources_and_a_resting_one_is_not_idle() {
    let master = Master::start("");
    master.client().set_dataset(&Dataset::length(7)).unwrap();
    let mut mix = mix(&master, 3, HOSTILE);
    let books = r#"{mix="lm",source="books"}"#;
    let text = metrics_with(&master, &format!("croupier_source_records{books} 2050"));
    for line in [
        format!("croupier_source_weight{books} 0.7"),
        format!("croupier_source_passes{books} 2"),
        format!("croupier_source_tokens{books} 1234567"),
        format!("croupier_source_dropped_records{books} 3"),
        format!("croupier_source_failed_records{books} 1"),
        format!("croupier_source_cut_documents{books} 4"),
        format!("croupier_source_cut_tokens{books} 900"),
    ] {
        assert!(text.lines().any(|its| its == line), "{line}:\n{text}");
    }
    assert_documented(&text);

    let idle = |text: &str, job: &str| -> u64 {
        let series = format!("croupier_job_idle_seconds{{job_name=\"{job}\"}} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap().parse().unwrap()
    };
    // Only tokens move, as in a long document, and only in one source.
    wait_until("an idle job beside a mix that is not", || {
        mix[0].status.tokens += 1;
        mix[0].reach(2, 50, &[]);
        let text = metrics_with(&master, "croupier_jobs 4");
        idle(&text, "default") >= 4 && idle(&text, "lm/part-02") == 0
    });
}

#[test]
fn a_bad_account_is_refused() {
    let master = Master::start("");
    let mut rpc = wire::connect(&master);
    answer(rpc.set_dataset(numbers("default", 5, 5))).unwrap();
    let long = "x".repeat(limits::NAME_BYTES + 1);
    let huge = message!(SourceStatus {
        tokens: u64::MAX,
        ..account("lm", "a", 1.0)
    });
    for (source, reason, words) in [
        (account("", "a", 1.0), "INVALID_ARGUMENT", "mix's name"),
        (account(&long, "a", 1.0), "LIMIT_EXCEEDED", "mix's name"),
        (account("lm", &long, 1.0), "LIMIT_EXCEEDED", "source's name"),
        (account("lm", "a", f64::NAN), "INVALID_ARGUMENT", "weight"),
        (account("lm", "a", -0.1), "INVALID_ARGUMENT", "weight"),
        (account("lm", "a", 1.1), "INVALID_ARGUMENT", "weight"),
        (huge, "LIMIT_EXCEEDED", "tokens"),
    ] {
        let request = HeartbeatRequest {
            source: Some(source),
            ..heartbeat("default", 0, "")
        };
        assert_refused(answer(rpc.heartbeat(request)), reason, words);
    }
    assert_eq!(master.status().source, None);
}

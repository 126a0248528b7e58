//! The status page, in a real browser.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use croupier_client::{Client, Dataset};
use croupier_proto::v1::{FinishTaskRequest, GetTaskRequest};
use serde_json::Value;

use super::access::{TOKEN, with_token};
use super::browser::Browser;
use super::wire::{self, answer, call_many, heartbeat, numbers, trainer_id};
use crate::harness::{Data, Launch, Master, wait_for, wait_until};

const SCRIPT: &str = "<script>alert(1)</script>";
const IMAGE: &str = "\"><img src=x onerror=alert(2)>";

pub fn show(master: &Master) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("http://{}/", master.addr()));
    browser
}

/// Sets its flag when dropped, so that a failed test stops its threads.
struct Finally<'a>(&'a AtomicBool);

impl Drop for Finally<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn users_text_stays_text() {
    let master = Master::start("--max-failures 1");
    let mut options = master.options();
    (options.job, options.name) = (IMAGE.into(), SCRIPT.into());
    let client = Client::new(options).unwrap();
    client.set_dataset(&Dataset::length(1_000_000)).unwrap();
    client.next_record(0).unwrap();
    let (mut rpc, job, trainer) = (wire::connect(&master), IMAGE.to_owned(), trainer_id(0));
    let ask = GetTaskRequest {
        job: job.clone(),
        trainer: trainer.clone(),
        wait_ms: 60_000,
        ..Default::default()
    };
    let lease = answer(rpc.get_task(ask)).unwrap().lease.unwrap().id;
    answer(rpc.finish_task(FinishTaskRequest {
        job,
        trainer,
        lease,
        failure: format!("{SCRIPT}\u{202e}\n"),
    }))
    .unwrap();

    let browser = show(&master);
    assert_eq!(browser.wait_for_text(".trainers td", "script"), SCRIPT);
    assert_eq!(
        browser.wait_for_text(".failures td", "script"),
        format!("{SCRIPT}\\u{{202e}}\\n")
    );
    assert_eq!(browser.texts("h2"), [IMAGE]);
    assert!(browser.texts("main script, main img").is_empty());
    assert_eq!(browser.complaints(), [Value::Null; 0]);
    let markup =
        "(() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } })()";
    assert_eq!(
        browser.evaluate(markup),
        "TypeError",
        "the policy forbids markup from strings"
    );
}

#[test]
fn the_page_follows_a_job_without_a_reload() {
    let (mut master, data) = (Master::start(""), Data::new(4, 250));
    let browser = show(&master);
    browser.wait_for_text("h2", "No jobs yet");

    data.damage(1);
    master
        .command("job submit")
        .arg(data.path())
        .run()
        .success();
    browser.wait_for_text(".words", "Waiting for a trainer to read pass 0");
    assert_eq!(browser.texts(".queues dd"), ["0", "0", "1,000", "0"]);
    master.command("read").run().exits(3, "");
    browser.wait_for_text(".large dt", "Finished");
    assert_eq!(
        browser
            .wait_for_text(".failures tbody tr", "00001.recordio")
            .rsplit('\t')
            .next(),
        Some("250")
    );
    let ledger = browser.texts(".ledgers td");
    assert_eq!([&ledger[0], &ledger[2], &ledger[4]], ["0", "750", "250"]);

    let colour = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = colour();
    browser.prefer_dark();
    assert_ne!(colour(), light);
    browser.resize(400);
    assert_eq!(
        browser.evaluate("document.documentElement.scrollWidth <= innerWidth"),
        true
    );
    assert_eq!(browser.complaints(), [Value::Null; 0]);

    master.kill();
    browser.wait_for_text("#trouble", "has not answered");
    master.restart();
    wait_until("the warning to go", || {
        browser.evaluate("trouble.hidden") == true
    });
}

#[test]
fn rates_time_left_and_stragglers_show() {
    let master = Master::start("");
    let (browser, stop) = (show(&master), AtomicBool::new(false));
    let train = |name: &str, step: Duration| {
        let mut options = master.options();
        options.name = name.into();
        let client = Client::new(options).unwrap();
        client.set_dataset(&Dataset::length(10_000_000)).unwrap();
        client
            .records(0)
            .take_while(|_| !stop.load(Relaxed))
            .for_each(|_| thread::sleep(step));
    };
    thread::scope(|scope| {
        let _stop = Finally(&stop);
        for (name, step_ms) in [("hare 1", 10), ("hare 2", 10), ("tortoise", 500)] {
            scope.spawn(move || train(name, Duration::from_millis(step_ms)));
        }
        let row = wait_for("the straggler, at the top", || {
            let first = browser.texts(".trainers tbody tr").into_iter().next();
            first.filter(|row| row.starts_with("tortoise\tstraggler"))
        });
        let rate: f64 = row.split('\t').nth(2).unwrap().parse().unwrap();
        assert!(rate < 3.0 && row.ends_with("s ago"), "{row}");
        browser.wait_for_text(".words", "Dealing to 3 trainers");
        browser.wait_for_text("figcaption", "records/s");
        let time_left = &browser.texts(".large dd")[2];
        assert!(
            time_left.contains('h'),
            "at most 202 records a second, so over 13 hours: {time_left}"
        );
    });
}

#[test]
fn a_thousand_trainers_stay_usable() {
    let master = Master::start("--trainer-timeout 1h");
    let mut rpc = wire::connect(&master);
    answer(rpc.set_dataset(numbers("large", 1_000_000, 100))).unwrap();
    call_many(&rpc, 1000, |mut rpc, number| async move {
        rpc.heartbeat(heartbeat("large", number, &format!("rank-{number:03}")))
            .await
    });

    let browser = show(&master);
    let rows = || browser.texts(".trainers tbody tr");
    browser.wait_for_text("h3", "1,000 silent");
    browser.wait_for_text(".alarming", "one of 1,000 such trainers");
    assert_eq!(rows().len(), 10);
    browser.click("button");
    wait_until("all trainers", || rows().len() == 1000);

    let (list, before) = ("document.querySelector('.trainers').parentNode", rows());
    browser.evaluate(&format!("{list}.scrollTop = 5000"));
    wait_until("an update", || rows() != before);
    assert_eq!(
        browser.evaluate(&format!(
            "[{list}.scrollTop, document.activeElement.innerText]"
        )),
        serde_json::json!([5000, "Show fewer"])
    );
    browser.type_into("#search", "RANK-777");
    wait_until("one trainer", || {
        browser.texts(".trainers .name") == ["rank-777"]
    });
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}

#[test]
fn a_browser_gives_the_token_as_a_password() {
    let master = with_token("");
    master
        .command("job submit --length 5 --job private")
        .env("CROUPIER_TOKEN", TOKEN)
        .run()
        .success();
    let browser = show(&master);
    assert!(browser.texts("#search").is_empty());
    browser.open(&format!("http://anyone:{TOKEN}@{}/", master.addr()));
    browser.wait_for_text("h2", "private");

    let open = Master::start("");
    browser.open(&format!(
        "http://{}/",
        open.addr().replace("127.0.0.1", "rebound.test")
    ));
    browser.wait_for_text("body", "answers only to localhost");
}

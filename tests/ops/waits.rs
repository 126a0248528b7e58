//! Waits for data, in the status, on the page and in the metrics.

use std::thread;

use croupier_client::{Client, Dataset, WaitStatus};
use croupier_proto::message;
use croupier_proto::v1::{HeartbeatRequest, NextRecordRequest};

use super::http;
use super::monitoring::{HOSTILE, assert_documented};
use super::page::show;
use super::wire::{self, answer, assert_refused, call_many, heartbeat, numbers};
use crate::harness::{Launch, Master, wait_for};

fn reporting(number: usize, name: &str, decoding: f64) -> HeartbeatRequest {
    let waits = message!(WaitStatus {
        share: 0.125 + decoding,
        window_ms: 20_000,
        reading: 0.125,
        decoding,
        slowest_rank: Some(3),
    });
    HeartbeatRequest {
        waits: Some(waits),
        ..heartbeat("train", number, name)
    }
}

#[test]
fn waits_show_everywhere_and_an_old_trainers_are_unknown() {
    let master = Master::start("--trainer-timeout 1h");
    let (browser, mut rpc) = (show(&master), wire::connect(&master));
    answer(rpc.set_dataset(numbers("train", 1000, 1))).unwrap();
    let mut shown = |words: &str, look: &dyn Fn() -> String| {
        wait_for(words, || {
            answer(rpc.heartbeat(heartbeat("train", 0, "old"))).unwrap();
            answer(rpc.heartbeat(reporting(1, HOSTILE, 0.625))).unwrap();
            Some(look()).filter(|text| text.contains(words))
        })
    };
    let advice = "waits for data 75% of the time, mostly for decoding. Try more workers";
    let status = shown(advice, &|| master.command("status").run().success().stdout);
    assert!(status.contains("75% (decoding, rank 3)"), "{status}");
    let old = status.lines().find(|line| line.ends_with("old")).unwrap();
    assert_eq!(old.split_whitespace().nth(2), Some("-"), "{status}");

    shown(advice, &|| browser.texts(".alarming").concat());
    let cells = browser.texts(".trainers td:nth-child(4)");
    assert_eq!(cells, ["75% (decoding, rank 3)", "-"]);

    let metrics = shown("croupier_trainer_", &|| {
        let text = http::get(&master.addr(), "/metrics", &[]).body;
        let series = text.lines().filter(|line| !line.starts_with('#'));
        series.collect::<Vec<_>>().join("\n")
    });
    assert_documented(&metrics);
    for (name, end) in [
        ("croupier_trainer_wait_ratio{", "} 0.75"),
        ("croupier_trainer_wait_cause_ratio{", "\"decoding\"} 0.625"),
        ("croupier_trainer_slowest_rank{", "} 3"),
    ] {
        let is_it = |line: &str| line.starts_with(name) && line.ends_with(end);
        assert!(metrics.lines().any(is_it), "{metrics}");
    }
    assert!(!metrics.contains("\"old\"") && !metrics.contains("\nforged"));
}

#[test]
fn waits_are_checked_and_cannot_multiply_the_series() {
    let master = Master::start("--trainer-timeout 1h");
    let mut rpc = wire::connect(&master);
    answer(rpc.set_dataset(numbers("train", 1000, 1))).unwrap();
    for bad in [f64::NAN, -0.1, 2.0] {
        let reply = answer(rpc.heartbeat(reporting(0, "", bad)));
        assert_refused(reply, "INVALID_ARGUMENT", "from 0 to 1");
    }
    wait_for("series for only 200 trainers", || {
        call_many(&rpc, 300, |mut rpc, number| async move {
            rpc.heartbeat(reporting(number, "", 0.5)).await
        });
        let text = http::get(&master.addr(), "/metrics", &[]).body;
        let series = text.matches("croupier_trainer_wait_ratio{").count();
        assert!(series <= 200);
        (series == 200 && text.contains("croupier_trainers 300")).then_some(())
    });
}

#[test]
fn waits_of_a_client_and_of_a_poller_show_before_their_calls_return() {
    let master = Master::start("");
    let [operator, blocked] = [(); 2].map(|()| Client::new(master.options()).unwrap());
    operator.set_dataset(&Dataset::length(10)).unwrap();
    let mut rpc = wire::connect(&master);
    let request = NextRecordRequest {
        job: master.options().job,
        trainer: wire::trainer_id(1),
        pass: 1,
        wait_ms: 600_000,
        ..Default::default()
    };
    let calls = [
        thread::spawn(move || drop(blocked.records(1).next().unwrap().unwrap())),
        thread::spawn(move || drop(answer(rpc.next_record(request)).unwrap())),
    ];
    wait_for("both to wait for the master", || {
        let trainers = operator.status().unwrap().trainers;
        let waits = trainers.iter().filter_map(|trainer| trainer.waits);
        let waiting = waits.filter(|waits| waits.master > 0.5 && waits.share >= waits.master);
        (waiting.count() == 2).then_some(())
    });
    operator.skip_pass(0).unwrap();
    for call in calls {
        call.join().unwrap();
    }
}

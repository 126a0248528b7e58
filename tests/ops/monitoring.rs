//! Metrics, probes and logs.

use std::fs::{self, File};

use croupier_client::Client;
use serde_json::Value;

use super::http;
use super::wire::{self, answer, call_many, heartbeat, numbers};
use crate::harness::{Data, Launch, Master, clean, wait_for};

const MANUAL: &str = include_str!("../../docs/operating/monitoring.md");
pub const HOSTILE: &str = "a\"} 1\nforged{\\ \u{1b}[2J/../@leader";

#[track_caller]
pub fn metrics_with(master: &Master, line: &str) -> String {
    wait_for(line, || {
        Some(http::get(&master.addr(), "/metrics", &[]).body)
            .filter(|text| text.lines().any(|its| its == line))
    })
}

#[track_caller]
pub fn assert_documented(text: &str) {
    for series in text.lines().filter(|line| !line.starts_with('#')) {
        let name = series.split(['{', ' ']).next().unwrap();
        assert!(
            MANUAL.contains(&format!("`{name}`")),
            "the manual lacks {name}"
        );
    }
}

#[test]
fn metrics_count_what_happened_and_prometheus_reads_them() {
    let (master, data) = (Master::start(""), Data::new(4, 250));
    data.damage(0);
    master
        .command("read --passes 2 --job train")
        .arg(data.path())
        .run()
        .exits(3, "");
    master
        .command("job submit --length 7 --job")
        .arg(HOSTILE)
        .run()
        .success();
    let text = metrics_with(&master, "croupier_jobs 2");
    for line in [
        "croupier_leader 1",
        r#"croupier_job_pass{job_name="train"} 2"#,
        r#"croupier_job_passes{job_name="train"} 2"#,
        r#"croupier_job_finished{job_name="train"} 1"#,
        r#"croupier_job_consumed_records_total{job_name="train"} 1500"#,
        r#"croupier_job_last_pass_failed_records{job_name="train"} 250"#,
        r#"croupier_job_records{job_name="train",queue="todo"} 1000"#,
        r#"croupier_job_records{job_name="a\"} 1\\nforged{\\ \\u{1b}[2J/../@leader",queue="todo"} 7"#,
        r#"croupier_calls_total{method="SetDataset",code="Ok"} 2"#,
    ] {
        assert!(
            text.lines().any(|its| its == line),
            "{line} is not in:\n{text}"
        );
    }
    assert_documented(&text);

    // The linter reads only the older text format, so it is asked just whether this parses.
    let [scrape, rules] = ["scrape", "rules.yaml"].map(|name| master.folder().join(name));
    fs::write(&scrape, &text).unwrap();
    let linted = clean("promtool")
        .args(["check", "metrics"])
        .stdin(File::open(&scrape).unwrap())
        .run();
    assert!(matches!(linted.code, Some(0 | 3)), "{}", linted.stderr);
    fs::write(
        &rules,
        MANUAL
            .split("```yaml\n")
            .find(|block| block.starts_with("groups:"))
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    )
    .unwrap();
    clean("promtool")
        .args(["check", "rules"])
        .arg(&rules)
        .run()
        .success();
}

#[test]
fn clients_cannot_multiply_the_series() {
    let master = Master::start("--trainer-timeout 1h");
    let rpc = wire::connect(&master);
    call_many(&rpc, 300, |mut rpc, number| async move {
        rpc.set_dataset(numbers(&format!("{number:03}"), 5, 5))
            .await
    });
    call_many(&rpc, 200, |mut rpc, number| async move {
        rpc.heartbeat(heartbeat("299", number, "")).await
    });
    let mut raw = tonic::client::Grpc::new(wire::channel(&master));
    for number in 0..50 {
        let path = format!("/croupier.v1.Master/Made{number}")
            .try_into()
            .unwrap();
        let call = async {
            raw.ready().await.unwrap();
            raw.unary(
                tonic::Request::new(()),
                path,
                tonic_prost::ProstCodec::<(), ()>::default(),
            )
            .await
        };
        answer(call).unwrap_err();
    }
    let text = metrics_with(&master, "croupier_trainers 200");
    let count = |prefix| text.lines().filter(|line| line.starts_with(prefix)).count();
    assert_eq!(
        (count("croupier_job_"), count("croupier_calls_")),
        (100 * 15, 3)
    );
    assert!(
        text.contains(r#"job_name="299""#),
        "a job with trainers comes first"
    );
}

/// The log of a job with 2,000 tasks, one bad file and hostile names.
fn log_of_a_pass(flags: &str) -> String {
    let (mut master, data) = (Master::start(flags), Data::new(4, 500));
    data.damage(3);
    let mut options = master.options();
    (options.job, options.name) = (HOSTILE.into(), HOSTILE.into());
    let (client, mut dataset) = (Client::new(options).unwrap(), data.dataset());
    dataset.records_per_task = Some(1);
    client.set_dataset(&dataset).unwrap();
    assert_eq!(client.records(0).map_while(Result::ok).count(), 1500);
    let log = wait_for("the pass's ledger", || {
        Some(master.process().stderr()).filter(|log| log.contains("pass finished"))
    });
    assert!(
        log.lines().count() < 12,
        "there is no line for each task:\n{log}"
    );
    assert!(
        !log.contains('\u{1b}') && !log.contains("\nforged"),
        "{log}"
    );
    log
}

#[test]
fn logs_are_short_and_carry_fields_as_text_or_json() {
    let text = log_of_a_pass("");
    let warning = text.lines().find(|line| line.contains("gave up")).unwrap();
    assert!(
        ["WARN", "job=", "pass=0", "trainer="]
            .iter()
            .all(|field| warning.contains(field)),
        "{warning}"
    );

    // Any of the bad file's tasks may be the first to fail.
    let mut tasks = 1500..2000;
    assert!(
        tasks.any(|task| warning.contains(&format!("task={task}"))),
        "{warning}"
    );

    let json = log_of_a_pass("--log-format json");
    let lines: Vec<Value> = json
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let warning = lines
        .iter()
        .find(|line| line["level"] == "WARN" && line["task"].as_u64() >= Some(1500))
        .unwrap();
    let shown = croupier_proto::text::printable(HOSTILE);
    assert!(
        warning["job"] == shown && warning["trainer"] == shown && warning["pass"] == 0,
        "{warning}"
    );
}

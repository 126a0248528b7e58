//! Giving records up, listing the failed ones, and having them dealt again.

use croupier_client::{Client, Dataset, Error};

use super::{REST, failed_ids, ids, ledger, take};
use crate::harness::*;

/// Reads the rest of a pass, and gives up the records in `bad`. Returns the others.
fn read_giving_up(client: &Client, pass: u64, bad: &[u64]) -> Vec<u64> {
    let mut read = Vec::new();
    for batch in client.batches(pass, 8) {
        let batch = batch.unwrap();
        for &id in batch.ids() {
            if bad.contains(&id) {
                client.fail(&[id], &format!("{id} is no image")).unwrap();
            } else {
                read.push(id);
            }
        }
    }
    read
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort();
    ids
}

#[test]
fn a_repaired_file_comes_again_after_a_one_pass_job_has_ended() {
    let (mut master, data) = (Master::start(""), Data::new(3, 10));
    data.damage(1);
    let read = "read --shuffle --output hex";
    let first = master
        .command(read)
        .arg(data.path())
        .run()
        .exits(3, "00001.recordio");
    assert_eq!(ledger(&master, 0), (20, 10, 0));

    master.restart();
    let listed = master.command("job failed").run().stdout;
    assert_eq!(listed.lines().count(), 10, "{listed}");
    for (line, id) in listed.lines().zip(10..) {
        let start = format!("{id}\t{}\t", data.file(1).display());
        assert!(
            line.starts_with(&start) && line.contains("checksum"),
            "{line}"
        );
    }
    assert_eq!(master.command("job failed --pass 0").run().stdout, listed);

    data.damage(1);
    master
        .command("job retry --pass 0")
        .run()
        .exits(0, "10 failed records");
    master.restart();
    let second = master.command(read).arg(data.path()).run().success();
    assert_each_once(&ids(&(first.stdout + &second.stdout)), 30);
    assert_eq!(ledger(&master, 0), (30, 0, 0));
    assert_eq!(master.command("job failed").run().success().stdout, "");
}

#[test]
fn records_that_are_given_up_are_listed_and_exactly_they_are_retried() {
    let (mut master, data) = (Master::start(""), Data::new(3, 100));
    let client = master.client();
    client.set_dataset(&data.dataset().shuffled(5)).unwrap();
    let bad = [0, 141, 142, 299];
    let read = read_giving_up(&client, 0, &bad);
    assert_each_once(&[&read[..], &bad].concat(), 300);
    assert_eq!(ledger(&master, 0), (296, 4, 0));

    master.restart();
    assert_eq!(failed_ids(&client, 0), bad);
    for record in client.failed(0).unwrap() {
        assert_eq!(record.file, data.file(record.id / 100).to_str().unwrap());
        assert_eq!(record.number, record.id % 100);
        assert!(
            record.cause.contains(&format!("{} is no image", record.id)),
            "{record:?}"
        );
    }

    // The trainer that saw the pass end reads it again, and a retry can itself be retried.
    assert_eq!(client.retry_failed_in(0), Ok(4));
    assert_eq!(sorted(read_giving_up(&client, 0, &[142])), [0, 141, 299]);
    assert_eq!(ledger(&master, 0), (299, 1, 0));
    assert_eq!(client.retry_failed(), Ok(1));
    assert_eq!(take(&client, 0, REST), [142]);
    assert_eq!(ledger(&master, 0), (300, 0, 0));
    assert_eq!(client.retry_failed(), Ok(0));
    assert_each_once(&take(&client, 1, REST), 300);
}

#[test]
fn a_record_that_is_given_up_is_stored_at_once_and_can_be_retried_in_its_pass() {
    let mut master = Master::start("");
    let client = master.client();
    client.set_dataset(&Dataset::length(20)).unwrap();
    assert_eq!(take(&client, 0, 3), [0, 1, 2]);
    for not_in_hand in [0, 3, 20] {
        let refusal = client.fail(&[2, not_in_hand], "no");
        assert!(
            matches!(refusal, Err(Error::InvalidArgument(_))),
            "{not_in_hand}: {refusal:?}"
        );
    }
    assert_eq!(master.status().failed, 0);
    client.fail(&[2], "not now").unwrap();
    master.restart();
    assert_eq!(failed_ids(&client, 0), [2]);
    assert_eq!(client.retry_failed(), Ok(1));
    assert!(sorted(take(&client, 0, REST)).into_iter().eq(2..20));
    assert_eq!(ledger(&master, 0), (20, 0, 0));
}

#[test]
fn a_retry_leaves_skipped_records_skipped() {
    let master = Master::start("");
    let client = master.client();
    client.set_dataset(&Dataset::length(20)).unwrap();
    take(&client, 0, 5);
    client.fail(&[4], "not now").unwrap();
    client.skip_pass(0).unwrap();
    assert_eq!(ledger(&master, 0), (4, 1, 15));
    assert_eq!(client.retry_failed_in(0), Ok(1));
    assert_eq!(take(&client, 0, REST), [4]);
    assert_eq!(ledger(&master, 0), (5, 0, 15));
}

#[test]
fn a_retry_that_later_work_has_made_impossible_says_why_and_changes_nothing() {
    let master = Master::start("");
    let client = master.client();
    client.set_dataset(&Dataset::length(20)).unwrap();
    read_giving_up(&client, 0, &[7]);
    let begun = take(&client, 1, 5);
    client.commit().unwrap();

    let refusal = client.retry_failed_in(0);
    assert!(
        matches!(&refusal, Err(Error::InvalidArgument(why)) if why.contains("pass 1")),
        "{refusal:?}"
    );
    master
        .command("job retry --pass 0")
        .run()
        .exits(1, "pass 1");
    assert_each_once(&[begun, take(&client, 1, REST)].concat(), 20);
    master
        .command("job retry --pass 0")
        .run()
        .exits(1, "pass 0");
    master
        .command("job retry --pass 9")
        .run()
        .exits(1, "pass 9");
    assert_eq!(ledger(&master, 0), (19, 1, 0));
    assert_eq!(failed_ids(&client, 0), [7]);
}

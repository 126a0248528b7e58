//! Masters and etcd fail under trainers that never restart. No record is lost, and none repeats.

use std::time::Duration;

use croupier_proto::v1::master_client::MasterClient;
use croupier_proto::v1::{DeleteJobRequest, GetTaskRequest};

use crate::cluster::etcd::Servers;
use crate::cluster::masters::{ENDLESS_LEASE, LEADER_KEY, Pair, STATE_KEYS, on_etcd, wait_for_log};
use crate::cluster::proxy::Proxy;
use crate::cluster::trainers::{JOB, PASSES, RECORDS, Trainers, client, numbers};
use crate::harness::{Launch, Master, Signal, croupier, wait_until};

const SHORT_LEASE: &str = "--lease-ttl=3s";

fn busy_pair(members: usize, flags: &str) -> (Pair, Trainers) {
    let pair = Pair::start(Servers::start(members), flags);
    let trainers = Trainers::start(&pair.addr());
    (pair, trainers)
}

#[test]
fn each_leader_is_killed_in_the_middle_of_a_pass() {
    let (mut pair, mut trainers) = busy_pair(1, SHORT_LEASE);
    for pass in 0..2 {
        trainers.allow(pass * RECORDS + RECORDS * 3 / 4);
        let killed = pair.kill_leader();
        trainers.read_until(pass * RECORDS + RECORDS * 4 / 3);
        pair.masters[killed].restart();
    }
    trainers.finish();
}

#[test]
fn the_leader_is_killed_on_each_side_of_a_pass_boundary() {
    let (mut pair, mut trainers) = busy_pair(1, SHORT_LEASE);
    // The pass's last record is in hand, and is acknowledged to the next leader.
    trainers.read_until(RECORDS);
    let killed = pair.kill_leader();
    trainers.read_until(RECORDS + RECORDS / 2);
    pair.masters[killed].restart();
    // The pass has just advanced, and not every trainer has heard.
    trainers.read_until(2 * RECORDS + 1);
    pair.kill_leader();
    trainers.finish();
}

#[test]
fn both_masters_die_and_one_comes_back() {
    let (mut pair, trainers) = busy_pair(1, SHORT_LEASE);
    pair.masters.iter_mut().for_each(Master::kill);
    trainers.allow(u64::MAX);
    wait_until("the lease to expire", || {
        pair.etcd.get(LEADER_KEY).is_empty()
    });
    pair.masters[1].restart();
    trainers.finish();
}

#[test]
fn sigterm_hands_over_without_waiting_for_the_lease() {
    let (mut pair, trainers) = busy_pair(1, ENDLESS_LEASE);
    let leader = pair.leader();
    trainers.allow(2 * RECORDS);
    pair.masters[leader].process().signal(Signal::SIGTERM);
    pair.masters[leader].process().wait().success();
    trainers.finish();
}

#[test]
fn trainers_that_know_only_the_standby_find_the_leader() {
    let pair = Pair::start(Servers::start(1), ENDLESS_LEASE);
    Trainers::start(&pair.masters[1 - pair.leader()].addr()).finish();
}

#[test]
fn a_trainer_reads_what_it_holds_while_no_master_answers() {
    let mut pair = Pair::start(Servers::start(1), SHORT_LEASE);
    let client = client(&pair.addr());
    client.set_dataset(&numbers(1000, 100)).unwrap();
    client.next_record(0).unwrap();
    pair.masters.iter_mut().for_each(Master::kill);
    assert_eq!(client.records(0).take(99).map(Result::unwrap).count(), 99);
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_deals_nothing_and_writes_nothing() {
    let (mut pair, trainers) = busy_pair(1, SHORT_LEASE);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (old, new) = (pair.leader(), 1 - pair.leader());
    let connect = MasterClient::connect(format!("http://{}", pair.masters[old].addr()));
    let mut direct = runtime.block_on(connect).unwrap();
    pair.masters[old].process().signal(Signal::SIGSTOP);
    // These wait in its socket, beside the trainers' heartbeats, and are the first that it sees.
    let requests = runtime.spawn(async move {
        let trainer = "00000000-0000-4000-8000-000000000001".into();
        let task = GetTaskRequest {
            job: JOB.into(),
            trainer,
            ..Default::default()
        };
        let mut second = direct.clone();
        let delete = second.delete_job(DeleteJobRequest { job: JOB.into() });
        let (task, deletion) = tokio::join!(direct.get_task(task), delete);
        [task.unwrap_err().code(), deletion.unwrap_err().code()]
    });
    trainers.finish();

    let stored = pair.etcd.dump(STATE_KEYS);
    pair.masters[old].process().signal(Signal::SIGCONT);
    assert_eq!(
        runtime.block_on(requests).unwrap(),
        [tonic::Code::Unavailable; 2]
    );
    let through_old = client(&pair.masters[old].addr());
    assert_eq!(through_old.status().unwrap().pass, PASSES);
    assert_eq!(pair.etcd.dump(STATE_KEYS), stored);

    // When it leads again, it has forgotten what it knew.
    pair.masters[new].kill();
    assert_eq!(through_old.status().unwrap().pass, PASSES);
}

#[test]
fn each_etcd_member_is_killed_in_turn_starting_with_its_leader() {
    let (mut pair, mut trainers) = busy_pair(3, "");
    let first = pair.etcd.leader();
    for turn in 0..3 {
        let goal = trainers.deliveries() + RECORDS * 2 / 3;
        trainers.allow(goal);
        pair.etcd.kill((first + turn) % 3);
        trainers.read_until(goal);
        pair.etcd.start_all();
    }
    trainers.finish();
}

#[test]
fn all_of_etcd_is_down_for_thirty_seconds() {
    let (mut pair, trainers) = busy_pair(3, SHORT_LEASE);
    trainers.allow(RECORDS / 2);
    pair.etcd.kill_all();
    trainers.allow(u64::MAX);
    // Three times the trainer timeout.
    std::thread::sleep(Duration::from_secs(30));
    assert!(trainers.deliveries() < PASSES * RECORDS);
    pair.etcd.start_all();
    trainers.finish();
    assert!(
        pair.masters
            .iter_mut()
            .all(|master| master.process().is_running())
    );
}

#[test]
fn writes_commit_and_their_replies_are_lost() {
    let etcd = Servers::start(1);
    let proxy = Proxy::to(etcd.address(0));
    let mut master = on_etcd(&[proxy.url()], ENDLESS_LEASE);
    let mut trainers = Trainers::start(&master.addr());
    let term = etcd.dump(LEADER_KEY);
    for pass in 1..PASSES {
        proxy.lose_replies();
        trainers.read_until(pass * RECORDS + RECORDS / 2);
    }
    assert!(master.process().stderr().contains("gave no answer"));
    assert_eq!(etcd.dump(LEADER_KEY), term);
    // The rest is dealt from what was stored.
    master.kill();
    etcd.ctl(&["del", LEADER_KEY]);
    master.restart();
    trainers.finish();
}

#[test]
fn a_full_etcd_is_explained_and_the_job_resumes_once_it_is_cured() {
    let etcd = Servers::with_flags(1, &["--quota-backend-bytes=4000000"]);
    let mut pair = Pair::start(etcd, "");
    let mut trainers = Trainers::start(&pair.addr());
    let leader = pair.leader();
    pair.etcd.fill();
    trainers.allow(RECORDS);
    wait_for_log(&mut pair.masters[leader], "etcdctl alarm disarm");
    pair.etcd.make_room();
    trainers.read_until(RECORDS * 3 / 2);

    // A full etcd grants no leases either, so the standby has to wait for the cure too.
    pair.etcd.fill();
    let standby = 1 - pair.kill_leader();
    wait_for_log(&mut pair.masters[standby], "etcdctl alarm disarm");
    wait_for_log(&mut pair.masters[standby], "this master stands by");
    pair.etcd.make_room();
    trainers.finish();
}

#[test]
fn masters_use_an_etcd_that_demands_certificates() {
    let etcd = Servers::with_tls();
    let start = |files: &[(&str, &str)]| {
        let mut command = croupier(&format!("master --etcd {}", etcd.url(0)));
        for (flag, name) in files {
            command.arg(flag).arg(etcd.file(name));
        }
        Master::start_with(command)
    };
    let (cert, key) = (("--etcd-cert", "client.pem"), ("--etcd-key", "client.key"));
    wait_for_log(
        &mut start(&[("--etcd-cacert", "stranger.pem"), cert, key]),
        "UnknownIssuer",
    );
    wait_for_log(&mut start(&[("--etcd-cacert", "ca.pem")]), "cannot be used");
    assert_eq!(etcd.get(LEADER_KEY), "");

    let master = start(&[("--etcd-cacert", "ca.pem"), cert, key]);
    Trainers::start(&master.addr()).finish();
}

#[test]
fn a_master_signs_in_to_etcd_and_a_wrong_password_ends_it() {
    let etcd = Servers::with_flags(1, &["--bcrypt-cost=4"]);
    etcd.ctl(&["user", "add", "root:secret"]);
    etcd.ctl(&["user", "grant-role", "root", "root"]);
    etcd.ctl(&["auth", "enable"]);
    let flags = format!("--etcd {} --etcd-user=root --etcd-password", etcd.url(0));
    let refused = croupier(&format!("master --listen 127.0.0.1:0 {flags} mistyped")).run();
    assert!(!refused.exits(1, "--etcd-user").stderr.contains("mistyped"));
    let master = Master::start(&format!("{flags} secret"));
    Trainers::start(&master.addr()).finish();
}

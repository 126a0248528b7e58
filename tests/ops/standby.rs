//! What masters on a real etcd tell operators.

use super::http;
use super::monitoring::{HOSTILE, metrics_with};
use super::page::show;
use crate::cluster::etcd::Servers;
use crate::harness::{Launch, Master, Signal, wait_until};

#[test]
fn a_master_is_ready_while_it_leads_or_knows_who_does() {
    let mut etcd = Servers::start(1);
    let flags = format!("--etcd {} --lease-ttl 2s", etcd.url(0));
    let readiness = |master: &Master| {
        assert_eq!(http::get(&master.addr(), "/healthz", &[]).status, 200);
        let answer = http::get(&master.addr(), "/readyz", &[]);
        format!("{} {}", answer.status, answer.body.trim())
    };
    let masters = [Master::start(&flags), Master::start(&flags)];
    let expect = |wanted: [&str; 2]| {
        wait_until(&format!("{wanted:?}"), || {
            let mut said = masters.each_ref().map(readiness);
            said.sort();
            said == wanted
        });
    };
    expect(["200 leader", "200 standby"]);
    etcd.kill_all();
    expect(["503 no leader, stalled: etcd is out of reach"; 2]);
    metrics_with(&masters[0], "croupier_leader 0");
    etcd.start_all();
    expect(["200 leader", "200 standby"]);

    masters[0]
        .command("job submit --length 5 --job")
        .arg(HOSTILE)
        .run()
        .success();
    let keys = etcd.keys("");
    assert!(
        keys.len() > 2
            && keys
                .iter()
                .all(|key| key.starts_with("/croupier/@") && !key.contains("forged")),
        "{keys:?}"
    );
}

#[test]
fn a_standby_names_the_leader_and_its_page_follows_a_takeover() {
    let etcd = Servers::start(1);
    let flags = format!("--etcd {}", etcd.url(0));
    let mut leader = Master::start(&flags);
    leader
        .command("job submit --length 5 --job inherited")
        .run()
        .success();
    let standby = Master::start(&flags);
    let browser = show(&standby);
    browser.wait_for_text(".words", &format!("The leader is {}.", leader.addr()));
    assert_eq!(
        browser.evaluate("document.querySelector('main a').href"),
        format!("http://{}/", leader.addr())
    );
    leader.process().signal(Signal::SIGTERM);
    browser.wait_for_text("h2", "inherited");
}

//! The cluster of a chaos run, and what can be done to it.

use std::time::Duration;

use croupier_client::Client;
use fastrand::Rng;

use super::audit::Audit;
use super::readers::Readers;
use crate::cluster::etcd::Servers;
use crate::cluster::masters::{LEADER_KEY, MOST_KEYS, STATE_KEYS};
use crate::cluster::proxy::Proxy;
use crate::cluster::tally::TrainerNumber;
use crate::cluster::trainers::client;
use crate::harness::{Master, Port, Signal, croupier, wait_for, wait_until};

const MEMBERS: usize = 3;
const TRAINERS: usize = 4;
/// More than the trainers usually hold, so that new tasks are dealt between faults.
const RECOVERY_RECORDS: u64 = 2500;
/// This master is never killed, so its memory tells of the whole run.
const SURVIVOR: usize = 0;
/// Faults can hit one task many times in a row, and no record here deserves to fail.
const MASTER_FLAGS: &str = "--lease-ttl=2s --trainer-timeout=8s --max-failures=1000";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Victim {
    Etcd(usize),
    Master(usize),
    Trainer(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Harm {
    Kill,
    Freeze,
    /// Requests are held, and arrive late.
    CutFromEtcd,
    /// Requests take effect, and nobody is told.
    LoseEtcdReplies,
    CutFromTrainers,
    LoseRepliesToTrainers,
    /// One trainer alone reaches no master.
    CutFromMasters,
    LoseMastersReplies,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault(Victim, Harm);

impl Fault {
    /// Faults with different victims.
    pub fn choose(count: usize, random: &mut Rng) -> Vec<Fault> {
        use Harm::*;
        let mut faults: Vec<Fault> = Vec::new();
        while faults.len() < count {
            let victim = match random.usize(0..4) {
                0 => Victim::Etcd(random.usize(0..MEMBERS)),
                1 => Victim::Trainer(random.usize(0..TRAINERS)),
                _ => Victim::Master(random.usize(0..2)),
            };
            let all = [
                Kill,
                Kill,
                Freeze,
                Freeze,
                CutFromEtcd,
                LoseEtcdReplies,
                CutFromTrainers,
                LoseRepliesToTrainers,
            ];
            let harms = match victim {
                Victim::Master(SURVIVOR) => &all[2..],
                Victim::Master(_) => &all[..],
                Victim::Etcd(_) => &all[..4],
                Victim::Trainer(_) => &[Kill, Freeze, CutFromMasters, LoseMastersReplies],
            };
            if faults.iter().all(|fault| fault.0 != victim) {
                faults.push(Fault(victim, *random.choice(harms).unwrap()));
            }
        }
        faults
    }

    pub fn kind(&self, leader: usize) -> String {
        let victim = match self.0 {
            Victim::Etcd(_) => "etcd member",
            Victim::Master(number) if number == leader => "leading master",
            Victim::Master(_) => "standby master",
            Victim::Trainer(_) => "trainer",
        };
        format!("{victim}: {:?}", self.1)
    }
}

/// A master, with all its connections through relays.
struct Wired {
    master: Master,
    front: Proxy,
    /// Nothing listens here, so a standby's hint cannot lead a trainer around its own relays.
    advertised: Port,
    to_etcd: [Proxy; MEMBERS],
}

impl Wired {
    fn start(etcd: &Servers) -> Wired {
        let to_etcd = std::array::from_fn(|member| Proxy::to(etcd.address(member)));
        let urls = to_etcd.each_ref().map(Proxy::url).join(",");
        let (front, advertised) = (Proxy::new(), Port::reserve());
        let command = format!(
            "master --etcd {urls} --advertise {} {MASTER_FLAGS}",
            advertised.addr()
        );
        let master = Master::start_with(croupier(&command));
        front.serve(master.addr().parse().unwrap());
        Wired {
            master,
            front,
            advertised,
            to_etcd,
        }
    }
}

/// One trainer's relays to the masters.
struct Uplink([Proxy; 2]);

impl Uplink {
    fn to(masters: &[Wired; 2]) -> Uplink {
        Uplink(
            masters
                .each_ref()
                .map(|wired| Proxy::to(wired.front.address())),
        )
    }

    fn addr(&self) -> String {
        let addresses = self.0.each_ref().map(|relay| relay.address().to_string());
        addresses.join(",")
    }

    fn each(&self, act: fn(&Proxy)) {
        self.0.iter().for_each(act);
    }
}

pub struct Stage {
    audit: Audit,
    observer: Client,
    /// The trainer that fills each place now.
    places: [TrainerNumber; TRAINERS],
    readers: Readers,
    uplinks: [Uplink; TRAINERS],
    masters: [Wired; 2],
    etcd: Servers,
}

impl Stage {
    pub fn start() -> Stage {
        let etcd = Servers::start(MEMBERS);
        let masters = [(); 2].map(|()| Wired::start(&etcd));
        let addr = masters
            .each_ref()
            .map(|wired| wired.front.address().to_string())
            .join(",");
        let mut readers = Readers::new();
        let uplinks = [(); TRAINERS].map(|()| Uplink::to(&masters));
        let places = uplinks.each_ref().map(|uplink| readers.add(&uplink.addr()));
        let mut stage = Stage {
            audit: Audit::default(),
            observer: client(&addr),
            places,
            readers,
            uplinks,
            masters,
            etcd,
        };
        wait_until("the first record", || {
            stage.readers.assert_running();
            stage.readers.tally().deliveries() > 0
        });
        stage
    }

    /// Inflicts the faults, ends them after `length`, and waits until the job moves again.
    pub fn suffer(&mut self, faults: &[Fault], length: Duration) {
        let first_pass = self.observe().0;
        let troubled: Vec<_> = faults
            .iter()
            .flat_map(|&fault| self.troubled_by(fault))
            .collect();
        faults.iter().for_each(|&fault| self.inflict(fault));
        std::thread::sleep(length);
        faults.iter().for_each(|&fault| self.heal(fault));
        let healed = self.observe();
        wait_until(&format!("progress after {faults:?}"), || {
            self.observe() > (healed.0, healed.1 + RECOVERY_RECORDS)
        });
        for trainer in troubled {
            self.audit.excuse(trainer, first_pass..=healed.0);
        }
    }

    /// The trainers that a fault may cost their leases.
    fn troubled_by(&self, fault: Fault) -> Vec<TrainerNumber> {
        match fault {
            Fault(Victim::Trainer(place), _) => vec![self.places[place]],
            Fault(_, Harm::CutFromTrainers) => self.places.into(),
            _ => Vec::new(),
        }
    }

    fn inflict(&mut self, Fault(victim, harm): Fault) {
        match (victim, harm) {
            (Victim::Etcd(member), Harm::Kill) => self.etcd.kill(member),
            (Victim::Etcd(member), _) => self.etcd.signal(member, Signal::SIGSTOP),
            (Victim::Trainer(place), Harm::Kill) => self.readers.kill(self.places[place]),
            (Victim::Trainer(place), Harm::CutFromMasters) => self.uplinks[place].each(Proxy::cut),
            (Victim::Trainer(place), Harm::LoseMastersReplies) => {
                self.uplinks[place].each(Proxy::lose_replies)
            }
            (Victim::Trainer(place), _) => self.readers.signal(self.places[place], Signal::SIGSTOP),
            (Victim::Master(number), harm) => {
                let wired = &mut self.masters[number];
                match harm {
                    Harm::Kill => wired.master.kill(),
                    Harm::Freeze => wired.master.process().signal(Signal::SIGSTOP),
                    Harm::CutFromEtcd => wired.to_etcd.iter().for_each(Proxy::cut),
                    Harm::LoseEtcdReplies => wired.to_etcd.iter().for_each(Proxy::lose_replies),
                    Harm::CutFromTrainers => wired.front.cut(),
                    Harm::LoseRepliesToTrainers => wired.front.lose_replies(),
                    Harm::CutFromMasters | Harm::LoseMastersReplies => unreachable!("{harm:?}"),
                }
            }
        }
    }

    fn heal(&mut self, Fault(victim, harm): Fault) {
        match (victim, harm) {
            (Victim::Etcd(member), Harm::Kill) => self.etcd.start_member(member),
            (Victim::Etcd(member), _) => self.etcd.signal(member, Signal::SIGCONT),
            (Victim::Trainer(place), Harm::Kill) => {
                self.places[place] = self.readers.add(&self.uplinks[place].addr())
            }
            (Victim::Trainer(place), Harm::CutFromMasters | Harm::LoseMastersReplies) => {
                self.uplinks[place].each(Proxy::mend)
            }
            (Victim::Trainer(place), _) => self.readers.signal(self.places[place], Signal::SIGCONT),
            (Victim::Master(number), harm) => {
                let wired = &mut self.masters[number];
                match harm {
                    Harm::Kill => wired.master.restart(),
                    Harm::Freeze => wired.master.process().signal(Signal::SIGCONT),
                    Harm::CutFromEtcd | Harm::LoseEtcdReplies => {
                        wired.to_etcd.iter().for_each(Proxy::mend)
                    }
                    Harm::CutFromTrainers | Harm::LoseRepliesToTrainers => wired.front.mend(),
                    Harm::CutFromMasters | Harm::LoseMastersReplies => unreachable!("{harm:?}"),
                }
            }
        }
    }

    /// The pass and how many of its records are done, as the leader has them.
    fn observe(&mut self) -> (u64, u64) {
        self.readers.assert_running();
        assert!(
            self.masters
                .iter_mut()
                .all(|wired| wired.master.process().is_running()),
            "a master gave up"
        );
        let status = self.observer.status().unwrap();
        let progress = (status.pass, status.done);
        self.audit.observe(status);
        progress
    }

    pub fn pass(&self) -> u64 {
        self.audit.pass
    }

    pub fn leader(&self) -> usize {
        wait_for("a leader", || {
            let leader = self.etcd.get(LEADER_KEY);
            let leads = |wired: &Wired| wired.advertised.addr() == leader;
            self.masters.iter().position(leads)
        })
    }

    pub fn resident_kib(&mut self) -> u64 {
        let id = self.masters[SURVIVOR].master.process().pid();
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let mut after = status
            .split_whitespace()
            .skip_while(|word| *word != "VmRSS:");
        after.nth(1).unwrap().parse().unwrap()
    }

    pub fn keys(&mut self) -> usize {
        self.etcd.start_all();
        let keys = self.etcd.keys(STATE_KEYS).len();
        assert!(keys < MOST_KEYS, "etcd holds {keys} keys");
        keys
    }

    /// Lets the pass end, now that the faults have stopped, and checks all passes.
    pub fn finish(mut self) -> String {
        let last = self.observe().0;
        wait_until("the pass to end", || self.observe().0 > last);
        self.readers.stop();
        self.audit.verdict(&self.readers.tally())
    }
}

#[test]
fn the_others_end_the_pass_while_one_trainer_is_cut_off() {
    let mut stage = Stage::start();
    let trainers = |stage: &Stage| stage.observer.status().unwrap().trainers.len();
    wait_until("all trainers", || trainers(&stage) == TRAINERS);
    let fault = Fault(Victim::Trainer(0), Harm::CutFromMasters);
    let first_pass = stage.observe().0;
    stage.inflict(fault);
    wait_until("the master to give it up", || {
        trainers(&stage) == TRAINERS - 1
    });
    wait_until("the pass to end", || stage.observe().0 > first_pass);
    stage.heal(fault);
    wait_until("it to come back", || trainers(&stage) == TRAINERS);
    let last_pass = stage.observe().0;
    stage.audit.excuse(stage.places[0], first_pass..=last_pass);
    println!("{}", stage.finish());
}

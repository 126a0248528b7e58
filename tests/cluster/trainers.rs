//! Trainers on threads, which a test lets read up to a chosen record.

use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use croupier_client::{Client, Dataset, Error, Options};

use super::tally::Tally;
use crate::harness::{PATIENCE, wait_until};

pub const JOB: &str = "job";
pub const RECORDS: u64 = 2000;
pub const PASSES: u64 = 3;
const TRAINERS: usize = 3;

pub fn client(addr: &str) -> Client {
    client_of(addr, JOB)
}

pub fn client_of(addr: &str, job: &str) -> Client {
    let mut options = Options::default();
    (options.addr, options.job, options.timeout) = (addr.into(), job.into(), PATIENCE);
    Client::new(options).unwrap()
}

/// The numbers below `length`, shuffled.
pub fn numbers(length: u64, records_per_task: u64) -> Dataset {
    let mut dataset = Dataset::length(length).shuffled(1);
    dataset.records_per_task = Some(records_per_task);
    dataset
}

/// They read [`PASSES`] passes of [`RECORDS`] records.
pub struct Trainers {
    addr: String,
    gate: Arc<Gate>,
    threads: Vec<JoinHandle<Result<(), Error>>>,
}

struct Gate {
    state: Mutex<(Tally, u64)>,
    opened: Condvar,
}

impl Trainers {
    /// Returns once a third of the first pass is read.
    pub fn start(addr: &str) -> Trainers {
        let gate = Arc::new(Gate {
            state: Mutex::new((Tally::new(RECORDS), 0)),
            opened: Condvar::new(),
        });
        let spawn = |number| {
            let (client, gate) = (client(addr), gate.clone());
            thread::spawn(move || train(number, &client, &gate))
        };
        let threads = (0..TRAINERS).map(spawn).collect();
        let mut trainers = Trainers {
            addr: addr.into(),
            gate,
            threads,
        };
        trainers.read_until(RECORDS / 3);
        trainers
    }

    /// Lets them go on until this many records are delivered, over all passes. Each then stops
    /// with a record in hand.
    pub fn allow(&self, deliveries: u64) {
        self.gate.state.lock().unwrap().1 = deliveries;
        self.gate.opened.notify_all();
    }

    pub fn deliveries(&self) -> u64 {
        self.gate.state.lock().unwrap().0.deliveries()
    }

    #[track_caller]
    pub fn read_until(&mut self, deliveries: u64) {
        self.allow(deliveries);
        wait_until(&format!("{deliveries} records"), || {
            if let Some(ended) = self.threads.iter().position(JoinHandle::is_finished) {
                panic!(
                    "a trainer ended early: {:?}",
                    self.threads.remove(ended).join()
                );
            }
            self.deliveries() >= deliveries
        });
    }

    /// Reads to the end, and checks that nothing was lost and nothing came twice.
    #[track_caller]
    pub fn finish(self) {
        self.allow(u64::MAX);
        wait_until("the last pass", || {
            self.threads.iter().all(JoinHandle::is_finished)
        });
        for thread in self.threads {
            thread.join().unwrap().unwrap();
        }
        self.gate.state.lock().unwrap().0.assert_exact(PASSES);
        let ledgers = client(&self.addr).status().unwrap().ledgers;
        let accounts: Vec<_> = ledgers
            .iter()
            .map(|l| (l.pass, l.done, l.redealt))
            .collect();
        assert_eq!(
            accounts,
            Vec::from_iter((0..PASSES).map(|pass| (pass, RECORDS, 0)))
        );
    }
}

fn train(number: usize, client: &Client, gate: &Gate) -> Result<(), Error> {
    client.set_dataset(&numbers(RECORDS, 10))?;
    for pass in client.passes(PASSES) {
        let pass = pass?;
        for record in client.records(pass) {
            let id = record?.id;
            let mut state = gate.state.lock().unwrap();
            state.0.add(number, pass, id);
            let is_closed = |(tally, allowed): &mut (Tally, u64)| tally.deliveries() >= *allowed;
            drop(gate.opened.wait_while(state, is_closed));
            // A step of training, so that trainers take turns.
            thread::sleep(Duration::from_micros(100));
        }
    }
    client.close()
}

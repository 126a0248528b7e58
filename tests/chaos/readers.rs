//! `croupier read` processes, whose output is drawn slowly enough for faults to land mid-pass.

use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::cluster::tally::{Tally, TrainerNumber};
use crate::cluster::trainers::JOB;
use crate::harness::{Data, Launch, Process, Signal, croupier, ids_by_pass};

pub const RECORDS: u64 = 24_000;
const FILES: u64 = 12;
const TIME_PER_RECORD: Duration = Duration::from_millis(1);

pub struct Readers {
    /// By trainer number. A killed one leaves a gap.
    processes: Vec<Option<Process>>,
    pumps: Vec<JoinHandle<()>>,
    tally: Arc<Mutex<Tally>>,
    data: Data,
}

impl Readers {
    pub fn new() -> Readers {
        Readers {
            processes: Vec::new(),
            pumps: Vec::new(),
            tally: Arc::new(Mutex::new(Tally::new(RECORDS))),
            data: Data::new(FILES, RECORDS / FILES),
        }
    }

    pub fn add(&mut self, addr: &str) -> TrainerNumber {
        let mut read =
            croupier("read --shuffle --records-per-task 25 --passes 1000000 --output hex");
        let mut process = read
            .args([self.data.path(), "--addr", addr, "--job", JOB])
            .start_held();
        let mut output = BufReader::new(process.take_pipe());
        let (number, tally) = (self.processes.len(), self.tally.clone());
        self.processes.push(Some(process));
        self.pumps.push(thread::spawn(move || {
            let mut line = String::new();
            while output.read_line(&mut line).unwrap() > 0 {
                for (pass, ids) in ids_by_pass(&line) {
                    tally.lock().unwrap().add(number, pass, ids[0]);
                }
                line.clear();
                thread::sleep(TIME_PER_RECORD);
            }
        }));
        number
    }

    pub fn kill(&mut self, number: TrainerNumber) {
        self.processes[number] = None;
    }

    pub fn signal(&mut self, number: TrainerNumber, signal: Signal) {
        self.processes[number].as_mut().unwrap().signal(signal);
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap()
    }

    pub fn assert_running(&mut self) {
        for process in self.processes.iter_mut().flatten() {
            assert!(process.is_running(), "a trainer gave up");
        }
    }

    /// Kills them all, and takes in the rest of what they wrote.
    pub fn stop(&mut self) {
        self.processes.clear();
        self.pumps.drain(..).for_each(|pump| pump.join().unwrap());
    }
}

//! A worker, with the real client core. It may outlive its launcher.

use std::cell::RefCell;
use std::rc::Rc;

use croupier_client::machine::{Attempt, Call, Machine, Records, Settings, Wait};
use croupier_map::{Order, OutputName, Shard, publish};
use croupier_master::queue::{Command, Reply};
use croupier_proto::Error;
use uuid::Uuid;

use super::world::{File, Process, Record};

const HEARTBEAT_MS: u64 = 120;

pub async fn work(own: Process, launcher: Process, master: u64, order: Rc<RefCell<Option<Order>>>) {
    let (mut finished, watcher) = (None, own.clone());
    own.spawn(async move {
        while launcher.is_alive() {
            watcher.sleep(500).await;
        }
        let delay = watcher.env().rng.pick(&[0, 0, 3000]);
        watcher.sleep(delay).await;
        watcher.exit();
    });
    loop {
        let order = order.borrow().clone().unwrap();
        if finished.replace(order.round.job.clone()) != Some(order.round.job.clone()) {
            let worker = Worker::new(own.clone(), master, order);
            let machine = worker.machine.clone();
            match worker.run().await {
                Ok(()) | Err(Error::UnknownJob(_) | Error::AllTasksFailed(_)) => {}
                Err(error) => own.env().violation = Some(error.to_string()),
            }
            machine.borrow_mut().close();
        }
        own.sleep(200).await;
    }
}

struct Worker {
    process: Process,
    order: Order,
    machine: Rc<RefCell<Machine>>,
    shard: Shard,
    records: Vec<Record>,
}

impl Worker {
    fn new(process: Process, master: u64, order: Order) -> Self {
        let trainer = Uuid::from_u128(process.env().next_number().into());
        let machine = Rc::new(RefCell::new(Machine::new(Settings {
            job: order.round.job.clone(),
            trainer,
            name: String::new(),
            auto_commit: false,
            read_ahead_bytes: 1 << 20,
        })));
        process.spawn(link(process.clone(), master, trainer, machine.clone()));
        Self {
            process,
            order,
            machine,
            shard: Shard::default(),
            records: Vec::new(),
        }
    }

    async fn run(mut self) -> Result<(), Error> {
        let size = self.process.env().rng.up_to(6) as usize;
        let mut call = Call::new(0, size, Wait::Fill);
        loop {
            let now = self.process.world.now();
            let attempt = self.machine.borrow_mut().take(now, &mut call)?;
            let mut closes = self.process.env().rng.one_in(5);
            match attempt {
                Attempt::Batch(batch) => {
                    call = Call::new(0, size, Wait::Fill);
                    let failures = self.compute(&batch).await;
                    (self.shard).add(&mut self.machine.borrow_mut(), &batch.spans, &failures, now);
                }
                Attempt::Over if self.machine.borrow().master_pass() > Some(0) => return Ok(()),
                _ => {
                    closes &= self.machine.borrow().has_run_dry();
                    self.process.sleep(HEARTBEAT_MS).await;
                }
            }
            // A real worker may be slow to notice, as when it has calls in flight.
            closes |= self.shard.is_due(&self.machine.borrow(), 0, now) && size.is_multiple_of(2);
            if closes && !self.shard.is_empty() {
                self.close_file().await?;
            }
        }
    }

    async fn compute(&mut self, batch: &croupier_client::Batch) -> Vec<(u64, String)> {
        self.process.step("compute", 2).await;
        let time = self.process.env().rng.up_to(600);
        self.process.sleep(time).await;
        let mut failures = Vec::new();
        for (id, bytes) in batch.ids().iter().zip(batch.records()) {
            let (file, row) = str::from_utf8(bytes).unwrap().split_once(' ').unwrap();
            let record = (file.parse().unwrap(), row.parse().unwrap());
            if self.process.env().is_deadly(&record) {
                self.process.exit();
                self.process.sleep(0).await;
            } else if self.process.env().is_bad(&record) {
                failures.push((*id, "it raises".to_owned()));
            } else {
                self.process.env().computed += 1;
                self.records.push(record);
            }
        }
        failures
    }

    async fn close_file(&mut self) -> Result<(), Error> {
        let (process, round) = (&self.process, &self.order.round);
        let name = OutputName {
            round: round.number,
            id: Uuid::from_u128(process.env().next_number().into()),
        };
        let (shard, has_rows) = (
            std::mem::take(&mut self.shard),
            !process.env().rng.one_in(8),
        );
        let file = File {
            bytes: shard.note(&self.order.inputs).into(),
            records: std::mem::take(&mut self.records),
            has_rows,
        };
        process.stage(name.staged(), file).await;
        let commit = async || {
            process.step("commit", 1).await;
            self.machine.borrow_mut().ack_spans(&shard.spans());
            let heartbeat = self.machine.borrow_mut().flush();
            while !self.machine.borrow().confirms(heartbeat)? {
                process.step("hear of the commit", 2).await;
                process.sleep(HEARTBEAT_MS / 2).await;
            }
            Ok(self.machine.borrow().counts(&shard.spans()))
        };
        publish(process, round, name, has_rows, commit).await
    }
}

/// Sends heartbeats, and reads the chunks that they bring.
async fn link(process: Process, master: u64, trainer: Uuid, machine: Rc<RefCell<Machine>>) {
    loop {
        let mut request = machine.borrow_mut().heartbeat(process.world.now());
        request.hold = false;
        let (sequence, is_closing, job) = (request.sequence, request.closing, request.job.clone());
        let answer = process.send(master, &job, Command::Heartbeat(trainer, request.into()));
        let answer = answer.map(|reply| match reply {
            Reply::Heartbeat(response) => *response,
            other => panic!("{other:?}"),
        });
        if is_closing {
            return;
        }
        let delay = process.env().rng.within(1..=HEARTBEAT_MS / 2);
        process.sleep(delay).await;
        machine.borrow_mut().answered(sequence, answer);
        read_chunks(&process, &mut machine.borrow_mut());
        process.sleep(HEARTBEAT_MS - delay).await;
    }
}

/// A record's bytes are its file's name and its number there.
fn read_chunks(process: &Process, machine: &mut Machine) {
    while let Some(slot) = machine.next_read() {
        let chunk = slot.piece.chunk.as_ref().unwrap();
        let before = &process.env().inputs[&chunk.file.parse().unwrap()]
            [..chunk.offset as usize / 100]
            .to_vec();
        let first = u64::from(before.iter().sum::<u32>());
        let rows = first..first + slot.piece.chunk_records;
        let records = rows.map(|row| format!("{} {row}", chunk.file).into());
        machine.read_done(&slot, Ok(Records::List(records.collect())));
    }
}

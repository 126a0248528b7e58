//! A caller without heartbeats. It asks what `GetTask` and `FinishTask`, or `NextRecord`, would.

use bytes::Bytes;
use croupier_master::queue::{Command, Poll, Reply};
use croupier_proto::Error;
use croupier_proto::v1::{Damage, DamageKind, Lease, LeaseReport};

use super::process::{self, Process, Read, Work};
use crate::checker::{Property, Receipt, Violation};
use crate::scenario::Scenario;
use crate::stage::{Count, Stage};

const WHOLE: std::ops::Range<u64> = 0..u64::MAX;

type Records = Vec<(u64, Bytes)>;

pub struct Poller {
    /// The size of its batches. Without one, it takes whole tasks.
    batch: Option<u64>,
    /// The lease that it works on, and then the token that it echoes.
    token: u64,
    in_hand: Option<Receipt>,
    /// The sound front of a lease, until the master has cut the lease down to it.
    trimmed: Option<(u64, Records)>,
    is_leaving: bool,
}

impl Poller {
    pub fn new(stage: &mut Stage, process: &mut Process) -> Self {
        let batch = stage.dice.pick(&[None, None, Some(2), Some(9)]);
        stage.note(format_args!(
            "peer {} joins, and polls for {batch:?}",
            process.number
        ));
        process.set_dataset(stage);
        Self {
            batch,
            token: 0,
            in_hand: None,
            trimmed: None,
            is_leaving: false,
        }
    }

    pub fn come_back(&mut self, stage: &mut Stage, process: &mut Process) {
        if stage.dice.per_mille(stage.rates.whim / 3) {
            match stage.dice.within(0..=2) {
                0 => self.is_leaving = self.batch.is_some(),
                1 => process.pass = process.pass.map(|pass| pass + 1),
                _ => {
                    let time = stage.outage();
                    return process.rest(stage, time);
                }
            }
        }
        let was_working = self.in_hand.is_some();
        stage
            .checker
            .acknowledged(self.in_hand.take().unwrap_or_default());
        if self.batch.is_none() && was_working {
            let report = LeaseReport {
                id: std::mem::take(&mut self.token),
                consumed: vec![WHOLE.into()],
                ..LeaseReport::default()
            };
            return process.ask(stage, Command::Report(process.id, report));
        }
        let poll = Poll {
            name: String::new(),
            pass: process.pass.unwrap_or(0),
            finished: self.token,
            max_records: self.batch.unwrap_or(u64::MAX),
            wait: stage.dice.pick(&[100, 1000, 1000]),
            closing: self.is_leaving,
        };
        process.ask(stage, Command::Poll(process.id, poll));
    }

    pub fn errand_done(
        &mut self,
        stage: &mut Stage,
        process: &mut Process,
        answer: Result<Reply, Error>,
    ) -> Result<(), Violation> {
        match (answer, self.trimmed.take()) {
            _ if self.is_leaving => {
                stage.count(Count::Closes);
                process.exit(stage);
            }
            (Ok(Reply::Lease(lease)), _) => self.read(stage, process, &lease)?,
            (Ok(Reply::Done), Some((lease, records))) => {
                self.deliver(stage, process, lease, &records)?
            }
            (Ok(Reply::Pass(pass)), _) => {
                process.pass = Some(pass);
                process.rest(stage, 0);
            }
            (
                Ok(_) | Err(Error::NoMoreTasks(_) | Error::PassNotStarted(_) | Error::LeaseLost(_)),
                _,
            ) => {
                process.rest(stage, 0);
            }
            (Err(Error::PassFinished(_) | Error::PassStalled(_) | Error::UnknownJob(_)), _) => {
                process.set_dataset(stage);
            }
            (Err(Error::AllTasksFailed(_)), _) => {
                let command = process::retry_or_skip(stage);
                process.ask(stage, command);
            }
            (Err(error), _) => return Err(Property::Sanity.broken(format!("a poll got {error:?}"))),
        }
        Ok(())
    }

    fn read(
        &mut self,
        stage: &mut Stage,
        process: &mut Process,
        lease: &Lease,
    ) -> Result<(), Violation> {
        stage.checker.received(process.number, lease.id)?;
        // It asks again after an outage, and gets the same lease unless that has timed out.
        if let Some(left) = stage.left_of(stage.storage_down_until) {
            process.rest(stage, left);
            return Ok(());
        }
        let (mut records, mut damaged) = (Records::new(), None);
        for piece in &lease.pieces {
            let chunk = piece.chunk.as_ref().map(|chunk| process.read(stage, chunk));
            let order = piece.order();
            for slot in piece.first_slot..piece.first_slot + piece.records {
                let number = order.at(slot);
                let bytes = chunk
                    .as_ref()
                    .map(|(ids, _)| Scenario::bytes_of(ids.start + number));
                records.push((piece.first_id + number, bytes.unwrap_or_default()));
            }
            if let Some((_, read @ (Read::Damaged | Read::Unreadable))) = chunk {
                let end = records.len() as u64;
                damaged.get_or_insert((end - piece.records..end, read));
            }
        }
        let Some((mut damaged, read)) = damaged else {
            return self.deliver(stage, process, lease.id, &records);
        };
        if self.batch.is_none() && read == Read::Damaged {
            damaged = 0..records.len() as u64;
            let task = records.iter().map(|(id, _)| *id).collect();
            stage.checker.found_damaged(process.number, task);
        }
        records.truncate(damaged.start as usize);
        self.trimmed = (!records.is_empty()).then_some((lease.id, records));
        let start = lease.span.unwrap_or_default().start;
        let report = LeaseReport {
            id: lease.id,
            damaged: vec![Damage {
                span: Some((start + damaged.start..start + damaged.end).into()),
                cause: "it cannot be read".to_owned(),
                kind: match read {
                    Read::Unreadable => DamageKind::Unreadable.into(),
                    _ => DamageKind::Unspecified.into(),
                },
            }],
            keep_until: Some(start + damaged.start),
            ..LeaseReport::default()
        };
        process.ask(stage, Command::Report(process.id, report));
        Ok(())
    }

    fn deliver(
        &mut self,
        stage: &mut Stage,
        process: &mut Process,
        lease: u64,
        records: &Records,
    ) -> Result<(), Violation> {
        // It has no way to tell the master of an exception.
        if process.work_on(stage, records.iter().map(|(id, _)| *id).collect()) == Work::Raises {
            process.exit(stage);
        }
        let records = records.iter().map(|(id, bytes)| (*id, &bytes[..]));
        let pass = process.pass.unwrap_or(0);
        self.in_hand = Some(stage.checker.delivered(process.number, pass, records)?);
        self.token = lease;
        Ok(())
    }
}

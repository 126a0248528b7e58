//! A caller without heartbeats. It asks what `GetTask` and `FinishTask`, or `NextRecord`, would.

use bytes::Bytes;
use croupier_master::queue::{Command, Poll, Reply};
use croupier_proto::Error;
use croupier_proto::v1::{Damage, DamageKind, Lease, LeaseReport};

use super::process::{self, Process, Read, Work};
use crate::trainers::checker::{Property, Receipt, Violation};
use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::scenario::Scenario;

const WHOLE: std::ops::Range<u64> = 0..u64::MAX;

type Records = Vec<(u64, Bytes)>;

pub struct Poller {
    /// The size of its batches. Without one, it takes whole tasks.
    batch: Option<u64>,
    /// The lease that it works on, and then the token that it echoes.
    token: u64,
    in_hand: Option<Receipt>,
    /// The task that it is finishing.
    committed: Option<Receipt>,
    /// It has a connection for each call, as `grpcurl` has.
    reconnects: bool,
    /// The sound front of a lease, until the master has cut the lease down to it.
    trimmed: Option<(u64, Records)>,
    is_leaving: bool,
}

impl Poller {
    pub fn new(env: &mut Env, process: &mut Process) -> Self {
        let batch = env.rng.pick(&[None, None, Some(2), Some(9)]);
        env.note(format_args!(
            "peer {} joins, and polls for {batch:?}",
            process.number
        ));
        process.set_dataset(env);
        Self {
            batch,
            token: 0,
            in_hand: None,
            committed: None,
            reconnects: env.rng.one_in(3),
            trimmed: None,
            is_leaving: false,
        }
    }

    pub fn come_back(&mut self, env: &mut Env, process: &mut Process) {
        if env.rng.per_mille(env.rates.random_action / 3) {
            match env.rng.within(0..=2) {
                0 => self.is_leaving = self.batch.is_some(),
                1 => process.pass = process.pass.map(|pass| pass + 1),
                _ => {
                    let time = env.outage();
                    return process.rest(env, time);
                }
            }
        }
        let in_hand = self.in_hand.take();
        in_hand.iter().for_each(|it| env.checker.acknowledged(it));
        if self.batch.is_none() && in_hand.is_some() {
            self.committed = in_hand;
            let report = LeaseReport {
                id: std::mem::take(&mut self.token),
                consumed: vec![WHOLE.into()],
                ..LeaseReport::default()
            };
            return process.ask(env, Command::Report(process.id, report));
        }
        if self.reconnects || process.connection == 0 {
            process.connection += 1;
        }
        let poll = Poll {
            connection: process.connection,
            name: String::new(),
            pass: process.pass.unwrap_or(0),
            finished: self.token,
            max_records: self.batch.unwrap_or(u64::MAX),
            wait: env.rng.pick(&[100, 1000, 1000]),
            closing: self.is_leaving,
        };
        process.ask(env, Command::Poll(process.id, poll));
    }

    pub fn rpc_done(
        &mut self,
        env: &mut Env,
        process: &mut Process,
        answer: Result<Reply, Error>,
    ) -> Result<(), Violation> {
        if self.reconnects {
            process.disconnect(env);
        }
        if let Some(receipt) = self.committed.take() {
            (env.checker).told_whether_all_count(process.number, &[receipt], answer.is_ok())?;
        }
        match (answer, self.trimmed.take()) {
            _ if self.is_leaving => {
                env.count(Count::Closes);
                process.exit(env);
            }
            (Ok(Reply::Lease(lease)), _) => self.read(env, process, &lease)?,
            (Ok(Reply::Done), Some((lease, records))) => {
                self.deliver(env, process, lease, &records)?
            }
            (Ok(Reply::Pass(pass)), _) => {
                process.pass = Some(pass);
                process.rest(env, 0);
            }
            (
                Ok(_) | Err(Error::NoMoreTasks(_) | Error::PassNotStarted(_) | Error::LeaseLost(_)),
                _,
            ) => {
                process.rest(env, 0);
            }
            (Err(Error::PassFinished(_) | Error::PassStalled(_) | Error::UnknownJob(_)), _) => {
                process.set_dataset(env);
            }
            (Err(Error::AllTasksFailed(_)), _) => {
                let command = process::retry_or_skip(env);
                process.ask(env, command);
            }
            (Err(error), _) => return Err(Property::Sanity.broken(format!("a poll got {error:?}"))),
        }
        Ok(())
    }

    fn read(
        &mut self,
        env: &mut Env,
        process: &mut Process,
        lease: &Lease,
    ) -> Result<(), Violation> {
        env.checker.received(process.number, lease.id)?;
        // It asks again after an outage, and gets the same lease unless that has timed out.
        if let Some(left) = env.left_of(env.storage_down_until) {
            process.rest(env, left);
            return Ok(());
        }
        let (mut records, mut damaged) = (Records::new(), None);
        for piece in &lease.pieces {
            let chunk = piece.chunk.as_ref().map(|chunk| process.read(env, chunk));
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
            return self.deliver(env, process, lease.id, &records);
        };
        if self.batch.is_none() && read == Read::Damaged {
            damaged = 0..records.len() as u64;
            let task = records.iter().map(|(id, _)| *id).collect();
            env.checker.found_damaged(process.number, task);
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
        process.ask(env, Command::Report(process.id, report));
        Ok(())
    }

    fn deliver(
        &mut self,
        env: &mut Env,
        process: &mut Process,
        lease: u64,
        records: &Records,
    ) -> Result<(), Violation> {
        // It has no way to tell the master of an exception.
        if process.work_on(env, records.iter().map(|(id, _)| *id).collect()) == Work::Raises {
            process.exit(env);
        }
        let records = records.iter().map(|(id, bytes)| (*id, &bytes[..]));
        let pass = process.pass.unwrap_or(0);
        self.in_hand = Some(env.checker.delivered(process.number, pass, records)?);
        self.token = lease;
        Ok(())
    }
}

//! Stands in for the driver: brings the real dealer its commands, and polls its commits by hand.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use croupier_master::dealer::Dealer;
use croupier_master::journal::Loaded;
use croupier_master::queue::{Command, Millis, Output, Reply, Ticket};
use croupier_master::store::{StoreError, Write};
use croupier_proto::Error;
use croupier_proto::v1::Lease;

use crate::trainers::checker::{Dealt, Entry, Retry, Turn};
use crate::trainers::counts::Count;
use crate::trainers::env::Env;
use crate::trainers::events::{Event, MasterEvent, Request, Sender};
use crate::trainers::scenario::JOB;
use crate::trainers::store::Port;

type Replies = Vec<(Ticket, Result<Reply, Error>)>;

enum Finished {
    Begun(Box<Dealer>),
    Committed(Output),
}

pub enum Progress {
    Writing(Write),
    Stored(Replies),
    Ended,
}

type Work = Pin<Box<dyn Future<Output = Result<Finished, StoreError>>>>;

pub struct Term {
    pub number: u64,
    master: usize,
    /// How far its clock is ahead.
    skew: Millis,
    port: Port,
    dealer: Option<Box<Dealer>>,
    work: Option<Work>,
    inbox: Vec<Request>,
    waiting: BTreeMap<Ticket, Sender>,
    tickets: Ticket,
    /// The earliest turn on the agenda.
    alarm: Option<Millis>,
    /// Another master leads, and this one's store still says that it does.
    is_deluded: bool,
}

impl Term {
    pub fn begin(env: &Env, master: usize, number: u64, skew: Millis, loaded: Loaded) -> Self {
        let (port, settings) = (Port::default(), env.scenario.settings());
        port.0.lock().believes_it_leads = true;
        let (mut store, clock) = (port.clone(), port.clone());
        let work = async move {
            let dealer = Dealer::begin(loaded, settings, &mut store, || clock.0.lock().now).await?;
            Ok(Finished::Begun(Box::new(dealer)))
        };
        Self {
            number,
            master,
            skew,
            port,
            dealer: None,
            work: Some(Box::pin(work)),
            inbox: Vec::new(),
            waiting: BTreeMap::new(),
            tickets: 0,
            alarm: None,
            is_deluded: false,
        }
    }

    /// Another term has begun.
    pub fn outlast(&mut self, is_deluded: bool) {
        self.is_deluded = is_deluded;
        self.port.0.lock().believes_it_leads = is_deluded;
    }

    pub fn end(self, env: &mut Env) {
        let inbox = self.inbox.iter().map(|request| request.sender);
        for sender in inbox.chain(self.waiting.into_values()) {
            env.break_call(sender);
        }
    }

    pub fn receive(&mut self, env: &mut Env, request: Request) {
        self.inbox.push(request);
        if self.work.is_none() {
            self.wake_at(env, env.now);
        }
    }

    /// Takes a turn, if one is due, and describes it for the checker.
    pub fn turn(&mut self, env: &mut Env) -> Option<Turn> {
        self.alarm.take_if(|alarm| *alarm <= env.now)?;
        if self.work.is_some() {
            return None;
        }
        let commands = self.take_inbox(env);
        let heard = commands.iter().filter(|(_, job, _)| *job == JOB);
        let heard: Vec<_> = heard
            .map(|(ticket, _, command)| (*ticket, command.clone()))
            .collect();
        let (dealer, now) = (self.dealer.as_mut()?, env.now + self.skew);
        let turn = dealer.turn(now, commands);
        let replies = &turn.preview().replies;
        let reply_to = |asked| replies.iter().find(|(ticket, _)| *ticket == asked);
        let entries = heard
            .into_iter()
            .filter_map(|(ticket, command)| match reply_to(ticket) {
                Some((_, Err(Error::UnknownJob(_)))) => None,
                Some((_, Ok(Reply::Status(jobs)))) => {
                    Some(Entry::Status(Box::new(jobs[0].clone())))
                }
                Some((_, Ok(Reply::Retried { pass, records }))) => {
                    let (Command::RetryFailed(asked), Some((_, Ok(Reply::Position(position))))) =
                        (command, reply_to(ticket + 1))
                    else {
                        panic!("a retry is followed by a request for the position");
                    };
                    Some(Entry::Retry(Retry {
                        asked,
                        pass: *pass,
                        records: *records,
                        position: position.clone(),
                    }))
                }
                _ => Some(Entry::Command(command)),
            });
        let dealt = replies.iter().flat_map(|(ticket, reply)| {
            let leases = match reply {
                Ok(Reply::Heartbeat(response)) => &response.leases[..],
                Ok(Reply::Lease(lease)) => std::slice::from_ref(lease),
                _ => &[],
            };
            let waiting = &self.waiting;
            leases
                .iter()
                .map(move |lease| decode(waiting[ticket].peer, lease))
        });
        let (entries, dealt): (Vec<_>, _) = (entries.collect(), dealt.collect());
        for notice in &turn.preview().notices {
            env.note(format_args!("term {}: {notice:?}", self.number));
        }
        let described = Turn {
            at: env.now,
            view: match turn.preview().changes_nothing() {
                true => None,
                false => dealer.queue().inspect(now, JOB),
            },
            entries,
            dealt,
        };
        let mut store = self.port.clone();
        let work = async move { turn.commit(&mut store).await.map(Finished::Committed) };
        self.work = Some(Box::pin(work));
        Some(described)
    }

    pub fn go_on(&mut self, env: &Env, outcome: Option<Result<(), StoreError>>) -> Progress {
        {
            let mut exchange = self.port.0.lock();
            (exchange.now, exchange.outcome) = (env.now + self.skew, outcome);
        }
        // A write whose outcome was given twice has ended the term.
        let Some(mut work) = self.work.take() else {
            return Progress::Ended;
        };
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => {
                self.work = Some(work);
                let write = self.port.0.lock().write.take();
                Progress::Writing(write.expect("a commit waits only for writes"))
            }
            Poll::Ready(Ok(Finished::Begun(dealer))) => {
                self.dealer = Some(dealer);
                Progress::Stored(Vec::new())
            }
            Poll::Ready(Ok(Finished::Committed(output))) => Progress::Stored(output.replies),
            Poll::Ready(Err(_)) => Progress::Ended,
        }
    }

    /// Sends the replies, and sets the next turn.
    pub fn reply(&mut self, env: &mut Env, replies: Replies) {
        for (ticket, reply) in replies {
            let Some(sender) = self.waiting.remove(&ticket) else {
                continue;
            };
            if self.is_deluded {
                env.count(Count::StaleAnswers);
            }
            env.answer(sender, reply);
        }
        let due = self.dealer.as_ref().and_then(|dealer| dealer.next_turn());
        if !self.inbox.is_empty() || self.tickets == 0 {
            self.wake_at(env, env.now);
        } else if let Some(due) = due {
            self.wake_at(env, due.saturating_sub(self.skew).max(env.now));
        }
    }

    fn wake_at(&mut self, env: &mut Env, at: Millis) {
        if self.alarm.is_none_or(|alarm| at < alarm) {
            self.alarm = Some(at);
            let turn = MasterEvent::Turn(self.number);
            env.after(at - env.now, Event::Master(self.master, turn));
        }
    }

    /// Asks for the status around each command that moves the job, so the checker sees it alone.
    fn take_inbox(&mut self, env: &mut Env) -> Vec<(Ticket, &'static str, Command)> {
        // Marks the first turn as taken, even if it has no command.
        self.tickets += 1;
        let mut commands = Vec::new();
        for request in self.inbox.drain(..) {
            let Request {
                sender,
                job,
                command,
            } = request;
            match &command {
                Command::SetDataset(..) => env.note(format_args!("{sender:?} sets up {job}")),
                _ => env.note(format_args!(
                    "term {} hears {sender:?} {command:?}",
                    self.number
                )),
            }
            let moves_job = matches!(
                command,
                Command::Restore(..) | Command::SkipPass(_) | Command::RetryFailed(_)
            );
            let ticket = self.tickets + 2;
            self.tickets += 4;
            let is_retry = matches!(command, Command::RetryFailed(_));
            self.waiting.insert(ticket, sender);
            // An earlier command of this turn may have ended the pass, after which no commit counts.
            let follows = !commands.is_empty() && commits(&command);
            commands.extend((moves_job || follows).then_some((ticket - 1, job, Command::Status)));
            commands.push((ticket, job, command));
            commands.extend(is_retry.then_some((ticket + 1, job, Command::Position)));
            commands.extend(moves_job.then_some((ticket + 2, job, Command::Status)));
        }
        commands
    }
}

fn commits(command: &Command) -> bool {
    match command {
        Command::Heartbeat(_, heartbeat) => {
            (heartbeat.leases.iter()).any(|report| !report.consumed.is_empty())
        }
        Command::Poll(_, poll) => poll.finished > 0,
        Command::Report(..) => true,
        _ => false,
    }
}

fn decode(trainer: usize, lease: &Lease) -> Dealt {
    let ids = lease.pieces.iter().flat_map(|piece| {
        let (order, slots) = (
            piece.order(),
            piece.first_slot..piece.first_slot + piece.records,
        );
        slots.map(move |slot| piece.first_id + order.at(slot))
    });
    Dealt {
        trainer,
        number: lease.id,
        pass: lease.pass,
        offsets: lease.span.unwrap_or_default().into(),
        ids: ids.collect(),
    }
}

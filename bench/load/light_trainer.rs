//! A client without threads: the library's own state machine, with the same heartbeats.
//!
//! The threads of thousands of whole clients would leave the master no processor.

use std::time::Duration;

use anyhow::{Result, bail};
use croupier_client::machine::{Attempt, Call, Machine, Settings};
use croupier_client::{Error, Wait};
use croupier_proto::protocol::{Numbered, numbered};
use croupier_proto::v1::HeartbeatResponse;
use croupier_proto::v1::master_client::MasterClient;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::transport::Channel;

const SECOND: Duration = Duration::from_secs(1);

pub struct LightTrainer {
    master: MasterClient<Numbered>,
    machine: Machine,
    began: Instant,
    under_way: Option<Heartbeat>,
    /// How many heartbeats it has sent.
    pub heartbeats: u64,
    /// The time until the answer, for each heartbeat that the master could not hold.
    pub round_trips: Vec<Duration>,
}

struct Heartbeat {
    sequence: u64,
    sent_at: Instant,
    may_be_held: bool,
    answer: JoinHandle<Result<HeartbeatResponse, Error>>,
}

impl LightTrainer {
    pub async fn connect(addr: &str, job: String) -> Result<Self> {
        Ok(Self {
            master: MasterClient::new(numbered(
                Channel::from_shared(format!("http://{addr}"))?
                    .connect()
                    .await?,
            )),
            machine: Machine::new(Settings {
                job,
                trainer: uuid::Uuid::new_v4(),
                name: String::new(),
                auto_commit: true,
                read_ahead_bytes: 0,
            }),
            began: Instant::now(),
            under_way: None,
            heartbeats: 0,
            round_trips: Vec::new(),
        })
    }

    pub async fn work_until(&mut self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.keep_in_touch(end).await?;
        }
        Ok(())
    }

    pub async fn next_record(&mut self) -> Result<u64> {
        let mut call = Call::new(0, 1, Wait::Any);
        loop {
            match self.machine.take(self.now(), &mut call)? {
                Attempt::Batch(batch) => return Ok(batch.ids()[0]),
                Attempt::Over => bail!("the tasks ran out"),
                Attempt::Pending => self.keep_in_touch(Instant::now() + SECOND).await?,
            }
        }
    }

    pub async fn close(mut self) -> Result<()> {
        self.machine.come_back();
        self.machine.close();
        let heartbeat = self.machine.flush();
        while !self.machine.confirms(heartbeat)? {
            self.keep_in_touch(Instant::now() + SECOND).await?;
        }
        Ok(())
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// Sends a heartbeat if one is due. Otherwise waits until one is, for an answer, or for
    /// `deadline`.
    async fn keep_in_touch(&mut self, deadline: Instant) -> Result<()> {
        let now = self.now();
        let until = match self.machine.heartbeat_due_at(now) {
            Some(at) if at <= now => {
                self.send_heartbeat();
                return Ok(());
            }
            Some(at) => deadline.min(self.began + Duration::from_millis(at)),
            None => deadline,
        };
        let Some(heartbeat) = &mut self.under_way else {
            sleep_until(until).await;
            return Ok(());
        };
        if let Ok(answer) = timeout_at(until, &mut heartbeat.answer).await {
            self.machine.answered(heartbeat.sequence, Ok(answer??));
            if !heartbeat.may_be_held {
                self.round_trips.push(heartbeat.sent_at.elapsed());
            }
            self.under_way = None;
        }
        Ok(())
    }

    fn send_heartbeat(&mut self) {
        let (mut master, request) = (self.master.clone(), self.machine.heartbeat(self.now()));
        self.heartbeats += 1;
        self.under_way = Some(Heartbeat {
            sequence: request.sequence,
            sent_at: Instant::now(),
            may_be_held: request.hold,
            answer: tokio::spawn(async move { Ok(master.heartbeat(request).await?.into_inner()) }),
        });
    }
}

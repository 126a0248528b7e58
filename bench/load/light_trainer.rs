//! A client without threads: the library's own state machine, with the same heartbeats.
//!
//! The threads of thousands of whole clients would leave the master no processor.

use std::time::Duration;

use anyhow::{Result, bail};
use croupier_client::machine::{Call, Machine, Settings, Step};
use croupier_client::{Error, Wait};
use croupier_proto::v1::HeartbeatResponse;
use croupier_proto::v1::master_client::MasterClient;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::transport::Channel;

/// As in the library's link.
const LINGER: Duration = Duration::from_millis(2);
const SECOND: Duration = Duration::from_secs(1);

pub struct LightTrainer {
    master: MasterClient<Channel>,
    machine: Machine,
    began: Instant,
    under_way: Option<Heartbeat>,
    linger_until: Instant,
}

struct Heartbeat {
    sequence: u64,
    may_be_held: bool,
    answer: JoinHandle<Result<HeartbeatResponse, Error>>,
}

impl LightTrainer {
    pub async fn connect(addr: &str, job: String) -> Result<Self> {
        Ok(Self {
            master: MasterClient::connect(format!("http://{addr}")).await?,
            machine: Machine::new(Settings {
                job,
                trainer: uuid::Uuid::new_v4(),
                name: String::new(),
                auto_commit: true,
                read_ahead_bytes: 0,
            }),
            began: Instant::now(),
            under_way: None,
            linger_until: Instant::now(),
        })
    }

    pub async fn work_until(&mut self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.keep_in_touch(end).await?;
        }
        Ok(())
    }

    /// Returns the heartbeat that reports it.
    pub fn acknowledge(&mut self) -> u64 {
        self.machine.come_back();
        self.machine.flush()
    }

    pub async fn next_record(&mut self) -> Result<u64> {
        let mut call = Call::new(0, 1, Wait::Any);
        loop {
            match self.machine.take(self.now(), &mut call)? {
                Step::Batch(batch) => return Ok(batch.ids()[0]),
                Step::Over => bail!("the tasks ran out"),
                Step::Pending => self.keep_in_touch(Instant::now() + SECOND).await?,
            }
        }
    }

    pub async fn confirmation_of(&mut self, heartbeat: u64) -> Result<()> {
        while !self.machine.confirms(heartbeat)? {
            self.keep_in_touch(Instant::now() + SECOND).await?;
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        let heartbeat = self.acknowledge();
        self.machine.close();
        self.confirmation_of(heartbeat).await
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// Sends a heartbeat if one is due, and waits for an answer or for `deadline`.
    async fn keep_in_touch(&mut self, deadline: Instant) -> Result<()> {
        let is_urgent = self.machine.is_urgent();
        let is_due = match &self.under_way {
            Some(heartbeat) => heartbeat.may_be_held && is_urgent,
            None => is_urgent || self.linger_until <= Instant::now(),
        };
        if is_due {
            let (mut master, request) = (self.master.clone(), self.machine.heartbeat(self.now()));
            self.under_way = Some(Heartbeat {
                sequence: request.sequence,
                may_be_held: request.hold,
                answer: tokio::spawn(
                    async move { Ok(master.heartbeat(request).await?.into_inner()) },
                ),
            });
        }
        let Some(heartbeat) = &mut self.under_way else {
            sleep_until(self.linger_until.min(deadline)).await;
            return Ok(());
        };
        if let Ok(answer) = timeout_at(deadline, &mut heartbeat.answer).await {
            self.machine.answered(heartbeat.sequence, Ok(answer??));
            (self.under_way, self.linger_until) = (None, Instant::now() + LINGER);
        }
        Ok(())
    }
}

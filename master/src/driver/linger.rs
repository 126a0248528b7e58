//! Delays a commit briefly, so that heartbeats whose senders are not waiting can share it. A commit
//! costs about as much as handling a heartbeat.

use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, timeout_at};

use super::envelope::Envelope;
use crate::queue::Command;

pub(super) const LINGER: Duration = Duration::from_millis(10);

/// Adds to `batch` for up to `longest`, until it holds a command whose caller is waiting.
pub(super) async fn linger(
    inbox: &mut Receiver<Envelope>,
    batch: &mut Vec<Envelope>,
    longest: Duration,
) {
    let until = Instant::now() + longest;
    let mut seen = 0;
    while seen < batch.len() && batch[seen..].iter().all(can_wait) {
        seen = batch.len();
        let _ = timeout_at(until, inbox.recv_many(batch, inbox.max_capacity())).await;
    }
}

fn can_wait(envelope: &Envelope) -> bool {
    matches!(&envelope.command, Command::Heartbeat(_, beat) if beat.hold && beat.hold_long)
}

#[cfg(test)]
mod tests {
    use croupier_proto::v1::HeartbeatRequest;
    use tokio::sync::{mpsc, oneshot};
    use tokio::time::timeout;
    use uuid::Uuid;

    use super::*;

    fn heartbeat(hold_long: bool) -> Envelope {
        let request = HeartbeatRequest {
            hold: true,
            hold_long,
            ..Default::default()
        };
        Envelope {
            job: "job".to_owned(),
            command: Command::Heartbeat(Uuid::nil(), Box::new(request)),
            replier: oneshot::channel().0,
        }
    }

    /// The size of the batch, if the `later` heartbeats arrive one by one.
    async fn gathered(first: &[bool], later: &'static [bool], longest: Duration) -> usize {
        let (sender, mut inbox) = mpsc::channel(1);
        let mut batch: Vec<_> = first.iter().copied().map(heartbeat).collect();
        tokio::spawn(async move {
            for &hold_long in later {
                sender.send(heartbeat(hold_long)).await.ok();
            }
            sender.closed().await;
        });
        let lingering = linger(&mut inbox, &mut batch, longest);
        timeout(Duration::from_secs(60), lingering).await.unwrap();
        batch.len()
    }

    #[tokio::test]
    async fn reports_wait_for_each_other_but_never_hold_up_a_caller() {
        let hour = Duration::from_secs(3600);
        assert_eq!(gathered(&[true], &[true, true, false, true], hour).await, 4);
        assert_eq!(gathered(&[true, false], &[true], hour).await, 2);
        assert_eq!(gathered(&[], &[true], hour).await, 0);
        assert_eq!(gathered(&[true], &[], LINGER).await, 1);
    }
}

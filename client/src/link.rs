//! Keeps one heartbeat under way, whatever the caller is doing.

use std::sync::Arc;
use std::time::Duration;

use croupier_proto::Error;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse};
use tokio::time::timeout;

use crate::connection::{Search, Stub};
use crate::shared::Shared;

pub(crate) async fn run(shared: Arc<Shared>) {
    let mut search = Search::default();
    loop {
        heartbeat_due(&shared).await;
        let mut request = shared.lock().machine.heartbeat(shared.now());
        request.waits = shared.waits.status();
        let (sequence, closing) = (request.sequence, request.closing);
        // An overtaken request runs to its end in its own task. Cancelling it would reset its
        // HTTP/2 stream, and servers close a connection that resets many.
        let exchange = tokio::spawn(exchange(shared.clone(), search.clone(), request));
        let ended = tokio::select! {
            biased;
            ended = exchange => ended,
            () = heartbeat_due(&shared) => continue,
        };
        let Ok((searched, answer)) = ended else {
            return;
        };
        let is_outage = matches!(answer, Err(Error::Unavailable(_)));
        let outage = is_outage.then_some(searched);
        search = outage.clone().unwrap_or_default();
        {
            let mut state = shared.lock();
            state.outage = outage;
            state.machine.answered(sequence, answer);
        }
        if !is_outage {
            shared.wake_callers.notify_all();
            if closing {
                return;
            }
        }
    }
}

async fn exchange(
    shared: Arc<Shared>,
    mut search: Search,
    request: HeartbeatRequest,
) -> (Search, Result<HeartbeatResponse, Error>) {
    let (sequence, state) = (request.sequence, &shared);
    let send = |mut stub: Stub| async move {
        // The master refuses an overtaken heartbeat, which is no fault of the connection.
        stub.heartbeat(request).await.map_err(|status| {
            let is_overtaken = state.lock().machine.is_overtaken(sequence);
            if is_overtaken {
                Error::Interrupted("overtaken".to_owned()).into()
            } else {
                status
            }
        })
    };
    let answer = shared
        .connection
        .attempt(&mut search, shared.attempt_timeout(), send)
        .await;
    (search, answer)
}

async fn heartbeat_due(shared: &Shared) {
    loop {
        let now = shared.now();
        let due_at = shared.lock().machine.heartbeat_due_at(now);
        let woken = shared.wake_link.notified();
        match due_at {
            Some(at) if at <= now => return,
            Some(at) => drop(timeout(Duration::from_millis(at - now), woken).await),
            None => woken.await,
        }
    }
}

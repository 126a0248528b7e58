//! Keeps one heartbeat under way, whatever the caller is doing.

use std::sync::Arc;
use std::time::Duration;

use croupier_proto::Error;
use croupier_proto::v1::{HeartbeatRequest, HeartbeatResponse};
use tokio::time::timeout;

use crate::connection::{Search, Stub};
use crate::shared::Shared;

/// A busy trainer soon has news, which would only overtake a heartbeat sent at once.
const LINGER: Duration = Duration::from_millis(2);
const AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(shared: Arc<Shared>) {
    let mut search = Search::default();
    loop {
        while !shared.lock().machine.is_active() {
            shared.wake_link.notified().await;
        }
        let mut request = shared.lock().machine.heartbeat(shared.now());
        request.waits = shared.waits.status();
        let (sequence, hold, closing) = (request.sequence, request.hold, request.closing);
        // A task of its own runs to its end when overtaken. Servers distrust many resets.
        let exchange = tokio::spawn(exchange(shared.clone(), search.clone(), request));
        let answer = tokio::select! {
            biased;
            Ok((searched, answer)) = exchange => {
                search = searched;
                answer
            }
            () = urgency(&shared), if hold => continue,
            else => return,
        };
        let pause = match &answer {
            Err(Error::Unavailable(_)) => {
                shared.lock().outage = Some(search.clone());
                continue;
            }
            Err(_) => AFTER_REFUSAL,
            Ok(_) => LINGER,
        };
        search = Search::default();
        {
            let mut state = shared.lock();
            state.outage = None;
            state.machine.answered(sequence, answer);
        }
        shared.wake_callers.notify_all();
        if closing {
            return;
        }
        timeout(pause, urgency(&shared)).await.ok();
    }
}

async fn exchange(
    shared: Arc<Shared>,
    mut search: Search,
    request: HeartbeatRequest,
) -> (Search, Result<HeartbeatResponse, Error>) {
    let (sequence, state) = (request.sequence, &shared);
    let send = |mut stub: Stub| async move {
        // The master turns away what was overtaken, which must not count against the connection.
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
        .attempt(&mut search, shared.patience(), send)
        .await;
    (search, answer)
}

async fn urgency(shared: &Shared) {
    while !shared.lock().machine.is_urgent() {
        shared.wake_link.notified().await;
    }
}

//! An etcd lease, renewed in the background, and how long it is sure to hold.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use etcd_client::{Client, Txn, TxnResponse};
use parking_lot::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::cluster::{Cluster, Fault, deposed};
use crate::store::StoreError;

const RENEWALS_PER_TTL: u32 = 5;
/// The share of the TTL that is relied on. The rest allows for clocks that run at unlike rates.
const TRUSTED_SHARE: f64 = 0.95;
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(100);
const LONGEST_RELEASE: Duration = Duration::from_secs(3);

/// An etcd lease, unrelated to a trainer's. Dropping it revokes it in the background.
pub(super) struct Lease {
    pub(super) id: i64,
    keeper: Arc<Keeper>,
    task: JoinHandle<()>,
}

struct Keeper {
    cluster: Arc<Cluster>,
    id: i64,
    ttl: Duration,
    /// When the lease may expire. Counted from the sending of a renewal, so it errs on the early
    /// side.
    holds_until: Mutex<Instant>,
    leader_key: OnceLock<String>,
    ended: CancellationToken,
    /// Why the lease ended, if the keeper ended it.
    cause: OnceLock<String>,
}

impl Lease {
    pub(super) async fn grant(cluster: &Arc<Cluster>, seconds: i64) -> Result<Lease, StoreError> {
        let grant = |mut client: Client| async move {
            Ok((Instant::now(), client.lease_grant(seconds, None).await?))
        };
        let (sent_at, granted) = cluster.retry(grant).await?;
        if granted.ttl() != seconds {
            tracing::warn!("etcd raised --lease-ttl to {}s", granted.ttl());
        }
        let ttl = Duration::from_secs(granted.ttl().clamp(1, u32::MAX.into()) as u64);
        let keeper = Arc::new(Keeper {
            cluster: cluster.clone(),
            id: granted.id(),
            ttl,
            holds_until: Mutex::new(sent_at + ttl.mul_f64(TRUSTED_SHARE)),
            leader_key: OnceLock::new(),
            ended: CancellationToken::new(),
            cause: OnceLock::new(),
        });
        Ok(Lease {
            id: granted.id(),
            task: tokio::spawn(keeper.clone().run()),
            keeper,
        })
    }

    /// From now on a renewal counts only while `leader_key` is under this lease. So an idle leader
    /// notices a deleted key, and a member that has lost its quorum cannot prolong a term.
    pub(super) fn end_without(&self, leader_key: String) {
        let _ = self.keeper.leader_key.set(leader_key);
    }

    pub(super) fn holds(&self) -> bool {
        !self.keeper.ended.is_cancelled() && Instant::now() < *self.keeper.holds_until.lock()
    }

    pub(super) fn ended(&self) -> &CancellationToken {
        &self.keeper.ended
    }

    /// Repeats a transaction until etcd answers or the lease ends.
    pub(super) async fn transact(&self, txn: Txn) -> Result<TxnResponse, StoreError> {
        self.call(|mut client| {
            let txn = txn.clone();
            async move { client.txn(txn).await }
        })
        .await
    }

    /// Repeats a call until etcd answers or the lease ends.
    pub(super) async fn call<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let keeper = &self.keeper;
        let answer = keeper.ended.run_until_cancelled(keeper.cluster.retry(call));
        answer.await.unwrap_or_else(|| {
            let cause = keeper.cause.get().cloned();
            Err(cause.map_or_else(deposed, StoreError::TermEnded))
        })
    }

    /// Ends the lease and waits a little for etcd to revoke it, which deletes its keys.
    pub(super) async fn release(mut self) {
        self.keeper.ended.cancel();
        let _ = tokio::time::timeout(LONGEST_RELEASE, &mut self.task).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.keeper.ended.cancel();
    }
}

impl Keeper {
    async fn run(self: Arc<Self>) {
        if let Some(cause) = self.ended.run_until_cancelled(self.keep()).await {
            tracing::warn!("{cause}");
            let _ = self.cause.set(cause);
            self.ended.cancel();
        }
        // Keep trying to revoke: a restarted etcd gives every lease its whole TTL again, which
        // would delay the next leader.
        let id = self.id;
        let revoke = |mut client: Client| async move { client.lease_revoke(id).await };
        let _ = self.cluster.retry(revoke).await;
    }

    /// Renews the lease until that fails, and returns why. When a renewal is late, the next is sent
    /// on a new connection while the first stays open. So neither a frozen member nor a slow one
    /// ends the term.
    async fn keep(self: &Arc<Self>) -> String {
        let interval = self.ttl / RENEWALS_PER_TTL;
        let mut renewals = JoinSet::new();
        let mut next_at = Instant::now() + interval;
        let mut unanswered_turn = None;
        loop {
            let holds_until = *self.holds_until.lock();
            tokio::select! {
                biased;
                () = sleep_until(holds_until) => break,
                Some(Ok(renewal)) = renewals.join_next() => match renewal {
                    Ok(sent_at) if self.extend_from(sent_at) => unanswered_turn = None,
                    Ok(_) => break,
                    Err(Fault::LeaseGone) => return deposed().to_string(),
                    Err(Fault::Fatal(advice)) => return advice,
                    Err(_) => next_at = next_at.min(Instant::now() + PAUSE_AFTER_FAULT),
                },
                () = sleep_until(next_at) => {
                    let mut wait = interval;
                    if let Some(turn) = unanswered_turn {
                        self.cluster.move_on(turn);
                        // A balancer may pick the frozen member again, so tries come faster.
                        wait /= 2;
                    }
                    let turn = self.cluster.turn();
                    unanswered_turn = Some(turn);
                    renewals.spawn(self.clone().renew(turn));
                    next_at = Instant::now() + wait;
                }
            }
        }
        format!("the etcd lease could not be renewed within {:?}", self.ttl)
    }

    /// Extends the lease after a renewal. An expired lease stays expired, because another master
    /// may have taken over.
    fn extend_from(&self, sent_at: Instant) -> bool {
        let mut holds_until = self.holds_until.lock();
        let still_holds = Instant::now() < *holds_until;
        if still_holds {
            *holds_until = (*holds_until).max(sent_at + self.ttl.mul_f64(TRUSTED_SHARE));
        }
        still_holds
    }

    /// Returns when the renewal was sent.
    async fn renew(self: Arc<Self>, turn: usize) -> Result<Instant, Fault> {
        let renew = async |mut client: Client| {
            let sent_at = Instant::now();
            // Opening the stream renews once, and fails if etcd answers with no time to live.
            client.lease_keep_alive(self.id).await?;
            let Some(key) = self.leader_key.get() else {
                return Ok(Some(sent_at));
            };
            let leader = client.get(key.as_str(), None).await?;
            let is_ours = leader.kvs().iter().any(|key| key.lease() == self.id);
            Ok(is_ours.then_some(sent_at))
        };
        let sent_at = self.cluster.attempt(turn, self.ttl, renew).await?;
        sent_at.ok_or(Fault::LeaseGone)
    }
}

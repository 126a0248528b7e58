//! Waiting for the leader's key to go, and claiming it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Client, Compare, CompareOp, KeyValue, PutOptions, Txn, TxnOp, WatchStream};
use tokio::sync::watch;

use super::cluster::Cluster;
use super::keys::Keys;
use super::lease::Lease;
use super::options::EtcdOptions;
use super::term::{Term, key_read_by, sequence_value};
use crate::store::{Backend, Stalls, Store, StoreError};

/// A watch may lag without bound, so a standby also reads the key this often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// One master's place among those that share an etcd prefix.
pub struct Etcd {
    cluster: Arc<Cluster>,
    keys: Keys,
    lease_seconds: i64,
    advertise: String,
}

impl Etcd {
    /// Checks the options and reads the TLS files. [`Backend::lead`] makes the first connection.
    pub fn new(options: EtcdOptions) -> Result<Etcd, StoreError> {
        let ttl = options.lease_ttl;
        if ttl.is_zero() || ttl.subsec_nanos() != 0 || ttl > LONGEST_LEASE {
            return Err(StoreError::Fatal(format!(
                "--lease-ttl is {ttl:?}, but must be whole seconds from 1s to 1h, such as 5s"
            )));
        }
        Ok(Etcd {
            keys: Keys::under(&options.prefix)?,
            cluster: Arc::new(Cluster::new(&options)?),
            lease_seconds: ttl.as_secs() as i64,
            advertise: options.advertise,
        })
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn lead(
        &mut self,
        leader: &watch::Sender<Option<String>>,
    ) -> Result<Box<dyn Store>, StoreError> {
        Ok(Box::new(self.campaign(leader).await?))
    }

    fn stalls(&self) -> Stalls {
        self.cluster.stalls.clone()
    }
}

impl Etcd {
    async fn campaign(&self, hint: &watch::Sender<Option<String>>) -> Result<Term, StoreError> {
        let publish = |address: Option<String>| {
            hint.send_if_modified(|known| std::mem::replace(known, address) != *known);
        };
        publish(None);
        let mut logged = None;
        loop {
            let mut look = pin!(self.cluster.retry(|client| self.look(client)));
            let lease = Duration::from_secs(self.lease_seconds as u64);
            let (leader, mut changes) = match tokio::time::timeout(lease, &mut look).await {
                Ok(seen) => seen?,
                // etcd is not answering, so the last known leader may be gone. Forget it, since the
                // readiness probe relies on the hint.
                Err(_) => {
                    publish(None);
                    look.await?
                }
            };
            if let Some(leader) = leader {
                // If the key holds this master's own address, it is left over from an earlier term.
                let address = String::from_utf8_lossy(leader.value()).into_owned();
                let other = Some(address).filter(|address| *address != self.advertise);
                if let Some(leader) = other.as_ref().filter(|_| other != logged) {
                    tracing::info!(leader, "this master stands by");
                    logged.clone_from(&other);
                }
                publish(other);
                wait_for_change(&mut changes).await;
                continue;
            }
            publish(None);
            match self.claim().await {
                Ok(Some(term)) => return Ok(term),
                Ok(None) | Err(StoreError::TermEnded(_)) => {}
                Err(fatal) => return Err(fatal),
            }
        }
    }

    /// Starts a watch on the leader's key, and then reads the key. In that order no change is
    /// missed, and no old revision is needed.
    async fn look(
        &self,
        mut client: Client,
    ) -> Result<(Option<KeyValue>, WatchStream), etcd_client::Error> {
        let key = self.keys.leader.as_str();
        let mut changes = client.watch(key, None).await?;
        let _created = changes.message().await?;
        Ok((client.get(key, None).await?.take_kvs().pop(), changes))
    }

    /// Returns `None` if another master was quicker.
    async fn claim(&self) -> Result<Option<Term>, StoreError> {
        let keys = &self.keys;
        let lease = Lease::grant(&self.cluster, self.lease_seconds).await?;
        let leased = || Some(PutOptions::new().with_lease(lease.id));
        let claim = Txn::new()
            .when([Compare::create_revision(&*keys.leader, CompareOp::Equal, 0)])
            .and_then([
                TxnOp::put(&*keys.leader, &*self.advertise, leased()),
                TxnOp::put(&*keys.sequence, sequence_value(lease.id, 0), leased()),
                TxnOp::get(&*keys.leader, None),
            ])
            .or_else([TxnOp::get(&*keys.leader, None)]);
        let answer = lease.transact(claim).await?;
        // Check the key's lease, not the transaction's outcome: an earlier try may have won, and
        // its answer been lost.
        let Some(won) = key_read_by(&answer).filter(|leader| leader.lease() == lease.id) else {
            return Ok(None);
        };
        lease.end_without(keys.leader.clone());
        Ok(Some(Term::new(lease, keys.clone(), won.create_revision())))
    }
}

async fn wait_for_change(changes: &mut WatchStream) {
    let change = async {
        if !matches!(changes.message().await, Ok(Some(change)) if !change.events().is_empty()) {
            // A watch that keeps breaking must not make a busy loop.
            tokio::time::sleep(POLL_INTERVAL / 10).await;
        }
    };
    let _ = tokio::time::timeout(POLL_INTERVAL, change).await;
}

//! One term of leadership: reads and writes that etcd accepts from the leader alone.

use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use etcd_client::{
    Client, Compare, CompareOp, DeleteOptions, GetOptions, KeyValue, PutOptions, Txn, TxnOp,
    TxnOpResponse, TxnResponse,
};
use tokio_util::sync::CancellationToken;

use super::cluster::deposed;
use super::keys::Keys;
use super::lease::Lease;
use crate::store::{Contents, MAX_WRITE_BYTES, Op, Store, StoreError, Write};

/// etcd limits a page by its keys, not its bytes, and large values can follow small ones. So a page
/// has only as many keys as can be decoded whatever they hold.
const MOST_PAGE_KEYS: i64 = 64;
const MOST_PAGE_BYTES: usize = (MOST_PAGE_KEYS as usize + 1) * MAX_WRITE_BYTES;
/// Pages shrink to about this size, to come well within their deadline. One that fails is asked
/// for again in smaller form, and the following ones grow back.
const USUAL_PAGE_BYTES: usize = 4 << 20;
const FIRST_PAGE_KEYS: i64 = 32;

pub(super) struct Term {
    lease: Lease,
    keys: Keys,
    /// The revision that created the leader's key. No other term has the same.
    elected_at: i64,
    writes: u64,
}

pub(super) fn sequence_value(lease: i64, writes: u64) -> String {
    format!("{lease:x}:{writes}")
}

impl Term {
    pub(super) fn new(lease: Lease, keys: Keys, elected_at: i64) -> Term {
        Term {
            lease,
            keys,
            elected_at,
            writes: 0,
        }
    }

    fn fence(&self) -> Compare {
        Compare::create_revision(&*self.keys.leader, CompareOp::Equal, self.elected_at)
    }

    fn operation(&self, op: Op) -> TxnOp {
        let state = &self.keys.state;
        match op {
            Op::Put(key, value) => TxnOp::put(format!("{state}{key}"), value, None),
            Op::DeletePrefix(prefix) => {
                let options = DeleteOptions::new().with_prefix();
                TxnOp::delete(format!("{state}{prefix}"), Some(options))
            }
        }
    }
}

#[async_trait]
impl Store for Term {
    /// Reads the state in pages. Each read checks that this master leads, and only the leader
    /// writes, so the pages are consistent. A pinned revision would do too, but a compaction could
    /// remove it.
    async fn load(&mut self) -> Result<Contents, StoreError> {
        let state = &self.keys.state;
        // The end of the prefix's key range: '0' is the byte after '/'.
        let end = format!("{}0", state.trim_end_matches('/'));
        let mut from = state.clone().into_bytes();
        let page_keys = AtomicI64::new(FIRST_PAGE_KEYS);
        let mut contents = Contents::new();
        loop {
            let read_page = |client: Client| {
                let limit = page_keys.load(Ordering::Relaxed);
                page_keys.store((limit / 4).max(1), Ordering::Relaxed);
                let range = GetOptions::new().with_range(&*end).with_limit(limit);
                let read = Txn::new()
                    .when([self.fence()])
                    .and_then([TxnOp::get(&*from, Some(range))]);
                let mut kv = client
                    .kv_client()
                    .max_decoding_message_size(MOST_PAGE_BYTES);
                async move { Ok((limit, kv.txn(read).await?)) }
            };
            let (limit, answer) = self.lease.call(read_page).await?;
            let Some(TxnOpResponse::Get(mut page)) = answer.op_responses().pop() else {
                self.lease.ended().cancel();
                return Err(deposed());
            };
            let mut page_bytes = 0;
            for entry in page.take_kvs() {
                let (key, value) = entry.into_key_value();
                page_bytes += value.len();
                let name = String::from_utf8_lossy(key.get(state.len()..).unwrap_or_default());
                contents.insert(name.into_owned(), value);
                from = key;
                from.push(0);
            }
            if !page.more() {
                return Ok(contents);
            }
            let fitting = limit * USUAL_PAGE_BYTES as i64 / page_bytes.max(1) as i64;
            let next = fitting.clamp(1, MOST_PAGE_KEYS.min(limit * 4));
            page_keys.store(next, Ordering::Relaxed);
        }
    }

    /// Writes exactly once, although a try that got no answer may commit at any later time. Every
    /// try expects the same sequence value and replaces it, so only one can commit.
    ///
    /// ```text
    /// try 1  if the sequence is 7, write, and set it to 8   commits, but the answer is lost
    /// try 2  if the sequence is 7, write, and set it to 8   finds 8, so the write is done
    /// ```
    async fn write(&mut self, write: Write) -> Result<(), StoreError> {
        // If this write fails or is dropped, end the term: only a reload shows whether it was made.
        let in_doubt = self.lease.ended().clone().drop_guard();
        if write.is_empty() {
            // An empty transaction could be answered from a member's stale copy. A read prevents
            // that, and adds no revision.
            let read = TxnOp::get(&*self.keys.leader, None);
            let check = Txn::new().when([self.fence()]).and_then([read]);
            if !self.lease.transact(check).await?.succeeded() {
                return Err(deposed());
            }
            in_doubt.disarm();
            return Ok(());
        }
        let sequence = self.keys.sequence.as_str();
        let before = sequence_value(self.lease.id, self.writes);
        let after = sequence_value(self.lease.id, self.writes + 1);
        let leased = PutOptions::new().with_lease(self.lease.id);
        let mut operations: Vec<_> = write.into_iter().map(|op| self.operation(op)).collect();
        operations.push(TxnOp::put(sequence, &*after, Some(leased)));
        let is_next = Compare::value(sequence, CompareOp::Equal, before);
        let txn = Txn::new()
            .when([self.fence(), is_next])
            .and_then(operations)
            .or_else([TxnOp::get(sequence, None)]);

        let answer = self.lease.transact(txn).await?;
        let has_committed = answer.succeeded()
            || key_read_by(&answer).is_some_and(|found| found.value() == after.as_bytes());
        if !has_committed {
            return Err(deposed());
        }
        self.writes += 1;
        in_doubt.disarm();
        Ok(())
    }

    fn is_leading(&self) -> bool {
        self.lease.holds()
    }

    fn ended(&self) -> CancellationToken {
        self.lease.ended().clone()
    }

    async fn resign(self: Box<Self>) {
        self.lease.release().await;
    }
}

/// What the last operation of a transaction read, if that key exists.
pub(super) fn key_read_by(answer: &TxnResponse) -> Option<KeyValue> {
    match answer.op_responses().pop()? {
        TxnOpResponse::Get(mut read) => read.take_kvs().pop(),
        _ => None,
    }
}

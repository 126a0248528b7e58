//! Calls for a caller that works through many batches before it commits them together. Records are
//! named by lease and offset, since one that was dealt again can be in hand twice.

use std::ops::Range;

use croupier_proto::limits;
use croupier_proto::text::shorten;
use croupier_records::without_secrets;

use super::Machine;
use super::lease::HeldLease;

/// A lease's id, and some of its offsets.
pub type LeaseSpan = (u64, Range<u64>);

impl Machine {
    /// Tells the master that the work on these records is over, without committing them.
    pub fn mark_processed(&mut self, spans: &[LeaseSpan]) {
        for (id, offsets) in spans {
            let Some(lease) = self.leases.find(*id) else {
                continue;
            };
            self.link.records_consumed();
            // The master may be withholding more suspect records until this lease is processed.
            if lease.mark_processed(offsets.clone()) {
                self.link.lease_finished();
            }
        }
    }

    /// Reports one delivered record as failed.
    pub fn give_up_at(&mut self, lease: u64, offset: u64, cause: &str) {
        let cause = shorten(&without_secrets(cause), limits::CAUSE_BYTES);
        let give_up = |lease: &mut HeldLease| lease.give_up(offset..offset + 1, &cause);
        self.leases.acknowledge(lease, &mut self.link, give_up);
    }

    /// Acknowledges these records.
    pub fn ack_spans(&mut self, spans: &[LeaseSpan]) {
        for (id, offsets) in spans {
            let ack = |lease: &mut HeldLease| lease.ack(offsets.clone());
            self.leases.acknowledge(*id, &mut self.link, ack);
        }
    }

    /// Whether this trainer's commit is the first for all these records. The answer is final once
    /// the master has confirmed a heartbeat made after they were acknowledged.
    pub fn counts(&self, spans: &[LeaseSpan]) -> bool {
        (spans.iter()).all(|(id, offsets)| self.uncounted.counts(*id, offsets))
    }

    /// Whether the master has taken back records that are delivered and can still be committed.
    pub fn has_lost_open_records(&self) -> bool {
        self.leases.iter().any(|it| it.is_lost && it.is_open())
    }
}

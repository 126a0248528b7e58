//! The passes that ended with failed records. The caller is told of each once.

use std::collections::VecDeque;

use croupier_proto::limits;
use croupier_proto::v1::Ledger;

use super::Machine;

#[derive(Debug, Default)]
pub(super) struct FailedPasses {
    pub recent: VecDeque<Ledger>,
    /// The ledgers that the caller has yet to be told of.
    pub unreported: VecDeque<Ledger>,
}

impl Machine {
    /// Records the ledger of an ended pass, for when no heartbeat's answer has brought it.
    pub fn learn_of(&mut self, ledger: Ledger) {
        if ledger.failed > 0 {
            self.failed_passes.insert(ledger);
        }
    }
}

impl FailedPasses {
    pub fn insert(&mut self, ledger: Ledger) {
        if self.recent.contains(&ledger) {
            return;
        }
        for ledgers in [&mut self.recent, &mut self.unreported] {
            if ledgers.len() == limits::LEDGERS {
                ledgers.pop_front();
            }
            ledgers.push_back(ledger.clone());
        }
    }
}

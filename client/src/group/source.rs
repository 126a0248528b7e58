//! Where a source of a mix stands. A later report absorbs an earlier one, so a backlog is bounded.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use croupier_plan::Lanes;
use croupier_proto::{Position, limits};

use super::progress::Failures;

/// How many of the passes between two reports get a ledger. Each costs two calls, and a tiny
/// source can finish passes faster than a master stores them.
pub(super) const PASSES_BETWEEN: u64 = 16;

#[derive(Debug)]
pub(super) struct SourceReport {
    pub start: Arc<Position>,
    pub lanes: Arc<Lanes>,
    pub cursor: u64,
    /// By pass.
    pub failed: BTreeMap<u64, Failures>,
}

impl SourceReport {
    pub fn add_failure(&mut self, pass: u64, offsets: Range<u64>, cause: String) {
        let failures = self.failed.entry(pass).or_default();
        if failures.len() < limits::RANGES {
            failures.push((offsets, cause));
        }
        // The oldest may be the pass that the job is in, and the newest is the source's own.
        if self.failed.len() as u64 > PASSES_BETWEEN + 2
            && let Some(&second) = self.failed.keys().nth(1)
        {
            self.failed.remove(&second);
        }
    }

    /// This report, with the failures of one that it replaces.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        if let Some(earlier) = earlier {
            for (pass, failures) in std::mem::replace(&mut self.failed, earlier.failed) {
                for (offsets, cause) in failures {
                    self.add_failure(pass, offsets, cause);
                }
            }
        }
        self
    }
}

#[test]
fn a_backlog_keeps_the_failures_of_its_first_pass_and_its_last_ones() {
    let lanes = Arc::new(Lanes::new(&Default::default(), 1));
    let backlog = (0..1000).fold(None, |earlier, pass| {
        let report = SourceReport {
            start: Position::new(&Default::default(), pass).into(),
            lanes: lanes.clone(),
            cursor: 0,
            failed: [(pass, vec![(0..1, "damaged".to_owned())])].into(),
        };
        Some(report.after(earlier))
    });
    let passes: Vec<_> = backlog.unwrap().failed.into_keys().collect();
    let last = 999 - PASSES_BETWEEN..1000;
    assert_eq!(passes, [0].into_iter().chain(last).collect::<Vec<_>>());
}

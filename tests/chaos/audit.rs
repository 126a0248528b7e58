//! Holds what trainers got against the faults that they suffered and the master's ledgers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use croupier_client::{JobStatus, Ledger};

use super::readers::RECORDS;
use crate::cluster::tally::{Tally, TrainerNumber};

#[derive(Default)]
pub struct Audit {
    pub pass: u64,
    /// The master keeps only recent ones, so they are collected on the way.
    ledgers: BTreeMap<u64, Ledger>,
    /// The passes in which a trainer was killed, frozen or cut off.
    troubled: BTreeSet<(u64, TrainerNumber)>,
}

impl Audit {
    pub fn observe(&mut self, status: JobStatus) {
        assert!(
            status.pass >= self.pass,
            "the pass went back from {} to {}",
            self.pass,
            status.pass
        );
        self.pass = status.pass;
        assert_eq!(status.todo + status.pending + status.done, RECORDS);
        for ledger in status.ledgers {
            let known = self.ledgers.entry(ledger.pass).or_insert(ledger.clone());
            assert_eq!(*known, ledger, "a finished pass's ledger changed");
        }
    }

    pub fn excuse(&mut self, trainer: TrainerNumber, passes: RangeInclusive<u64>) {
        self.troubled.extend(passes.map(|pass| (pass, trainer)));
    }

    /// Checks every finished pass, and sums them up.
    pub fn verdict(&self, tally: &Tally) -> String {
        let (mut all_repeats, mut redealt) = (0, 0);
        for pass in 0..self.pass {
            let ledger = &self.ledgers[&pass];
            let repeats = tally
                .repeats(pass, |trainer| self.troubled.contains(&(pass, trainer)))
                .unwrap();
            assert_eq!(
                (ledger.done, ledger.failed, ledger.skipped),
                (RECORDS, 0, 0),
                "{ledger:?}"
            );
            assert!(
                ledger.redealt == 0 || self.troubled.iter().any(|(of, _)| *of == pass),
                "no trainer had a fault, but {ledger:?}"
            );
            all_repeats += repeats;
            redealt += ledger.redealt;
        }
        let (passes, records) = (self.pass, self.pass * RECORDS);
        format!(
            "{records} records in {passes} passes: none lost, {all_repeats} repeated after a trainer's fault, \
             and the ledgers say {redealt}"
        )
    }
}

#[test]
fn a_lost_record_and_an_unexplained_repeat_are_caught() {
    let mut tally = Tally::new(2);
    tally.add(7, 0, 0);
    assert_eq!(
        tally.repeats(0, |_| true),
        Err("record 1 of pass 0 was lost".into())
    );
    tally.add(7, 0, 1);
    tally.add(8, 0, 1);
    assert_eq!(tally.repeats(0, |trainer| trainer == 7), Ok(1));
    assert!(tally.repeats(0, |trainer| trainer == 9).is_err());
    assert!(tally.repeats(1, |_| true).is_err());
}

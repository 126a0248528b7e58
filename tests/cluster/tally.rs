//! Who got which record in which pass. It judges by that alone, and shares no code with the queue.

use std::collections::BTreeMap;

/// A trainer's number. One that is started again gets a new one.
pub type TrainerNumber = usize;

pub struct Tally {
    records: u64,
    deliveries: u64,
    /// For each pass and record id, the trainers that got it.
    passes: BTreeMap<u64, Vec<Vec<TrainerNumber>>>,
}

impl Tally {
    pub fn new(records: u64) -> Tally {
        Tally {
            records,
            deliveries: 0,
            passes: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, trainer: TrainerNumber, pass: u64, id: u64) {
        let records = self.records as usize;
        self.passes
            .entry(pass)
            .or_insert_with(|| vec![Vec::new(); records])[id as usize]
            .push(trainer);
        self.deliveries += 1;
    }

    pub fn deliveries(&self) -> u64 {
        self.deliveries
    }

    pub fn newest_pass(&self) -> u64 {
        self.passes.keys().next_back().copied().unwrap_or(0)
    }

    /// Counts the repeats in a pass. It is an error if a record is missing, or if it went to
    /// more than one trainer beyond those that `may_have_lost_leases`.
    pub fn repeats(
        &self,
        pass: u64,
        may_have_lost_leases: impl Fn(TrainerNumber) -> bool,
    ) -> Result<u64, String> {
        let records = self
            .passes
            .get(&pass)
            .ok_or(format!("nobody read pass {pass}"))?;
        let mut repeats = 0;
        for (id, trainers) in records.iter().enumerate() {
            if trainers.is_empty() {
                return Err(format!("record {id} of pass {pass} was lost"));
            }
            if trainers
                .iter()
                .filter(|&&trainer| !may_have_lost_leases(trainer))
                .count()
                > 1
            {
                return Err(format!(
                    "record {id} of pass {pass} went to trainers {trainers:?}"
                ));
            }
            repeats += trainers.len() as u64 - 1;
        }
        Ok(repeats)
    }

    /// Each record came exactly once in each of these passes, and there were no others.
    #[track_caller]
    pub fn assert_exact(&self, passes: u64) {
        for pass in 0..passes {
            assert_eq!(self.repeats(pass, |_| false), Ok(0));
        }
        assert_eq!(self.deliveries, passes * self.records);
    }
}

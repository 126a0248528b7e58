//! Where one source's records come from.

use std::ops::Range;
use std::sync::Arc;

use croupier_client::read_ahead::ReaderThreads;
use croupier_plan::{Loss, LossKind, PassOrder, Plan};
use croupier_proto::Error;

use super::SourceRecords;
use crate::stream::RecordStream;

pub(super) enum Origin {
    /// A stream from files, which was told at its start of all the records that will be taken.
    Files(Box<RecordStream>),
    /// A map-style data set, and the order of its latest pass.
    Numbers(Arc<Plan>, Option<(u64, PassOrder)>),
}

pub(super) struct Supply {
    origin: Origin,
    /// Sorted ids.
    excluded: Vec<u64>,
}

impl Supply {
    pub fn new(origin: Origin, excluded: Vec<u64>) -> Self {
        Self { origin, excluded }
    }

    pub fn threads(&self) -> Option<Arc<ReaderThreads>> {
        match &self.origin {
            Origin::Files(stream) => Some(stream.threads()),
            Origin::Numbers(..) => None,
        }
    }

    /// Gives `part` the records of its keys, which lie at `offsets` of `pass`. Those that are
    /// excluded or cannot be read move to `absent`.
    pub fn fill(
        &mut self,
        part: &mut SourceRecords,
        pass: u64,
        offsets: impl Iterator<Item = Range<u64>>,
        absent: &mut Vec<Loss>,
    ) -> Result<(), Error> {
        let mut unread = Vec::new();
        match &mut self.origin {
            Origin::Numbers(plan, latest) => {
                latest.take_if(|(number, _)| *number != pass);
                let (_, order) =
                    latest.get_or_insert_with(|| (pass, PassOrder::new(plan.clone(), pass)));
                offsets.for_each(|offsets| order.push_ids(offsets, &mut part.ids));
            }
            Origin::Files(stream) => {
                let fetched = stream.take(part.keys.len())?;
                (part.ids, part.records) = (fetched.ids, Some(fetched.records));
                (part.charge, unread) = (fetched.charge, fetched.unread);
            }
        }
        if self.excluded.is_empty() && unread.is_empty() {
            return Ok(());
        }
        let is_wanted = |id: &u64| self.excluded.binary_search(id).is_err();
        let mut is_kept: Vec<_> = part.ids.iter().map(is_wanted).collect();
        let excluded = part
            .keys
            .iter()
            .zip(&is_kept)
            .filter(|(_, is_kept)| !**is_kept);
        let mut lose = |kind, cause, turns: Vec<u64>| {
            absent.extend((!turns.is_empty()).then_some(Loss { kind, cause, turns }));
        };
        lose(
            LossKind::Dropped,
            String::new(),
            excluded.map(|(key, _)| *key).collect(),
        );
        // An excluded record never counts as unread, so a user can exclude a damaged chunk.
        for lost in unread.into_iter().rev() {
            let missed = lost.rows.filter(|at| std::mem::take(&mut is_kept[*at]));
            let kind = lost.unopened.map_or(LossKind::Damaged, LossKind::Unopened);
            lose(kind, lost.cause, missed.map(|at| part.keys[at]).collect());
        }
        keep_marked(&mut part.keys, &is_kept);
        keep_marked(&mut part.ids, &is_kept);
        (part.records.iter_mut()).for_each(|records| keep_marked(records, &is_kept));
        Ok(())
    }
}

fn keep_marked<T>(items: &mut Vec<T>, is_kept: &[bool]) {
    let mut is_kept = is_kept.iter();
    items.retain(|_| is_kept.next() == Some(&true));
}

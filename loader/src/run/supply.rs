//! Where one source's records come from.

use std::ops::Range;
use std::sync::Arc;

use croupier_client::read_ahead::ReaderThreads;
use croupier_plan::{Loss, LossKind, PassOrder, Plan};
use croupier_proto::Error;

use super::Part;
use crate::stream::RecordStream;

pub(super) enum Supply {
    /// It was told beforehand all that will be taken.
    Files(Box<RecordStream>),
    /// A map-style data set, and the order of its latest pass.
    Numbers(Arc<Plan>, Option<(u64, PassOrder)>),
}

impl Supply {
    pub fn threads(&self) -> Option<Arc<ReaderThreads>> {
        match self {
            Self::Files(stream) => Some(stream.threads()),
            Self::Numbers(..) => None,
        }
    }

    /// Gives `part` the records of its keys, which lie at `offsets` of `pass`. Those that cannot be
    /// read move to `unread`.
    pub fn fill(
        &mut self,
        part: &mut Part,
        pass: u64,
        offsets: impl Iterator<Item = Range<u64>>,
        unread: &mut Vec<Loss>,
    ) -> Result<(), Error> {
        let stream = match self {
            Self::Files(stream) => stream,
            Self::Numbers(plan, latest) => {
                latest.take_if(|(number, _)| *number != pass);
                let (_, order) =
                    latest.get_or_insert_with(|| (pass, PassOrder::new(plan.clone(), pass)));
                offsets.for_each(|offsets| order.push_ids(offsets, &mut part.ids));
                return Ok(());
            }
        };
        let mut fetched = stream.take(part.keys.len())?;
        for lost in fetched.unread.into_iter().rev() {
            fetched.ids.drain(lost.rows.clone());
            fetched.records.drain(lost.rows.clone());
            unread.push(Loss {
                kind: lost.unopened.map_or(LossKind::Damaged, LossKind::Unopened),
                cause: lost.cause,
                turns: part.keys.drain(lost.rows).collect(),
            });
        }
        (part.ids, part.records, part.charge) =
            (fetched.ids, Some(fetched.records), fetched.charge);
        Ok(())
    }
}

//! Turns a pass's failed ranges into a page of records.

use std::ops::Range;
use std::sync::Arc;

use croupier_plan::{PassOrder, Plan};
use croupier_proto::message;
use croupier_proto::v1::{FailedRecord, ListFailedResponse};

pub(super) const PAGE_RECORDS: usize = 10_000;
/// Under the 4 MiB that gRPC clients accept by default.
const PAGE_BYTES: usize = 3 << 20;

/// The failed ranges of a pass from some offset on: enough for one page, and to see if more follow.
#[derive(Clone, Debug)]
pub struct FailedRanges {
    pub(super) plan: Arc<Plan>,
    pub(super) pass: u64,
    pub(super) ranges: Vec<(Range<u64>, usize)>,
    pub(super) causes: Vec<String>,
}

impl FailedRanges {
    /// Looks up each record's id and file. This is slow, so it runs outside the queue's turn.
    pub fn into_page(self) -> ListFailedResponse {
        let mut order = PassOrder::new(self.plan.clone(), self.pass);
        let (mut page, mut bytes) = (ListFailedResponse::default(), 0);
        for (range, cause) in self.ranges {
            for offset in range {
                if page.records.len() == PAGE_RECORDS || bytes > PAGE_BYTES {
                    page.next_offset = Some(offset);
                    return page;
                }
                let id = order.id_at(offset);
                let (file, number) = self.plan.locate(id).unwrap_or((String::new(), id));
                let record = message!(FailedRecord {
                    id,
                    file,
                    number,
                    cause: self.causes[cause].clone(),
                });
                bytes += record.file.len() + record.cause.len();
                page.records.push(record);
            }
        }
        page
    }
}

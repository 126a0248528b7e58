//! Makes one source's records into rows.

mod budgeted;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use croupier_proto::Error;
use rangemap::RangeMap;

use super::named;
use super::packing::{Packing, Piece, best_fit};
use super::source::Source;
use super::supply::{Outcome, Supply};
use super::walk::Walk;
use crate::schedule::{
    DROPS_BEYOND_CHANCE, Raised, SUSPICIOUS_DROPS, skipped_records, unread_records,
};

/// How many causes of failure are remembered, so that each is reported once.
const MAX_REPORTED_CAUSES: usize = 1000;

/// What is left of a record that waits for a row.
#[derive(Debug)]
struct Document {
    number: u64,
    tokens: Range<u64>,
    cut_tokens: u64,
    /// Under a budget, only records of one group share a step.
    group: u64,
}

/// A row in the making.
#[derive(Debug, Default)]
pub(super) struct Row {
    pub pieces: Vec<Piece>,
    pub tokens: u64,
}

/// Why a row is not complete. Filling can go on after `NeedsRecords` and `Raised`.
#[derive(Debug)]
pub(super) enum Halt {
    /// More records must be decoded.
    NeedsRecords,
    Raised(Raised),
    /// The only pass is over.
    Ended,
    /// The source cannot go on.
    Failed(Error),
}

#[derive(Debug)]
pub(super) struct Feed {
    /// The source's place among the sources, and the number of sources.
    place: (usize, usize),
    source: Source,
    packing: Option<Packing>,
    pub walk: Arc<Walk>,
    pub supply: Supply,
    /// The documents that packing or a budget chooses from, oldest first. All are of one pass, so
    /// that no record repeats before every other has been used.
    window: VecDeque<Document>,
    stock: budgeted::Stock,
    consecutive_losses: u64,
    last_failure: Option<Arc<str>>,
    reported_causes: BTreeSet<Arc<str>>,
    has_kept: bool,
    has_cut: bool,
    /// Whether records that cannot be read are left out. Otherwise they are an error.
    pub skips_unread: bool,
    /// The offsets that have failed since the last step and their causes, by pass.
    pub failed: BTreeMap<u64, RangeMap<u64, Arc<str>>>,
    pub warnings: Vec<String>,
}

impl Feed {
    pub fn new(
        place: (usize, usize),
        source: Source,
        packing: Option<Packing>,
        walk: Walk,
    ) -> Self {
        Self {
            place,
            source,
            packing,
            walk: walk.into(),
            supply: Supply::default(),
            window: VecDeque::new(),
            stock: Default::default(),
            consecutive_losses: 0,
            last_failure: None,
            reported_causes: BTreeSet::new(),
            has_kept: false,
            has_cut: false,
            skips_unread: false,
            failed: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    /// The key of the source's record `number`. No two sources share a key.
    pub fn key(&self, number: u64) -> u64 {
        number * self.place.1 as u64 + self.place.0 as u64
    }

    /// Completes `row`.
    pub fn fill(&mut self, row: &mut Row) -> Result<(), Halt> {
        let packing = self.packing();
        loop {
            while self.window.len() < packing.window() && !self.is_all_taken() {
                self.take()?;
            }
            if self.window.is_empty() {
                self.end_pass()?;
                continue;
            }
            let room = packing.length - row.tokens;
            if packing.splits {
                self.put(0, room, row);
            } else {
                let sizes: Vec<_> = self.window.iter().map(Document::size).collect();
                for (gone, place) in best_fit(&sizes, room).into_iter().enumerate() {
                    self.put(place - gone, room, row);
                }
            }
            if row.tokens == packing.length || !self.window.is_empty() {
                if self.window.is_empty() && self.is_all_taken() && self.walk.end().is_none() {
                    self.end_pass()?;
                }
                return Ok(());
            }
        }
    }

    /// The numbers of at most `most` records to decode next, so that the source can give `rows`.
    pub fn plan(&mut self, rows: u64, most: u64) -> Range<u64> {
        let packing = self.packing();
        let mut tokens = rows.saturating_mul(packing.length);
        if packing.splits {
            tokens = tokens.saturating_sub(self.window.front().map_or(0, Document::size));
        }
        let missing = (packing.window() - self.window.len()) as u64 * rows.min(1);
        let wanted = self.supply.shortfall(missing, tokens, packing.length);
        self.plan_records(wanted.min(most))
    }

    fn plan_records(&mut self, count: u64) -> Range<u64> {
        let start = self.supply.planned;
        self.supply.planned = (start + count).min(self.walk.end().unwrap_or(u64::MAX));
        start..self.supply.planned
    }

    /// The source's current state. A run can resume from it only if it is taken between two rows.
    pub fn standing(&self) -> Source {
        let mut source = self.source.clone();
        let counts = &mut source.counts;
        counts.open.clear();
        for document in &self.window {
            counts.open.push(self.walk.turn(document.number).1);
            if document.tokens.start > 0 {
                let offset = self.walk.place(document.number).offset;
                counts.begun.insert(offset, document.tokens.start);
            }
        }
        let untaken = self.walk.open.iter().skip(self.supply.taken as usize);
        counts.open.extend(untaken);
        source
    }

    fn packing(&self) -> Packing {
        self.packing.unwrap_or(Packing::NONE)
    }

    fn is_all_taken(&self) -> bool {
        self.supply.taken == self.walk.end_of(self.source.start.pass())
    }

    fn end_pass(&mut self) -> Result<(), Halt> {
        if self.walk.end().is_none() {
            self.source.start_pass(self.source.start.pass() + 1);
            return Ok(());
        }
        let is_all_lost = self.consecutive_losses >= self.source.plan.info().records
            || (!self.has_kept && self.consecutive_losses >= DROPS_BEYOND_CHANCE);
        Err(if is_all_lost {
            self.no_rows()
        } else {
            Halt::Ended
        })
    }

    /// Moves the next decoded record to the window, or counts the record as dropped or failed.
    fn take(&mut self) -> Result<(), Halt> {
        let records = self.source.plan.info().records;
        // A small source may lose two passes to a random filter by chance.
        if self.consecutive_losses >= DROPS_BEYOND_CHANCE.max(2 * records) {
            return Err(self.no_rows());
        }
        let number = self.supply.taken;
        let outcome = self.supply.pop().ok_or(Halt::NeedsRecords)?;
        let (place, counts) = (self.walk.place(number), &mut self.source.counts);
        counts.cursor = counts.cursor.max(place.turn + 1);
        let begun = counts.begun.remove(&place.offset);
        let cause = match &outcome {
            Outcome::Kept { size, group } => {
                let start = begun.filter(|_| self.packing.is_some()).unwrap_or(0);
                self.keep(number, start..*size, *group);
                return Ok(());
            }
            Outcome::Dropped => None,
            Outcome::Unread(cause) if !self.skips_unread => {
                let cause = format!("{}: {cause}", named(&self.source.name));
                return Err(Halt::Failed(unread_records(&cause)));
            }
            Outcome::Unread(cause) | Outcome::Raised(cause) => Some(cause),
        };
        self.consecutive_losses += 1;
        if self.consecutive_losses == SUSPICIOUS_DROPS {
            self.warn(&format!(
                "none of {SUSPICIOUS_DROPS} records in a row has given anything"
            ));
        }
        let Some(cause) = cause else {
            self.source.counts.account.dropped += 1;
            return Ok(());
        };
        self.source.counts.account.failed += 1;
        self.last_failure = Some(cause.clone());
        let failed = self.failed.entry(place.pass).or_default();
        failed.insert(place.offset..place.offset + 1, cause.clone());
        if let Outcome::Unread(_) = outcome {
            self.report_once(cause);
            return Ok(());
        }
        Err(Halt::Raised(Raised {
            rank: self.walk.holder(number),
            turn: self.key(number),
            cause: cause.to_string(),
        }))
    }

    fn keep(&mut self, number: u64, mut tokens: Range<u64>, group: u64) {
        (self.consecutive_losses, self.last_failure, self.has_kept) = (0, None, true);
        // Since a state was saved, the transform may have made a begun document shorter.
        if tokens.is_empty() {
            return;
        }
        let (packing, size) = (self.packing(), tokens.end - tokens.start);
        let cut_tokens = size.saturating_sub(packing.length) * u64::from(!packing.splits);
        tokens.end -= cut_tokens;
        self.window.push_back(Document {
            number,
            tokens,
            cut_tokens,
            group,
        });
    }

    /// Moves up to `room` tokens of the document at `place` in the window to `row`.
    fn put(&mut self, place: usize, room: u64, row: &mut Row) {
        let document = &mut self.window[place];
        let tokens = document.tokens.start..document.tokens.start + document.size().min(room);
        let (number, cut_tokens, size) = (
            document.number,
            document.cut_tokens,
            tokens.end - tokens.start,
        );
        document.tokens.start = tokens.end;
        let is_last = document.tokens.is_empty();
        if is_last {
            self.window.remove(place);
        }
        let account = &mut self.source.counts.account;
        account.records += u64::from(tokens.start == 0);
        account.tokens += size * u64::from(self.packing.is_some());
        account.cut += u64::from(cut_tokens > 0);
        account.cut_tokens += cut_tokens;
        if cut_tokens > 0 && !std::mem::replace(&mut self.has_cut, true) {
            self.warn(&format!(
                "a document of {} tokens is cut to the row's {size}; loader.sources counts all \
                 that are. With split=True no token is lost",
                size + cut_tokens
            ));
        }
        row.tokens += size;
        row.pieces.push(Piece {
            source: self.place.0,
            key: self.key(number),
            holder: self.walk.holder(number),
            tokens,
            is_last,
        });
    }

    fn report_once(&mut self, cause: &Arc<str>) {
        if self.reported_causes.len() == MAX_REPORTED_CAUSES {
            self.reported_causes.clear();
        }
        if self.reported_causes.insert(cause.clone()) {
            self.warn(&skipped_records(cause));
        }
    }

    fn warn(&mut self, text: &str) {
        let name = named(&self.source.name);
        self.warnings.push(format!("{name}: {text}"));
    }

    fn no_rows(&self) -> Halt {
        let name = named(&self.source.name);
        Halt::Failed(match &self.last_failure {
            Some(cause) => Error::AllTasksFailed(format!(
                "{name}: a whole pass has given nothing; the last failure was: {cause}"
            )),
            None => Error::BadData(format!(
                "{name}: every record of a whole pass was dropped, since the transform \
                 returned None or no tokens"
            )),
        })
    }
}

impl Document {
    fn size(&self) -> u64 {
        self.tokens.end - self.tokens.start
    }
}

//! How much of the recent past a trainer has waited for data, and for what. Callers pass the time.
//!
//! These figures are only shown. No row, state or order depends on them.

use std::time::Duration;

use croupier_proto::message;
use croupier_proto::v1::WaitStatus;

/// The window is the period under way and the one before it.
const PERIOD_NANOS: u64 = 15_000_000_000;
/// A share of the window is packed into 16 bits, as a number of these parts.
const PARTS: f64 = u16::MAX as f64;
const RANK_MASK: u32 = (1 << 30) - 1;
/// A rank reports itself as the slowest, whatever the ranks last agreed, once its share of waiting
/// exceeds the agreed rank's by this much.
const CLEAR_LEAD: f64 = 0.25;

/// What a caller waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Records from files.
    Reading,
    /// The user's data set, transform and collate function, here or in workers.
    Decoding,
    /// The master, which may have nothing to deal.
    Master,
    /// The other ranks of a Loader.
    OtherRanks,
}

/// The waits of one trainer, or of one rank, in the last 15 to 30 seconds.
#[derive(Debug, Default)]
pub struct WaitMeter {
    /// When the first wait began. Other times are nanoseconds from then.
    origin: Option<Duration>,
    counted_until: u64,
    /// The time waited for each cause, in the previous period and in the current one.
    nanos: [[u64; 4]; 2],
    /// Several threads may wait at once, and their time counts once.
    callers: usize,
    cause: Option<Cause>,
    /// This rank, if the trainer is a Loader.
    rank: Option<u32>,
    slowest: Option<RankWaits>,
}

/// The waits that one rank causes itself.
#[derive(Clone, Copy, Debug)]
struct RankWaits {
    rank: u32,
    reading: f64,
    decoding: f64,
}

impl RankWaits {
    fn share(self) -> f64 {
        self.reading + self.decoding
    }

    /// Packs the waits so that the largest share gives the largest number. The lowest rank wins
    /// ties.
    fn pack(self) -> u64 {
        let parts = |share: f64| u64::from((share * PARTS) as u16);
        let rank = u64::from(RANK_MASK.saturating_sub(self.rank));
        parts(self.share()) << 46 | rank << 16 | parts(self.reading)
    }

    fn unpack(number: u64) -> Self {
        let share = (number >> 46) as u16;
        let reading = share.min(number as u16);
        Self {
            rank: !(number >> 16) as u32 & RANK_MASK,
            reading: f64::from(reading) / PARTS,
            decoding: f64::from(share - reading) / PARTS,
        }
    }
}

impl WaitMeter {
    /// For one rank of a Loader.
    pub fn of_rank(rank: u32) -> Self {
        Self {
            rank: Some(rank),
            ..Self::default()
        }
    }

    /// A caller begins to wait.
    pub fn begin(&mut self, now: Duration, cause: Cause) {
        self.origin.get_or_insert(now);
        self.count(now);
        self.callers += 1;
        self.cause = Some(cause);
    }

    /// A caller has stopped waiting.
    pub fn end(&mut self, now: Duration) {
        self.count(now);
        self.callers = self.callers.saturating_sub(1);
        self.cause = self.cause.filter(|_| self.callers > 0);
    }

    /// What is being waited for.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// The wait under way, if there is one, is now for `cause`.
    pub fn switch(&mut self, now: Duration, cause: Cause) {
        self.count(now);
        self.cause = self.cause.and(Some(cause));
    }

    /// A number under 2^63, whose maximum over all ranks names the slowest. Zero before any wait.
    pub fn packed(&mut self, now: Duration) -> u64 {
        let shares = self.shares(now);
        shares.map_or(0, |shares| self.own(shares).pack())
    }

    /// Takes the maximum of the ranks' [`packed`](Self::packed) numbers.
    pub fn agree(&mut self, maximum: u64) {
        self.slowest = (maximum > 0).then(|| RankWaits::unpack(maximum));
    }

    /// The recent waits, including the wait under way. `None` before the first wait.
    pub fn status(&mut self, now: Duration) -> Option<WaitStatus> {
        let shares @ [_, _, master, other_ranks] = self.shares(now)?;
        let own = self.own(shares);
        // The ranks exchange waits only while they step, so a pause or a hung read outdates
        // `slowest`.
        let is_current =
            |slowest: &RankWaits| shares != [0.0; 4] && own.share() < slowest.share() + CLEAR_LEAD;
        let slowest = self.slowest.filter(is_current).unwrap_or(own);
        Some(message!(WaitStatus {
            share: (slowest.share() + master).min(1.0),
            window_ms: self.window_nanos() / 1_000_000,
            reading: slowest.reading,
            decoding: slowest.decoding,
            master,
            slowest_rank: self.rank.and(Some(slowest.rank)),
            other_ranks,
        }))
    }

    fn own(&self, [reading, decoding, ..]: [f64; 4]) -> RankWaits {
        RankWaits {
            rank: self.rank.unwrap_or(0),
            reading,
            decoding,
        }
    }

    fn shares(&mut self, now: Duration) -> Option<[f64; 4]> {
        self.origin?;
        self.count(now);
        let ([before, current], window) = (self.nanos, self.window_nanos().max(1));
        Some(std::array::from_fn(|cause| {
            (before[cause] + current[cause]) as f64 / window as f64
        }))
    }

    fn window_nanos(&self) -> u64 {
        (self.counted_until).min(PERIOD_NANOS + self.counted_until % PERIOD_NANOS)
    }

    fn count(&mut self, now: Duration) {
        let now = now.saturating_sub(self.origin.unwrap_or(now)).as_nanos() as u64;
        let oldest = (now / PERIOD_NANOS).saturating_sub(1) * PERIOD_NANOS;
        if self.counted_until < oldest {
            (self.counted_until, self.nanos) = (oldest, Default::default());
        }
        while self.counted_until < now {
            let period_end = (self.counted_until / PERIOD_NANOS + 1) * PERIOD_NANOS;
            let until = now.min(period_end);
            if let Some(cause) = self.cause {
                self.nanos[1][cause as usize] += until - self.counted_until;
            }
            if until == period_end {
                self.nanos = [self.nanos[1], [0; 4]];
            }
            self.counted_until = until;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(1000 + seconds)
    }

    fn share(meter: &mut WaitMeter, seconds: u64) -> f64 {
        meter.status(at(seconds)).unwrap().share
    }

    #[test]
    fn waits_count_while_they_last_and_are_then_forgotten() {
        let mut meter = WaitMeter::default();
        meter.switch(at(0), Cause::Master);
        assert_eq!((meter.status(at(0)), meter.packed(at(0))), (None, 0));
        meter.begin(at(0), Cause::Reading);
        meter.begin(at(1), Cause::Reading);
        meter.end(at(2));
        meter.end(at(5));
        assert_eq!(share(&mut meter, 20), 0.25, "two callers count once");
        assert_eq!(share(&mut meter, 30), 0.0);
        meter.begin(at(35), Cause::Master);
        assert_eq!(share(&mut meter, 40), 0.2);
        assert_eq!(share(&mut meter, 86_400), 1.0);
        meter.end(at(86_405));
        let status = meter.status(at(86_420)).unwrap();
        assert_eq!((status.master, status.window_ms), (0.25, 20_000));
        assert_eq!(status.slowest_rank, None);
    }

    #[test]
    fn waits_name_the_rank_that_causes_them_until_that_is_outdated() {
        let mut ranks = [0, 70_000, 2].map(WaitMeter::of_rank);
        for (meter, own_seconds) in ranks.iter_mut().zip([1, 4, 2]) {
            meter.begin(at(0), Cause::Decoding);
            meter.switch(at(1), Cause::Reading);
            meter.switch(at(own_seconds), Cause::OtherRanks);
            meter.end(at(5));
        }
        let maximum = ranks.iter_mut().map(|meter| meter.packed(at(10))).max();
        for meter in &mut ranks {
            meter.agree(maximum.unwrap());
            let status = meter.status(at(10)).unwrap();
            let percents = [status.share, status.reading, status.decoding];
            assert_eq!(percents.map(|it| (it * 100.0).round()), [40.0, 30.0, 10.0]);
            assert_eq!(status.slowest_rank, Some(70_000));
        }
        let [hung, _, paused] = &mut ranks;
        assert_eq!(hung.status(at(10)).unwrap().other_ranks, 0.4);
        hung.begin(at(10), Cause::Reading);
        assert_eq!(hung.status(at(60)).unwrap().slowest_rank, Some(0));
        assert_eq!(share(paused, 60), 0.0);
    }
}

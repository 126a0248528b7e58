//! Turns a count that only rises into a rate, and into a plot, in constant memory.

/// A count, at a time in seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub at: f64,
    pub count: u64,
}

impl Mark {
    fn rate_since(self, earlier: Mark) -> Option<f64> {
        (self.at > earlier.at)
            .then(|| self.count.saturating_sub(earlier.count) as f64 / (self.at - earlier.at))
    }
}

/// The rate over the last 15 to 30 seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Meter {
    older: Mark,
    newer: Mark,
    latest: Mark,
}

impl Meter {
    const HALF_WINDOW_SECONDS: f64 = 15.0;

    pub fn new(first: Mark) -> Self {
        Self {
            older: first,
            newer: first,
            latest: first,
        }
    }

    pub fn add(&mut self, mark: Mark) {
        if mark.count < self.latest.count {
            *self = Self::new(mark);
        }
        self.latest = mark;
        if mark.at - self.newer.at >= Self::HALF_WINDOW_SECONDS {
            self.older = std::mem::replace(&mut self.newer, mark);
        }
    }

    pub fn rate(&self) -> Option<f64> {
        self.latest.rate_since(self.older)
    }

    /// How long a time the rate covers.
    pub fn seconds(&self) -> f64 {
        self.latest.at - self.older.at
    }
}

/// The rates for a plot. When the marks run out, every second mark is dropped, until they span a
/// night. From then on, the oldest is dropped.
#[derive(Clone, Debug)]
pub(super) struct History {
    marks: Vec<Mark>,
    step_seconds: f64,
}

impl History {
    const MARKS: usize = 240;
    const LONGEST_STEP_SECONDS: f64 = 200.0;

    pub fn new(first: Mark) -> Self {
        // Just under two samples, since trainers report only once a second.
        Self {
            marks: vec![first],
            step_seconds: 1.9,
        }
    }

    pub fn add(&mut self, mark: Mark) {
        match self.marks.last() {
            Some(last) if mark.count < last.count => *self = Self::new(mark),
            Some(last) if mark.at - last.at < self.step_seconds => {}
            _ => self.marks.push(mark),
        }
        if self.marks.len() <= Self::MARKS {
            return;
        }
        if self.step_seconds < Self::LONGEST_STEP_SECONDS {
            self.marks = self.marks.iter().copied().step_by(2).collect();
            self.step_seconds *= 2.0;
        } else {
            self.marks.remove(0);
        }
    }

    /// Each point is the seconds before the latest mark, and the rate up to then.
    pub fn points(&self) -> Vec<(f32, f32)> {
        let now = self.marks.last().map_or(0.0, |last| last.at);
        let point = |pair: &[Mark]| {
            Some((
                (now - pair[1].at) as f32,
                pair[1].rate_since(pair[0])? as f32,
            ))
        };
        self.marks.windows(2).filter_map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(at: u64, count: u64) -> Mark {
        Mark {
            at: at as f64,
            count,
        }
    }

    #[test]
    fn a_meter_forgets_what_is_older_than_its_window() {
        let mut meter = Meter::new(mark(0, 500));
        assert_eq!(meter.rate(), None);
        (1..=60).for_each(|at| meter.add(mark(at, 500 + at * 10)));
        assert_eq!(meter.rate(), Some(10.0));
        (61..=90).for_each(|at| meter.add(mark(at, 1100)));
        assert_eq!(meter.rate(), Some(0.0));
        meter.add(mark(91, 3));
        assert_eq!(
            meter.rate(),
            None,
            "a count that falls belongs to something new"
        );
    }

    #[test]
    fn a_history_of_days_stays_small_and_covers_a_night() {
        const END: u64 = 3 * 86_400;
        let mut history = History::new(mark(0, 0));
        (1..=END).for_each(|at| history.add(mark(at, at * 7)));
        let points = history.points();
        assert!(points.len() < History::MARKS);
        assert!(
            (16.0..17.0).contains(&(points[0].0 / 3600.0)),
            "{:?}",
            points[0]
        );
        assert!(points.iter().all(|&(_, rate)| rate == 7.0));
    }
}

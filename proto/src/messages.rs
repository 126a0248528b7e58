//! What both ends need to know about the generated messages.

use std::ops::Range;

use crate::text::printable;
use crate::v1::{Chunk, DatasetInfo, Failure, Ledger, Piece, Span, Verdict, WaitStatus};
use crate::{Error, Permutation};

/// A struct literal for the messages that users see, which are `non_exhaustive`.
#[doc(hidden)]
#[macro_export]
macro_rules! message {
    ($($name:ident)::+ { $($field:ident $(: $value:expr)?,)* ..$base:expr }) => {{
        let mut message: $($name)::+ = $base;
        $(message.$field = $crate::message!(@value $field $($value)?);)*
        message
    }};
    ($($name:ident)::+ { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $crate::message!($($name)::+ { $($field $(: $value)?,)* ..Default::default() })
    };
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

impl From<Range<u64>> for Span {
    fn from(range: Range<u64>) -> Self {
        Self {
            start: range.start,
            end: range.end,
        }
    }
}

impl From<Span> for Range<u64> {
    fn from(span: Span) -> Self {
        span.start..span.end
    }
}

#[doc(hidden)]
impl Piece {
    /// Maps the piece's slots to the numbers of records in its chunk.
    pub fn order(&self) -> Permutation {
        Permutation::new(self.chunk_records, self.shuffle_key)
    }
}

#[doc(hidden)]
impl Chunk {
    /// Its file's location, for a reader that has the files under `root`.
    pub fn location(&self, root: &str) -> String {
        format!("{root}{}", self.file)
    }
}

#[doc(hidden)]
impl DatasetInfo {
    /// The locations of its sample files, for a reader that has the files under `root`.
    pub fn samples_under(&self, root: &str) -> Vec<String> {
        let files = self.sample_files.iter();
        files.map(|file| format!("{root}{file}")).collect()
    }
}

#[doc(hidden)]
impl Failure {
    /// The causes on one line, in the order given.
    pub fn summary(failures: &[Self]) -> String {
        const SHOWN: usize = 3;
        let describe = |failure: &Self| {
            format!(
                "{} ({} records)",
                printable(&failure.cause),
                failure.records
            )
        };
        let mut parts: Vec<_> = failures.iter().take(SHOWN).map(describe).collect();
        if failures.len() > SHOWN {
            parts.push("and other causes, which `croupier status` lists".to_owned());
        }
        parts.join("; ")
    }
}

#[doc(hidden)]
impl Ledger {
    /// Says what the pass went without, and why.
    pub fn failure_summary(&self) -> String {
        let causes = Failure::summary(&self.failures);
        format!(
            "pass {} ended with {} failed records: {causes}",
            self.pass, self.failed
        )
    }
}

#[doc(hidden)]
impl WaitStatus {
    /// The share of time spent waiting, split by cause.
    pub fn causes(&self) -> [(&'static str, f64); 3] {
        [
            ("reading", self.reading),
            ("decoding", self.decoding),
            ("master", self.master),
        ]
    }

    /// The name of the largest part.
    pub fn main_cause(&self) -> &'static str {
        let [first, rest @ ..] = self.causes();
        let larger = |a: (_, f64), b: (_, f64)| if b.1 > a.1 { b } else { a };
        rest.into_iter().fold(first, larger).0
    }
}

#[doc(hidden)]
impl Verdict {
    /// The answer to a caller that `asked` for a pass while the master is at `current`.
    pub fn to_error(self, asked: u64, current: u64, explanation: &str) -> Option<Error> {
        Some(match self {
            Self::Unspecified | Self::Dealing => return None,
            Self::PassFinished => Error::PassFinished(format!(
                "pass {asked} is finished; the job is at pass {current}"
            )),
            Self::NoMoreTasks => Error::NoMoreTasks(format!(
                "all of pass {asked} is dealt, but a task may come back"
            )),
            Self::PassNotStarted => Error::PassNotStarted(format!(
                "pass {asked} has not started; the job is at pass {current}"
            )),
            Self::AllTasksFailed => Error::AllTasksFailed(explanation.to_owned()),
            Self::PassStalled => Error::PassStalled(explanation.to_owned()),
        })
    }
}

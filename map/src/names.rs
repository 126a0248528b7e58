//! Where things lie in the output folder. Readers of Parquet pass over `.croupier`.

use uuid::Uuid;

pub const SUCCESS: &str = "_SUCCESS";
/// The time at which a launcher last showed that it is alive.
pub const BEAT: &str = ".croupier/alive";
/// This folder and the next three hold files whose names start with a round's number.
pub const ROUNDS: &str = ".croupier/rounds";
pub const SCHEMAS: &str = ".croupier/schemas";
pub const STAGED: &str = ".croupier/staged";
pub const VERDICTS: &str = ".croupier/verdicts";
/// Published files without rows. They may have no columns either, which readers would trip over.
pub const WITHOUT_ROWS: &str = ".croupier/without-rows";

const PREFIX: &str = "map-";
const EXTENSION: &str = ".parquet";

pub fn of_round(folder: &str, round: u64) -> String {
    format!("{folder}/{round:05}")
}

/// The round of a name in one of the folders above.
pub fn round_of(name: &str) -> Option<u64> {
    name.split('-').next()?.parse().ok()
}

/// One output file, whether it is staged or published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutputName {
    /// The round in which the file was written.
    pub round: u64,
    /// Unique to this file.
    pub id: Uuid,
}

impl OutputName {
    pub(crate) fn parse(stem: &str) -> Option<Self> {
        let (round, id) = stem.split_once('-')?;
        let (round, id) = (round.parse::<u32>().ok()?.into(), id.parse().ok()?);
        Some(Self { round, id }).filter(|name| name.stem() == stem)
    }

    pub(crate) fn parse_published(name: &str) -> Option<Self> {
        Self::parse(name.strip_prefix(PREFIX)?.strip_suffix(EXTENSION)?)
    }

    fn stem(&self) -> String {
        format!("{:05}-{}", self.round, self.id.simple())
    }

    /// Where the file is written, before it is published.
    pub fn staged(&self) -> String {
        format!("{STAGED}/{}", self.stem())
    }

    pub(crate) fn verdict(&self) -> String {
        format!("{VERDICTS}/{}", self.stem())
    }

    pub(crate) fn published(&self, has_rows: bool) -> String {
        match has_rows {
            true => format!("{PREFIX}{}{EXTENSION}", self.stem()),
            false => format!("{WITHOUT_ROWS}/{}", self.stem()),
        }
    }
}

//! Rank 0's link to a master, for one source's job.

use std::ops::Range;
use std::sync::Arc;

use croupier_client::{Client, Dataset, Options};
use croupier_plan::Lanes;
use croupier_proto::{Error, Position};
use rangemap::RangeSet;

use crate::named_job::NamedJob;
use crate::{OwnJob, RankWaits};

/// Records that gave no row, because they could not be read or raised: their pass, their offsets
/// and the cause.
pub(crate) type Failure = (u64, Range<u64>, String);

/// Where a source stands in its pass. It has passed all of `start`, and the turns of `lanes` below
/// `cursor`. A *turn* is a record's number when the lanes give one record each in rotation.
#[derive(Clone, Debug)]
pub struct Place {
    /// The offsets that were already passed when the lanes were laid out.
    pub start: Arc<Position>,
    /// The lanes, which cover the rest of that pass.
    pub lanes: Arc<Lanes>,
    /// The first turn that is not passed.
    pub cursor: u64,
}

impl Place {
    pub(crate) fn pass(&self) -> u64 {
        self.start.pass()
    }

    pub(crate) fn passed(&self) -> RangeSet<u64> {
        let mut offsets = self.lanes.offsets_in(0..self.cursor);
        offsets.extend(self.start.offsets());
        offsets
    }
}

/// A link to either kind of job. To the master, all ranks are one trainer.
#[derive(Debug)]
pub enum Link {
    /// The Loader's own job, which only shows its progress.
    Own(OwnJob),
    /// A job that other trainers may share. Its master decides what the Loader reads.
    Named(NamedJob),
}

impl Link {
    /// Creates or joins the job. A temporary one is the Loader's own.
    pub fn new(options: Options, dataset: &Dataset, waits: Arc<RankWaits>) -> Result<Self, Error> {
        let client = Client::new(options)?;
        client.set_dataset(dataset)?;
        Ok(match dataset.temporary {
            true => Self::Own(OwnJob::new(client, waits)?),
            false => Self::Named(NamedJob::new(client, waits)?),
        })
    }

    /// For the calls that inspect the job.
    pub fn client(&self) -> &Client {
        match self {
            Self::Own(job) => job.client(),
            Self::Named(job) => job.client(),
        }
    }

    /// The job, if it is a named one.
    pub fn named(&self) -> Option<&NamedJob> {
        match self {
            Self::Own(_) => None,
            Self::Named(job) => Some(job),
        }
    }

    /// Moves the job's view of the Loader to `place`, from wherever the Loader stood.
    pub fn move_to(&self, place: Place) {
        match self {
            Self::Own(job) => job.move_to(place),
            Self::Named(job) => job.follow(place),
        }
    }

    /// Ends the pass, with what is left of it skipped.
    pub fn end_pass(&self) -> Result<(), Error> {
        match self {
            Self::Own(job) => {
                job.end_pass();
                Ok(())
            }
            Self::Named(job) => job.end_pass(),
        }
    }

    /// Leaves a named job, or deletes the Loader's own.
    pub fn close(&self) -> Result<(), Error> {
        match self {
            Self::Own(job) => {
                job.close();
                Ok(())
            }
            Self::Named(job) => job.close(),
        }
    }
}

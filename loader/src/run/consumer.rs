//! The caller's end of an iteration. Only the steps that the caller has taken move the Loader and
//! its jobs, however far the run is ahead.

use std::sync::Arc;

use croupier_client::read_ahead::ReaderThreads;
use croupier_plan::{Lanes, MixProgress};
use croupier_proto::Error;
use croupier_proto::v1::SourceStatus;
use croupier_records::sync::Mutex;

use super::{Rows, Step};
use crate::link::Failure;
use crate::named_job::{Failures, NamedJob};
use crate::{Link, Place, Progress};

/// How far a step takes the Loader, and what has failed on the way.
#[derive(Debug)]
pub(super) enum Advance {
    Pass {
        cursor: u64,
        failed: Failures,
    },
    /// By source.
    Mix {
        progress: MixProgress,
        lanes: Vec<Arc<Lanes>>,
        failed: Vec<Vec<Failure>>,
    },
}

/// A run's access to its named job, for sharing. Stopping the run ends the access, since the job
/// may then belong to another iteration.
#[derive(Clone, Default)]
pub(super) struct Sharer(Arc<Mutex<Option<Arc<Link>>>>);

impl Sharer {
    pub fn with_job(&self, action: impl FnOnce(&NamedJob)) {
        self.0.lock().as_deref().and_then(Link::named).map(action);
    }
}

/// What is delivered of one source, for its job.
struct Delivered {
    place: Place,
    failed: Vec<Failure>,
    account: Option<SourceStatus>,
}

/// Takes the steps of one [`Run`](super::Run).
pub struct Consumer {
    job: String,
    links: Vec<Arc<Link>>,
    /// One item for each link.
    delivered: Vec<Delivered>,
    sharer: Sharer,
    threads: Option<Arc<ReaderThreads>>,
}

impl Consumer {
    pub(super) fn new(job: String, links: Vec<Arc<Link>>) -> Self {
        Self {
            job,
            sharer: Sharer(Arc::new(Mutex::new(links.first().cloned()))),
            links,
            delivered: Vec::new(),
            threads: None,
        }
    }

    pub(super) fn sharer(&self) -> Sharer {
        self.sharer.clone()
    }

    pub(super) fn begin(&mut self, progress: &Progress, threads: Option<Arc<ReaderThreads>>) {
        self.threads = threads;
        if self.links.is_empty() {
            return;
        }
        for (link, place) in self.links.iter().zip(progress.places()) {
            link.move_to(place.clone());
            let (failed, account) = Default::default();
            self.delivered.push(Delivered {
                place,
                failed,
                account,
            });
        }
        if let Progress::Mix(mix) = progress {
            for (delivered, source) in self.delivered.iter_mut().zip(mix.sources()) {
                delivered.account = Some(source.status(&self.job));
            }
            // A source that never moves must show as part of its mix too.
            self.acknowledge();
        }
    }

    /// The caller has `step`. Returns how many records of a pass have failed on the way to it.
    pub fn deliver(&mut self, step: &Step, at: &mut Progress) -> Result<u64, Error> {
        match &step.advance {
            Advance::Pass { cursor, failed } => {
                let pass = at.of_pass()?;
                pass.advance(*cursor, u64::from(!matches!(step.rows, Rows::None)));
                for delivered in &mut self.delivered {
                    delivered.place.cursor = *cursor;
                    let failed = failed.iter().cloned();
                    (delivered.failed).extend(failed.map(|(it, cause)| (pass.pass(), it, cause)));
                }
                Ok(failed.iter().map(|(it, _)| it.end - it.start).sum())
            }
            Advance::Mix {
                progress,
                lanes,
                failed,
            } => {
                let sources = progress.sources().iter().zip(lanes).zip(failed);
                for (delivered, ((source, lanes), failed)) in self.delivered.iter_mut().zip(sources)
                {
                    delivered.place = Place {
                        start: source.start().clone(),
                        lanes: lanes.clone(),
                        cursor: source.cursor(),
                    };
                    delivered.failed.extend_from_slice(failed);
                    delivered.account = Some(source.status(&self.job));
                }
                *at = Progress::Mix(progress.clone());
                Ok(0)
            }
        }
    }

    /// Tells the jobs that the delivered steps are consumed, without waiting for the master.
    pub fn acknowledge(&mut self) {
        for (link, delivered) in self.links.iter().zip(&mut self.delivered) {
            let (place, failed) = (&delivered.place, std::mem::take(&mut delivered.failed));
            match &**link {
                Link::Own(job) => job.advance(place.clone(), failed, delivered.account.clone()),
                Link::Named(job) => {
                    let failed = failed.into_iter().map(|(_, it, cause)| (it, cause));
                    job.advance(place.cursor, failed.collect());
                }
            }
        }
    }

    /// No more steps are taken. The reads end, and other trainers may have the rest.
    pub fn stop(&mut self) {
        self.threads.take().inspect(|threads| threads.stop());
        let link = self.sharer.0.lock().take();
        if let Some(job) = link.as_deref().and_then(Link::named) {
            job.pause(self.delivered[0].place.cursor);
        }
    }
}

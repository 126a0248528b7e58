//! Independent trainers and two masters: the real queue, journal and client core.
//!
//! A run is a storm of faults and then a calm, in which a whole pass must end. `world` drives the
//! `masters` and their `peers`, who meet only through `env`, and `checker` judges what they do.

mod checker;
mod counts;
mod env;
mod events;
mod faults;
mod masters;
mod peers;
mod scenario;
mod store;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use checker::{Property, Violation};
pub use counts::Count;
use counts::Tally;
use world::World;

pub struct Run {
    pub outcome: Result<(), Violation>,
    pub tally: Tally,
    pub trace: Vec<String>,
}

pub fn run(seed: u64, traced: bool) -> Run {
    let mut world = World::new(seed, traced);
    let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
    let (tally, trace) = world.finish();
    Run {
        outcome: outcome.unwrap_or_else(|_| Err(Property::Sanity.broken("a panic"))),
        tally,
        trace,
    }
}

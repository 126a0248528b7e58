//! The crate's behaviour through its public API, in one binary so that it links once.

mod conformance;
mod damage;
mod formats;
mod lines;
mod listing;
mod roots;
mod samples;
mod streaming;
mod writing;

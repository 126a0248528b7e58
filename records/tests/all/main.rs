//! The crate's behaviour through its public API, in one binary so that it links once.

mod alone;
mod conformance;
mod damage;
mod formats;
mod index_cache;
mod lines;
mod listing;
mod long_records;
mod mock_store;
mod roots;
mod samples;
mod saved_index;
mod stores;
mod streaming;
mod writing;

//! The crate's behaviour through its public API, in one binary so that it links once.

mod alone;
mod conformance;
mod damage;
mod data_cache;
mod formats;
mod hub;
mod index_cache;
mod json_columns;
mod lines;
mod listing;
mod long_records;
mod mock_store;
mod mock_web;
mod parquet;
mod roots;
mod samples;
mod saved_index;
mod shards;
mod stores;
mod streaming;
mod tokens;
mod web;
mod webdataset;
mod writing;
mod zstandard;

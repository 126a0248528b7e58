//! Where files are kept: disks, object stores and the web, and the cache of remote data.

pub(crate) mod cache_folder;
pub(crate) mod data_cache;
pub(crate) mod disk;
pub(crate) mod objects;
pub(crate) mod output_folder;
pub(crate) mod patience;
pub(crate) mod remote;
pub(crate) mod roots;
pub(crate) mod source;
pub(crate) mod web;

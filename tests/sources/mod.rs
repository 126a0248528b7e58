//! Where records come from: disks, S3, saved lists and the master itself.

mod compressed;
mod fixtures;
mod folders;
mod index_once;
mod next_record;
mod s3;
mod s3_server;

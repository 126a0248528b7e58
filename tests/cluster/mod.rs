//! The parts of a cluster, each of which can be made to fail: etcd, masters, links and trainers.

pub mod data;
pub mod etcd;
pub mod masters;
pub mod proxy;
pub mod tally;
pub mod trainers;

//! State in etcd, shared by masters that elect one leader.

mod cluster;
mod election;
mod keys;
mod lease;
mod options;
mod term;

pub use self::election::Etcd;
pub use self::options::EtcdOptions;

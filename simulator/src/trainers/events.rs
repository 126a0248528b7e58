//! All that can stand on the agenda: messages on their way, and the actors' timers.

use std::sync::Arc;

use croupier_client::machine::Slot;
use croupier_master::queue::{Command, Reply};
use croupier_master::store::{StoreError, Write};
use croupier_proto::Error;

#[derive(Debug)]
pub enum Event {
    Master(usize, MasterEvent),
    Peer(usize, PeerEvent),
    Supervise,
}

/// Pairs an answer with its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Heartbeat(u64),
    Rpc(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub peer: usize,
    pub call: Call,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub sender: Sender,
    pub job: &'static str,
    pub command: Command,
}

/// Most of them name their term, and mean nothing to a later one.
#[derive(Debug)]
pub enum MasterEvent {
    Request(Request),
    Campaign,
    Turn(u64),
    /// A write reaches the store, whatever has become of its master.
    Write(u64, Write),
    Written(u64, Result<(), StoreError>),
    /// The master hears that its term is over.
    Deposed(u64),
}

#[derive(Debug)]
pub enum PeerEvent {
    Answer(Call, Result<Reply, Error>),
    /// The RPC goes out again.
    Retry,
    /// The caller's alarm, by number.
    Caller(u64),
    /// The link is woken, or its pause after this heartbeat is over.
    Link(Option<u64>),
    Readers,
    Read(Arc<Slot>),
    /// Another thread finishes a batch.
    Commit,
    Exit,
}

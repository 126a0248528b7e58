//! A command on its way to the queue, with the way back to its caller.

use croupier_proto::Error;
use tokio::sync::oneshot;

use crate::queue::{Command, Reply};

pub(super) type Replier = oneshot::Sender<Result<Reply, Error>>;

/// A caller whose envelope is dropped learns that this master does not lead.
pub(super) struct Envelope {
    pub job: String,
    pub command: Command,
    pub replier: Replier,
}

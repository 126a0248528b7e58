//! Typed errors, and how they travel as gRPC statuses.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::text::shorten;

const DOMAIN: &str = "croupier";
const LEADER: &str = "leader";
/// A status travels in headers, twice and escaped, and common clients refuse more than 8 KiB.
const MESSAGE_BYTES: usize = 1400;

macro_rules! errors {
    ($($(#[$doc:meta])* $name:ident = $reason:literal, $code:ident;)*) => {
        /// Why a call gave no result. Each variant holds a message for people.
        #[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum Error {
            $($(#[$doc])* #[error("{0}")] $name(String),)*
        }

        impl Error {
            /// The error's name on the wire, such as `PASS_FINISHED`.
            pub fn reason(&self) -> &'static str {
                match self { $(Self::$name(_) => $reason,)* }
            }

            fn code(&self) -> Code {
                match self { $(Self::$name(_) => Code::$code,)* }
            }

            fn named(reason: &str) -> Option<fn(String) -> Self> {
                match reason { $($reason => Some(Self::$name),)* _ => None }
            }
        }
    };
}

errors! {
    /// The job is past the requested pass, so the caller should leave its loop.
    PassFinished = "PASS_FINISHED", OutOfRange;
    /// All of the pass is dealt, but a task may come back, so the caller should wait.
    NoMoreTasks = "NO_MORE_TASKS", FailedPrecondition;
    /// The job has not reached the requested pass, so the caller should wait.
    PassNotStarted = "PASS_NOT_STARTED", FailedPrecondition;
    /// Every task of the pass failed. The message gives the causes.
    AllTasksFailed = "ALL_TASKS_FAILED", DataLoss;
    /// Every trainer waits for a later pass, so nobody finishes the current one.
    PassStalled = "PASS_STALLED", FailedPrecondition;
    /// The pass ended with failed records, and the client was asked to treat that as an error.
    TasksFailed = "TASKS_FAILED", DataLoss;
    /// The lease is from an earlier attempt, pass or restore.
    LeaseLost = "LEASE_LOST", Aborted;
    /// The master has no such job.
    UnknownJob = "UNKNOWN_JOB", NotFound;
    /// The job has another data set than the request or the position.
    DatasetMismatch = "DATASET_MISMATCH", AlreadyExists;
    /// Files are missing, damaged or changed.
    BadData = "BAD_DATA", DataLoss;
    /// An argument makes no sense.
    InvalidArgument = "INVALID_ARGUMENT", InvalidArgument;
    /// A request is past one of the stated limits.
    LimitExceeded = "LIMIT_EXCEEDED", ResourceExhausted;
    /// The token or certificate is missing or wrong.
    Unauthenticated = "UNAUTHENTICATED", Unauthenticated;
    /// The files are outside the master's data roots.
    PermissionDenied = "PERMISSION_DENIED", PermissionDenied;
    /// No master, or no storage, answered in time.
    Unavailable = "UNAVAILABLE", Unavailable;
    /// The client is closed.
    Closed = "CLOSED", Cancelled;
    /// The program that hosts the client interrupted a wait.
    Interrupted = "INTERRUPTED", Cancelled;
    /// A fault in Croupier, or a peer that does not speak its protocol.
    Internal = "INTERNAL", Internal;
}

fn to_status(error: &Error, metadata: HashMap<String, String>) -> Status {
    let details = ErrorDetails::with_error_info(error.reason(), DOMAIN, metadata);
    Status::with_error_details(
        error.code(),
        shorten(&error.to_string(), MESSAGE_BYTES),
        details,
    )
}

#[doc(hidden)]
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        to_status(&error, HashMap::new())
    }
}

#[doc(hidden)]
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let info = status
            .get_details_error_info()
            .filter(|info| info.domain == DOMAIN);
        let named = info.as_ref().and_then(|info| Self::named(&info.reason));
        let variant = named.unwrap_or(match status.code() {
            Code::Unauthenticated => Self::Unauthenticated,
            Code::PermissionDenied => Self::PermissionDenied,
            Code::InvalidArgument => Self::InvalidArgument,
            // tonic's answer to a message that is too large.
            Code::OutOfRange => Self::LimitExceeded,
            Code::Unimplemented if status.message().is_empty() => {
                return Self::Internal("the server does not know this call; check that it is a Croupier master, of this release".to_owned());
            }
            Code::Unimplemented => Self::Internal,
            // An unknown reason comes from a newer master. Retrying would not help.
            _ if info.is_some() => Self::Internal,
            // Broken connections surface under many codes.
            _ => Self::Unavailable,
        });
        let root_cause =
            std::iter::successors(std::error::Error::source(&status), |e| e.source()).last();
        variant(match root_cause {
            Some(cause) => cause.to_string(),
            None if status.message().is_empty() => status.code().description().to_owned(),
            None => status.message().to_owned(),
        })
    }
}

/// The answer of a master that does not lead, with the address of the one that does.
pub fn standby_status(leader: Option<&str>) -> Status {
    let error = Error::Unavailable(match leader {
        Some(leader) => format!("this master is a standby; the leader is {leader}"),
        None => "this master is not leading, and knows of no leader yet".to_owned(),
    });
    to_status(
        &error,
        leader
            .map(|leader| (LEADER.to_owned(), leader.to_owned()))
            .into_iter()
            .collect(),
    )
}

/// The leader's address, if `status` is from a standby that knows it.
pub fn leader_hint(status: &Status) -> Option<String> {
    status.get_details_error_info()?.metadata.remove(LEADER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_that_share_a_code_stay_apart() {
        for error in [
            Error::NoMoreTasks("a".into()),
            Error::PassNotStarted("b".into()),
        ] {
            let status = Status::from(error.clone());
            assert_eq!(status.code(), Code::FailedPrecondition);
            assert_eq!(Error::from(status), error);
        }
    }

    #[test]
    fn a_standby_names_the_leader() {
        let status = standby_status(Some("b:7070"));
        assert_eq!(leader_hint(&status).as_deref(), Some("b:7070"));
        assert!(matches!(status.into(), Error::Unavailable(_)));
        assert_eq!(leader_hint(&standby_status(None)), None);
    }

    #[test]
    fn a_broken_connection_can_be_retried() {
        for status in [
            Status::cancelled("x"),
            Status::unknown("x"),
            Status::internal("h2"),
        ] {
            assert!(matches!(status.into(), Error::Unavailable(_)));
        }
    }
}

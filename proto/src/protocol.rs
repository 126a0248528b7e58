//! The protocol number, which Croupier's own clients and its master must share.

use tonic::metadata::MetadataMap;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::Error;

/// Raise it whenever a client and a master of different releases would misunderstand each other.
pub const NUMBER: u32 = 2;
/// The protocol number of a peer that states none.
const UNSTATED: u32 = 1;
/// The metadata that carries the number, in requests and in answers.
pub const KEY: &str = "croupier-protocol";
/// The calls that only Croupier's own clients make. Any other needs no number.
const OWN_CALLS: [&str; 3] = [
    "/croupier.v1.Master/Heartbeat",
    "/croupier.v1.Master/ReadChunk",
    "/croupier.v1.Master/GetPlan",
];

/// A channel whose requests all state the number.
pub type Numbered = InterceptedService<Channel, fn(Request<()>) -> Result<Request<()>, Status>>;

/// For a caller of the generated client that acts as one of Croupier's own.
pub fn numbered(channel: Channel) -> Numbered {
    InterceptedService::new(channel, |request| Ok(with_number(request)))
}

/// Adds the number to a request.
pub fn with_number(mut request: Request<()>) -> Request<()> {
    request.metadata_mut().insert(KEY, NUMBER.into());
    request
}

/// A master's check of a call to `path`, whose metadata has the `stated` number.
pub fn check_client(path: &str, stated: Option<&[u8]>) -> Result<(), Error> {
    if stated.is_none() && !OWN_CALLS.contains(&path) {
        return Ok(());
    }
    compare(parse(stated)?, NUMBER, "the master")
}

/// A client's check of an answer from the master at `address`.
pub fn check_master(address: &str, answer: &MetadataMap) -> Result<(), Error> {
    let stated = answer.get(KEY).map(|value| value.as_bytes());
    compare(NUMBER, parse(stated)?, &format!("the master at {address}"))
}

fn parse(stated: Option<&[u8]>) -> Result<u32, Error> {
    let Some(stated) = stated else {
        return Ok(UNSTATED);
    };
    let number = str::from_utf8(stated).ok().and_then(|it| it.parse().ok());
    number.ok_or_else(|| Error::InvalidArgument(format!("the metadata {KEY} must be a number")))
}

fn compare(client: u32, master: u32, masters_name: &str) -> Result<(), Error> {
    if client == master {
        return Ok(());
    }
    let (behind, ahead) = match client < master {
        true => ("this client", "the master"),
        false => ("the master", "this client"),
    };
    Err(Error::InvalidArgument(format!(
        "this client speaks Croupier's protocol {client}, and {masters_name} speaks protocol \
         {master}; upgrade {behind} to the Croupier release of {ahead}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_side_with_the_lower_number_is_told_to_upgrade() {
        let (own, open) = (OWN_CALLS[0], "/croupier.v1.Master/GetTask");
        let refusal = |path, stated: Option<u32>| {
            let stated = stated.map(|number| number.to_string());
            let checked = check_client(path, stated.as_deref().map(str::as_bytes));
            checked.err().map(|error| error.to_string())
        };
        assert_eq!(refusal(open, None), None);
        assert_eq!(refusal(own, Some(NUMBER)), None);
        for (path, stated, cure) in [
            (own, None, "upgrade this client"),
            (open, Some(NUMBER - 1), "upgrade this client"),
            (open, Some(NUMBER + 1), "upgrade the master"),
        ] {
            assert!(refusal(path, stated).unwrap().contains(cure));
        }
    }
}

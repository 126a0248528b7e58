//! Opens gRPC connections, to masters and to etcd, and says why one failed.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint, Error, Uri};

/// How long an address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// Connects to whichever address of the endpoint's name accepts first. tonic by itself waits on
/// them one at a time, and always in the same order.
///
/// `earlier` counts the connections to this name that were given up. Each starts one address
/// further on, because a frozen server still accepts connections.
pub async fn connect(endpoint: &Endpoint, earlier: usize) -> Result<Channel, Error> {
    let connector = tower::service_fn(move |uri: Uri| async move {
        let usual_port = match uri.scheme_str() {
            Some("https") => 443,
            _ => 80,
        };
        let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16());
        let name = format!("{host}:{}", port.unwrap_or(usual_port));
        let mut addresses: Vec<_> = lookup_host(name).await?.collect();
        let first = earlier % addresses.len().max(1);
        addresses.rotate_left(first);
        let stream = first_to_accept(addresses).await?;
        stream.set_nodelay(true)?;
        io::Result::Ok(TokioIo::new(stream))
    });
    endpoint.connect_with_connector(connector).await
}

async fn first_to_accept(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut tries = JoinSet::new();
    let mut failure = None;
    loop {
        if let Some(address) = untried.next() {
            tries.spawn(TcpStream::connect(address));
        }
        tokio::select! {
            tried = tries.join_next() => match tried.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = failure.or(Some(error)),
                None => return Err(failure.unwrap_or_else(|| io::Error::other("the name has no address"))),
            },
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

/// The `cause` of a failed connection, with the cure where TLS gives only a code.
pub fn with_cure(cause: &str) -> String {
    // rustls has no variant for this fault, so only its text tells it apart.
    if cause.contains("CaUsedAsEndEntity") {
        "the peer's certificate is marked as an authority's, as plain `openssl req -x509` makes it \
         (CaUsedAsEndEntity). Make it again with `-addext basicConstraints=CA:FALSE`, and for a \
         server also `-addext subjectAltName=DNS:HOST`. The manual has a recipe, under Security"
            .to_owned()
    } else {
        cause.to_owned()
    }
}

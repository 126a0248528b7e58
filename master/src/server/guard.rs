//! Decides which requests are let in.

use std::net::IpAddr;

use axum::body::Body;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Request, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use croupier_proto::Error;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;

const OTHER_USER: &str = "this master has no token, so it serves only the user who started it; to \
     let others in, set the same CROUPIER_TOKEN or CROUPIER_TOKEN_FILE for the master and for them";

/// What a connection has proved, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Transport {
    Plain,
    Tls,
    /// TLS with a client certificate from the right authority.
    Certified,
}

/// Why a request is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NoTls,
    NoCertificate,
    NoToken,
    WrongToken,
    ForeignHost,
    OtherUser,
}

pub(super) struct Guard {
    /// The token's SHA-256. Comparing digests keeps the timing from revealing the token's length.
    token_digest: Option<[u8; 32]>,
    least_transport: Transport,
    on_loopback: bool,
    serves_only_own_user: bool,
}

impl Guard {
    pub fn new(token: Option<&str>, least_transport: Transport, on_loopback: bool) -> Self {
        let token_digest = token.map(|token| Sha256::digest(token).into());
        Self {
            token_digest,
            least_transport,
            on_loopback,
            serves_only_own_user: false,
        }
    }

    /// If `is_wanted`, keeps other users out where no token or certificate does.
    pub fn for_own_user(mut self, is_wanted: bool) -> Self {
        let is_open = self.token_digest.is_none() && self.least_transport < Transport::Certified;
        self.serves_only_own_user = is_wanted && is_open;
        if self.serves_only_own_user && !cfg!(target_os = "linux") {
            tracing::warn!(
                "only Linux tells whose a connection is, so every user of this machine can use \
                 this master; set CROUPIER_TOKEN to keep others out"
            );
        }
        self
    }

    /// Whether the user at the other end of a new connection may make requests.
    pub async fn check_user(&self, stream: &TcpStream) -> Result<(), Refusal> {
        #[cfg(target_os = "linux")]
        if self.serves_only_own_user {
            let (Ok(peer), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else {
                return Err(Refusal::OtherUser);
            };
            let is_own = tokio::task::spawn_blocking(move || super::peer_user::is_own(peer, local));
            if !is_own.await.unwrap_or(false) {
                return Err(Refusal::OtherUser);
            }
        }
        Ok(())
    }

    pub fn check<B>(&self, request: &Request<B>, transport: Transport) -> Result<(), Refusal> {
        if transport < self.least_transport {
            return Err(if transport == Transport::Plain {
                Refusal::NoTls
            } else {
                Refusal::NoCertificate
            });
        }
        let Some(expected) = &self.token_digest else {
            // Any web site can point its own name at 127.0.0.1, and then read what is served there.
            let open_to_rebinding =
                self.on_loopback && transport == Transport::Plain && !is_grpc(request);
            return if open_to_rebinding && !names_this_machine(request) {
                Err(Refusal::ForeignHost)
            } else {
                Ok(())
            };
        };
        let given = Sha256::digest(token_of(request).ok_or(Refusal::NoToken)?);
        if given[..].ct_eq(expected).into() {
            Ok(())
        } else {
            Err(Refusal::WrongToken)
        }
    }
}

/// Whether a request is gRPC. No web page can forge one: browsers speak HTTP/2 only over TLS, and
/// ask the server's permission before they send this content type to another site.
pub(super) fn is_grpc<B>(request: &Request<B>) -> bool {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Probes are open to all, since an orchestrator has neither the token nor a certificate.
pub(super) fn is_probe<B>(request: &Request<B>) -> bool {
    matches!(
        request.uri().path(),
        "/healthz" | "/readyz" | "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch"
    )
}

fn token_of<B>(request: &Request<B>) -> Option<Vec<u8>> {
    let (scheme, value) = request
        .headers()
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().into());
    }
    // Basic comes from a browser's password prompt. Browsers resend it unasked, so it opens only
    // the read-only pages, and not gRPC.
    if scheme.eq_ignore_ascii_case("basic") && !is_grpc(request) {
        let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
        return pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from);
    }
    None
}

fn names_this_machine<B>(request: &Request<B>) -> bool {
    let Some(host) = request.headers().get(header::HOST) else {
        // Browsers always send a Host header, so this request is not from a web page.
        return true;
    };
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

impl Refusal {
    /// For the metrics and the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoTls => "no_tls",
            Self::NoCertificate => "no_certificate",
            Self::NoToken => "no_token",
            Self::WrongToken => "wrong_token",
            Self::ForeignHost => "foreign_host",
            Self::OtherUser => "other_user",
        }
    }

    pub fn to_grpc(self) -> Response {
        let message = match self {
            Self::NoTls => {
                "this master needs TLS: begin its address with https://, or set CROUPIER_TLS_CA"
            }
            Self::NoCertificate => {
                "this master needs a client certificate: set CROUPIER_TLS_CLIENT_CERT and CROUPIER_TLS_CLIENT_KEY"
            }
            Self::WrongToken => {
                "the token is not this master's: check CROUPIER_TOKEN or CROUPIER_TOKEN_FILE"
            }
            Self::OtherUser => OTHER_USER,
            Self::NoToken | Self::ForeignHost => {
                "this master needs a token: set CROUPIER_TOKEN or CROUPIER_TOKEN_FILE"
            }
        };
        tonic::Status::from(Error::Unauthenticated(message.to_owned())).into_http::<Body>()
    }

    pub fn to_http(self) -> Response {
        let forbidden = |message| (StatusCode::FORBIDDEN, message).into_response();
        match self {
            // No challenge here, or a browser would send the token in the clear.
            Self::NoTls => forbidden("This master needs TLS: use https://.\n"),
            Self::NoCertificate => forbidden("This master needs a client certificate.\n"),
            Self::OtherUser => (StatusCode::FORBIDDEN, format!("{OTHER_USER}\n")).into_response(),
            Self::ForeignHost => forbidden(
                "Without a token, this master answers only to localhost or an IP address.\n",
            ),
            Self::NoToken | Self::WrongToken => {
                let message = "This master needs its token. Send `Authorization: Bearer TOKEN`, or in a browser \
                               give it as the password, with any user name.\n";
                let mut response = (StatusCode::UNAUTHORIZED, message).into_response();
                for challenge in [r#"Basic realm="Croupier""#, r#"Bearer realm="Croupier""#] {
                    response.headers_mut().append(
                        header::WWW_AUTHENTICATE,
                        HeaderValue::from_static(challenge),
                    );
                }
                response
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Request<()> {
        Request::builder().header(name, value).body(()).unwrap()
    }

    fn as_grpc(mut request: Request<()>) -> Request<()> {
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/grpc+proto"),
        );
        request
    }

    #[test]
    fn only_the_whole_token_passes() {
        let guard = Guard::new(Some("se:cret"), Transport::Plain, true);
        let check = |value| guard.check(&with("authorization", value), Transport::Plain);
        assert_eq!(check("bearer se:cret"), Ok(()));
        for wrong in [
            "Bearer se:cre",
            "Bearer se:crets",
            "Bearer SE:CRET",
            "Bearer ",
        ] {
            assert_eq!(check(wrong), Err(Refusal::WrongToken), "{wrong}");
        }
        for malformed in ["se:cret", "Digest se:cret", "Basic se:cret", ""] {
            assert_eq!(check(malformed), Err(Refusal::NoToken), "{malformed}");
        }
    }

    #[test]
    fn a_password_opens_the_page_but_not_grpc() {
        let guard = Guard::new(Some("se:cret"), Transport::Plain, true);
        let request = with(
            "authorization",
            &format!("Basic {}", BASE64_STANDARD.encode("anyone:se:cret")),
        );
        assert_eq!(guard.check(&request, Transport::Plain), Ok(()));
        assert_eq!(
            guard.check(&as_grpc(request), Transport::Plain),
            Err(Refusal::NoToken)
        );
    }

    #[test]
    fn an_open_master_on_loopback_answers_browsers_only_under_its_own_names() {
        let guard = Guard::new(None, Transport::Plain, true);
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:7070", "[::1]:7070"] {
            assert_eq!(
                guard.check(&with("host", host), Transport::Plain),
                Ok(()),
                "{host}"
            );
        }
        for host in [
            "site.example",
            "localhost.site.example",
            "127.0.0.1.site.example:7070",
            "",
        ] {
            assert_eq!(
                guard.check(&with("host", host), Transport::Plain),
                Err(Refusal::ForeignHost),
                "{host}"
            );
            assert_eq!(
                guard.check(&as_grpc(with("host", host)), Transport::Plain),
                Ok(()),
                "{host}"
            );
        }
    }
}

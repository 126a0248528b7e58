//! Accepts connections, and passes each request through the guard to gRPC or to the pages.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use axum::response::Response;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::guard::{Guard, Refusal, Transport, is_grpc, is_probe};
use super::tls::Tls;
use crate::service::Connection;
use crate::web::Traffic;

/// How long a connection may stay without a request that the guard lets in.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a closing connection may take over its last replies.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// Pings find the connections of machines that vanished. Leases do not depend on them.
const PING_AFTER: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the calls that one connection can keep open. Its client holds back any more.
const REQUESTS_PER_CONNECTION: u32 = 1024;
/// Headers are buffered before the guard sees them, so strangers must not send large ones.
const HEADER_BYTES: usize = 64 << 10;
/// The least time between two log lines about refusals, which anyone can cause.
const LOG_PAUSE: Duration = Duration::from_secs(10);
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// The guard and the services behind the master's port.
pub(super) struct Port {
    pub guard: Guard,
    pub tls: Option<Tls>,
    pub grpc: Router,
    pub pages: Router,
    pub traffic: Traffic,
    pub last_logged: Mutex<Option<Instant>>,
}

struct Peer {
    address: SocketAddr,
    transport: Transport,
    user_check: Result<(), Refusal>,
    admitted: AtomicBool,
}

impl Port {
    /// Serves until `shutdown`, then gives the open connections a moment to finish.
    pub async fn serve(self, listener: TcpListener, shutdown: CancellationToken) {
        let (port, limit) = (Arc::new(self), connection_limit());
        let mut open = JoinSet::new();
        loop {
            port.traffic.set_connections(open.len());
            let accepted = tokio::select! {
                biased;
                () = shutdown.cancelled() => break,
                Some(_) = open.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((_, address)) if open.len() >= limit => {
                    let advice = format!(
                        "connections: this master is at its limit of {limit}; raise `ulimit -Hn`"
                    );
                    port.refused(address, "too_many_connections", &advice);
                }
                Ok((stream, address)) => {
                    open.spawn(
                        port.clone()
                            .connection(stream, address, shutdown.child_token()),
                    );
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    shutdown
                        .run_until_cancelled(sleep(Duration::from_secs(1)))
                        .await;
                }
            }
        }
        drop(listener);
        while open.join_next().await.is_some() {}
    }

    async fn connection(
        self: Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        shutdown: CancellationToken,
    ) {
        let admit_by = Instant::now() + ADMISSION_TIMEOUT;
        let user_check = self.guard.check_user(&stream).await;
        let handshake = timeout_at(admit_by, self.handshake(stream, address));
        let Some(Ok(Some((stream, transport)))) = shutdown.run_until_cancelled(handshake).await
        else {
            return;
        };
        let peer = Arc::new(Peer {
            address,
            transport,
            user_check,
            admitted: false.into(),
        });
        let identity = Connection::default();
        let _ends_on_return = identity.ended.clone().drop_guard();
        let service = hyper::service::service_fn({
            let peer = peer.clone();
            move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(identity.clone());
                self.clone().answer(request, peer.clone())
            }
        });
        let settings = http_settings();
        let mut connection = pin!(settings.serve_connection(TokioIo::new(stream), service));
        let never_admitted = async {
            sleep_until(admit_by).await;
            if peer.admitted.load(Relaxed) {
                std::future::pending().await
            }
        };
        tokio::select! {
            _ = &mut connection => return,
            () = shutdown.cancelled() => {}
            () = never_admitted => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = timeout(DRAIN_TIMEOUT, connection).await;
    }

    /// Starts TLS if the peer does. A master with TLS also takes plain connections, to answer
    /// probes and to tell other callers that TLS is needed.
    async fn handshake(
        &self,
        stream: TcpStream,
        address: SocketAddr,
    ) -> Option<(impl AsyncRead + AsyncWrite + Unpin + use<>, Transport)> {
        // This fails only if the peer has gone, which the first read will show.
        let _ = stream.set_nodelay(true);
        let mut first = [0];
        let acceptor = match &self.tls {
            Some(tls) if stream.peek(&mut first).await.is_ok() && first == [TLS_HANDSHAKE] => {
                &tls.acceptor
            }
            _ => return Some((Either::Right(stream), Transport::Plain)),
        };
        match acceptor.accept(stream).into_fallible().await {
            Ok(stream) => {
                let transport = match stream.get_ref().1.peer_certificates() {
                    Some(_) => Transport::Certified,
                    None => Transport::Tls,
                };
                Some((Either::Left(Box::new(stream)), transport))
            }
            Err((error, mut stream)) => {
                let cause = croupier_proto::dial::with_cure(&error.to_string());
                self.refused(address, "bad_handshake", &format!("TLS failed: {cause}"));
                // Closing with unread bytes would reset the connection before the peer reads why.
                let _ = timeout(
                    DRAIN_TIMEOUT,
                    tokio::io::copy(&mut stream, &mut tokio::io::sink()),
                )
                .await;
                None
            }
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Result<Response, Infallible> {
        match (peer.user_check).and_then(|()| self.guard.check(&request, peer.transport)) {
            Ok(()) => peer.admitted.store(true, Relaxed),
            Err(_) if is_probe(&request) => {}
            Err(refusal) => {
                self.refused(peer.address, refusal.name(), "refused a request");
                return Ok(if is_grpc(&request) {
                    refusal.to_grpc()
                } else {
                    refusal.to_http()
                });
            }
        }
        if !is_grpc(&request) {
            return self.pages.clone().oneshot(request).await;
        }
        let uri = request.uri().clone();
        let response = self.grpc.clone().oneshot(request).await?;
        self.traffic.count_call(uri.path(), response.headers());
        Ok(response)
    }

    fn refused(&self, peer: SocketAddr, reason: &'static str, text: &str) {
        self.traffic.count_refusal(reason);
        let mut last_logged = self.last_logged.lock();
        if last_logged.is_none_or(|at| at.elapsed() >= LOG_PAUSE) {
            *last_logged = Some(Instant::now());
            drop(last_logged);
            tracing::warn!(%peer, reason, "{text}");
        }
    }
}

fn http_settings() -> auto::Builder<TokioExecutor> {
    let mut settings = auto::Builder::new(TokioExecutor::new());
    settings
        .http1()
        .timer(TokioTimer::new())
        .max_buf_size(HEADER_BYTES);
    settings
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_concurrent_streams(REQUESTS_PER_CONNECTION)
        .max_header_list_size(HEADER_BYTES as u32);
    settings
}

/// A quarter of the descriptors is kept for the store and the data, whatever clients do.
fn connection_limit() -> usize {
    let descriptors = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(1024);
    usize::try_from(descriptors / 4 * 3).unwrap_or(usize::MAX)
}

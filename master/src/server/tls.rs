//! The master's side of TLS.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use super::guard::Transport;

/// A master's certificate, and what it asks of its clients' certificates.
#[derive(Clone)]
pub struct Tls {
    pub(super) acceptor: TlsAcceptor,
    pub(super) least_transport: Transport,
}

/// Why a certificate or a key cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

impl Tls {
    /// Reads PEM files. With `client_ca`, clients need a certificate that it has signed.
    pub fn load(
        certificate: &Path,
        key: &Path,
        client_ca: Option<&Path>,
    ) -> Result<Self, TlsError> {
        // Named here, so that it does not depend on a default for the whole process.
        #[allow(deprecated, reason = "the alternative, aws-lc, needs cmake")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for root in certificates(path)? {
                    roots.add(root).map_err(unusable("an authority", path))?;
                }
                // The guard turns away those without a certificate, so that probes get through.
                let builder =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                builder
                    .allow_unauthenticated()
                    .build()
                    .map_err(unusable("an authority", path))?
            }
        };
        let chain = certificates(certificate)?;
        let private_key =
            PrivateKeyDer::from_pem_file(key).map_err(unusable("an unencrypted PEM key", key))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_client_cert_verifier(verifier)
                    .with_single_cert(chain, private_key)
            })
            .map_err(unusable(
                &format!("the key of {}", certificate.display()),
                key,
            ))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            least_transport: if client_ca.is_some() {
                Transport::Certified
            } else {
                Transport::Tls
            },
        })
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    const WHAT: &str = "a PEM certificate";
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(unusable(WHAT, path))?;
    if all.is_empty() {
        return Err(unusable(WHAT, path)("it holds none"));
    }
    Ok(all)
}

fn unusable<E: Display>(what: &str, path: &Path) -> impl FnOnce(E) -> TlsError {
    move |cause| TlsError(format!("cannot use {} as {what}: {cause}", path.display()))
}

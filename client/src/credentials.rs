//! The token and the certificates that a client shows and trusts.

use std::fs;
use std::path::Path;

use croupier_proto::{Error, protocol};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Request, Status};

use crate::Options;

/// Adds the protocol number, and the token if there is one, to each request.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let from_file = options
            .token_file
            .as_deref()
            .map(|path| read("token", path))
            .transpose()?;
        let Some(token) = from_file.as_ref().or(options.token.as_ref()) else {
            return Ok(Self(None));
        };
        let token = token.trim_start_matches('\u{feff}').trim();
        let header = AsciiMetadataValue::try_from(format!("Bearer {token}"))
            .ok()
            .filter(|_| token.is_ascii());
        let mut header = header.ok_or_else(|| {
            Error::InvalidArgument("the token must be one line of ASCII text".to_owned())
        })?;
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", header.clone());
        }
        Ok(protocol::with_number(request))
    }
}

/// The TLS settings, if the options or any address ask for TLS.
pub(crate) fn tls(options: &Options) -> Result<Option<ClientTlsConfig>, Error> {
    let files = [&options.tls_ca, &options.tls_cert, &options.tls_key];
    if files.iter().all(|file| file.is_none()) && !options.addr.contains("https://") {
        return Ok(None);
    }
    let config = match &options.tls_ca {
        Some(path) => ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(read("TLS authority", path)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match (&options.tls_cert, &options.tls_key) {
        (Some(certificate), Some(key)) => {
            let identity =
                Identity::from_pem(read("TLS certificate", certificate)?, read("TLS key", key)?);
            Ok(Some(config.identity(identity)))
        }
        (None, None) => Ok(Some(config)),
        _ => Err(Error::InvalidArgument(
            "a TLS client certificate and its key must be given together".to_owned(),
        )),
    }
}

fn read(what: &str, path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(|error| {
        Error::InvalidArgument(format!("cannot read the {what} file {path:?}: {error}"))
    })
}

//! Lends the library that reads profiles this process's files, network, commands and hashes.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use ring::{digest, hmac};

use crate::places::patience::UNREACHABLE;
use crate::places::remote::choose_cryptography;
use crate::sync::Mutex;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Long, since a credential command may wait for its user to touch a security key.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
/// How each service's host begins, and AWS's variable for another endpoint.
const ENDPOINTS: [(&str, &str); 3] = [
    ("sts.", "AWS_ENDPOINT_URL_STS"),
    ("portal.sso.", "AWS_ENDPOINT_URL_SSO"),
    ("oidc.", "AWS_ENDPOINT_URL_SSO_OIDC"),
];

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    /// The latest request's outage, kept here since the library's errors do not tell one from a
    /// refusal.
    outage: Arc<Mutex<Option<String>>>,
}

impl Host {
    pub fn context(&self, region: Option<&str>) -> Context {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let set = names.filter_map(|name| variable(&name).map(|value| (name, value)));
        let mut envs: HashMap<_, _> = set.collect();
        envs.extend(region.map(|region| ("AWS_REGION".to_owned(), region.to_owned())));
        let home_dir = dirs::home_dir();
        Context::new()
            .with_env(StaticEnv { home_dir, envs })
            .with_file_read(self.clone())
            .with_http_send(self.clone())
            .with_command_execute(self.clone())
            .with_crypto(self.clone())
    }

    /// The outage that a request has met since the last call, if any.
    pub fn take_outage(&self) -> Option<String> {
        self.outage.lock().take()
    }
}

fn failed(cause: impl ToString) -> Error {
    Error::unexpected(cause.to_string())
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        tokio::fs::read(path).await.map_err(failed)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let outcome = send(request).await;
        *self.outage.lock() = match outcome.as_ref().map(http::Response::status) {
            Err(_) => Some(format!("{host} {UNREACHABLE}; check the network")),
            Ok(status) if status.is_server_error() || status == 429 => {
                Some(format!("{host} answered {status}; try again later"))
            }
            Ok(_) => None,
        };
        outcome.map_err(|error| failed(error.without_url()))
    }
}

async fn send(request: http::Request<Bytes>) -> reqwest::Result<http::Response<Bytes>> {
    let (head, body) = request.into_parts();
    let host = head.uri.host().unwrap_or_default();
    let service = ENDPOINTS.iter().find(|(start, _)| host.starts_with(start));
    let url = match (
        service.and_then(|(_, name)| variable(name)),
        head.uri.path_and_query(),
    ) {
        (Some(endpoint), Some(path)) => format!("{}{path}", endpoint.trim_end_matches('/')),
        _ => head.uri.to_string(),
    };
    choose_cryptography();
    // A redirect would take the token along.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let request = client
        .timeout(REQUEST_TIMEOUT)
        .build()?
        .request(head.method, url);
    let answer = request.headers(head.headers).body(body).send().await?;
    let (status, headers) = (answer.status(), answer.headers().clone());
    let mut response = http::Response::new(answer.bytes().await?);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(args).stdin(Stdio::null());
        // Tokio's own processes may need SIGCHLD, whose handler PyTorch replaces.
        let output = tokio::task::spawn_blocking(move || command.output());
        let output = (tokio::time::timeout(COMMAND_TIMEOUT, output).await)
            .map_err(|_| failed(format!("{program} did not end within {COMMAND_TIMEOUT:?}")))?
            .map_err(failed)?
            .map_err(|error| failed(format!("{program} cannot be run: {error}")))?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key);
        array(hmac::sign(&key, input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn array<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(failed)
}

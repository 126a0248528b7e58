//! A profile's credentials, renewed before they expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use reqsign_aws_core::{DefaultCredentialProvider, ProcessCredentialProvider, Profile};
use reqsign_core::{Context, ProvideCredentialDyn};

use super::FIRST_REGION;
use super::host::Host;
use crate::error::{Error, ErrorKind, Result};

/// Credentials are renewed this long before they expire, or at half of a shorter life.
const MARGIN: Duration = Duration::from_secs(300);
/// Keys are read again this often, since other programs replace them without stating an expiry.
const LIFE_OF_KEYS: Duration = Duration::from_secs(1);
const LIFE_OF_OUTPUT: Duration = Duration::from_secs(900);
/// After a failure, all requests get the same outcome for this long.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct ProfileCredentials {
    profile: String,
    source: Box<dyn ProvideCredentialDyn<Credential = reqsign_aws_core::Credential>>,
    /// How long credentials without an expiry are kept.
    life: Duration,
    host: Host,
    context: Context,
    /// Locked during a renewal, so that only one request renews.
    held: tokio::sync::Mutex<Option<Held>>,
}

#[derive(Debug)]
struct Held {
    outcome: Result<Arc<AwsCredential>>,
    renew_at: SystemTime,
    expires_at: Option<SystemTime>,
}

impl ProfileCredentials {
    /// `None` if the profile names no source of credentials.
    pub fn of(profile: &Profile, host: Host) -> Option<ProfileCredentials> {
        let has_any = |keys: &[&str]| keys.iter().any(|key| profile.get(key).is_some());
        let outranks_process = has_any(&[
            "role_arn",
            "sso_session",
            "sso_start_url",
            "aws_access_key_id",
        ]);
        // The library's own chain would hide a source's failure, and go on to another identity.
        let (source, life): (Box<dyn ProvideCredentialDyn<Credential = _>>, _) =
            match profile.get("credential_process") {
                Some(command) if !outranks_process => {
                    let process = ProcessCredentialProvider::new().with_command(command);
                    (Box::new(process), LIFE_OF_OUTPUT)
                }
                _ if outranks_process || has_any(&["login_session", "aws_secret_access_key"]) => {
                    let chain = DefaultCredentialProvider::builder()
                        .no_env()
                        .no_web_identity();
                    let chain = chain.no_process().no_ecs().no_imds();
                    (Box::new(chain.build()), LIFE_OF_KEYS)
                }
                _ => return None,
            };
        Some(ProfileCredentials {
            profile: profile.name().to_owned(),
            source,
            life,
            // The library assumes no role without a region.
            context: host.context(Some(profile.region().unwrap_or(FIRST_REGION))),
            host,
            held: tokio::sync::Mutex::default(),
        })
    }

    async fn fetch(&self) -> Result<Held> {
        let outcome = self.source.provide_credential_dyn(&self.context).await;
        let outage = self.host.take_outage();
        let cause = match outcome {
            Ok(Some(credential)) => return Ok(self.hold(credential)),
            Ok(None) => "its keys are incomplete, or of a kind that is not read".to_owned(),
            Err(error) => error.to_string(),
        };
        let start = format!("the AWS profile {:?} gives no credentials", self.profile);
        Err(match outage {
            Some(outage) => Error::new(ErrorKind::Unavailable, format!("{start}: {outage}")),
            None => super::refused(format!(
                "{start} ({}); log in again, as with `aws sso login`. If the AWS command can use \
                 the profile, use another that has `credential_process = aws configure \
                 export-credentials --profile {}`",
                cause.trim(),
                self.profile
            )),
        })
    }

    fn hold(&self, credential: reqsign_aws_core::Credential) -> Held {
        let now = SystemTime::now();
        let expires_at = credential.expires_in.map(|time| time.as_system_time());
        let life = expires_at.map_or(self.life, |end| {
            let left = end.duration_since(now).unwrap_or_default();
            left - MARGIN.min(left / 2)
        });
        Held {
            outcome: Ok(Arc::new(AwsCredential {
                key_id: credential.access_key_id,
                secret_key: credential.secret_access_key,
                token: credential.session_token,
            })),
            renew_at: now + life,
            expires_at,
        }
    }

    async fn current(&self) -> Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if let Some(held) = held.as_ref().filter(|it| SystemTime::now() < it.renew_at) {
            return held.outcome.clone();
        }
        let renewed = self.fetch().await.unwrap_or_else(|error| {
            let renew_at = SystemTime::now() + RETRY_PAUSE;
            match held.take() {
                Some(old) if old.expires_at.is_some_and(|end| renew_at < end) => {
                    Held { renew_at, ..old }
                }
                _ => Held {
                    outcome: Err(error),
                    renew_at,
                    expires_at: None,
                },
            }
        });
        held.insert(renewed).outcome.clone()
    }
}

#[async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        (self.current().await).map_err(|error| object_store::Error::Generic {
            store: "S3",
            source: Box::new(error),
        })
    }
}

//! S3's settings: from the environment, and from the profile that the AWS command would use.

mod credentials;
mod host;

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use reqsign_aws_core::{Profile, SharedConfig};

use self::credentials::ProfileCredentials;
use self::host::{Host, variable};
use crate::error::{Error, ErrorKind, Result};

/// The region that is asked first if none is set. S3's answer names any bucket's real region.
pub(super) const FIRST_REGION: &str = "us-east-1";

/// The settings for all buckets, loaded once so that the buckets share their credentials.
pub(super) async fn settings() -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env();
    let is_set = |key| builder.get_config_value(&key).is_some();
    let has_identity = is_set(Key::AccessKeyId)
        || is_set(Key::SecretAccessKey)
        || is_set(Key::WebIdentityTokenFile) && is_set(Key::RoleArn)
        || builder
            .get_config_value(&Key::SkipSignature)
            .is_some_and(|it| ["1", "true", "on", "yes", "y"].contains(&&*it.to_lowercase()));
    let is_chosen = variable("AWS_PROFILE").is_some();
    if is_chosen || !has_identity {
        let host = Host::default();
        let profile = SharedConfig::new().load(&host.context(None)).await;
        let profile = profile.map_err(|error| {
            refused(format!(
                "{error}; correct ~/.aws/config and ~/.aws/credentials"
            ))
        })?;
        builder = with_place(builder, &profile)?;
        if !has_identity {
            match ProfileCredentials::of(&profile, host) {
                Some(credentials) => builder = builder.with_credentials(Arc::new(credentials)),
                // Going on would use the machine's own identity, which the user has not chosen.
                None if is_chosen && !is_for_settings(&profile) => {
                    return Err(refused(format!(
                        "the AWS profile {:?} does not exist or is empty; check AWS_PROFILE",
                        profile.name()
                    )));
                }
                None => {}
            }
        }
    }
    // Whoever names an `http://` endpoint means it, and need not say so twice.
    Ok(match endpoint(&builder) {
        Some(endpoint) if endpoint.starts_with("http://") => builder.with_allow_http(true),
        _ => builder,
    })
}

fn is_for_settings(profile: &Profile) -> bool {
    let settings = ["region", "endpoint_url", "output", "services", "s3"];
    profile.name() == "default" || settings.iter().any(|key| profile.get(key).is_some())
}

/// Adds the profile's region and endpoint, unless the environment has set them.
fn with_place(mut builder: AmazonS3Builder, profile: &Profile) -> Result<AmazonS3Builder> {
    if let (None, Some(region)) = (builder.get_config_value(&Key::Region), profile.region()) {
        builder = builder.with_region(region);
    }
    if endpoint(&builder).is_some() {
        return Ok(builder);
    }
    // Ignoring a per-service endpoint would send another store's keys and names to Amazon.
    let has_nested = (profile.get("s3")).is_some_and(|nested| nested.contains("endpoint_url"));
    match profile.endpoint_url() {
        Some(endpoint) if profile.get("services").is_none() => Ok(builder.with_endpoint(endpoint)),
        None if profile.get("services").is_none() && !has_nested => Ok(builder),
        _ => Err(refused(format!(
            "the AWS profile {:?} has endpoints for single services, which are not read; \
             set AWS_ENDPOINT_URL_S3",
            profile.name()
        ))),
    }
}

fn endpoint(builder: &AmazonS3Builder) -> Option<String> {
    let keys = [Key::S3Endpoint, Key::Endpoint];
    keys.iter().find_map(|key| builder.get_config_value(key))
}

fn refused(message: String) -> Error {
    Error::new(ErrorKind::Refused, message)
}

//! AWS profiles and regions. One server on loopback plays every service that could be asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use croupier_records::ErrorKind::Refused;
use croupier_records::{Error, Storage};
use serde_json::json;

use crate::mock_web::{Answer, Request, Server};
use crate::samples::{assert_fails, put, read_chunk};

const PAST: &str = "2020-01-01T00:00:00Z";
const FUTURE: &str = "2200-01-01T00:00:00Z";
/// The SHA-1 of the session's name, `work`.
const SSO_CACHE: &str = ".aws/sso/cache/e274eeff768c6396088ec6eb091f4bf4d47ab1e0.json";
const SSO: &str = "sso_session = work\nsso_account_id = 1\nsso_role_name = Reader\n\
    [sso-session work]\nsso_region = eu-west-1\nsso_start_url = https://sso.test/start\n";

fn aws(test: &str, more: &[(&str, &str)]) -> Option<Server> {
    let variables = [
        ("AWS_SKIP_SIGNATURE", "false"),
        ("AWS_METADATA_ENDPOINT", "$SERVER/metadata"),
        ("AWS_ENDPOINT_URL_STS", "$SERVER/sts"),
        ("AWS_ENDPOINT_URL_SSO", "$SERVER/sso"),
        ("AWS_ENDPOINT_URL_SSO_OIDC", "$SERVER/oidc"),
        // Nothing leaves this machine, even if those are not heeded.
        ("ALL_PROXY", "$SERVER"),
        ("NO_PROXY", "127.0.0.1"),
    ];
    let server = Server::alone(
        &format!("stores::aws::{test}"),
        &[&variables, more].concat(),
    )?;
    server.serve("a\n", 1);
    Some(server)
}

fn at_home(name: &str, text: impl AsRef<str>) -> String {
    put(std::env::var("HOME").unwrap(), name, text.as_ref())
}

fn keys(id: &str) -> String {
    format!("aws_access_key_id = {id}\naws_secret_access_key = secret\n")
}

/// The key and the region that a request is signed with.
fn signer(request: &Request) -> String {
    let signature = request.headers.get("authorization").map_or("", |it| it);
    let scope: Vec<_> = signature.split(['=', '/']).collect();
    scope
        .get(3)
        .map_or(String::new(), |region| format!("{} in {region}", scope[1]))
}

fn signed_by(server: &Server, storage: &Storage) -> Result<String, Error> {
    storage.list(&["s3://b/a.txt".into()])?;
    Ok(signer(server.requests().last().unwrap()))
}

#[test]
fn a_profiles_keys_are_read_again_when_they_change() {
    let Some(server) = aws("a_profiles_keys_are_read_again_when_they_change", &[]) else {
        return;
    };
    at_home(".aws/config", "[default]\nregion = eu-north-1\n");
    at_home(".aws/credentials", format!("[default]\n{}", keys("OLD")));
    let (storage, began) = (Storage::default(), Instant::now());
    assert_eq!(signed_by(&server, &storage).unwrap(), "OLD in eu-north-1");
    at_home(".aws/credentials", format!("[default]\n{}", keys("NEW")));
    while signed_by(&server, &storage).unwrap() != "NEW in eu-north-1" {
        assert!(
            began.elapsed() < Duration::from_secs(120),
            "the old keys stay"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn keys_in_the_environment_outrank_a_profile() {
    let variables = [
        ("AWS_ACCESS_KEY_ID", "SET"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_PROFILE", "p"),
    ];
    let Some(server) = aws("keys_in_the_environment_outrank_a_profile", &variables) else {
        return;
    };
    at_home(
        ".aws/config",
        format!("[profile p]\nregion = eu-north-1\n{}", keys("FILE")),
    );
    assert_eq!(
        signed_by(&server, &Storage::default()).unwrap(),
        "SET in eu-north-1"
    );
}

#[test]
fn a_command_is_run_again_only_when_its_credentials_expire() {
    let Some(server) = aws(
        "a_command_is_run_again_only_when_its_credentials_expire",
        &[],
    ) else {
        return;
    };
    let gives = |id: &str, expiry: &str| {
        let output =
            json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": "s", "Expiration": expiry});
        at_home("output", output.to_string())
    };
    let output = gives("", PAST);
    at_home(
        ".aws/config",
        format!("[default]\ncredential_process = /bin/cat \"{output}\"\n"),
    );
    let storage = Storage::default();
    for (id, expiry, used) in [("A", PAST, "A"), ("B", FUTURE, "B"), ("C", FUTURE, "B")] {
        gives(id, expiry);
        assert_eq!(
            signed_by(&server, &storage).unwrap(),
            format!("{used} in us-east-1")
        );
    }
}

#[test]
fn sso_renews_its_token_and_its_credentials_and_waits_out_an_outage() {
    let test = "sso_renews_its_token_and_its_credentials_and_waits_out_an_outage";
    let Some(server) = aws(test, &[("AWS_PROFILE", "p")]) else {
        return;
    };
    at_home(".aws/config", format!("[profile p]\n{SSO}"));
    let token = json!({"accessToken": "stale", "expiresAt": PAST, "refreshToken": "r",
        "clientId": "c", "clientSecret": "s", "registrationExpiresAt": FUTURE});
    at_home(SSO_CACHE, token.to_string());
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    server.answer(move |request| match &*request.path {
        "/oidc/token" => Answer::new(200, r#"{"accessToken": "fresh", "expiresIn": 3600}"#),
        "/sso/federation/credentials" if request.headers["x-amz-sso_bearer_token"] != "fresh" => Answer::new(401, ""),
        "/sso/federation/credentials" => {
            let (id, expiry) = match count.fetch_add(1, SeqCst) {
                0 => ("FIRST", 1),
                1 => return Answer::new(503, ""),
                _ => ("SECOND", 7_000_000_000_000_u64),
            };
            let keys = json!({"accessKeyId": id, "secretAccessKey": "s", "sessionToken": "t", "expiration": expiry});
            Answer::new(200, json!({"roleCredentials": keys}).to_string())
        }
        _ => Answer::file(request, b"a\n", 1),
    });
    let storage = Storage::default();
    for id in ["FIRST", "SECOND", "SECOND"] {
        assert_eq!(
            signed_by(&server, &storage).unwrap(),
            format!("{id} in us-east-1")
        );
    }
    storage.list(&["s3://another/a.txt".into()]).unwrap();
    assert_eq!(asked.load(SeqCst), 3);
}

#[test]
fn a_role_is_assumed_with_its_source_profile() {
    let Some(server) = aws("a_role_is_assumed_with_its_source_profile", &[]) else {
        return;
    };
    let role = "role_arn = arn:aws:iam::123456789012:role/Reader\nsource_profile = me";
    at_home(
        ".aws/config",
        format!("[default]\n{role}\n[profile me]\n{}", keys("ME")),
    );
    server.answer(|request| match &*request.path {
        "/sts/" if signer(request) == "ME in us-east-1" => Answer::new(
            200,
            format!(
                "<R><AssumeRoleResult><Credentials><AccessKeyId>ROLE0123456789AB</AccessKeyId>\
                 <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>\
                 <Expiration>{FUTURE}</Expiration></Credentials></AssumeRoleResult></R>"
            ),
        ),
        _ => Answer::file(request, b"a\n", 1),
    });
    assert_eq!(
        signed_by(&server, &Storage::default()).unwrap(),
        "ROLE0123456789AB in us-east-1"
    );
}

#[test]
fn a_profile_that_fails_is_named_and_no_other_identity_is_tried() {
    let test = "a_profile_that_fails_is_named_and_no_other_identity_is_tried";
    let Some(server) = aws(test, &[("AWS_PROFILE", "p")]) else {
        return;
    };
    at_home(
        SSO_CACHE,
        json!({"accessToken": "stale", "expiresAt": PAST}).to_string(),
    );
    for (profile, cause) in [
        ("", "check AWS_PROFILE"),
        (SSO, "aws sso login"),
        (
            "credential_process = /bin/sh -c \"echo locked >&2; exit 3\"",
            "locked",
        ),
        ("aws_access_key_id = HALF", "incomplete"),
        (
            "role_arn = r\ncredential_source = Environment",
            "export-credentials --profile p",
        ),
    ] {
        at_home(
            ".aws/config",
            format!("[default]\n{}[profile p]\n{profile}\n", keys("OTHER")),
        );
        assert_fails(
            signed_by(&server, &Storage::default()),
            Refused,
            &["profile \"p\"", cause],
        );
        assert_eq!(server.requests().len(), 0);
    }
}

#[test]
fn without_a_profile_the_machine_is_asked() {
    let Some(server) = aws("without_a_profile_the_machine_is_asked", &[]) else {
        return;
    };
    at_home(".aws/config", "[default]\nregion = eu-north-1\n");
    let keys = json!({"AccessKeyId": "MACHINE", "SecretAccessKey": "s", "Token": "t", "Expiration": FUTURE});
    server.answer(move |request| match &*request.path {
        "/metadata/latest/meta-data/iam/security-credentials/role" => {
            Answer::new(200, keys.to_string())
        }
        path if path.starts_with("/metadata") => Answer::new(200, "role"),
        _ => Answer::file(request, b"a\n", 1),
    });
    assert_eq!(
        signed_by(&server, &Storage::default()).unwrap(),
        "MACHINE in eu-north-1"
    );
}

#[test]
fn each_bucket_is_read_in_its_own_region() {
    let Some(server) = aws("each_bucket_is_read_in_its_own_region", &[]) else {
        return;
    };
    at_home(".aws/credentials", format!("[default]\n{}", keys("ME")));
    // Each bucket is named after its region.
    server.answer(|request| {
        let (bucket, key) = request.path[1..]
            .split_once('/')
            .unwrap_or((&request.path[1..], ""));
        let naming = |status| Answer::new(status, "").with("x-amz-bucket-region", bucket);
        match bucket {
            _ if signer(request) == format!("ME in {bucket}") => Answer::file(request, b"a\n", 1),
            _ if key.is_empty() => naming(403),
            "ap-east-1" => Answer::new(400, ""),
            _ => naming(301),
        }
    });
    let urls = ["ap-east-1", "eu-west-1", "us-east-1"].map(|it| format!("s3://{it}/a.txt"));
    let (lister, reader) = (Storage::default(), Storage::default());
    let files = lister.list(&urls).unwrap();
    assert_eq!(files.len(), 3);
    for file in files {
        let index = lister.index(&file, None, &|_| {}).unwrap();
        assert_eq!(read_chunk(&reader, &file, &index, 0).unwrap(), [b"a"]);
        server.requests();
        read_chunk(&reader, &file, &index, 0).unwrap();
        assert_eq!(server.requests().len(), 1);
    }
}

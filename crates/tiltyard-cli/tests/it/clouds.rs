//! Credentials that come from elsewhere than static keys.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::json;
use tiltyard_testkit::{Aws, HttpFault, HttpRequest, Proxy, When};

use crate::shell::{Ran, Shell};

const EXPIRED: &str = "<Error><Code>ExpiredToken</Code></Error>";

/// Its token is the second at which it expires.
const CREDENTIAL_PROCESS: &str = r#"
import datetime, json, time
end = int(time.time()) + 6
expiry = datetime.datetime.fromtimestamp(end, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
print(json.dumps({"Version": 1, "AccessKeyId": "made", "SecretAccessKey": "hush", "SessionToken": str(end), "Expiration": expiry}))
"#;

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn token(request: &HttpRequest) -> &str {
    request.header("x-amz-security-token").unwrap_or_default()
}

fn without_keys(shell: &Shell, line: &str) -> Command {
    let mut command = shell.command(line);
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY").env("AWS_CONFIG_FILE", "config");
    command
}

#[test]
#[ignore = "needs moto"]
fn a_profiles_process_is_asked_again_before_its_credentials_expire() {
    let (aws, proxy) = Aws::with_dynamodb_table().proxied();
    let (url, shell) = (aws.ddb_url("t"), Shell::on(aws));
    shell.file("keys.py", CREDENTIAL_PROCESS);
    let profile = format!("credential_process = python3 keys.py\nregion = us-east-1\nendpoint_url = {}", proxy.url());
    shell.file("config", format!("[profile etl]\n{profile}\n"));
    let command = |line: &str| {
        let mut command = without_keys(&shell, line);
        command.env("AWS_PROFILE", "etl").env_remove("AWS_REGION").env_remove("AWS_ENDPOINT");
        command
    };
    let is_expired = |request: &HttpRequest| token(request).parse::<u64>().unwrap() <= now().as_secs();
    let expired = proxy.inject(When::any().matching(is_expired), HttpFault::Reply(400, EXPIRED.into()));

    let mut writer = command(&format!("write {url} -")).stdin(Stdio::piped()).spawn().unwrap();
    while !proxy.requests().first().is_some_and(is_expired) && writer.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(100));
    }
    writer.stdin.take().unwrap().write_all(b"id\n1\n").unwrap();
    Ran::from(writer.wait_with_output().unwrap()).ok();
    assert_eq!((expired.hits(), proxy.requests().iter().any(|it| it.dynamodb_operation().is_some())), (0, true));

    let report = Ran::from(command(&format!("doctor {}", shell.aws().url("d"))).output().unwrap()).ok();
    assert!(
        report.contains("the AWS profile \"etl\"") && report.contains("us-east-1") && !report.contains("hush"),
        "{report}"
    );
    Ran::from(command(&format!("count {url} -o aws_profile=typo")).output().unwrap())
        .fails(1, &["permission denied", "typo"]);
    Ran::from(without_keys(&shell, &format!("count {url}")).output().unwrap()).fails(1, &["no credentials"]);
}

#[test]
#[ignore = "needs moto"]
fn a_catalogs_credentials_are_asked_for_and_renewed_and_only_they_go_to_its_endpoint() {
    let shell = Shell::on(Aws::new());
    let location = shell.aws().url("t");
    shell.feed(&format!("write {location} -"), "id\n1\n").ok();
    let (storage, catalog) = (Proxy::start(shell.aws().endpoint()), Proxy::start(shell.aws().endpoint()));
    let describe = |when, options| {
        catalog.inject(
            when,
            HttpFault::Reply(200, json!({ "location": location, "storage_options": options }).to_string()),
        )
    };
    let count = || assert_eq!(shell.ok(&format!("count t --catalog {}", catalog.url())), "1\n");
    describe(When::any().once(), json!({ "aws_endpoint": storage.url() }));
    count();
    assert!(storage.requests().is_empty());
    assert!(String::from_utf8_lossy(&catalog.requests()[0].body).contains(r#""vend_credentials":true"#));

    let lent = |token: &str, life: u64| {
        json!({
            "s3.endpoint": storage.url(), "region": "us-east-1", "access_key_id": "lent", "aws_secret_access_key": "x",
            "session_token": token, "expires_at_millis": (now().as_secs() * 1000 + life).to_string(),
        })
    };
    describe(When::any().once(), lent("revoked", 3_600_000));
    describe(When::any().once(), lent("brief", 1));
    describe(When::any(), lent("lasting", 3_600_000));
    storage.inject(When::any().matching(|request| token(request) == "revoked"), HttpFault::Reply(400, EXPIRED.into()));
    storage.set_latency(Duration::from_millis(1100));
    count();
    let mut tokens: Vec<_> = storage.requests().iter().map(|request| token(request).to_owned()).collect();
    tokens.dedup();
    assert_eq!(tokens, ["revoked", "brief", "lasting"]);
}

#[test]
#[ignore = "needs moto"]
fn azures_explicit_credentials_beat_a_workload_identity() {
    let (shell, proxy) = (Shell::new(), Aws::new().proxied().1);
    proxy.inject(When::any(), HttpFault::Deny);
    shell.file("federated", "a-token");
    let mut command = shell.command("count az://container/t -o azure_storage_sas_key=sig=given -o allow_http=true");
    command.envs(["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_CLIENT_ID", "AZURE_TENANT_ID"].map(|name| (name, "some")));
    command.envs(["AZURE_STORAGE_ENDPOINT", "AZURE_AUTHORITY_HOST"].map(|name| (name, proxy.url())));
    Ran::from(command.env("AZURE_FEDERATED_TOKEN_FILE", "federated").output().unwrap())
        .fails(1, &["permission denied"]);
    assert!(proxy.requests()[0].target.contains("sig=given"));
}

//! Storage options on their way into the cloud clients.

use tiltyard::{Error, Options};
use tiltyard_testkit::{Aws, HttpFault, When};

use super::fails;

const SECRET: &str = "aHVudGVyMg==";

/// Every kind of client gets a static identity, and `endpoint` as its only address.
fn options(endpoint: &str) -> Options {
    Options::new().storage_options([
        ("allow_http", "true"),
        ("aws_access_key_id", "key"),
        ("aws_secret_access_key", SECRET),
        ("aws_endpoint", endpoint),
        ("azure_storage_account_name", "account"),
        ("azure_storage_account_key", SECRET),
        ("azure_storage_endpoint", endpoint),
        ("google_bearer_token", SECRET),
        ("google_base_url", endpoint),
    ])
}

#[test]
fn bad_settings_are_named_before_any_request_and_secrets_are_not() {
    let good = options("http://127.0.0.1:0");
    for (url, key, value, words) in [
        ("s3://bucket/t", "allow_http", "false", "allow_http=true"),
        ("s3://bucket/t", "aws_endpoint", "127.0.0.1:0", "not a URL"),
        ("s3://bucket/t", "aws_endpoint", &format!("http://user:{SECRET}@127.0.0.1:0"), "password"),
        ("s3://bucket/t", "aws_session_token", &format!("{SECRET}\n"), "line break"),
        ("s3://bucket/t", "aws_region", "a/b", "region"),
        ("s3://bucket/t", "client_max_retries", "many", "whole number"),
        ("s3://bucket/t", "timeout", "soon", "soon"),
        ("s3://bucket:9000/t", "timeout", "1s", "no valid bucket"),
        ("s3:///t", "timeout", "1s", "no valid bucket"),
        ("gs://bucket/t", "google_bearer_token", &format!("{SECRET}\n"), "line break"),
        ("az://container/t", "azure_storage_account_key", &format!("{SECRET}!"), "bad settings"),
    ] {
        let error = fails(good.clone().storage_option(key, value).storage(url), &[words]);
        assert!(matches!(error, Error::InvalidInput(_)) && !format!("{error:?}").contains(SECRET), "{error:?}");
    }
    assert!(!format!("{good:?} {:?}", good.storage("s3://bucket/t").unwrap()).contains(SECRET));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn each_client_probes_an_endpoint_that_is_not_its_vendors_with_a_conditional_write() {
    let (_, proxy) = Aws::new().proxied();
    proxy.inject(When::any(), HttpFault::Deny);
    let conditions =
        [("s3", "if-none-match", "*"), ("az", "if-none-match", "*"), ("gs", "x-goog-if-generation-match", "0")];
    for (scheme, header, value) in conditions {
        proxy.clear_log();
        let storage = options(&proxy.url()).storage(format!("{scheme}://bucket/t")).unwrap();
        let error = storage.probe_create_only().await.unwrap_err();
        assert!(matches!(error, Error::Denied(_)) && !format!("{error:?}").contains(SECRET), "{error:?}");
        assert_eq!(proxy.requests()[0].header(header), Some(value), "{scheme}");
    }
}

#[test]
fn a_directory_bucket_is_known_by_either_ending() {
    for (bucket, is_ordered) in [("b--use1-az4--x-s3", false), ("b--use1-az4--xa-s3", false), ("b", true)] {
        assert_eq!(
            options("http://127.0.0.1:0").storage(format!("s3://{bucket}/t")).unwrap().has_ordered_listing(),
            is_ordered
        );
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn what_a_client_cannot_do_is_named() {
    let (_, proxy) = Aws::new().proxied();
    proxy.inject(When::any(), HttpFault::Reply(400, "<Error><Code>UnsupportedQueryParameter</Code></Error>".into()));
    let storage = options(&proxy.url()).storage("az://container/t").unwrap();
    assert!(matches!(fails(storage.delete(&storage.path("f").unwrap()).await, &["OneLake"]), Error::Unsupported(_)));

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"{"type": "external_account"}"#).unwrap();
    let federated =
        [("google_application_credentials", file.path().to_str().unwrap()), ("google_base_url", &proxy.url())];
    fails(
        Options::new().storage_options(federated).storage("gs://bucket/t"),
        &["external_account", "GOOGLE_BEARER_TOKEN"],
    );
}

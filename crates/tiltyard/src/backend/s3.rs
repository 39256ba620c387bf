//! `s3://`: Amazon S3 and the servers that speak its protocol.

use std::sync::{Arc, OnceLock};

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, ClientOptions};
use tiltyard_commit::{Error, Result, Storage};
use url::Url;

use super::cloud::{self, Settings};
use super::connector::Connector;
use super::s3_delete::IfMatch;
use super::settings::StorageOptions;

const IDENTITY: &[Key] = &[Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
const ENDPOINT: &[Key] = &[Key::Endpoint, Key::S3Endpoint];
const REGION: &[Key] = &[Key::Region, Key::DefaultRegion];
/// The client's default too.
const DEFAULT_REGION: &str = "us-east-1";
const EXPRESS_SUFFIX: &str = "--x-s3";
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

/// The storage options laid over the `AWS_*` variables.
pub(super) fn settings(options: &StorageOptions) -> Settings<Key> {
    Settings::from_environment("AWS_").overridden_by(Settings::parse(options.iter()), &[IDENTITY, ENDPOINT, REGION])
}

pub(super) fn connect(root: &Url, options: &StorageOptions) -> Result<Storage> {
    let settings = settings(options);
    let is_amazon = is_amazon_s3(endpoint(&settings)?.as_ref());
    let bucket = client(root, options)?;
    let storage = cloud::bucket(bucket.clone(), root, is_amazon);
    // Requests to a directory bucket are signed with a session that only the client can use.
    let is_express = cloud::bucket_name(root)?.ends_with(EXPRESS_SUFFIX) || settings.is_on(&Key::S3Express);
    if is_express || settings.is_on(&Key::SkipSignature) {
        return Ok(storage);
    }
    Ok(storage.with_conditional_delete(Arc::new(IfMatch {
        bucket,
        region: region(&settings).to_owned(),
        requester_pays: settings.is_on(&Key::RequestPayer) || is_requester(settings.get(&Key::RequestPayer)),
        is_amazon,
        connector: connector(&settings),
        options: client_options(&settings),
        http: OnceLock::new(),
    })))
}

fn is_requester(payer: Option<&str>) -> bool {
    payer.is_some_and(|payer| payer.eq_ignore_ascii_case("requester"))
}

pub(super) fn region(settings: &Settings<Key>) -> &str {
    REGION.iter().find_map(|key| settings.get(key)).unwrap_or(DEFAULT_REGION)
}

fn connector(settings: &Settings<Key>) -> Connector {
    Connector::new(settings.get(&Key::Client(ClientConfigKey::Timeout)))
}

fn client_options(settings: &Settings<Key>) -> ClientOptions {
    // Loading the system's certificates takes longer than a round trip to a nearby server.
    let no_tls = !may_use_tls(settings) && PROXY_VARIABLES.iter().all(|name| !is_tls_proxy(name));
    let options = ClientOptions::new().with_config(ClientConfigKey::NoSystemCertificates, no_tls.to_string());
    settings.0.iter().fold(options, |options, (key, value)| match key {
        Key::Client(key) => options.with_config(*key, value),
        _ => options,
    })
}

fn is_amazon_s3(endpoint: Option<&Url>) -> bool {
    // A load balancer's name ends in amazonaws.com too, and anything may stand behind it.
    let is_s3 = |url: &Url| url.domain().is_some_and(|host| host.starts_with("s3.") || host.contains(".s3."));
    cloud::is_vendor(endpoint, &[".amazonaws.com", ".amazonaws.com.cn"]) && endpoint.is_none_or(is_s3)
}

/// A client of the bucket that is the host of `root`.
pub(super) fn client(root: &Url, options: &StorageOptions) -> Result<AmazonS3> {
    let bucket = cloud::bucket_name(root)?;
    if !root.username().is_empty() {
        return Err(Error::invalid_input("an s3:// URL takes no user: pass credentials as storage options"));
    }
    let settings = settings(options);
    settings.require_header_values(IDENTITY)?;
    require_region(&settings)?;
    require_credentials(root, &settings)?;

    let builder = AmazonS3Builder::new().with_s3_express(bucket.ends_with(EXPRESS_SUFFIX));
    let builder = builder.with_http_connector(connector(&settings)).with_client_options(client_options(&settings));
    let builder = settings.0.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    let client = builder.with_bucket_name(bucket).with_retry(cloud::retry_config(options)?).build();
    client.map_err(|cause| settings.refusal(root, &cause))
}

pub(super) fn endpoint(settings: &Settings<Key>) -> Result<Option<Url>> {
    let key = if settings.get(&Key::S3Endpoint).is_some() { Key::S3Endpoint } else { Key::Endpoint };
    settings.endpoint(&key, settings.is_on(&Key::Client(ClientConfigKey::AllowHttp)))
}

/// Only a plain endpoint with keys at hand needs none: other credentials are fetched, and a proxy may be encrypted.
fn may_use_tls(settings: &Settings<Key>) -> bool {
    let is_plain = matches!(endpoint(settings), Ok(Some(url)) if url.scheme() == "http");
    !is_plain
        || settings.get(&Key::AccessKeyId).is_none()
        || settings.get(&Key::Client(ClientConfigKey::ProxyUrl)).is_some()
}

fn is_tls_proxy(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|url| url.to_ascii_lowercase().starts_with("https"))
}

/// The region becomes part of a host name.
fn require_region(settings: &Settings<Key>) -> Result<()> {
    let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    match REGION.iter().filter_map(|key| settings.get(key)).find(|name| !is_name(name)) {
        Some(name) => Err(Error::invalid_input(format!("{name:?} is not the name of a region"))),
        None => Ok(()),
    }
}

/// With no other source of credentials the client asks the instance metadata service, even if that is turned off.
fn require_credentials(root: &Url, settings: &Settings<Key>) -> Result<()> {
    let sources: [&[Key]; 5] = [
        &[Key::AccessKeyId],
        &[Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    let has_source = sources.iter().any(|keys| keys.iter().all(|key| settings.get(key).is_some()));
    let has_metadata = !std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| cloud::is_true(&value));
    if has_source || has_metadata || settings.is_on(&Key::SkipSignature) {
        return Ok(());
    }
    Err(Error::denied(format!(
        "there are no credentials for {root}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a public \
         bucket the storage option skip_signature=true"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_are_left_out_only_where_nothing_is_encrypted() {
        let plain = [("allow_http", "true"), ("endpoint", "http://127.0.0.1:9000"), ("access_key_id", "key")];
        let needs = |pairs: &[(&str, &str)]| may_use_tls(&Settings::parse(pairs.iter().copied()));
        assert!(!needs(&plain));
        assert!(needs(&plain[..2]));
        assert!(needs(&plain[2..]));
        assert!(needs(&[&plain[..], &[("endpoint", "https://127.0.0.1:9000")]].concat()));
        assert!(needs(&[&plain[..], &[("proxy_url", "https://127.0.0.1:3128")]].concat()));
    }

    #[test]
    fn only_amazons_own_endpoints_go_unprobed() {
        let is_amazon = |host: &str| is_amazon_s3(Some(&format!("https://{host}").parse().unwrap()));
        assert!(is_amazon_s3(None));
        assert!(["s3.eu-west-1.amazonaws.com", "b.s3.cn-north-1.amazonaws.com.cn"].into_iter().all(is_amazon));
        let others = ["127.0.0.1:9000", "s3.example.com", "s3.amazonaws.com.example", "minio.elb.amazonaws.com"];
        assert!(!others.into_iter().any(is_amazon));
    }
}

//! `s3://`: Amazon S3 and the servers that speak its protocol.

mod credentials;
mod delete;
#[cfg(feature = "rest")]
mod lent;
mod profile;
mod session;

use std::sync::{Arc, OnceLock};

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, ClientOptions};
use tiltyard_commit::{Error, Result, Storage};
use url::Url;

pub(super) use self::credentials::Renewing;
use self::delete::Deleter;
use self::session::{Session, Sessions};
use super::cloud::{self, Settings};
use super::connector::Connector;
use super::settings::{AWS_PROFILE, StorageOptions};
use super::{Account, Backends};

const IDENTITY: &[Key] = &[Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
/// Storage options with which the client fetches credentials by itself.
const FETCHED_IDENTITY: &[Key] =
    &[Key::WebIdentityTokenFile, Key::ContainerCredentialsRelativeUri, Key::ContainerCredentialsFullUri];
const ENDPOINT: &[Key] = &[Key::Endpoint, Key::S3Endpoint];
const REGION: &[Key] = &[Key::Region, Key::DefaultRegion];
/// The client's default too.
const DEFAULT_REGION: &str = "us-east-1";
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

/// The storage options laid over the `AWS_*` variables, and those over the profile.
pub(super) fn settings(options: &StorageOptions) -> Settings<Key> {
    let mut environment = Settings::from_environment("AWS_");
    environment.0.retain(|(key, _)| options.get(AWS_PROFILE).is_none() || !IDENTITY.contains(key));
    let settings = environment.overridden_by(Settings::parse(options.iter()), &[IDENTITY, ENDPOINT, REGION]);
    let uses_profile = own_identity(&settings, options).is_none();
    if !uses_profile && settings.first_of(REGION).is_some() {
        return settings;
    }
    let mut profile = Settings(profile::settings(options.get(AWS_PROFILE)));
    // Other keys than the profile's are not for its server.
    profile.0.retain(|(key, _)| uses_profile || REGION.contains(key));
    profile.overridden_by(settings, &[ENDPOINT, REGION])
}

/// Says how requests are signed, unless that is left to the AWS SDK.
fn own_identity(settings: &Settings<Key>, options: &StorageOptions) -> Option<String> {
    let given = Settings::parse(options.iter());
    if settings.is_on(&Key::SkipSignature) {
        Some("none (skip_signature)".into())
    } else if settings.first_of(&[Key::AccessKeyId, Key::SecretAccessKey]).is_some() {
        let source = if given.first_of(IDENTITY).is_some() { "the storage options" } else { "the environment" };
        Some(format!("the access key {} from {source}", settings.get(&Key::AccessKeyId).unwrap_or_default()))
    } else {
        given
            .first_of(FETCHED_IDENTITY)
            .or(settings.first_of(&[Key::MetadataEndpoint]))
            .map(|key| format!("fetched by {}", key.as_ref()))
    }
}

pub(super) fn connect(root: &Url, backends: &Backends) -> Result<(Storage, Account)> {
    let settings = settings(&backends.options);
    let is_amazon = is_amazon_s3(endpoint(&settings)?.as_ref());
    let (bucket, session) = client(root, &settings, backends)?;
    let storage = cloud::bucket(bucket.clone(), root, is_amazon);
    let account = Account {
        credentials: session
            .renewing
            .as_ref()
            .map(|source| format!("{source:?}"))
            .or_else(|| own_identity(&settings, &backends.options)),
        given_region: Some(session.given_region.clone()),
        found_region: session.found_region.clone(),
    };
    // Requests to a directory bucket are signed with a session that only the client can use.
    if Storage::is_s3_express(cloud::bucket_name(root)?)
        || settings.is_on(&Key::S3Express)
        || settings.is_on(&Key::SkipSignature)
    {
        return Ok((storage, account));
    }
    session.credentials.get_or_init(|| bucket.credentials().clone());
    let deleter = Deleter {
        bucket,
        requester_pays: settings.is_on(&Key::RequestPayer) || is_requester(settings.get(&Key::RequestPayer)),
        is_amazon,
        session,
        options: client_options(&settings),
        http: OnceLock::new(),
    };
    Ok((storage.with_conditional_delete(Arc::new(deleter)), account))
}

fn is_requester(payer: Option<&str>) -> bool {
    payer.is_some_and(|payer| payer.eq_ignore_ascii_case("requester"))
}

pub(super) fn region(settings: &Settings<Key>) -> &str {
    REGION.iter().find_map(|key| settings.get(key)).unwrap_or(DEFAULT_REGION)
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
pub(super) fn client(root: &Url, settings: &Settings<Key>, backends: &Backends) -> Result<(AmazonS3, Arc<Session>)> {
    let (bucket, options) = (cloud::bucket_name(root)?, &backends.options);
    if !root.username().is_empty() {
        return Err(Error::invalid_input("an s3:// URL takes no user: pass credentials as storage options"));
    }
    settings.require_header_values(IDENTITY)?;
    if let Some(name) = REGION.iter().filter_map(|key| settings.get(key)).find(|name| !is_region(name)) {
        return Err(Error::invalid_input(format!("{name:?} is not the name of a region")));
    }
    if own_identity(settings, options).is_none() {
        backends
            .aws_credentials
            .get_or_init(|| Renewing::new(profile::Chain::new(options.get(AWS_PROFILE), region(settings)), None));
    }
    let session = Arc::new(Session {
        connector: Connector::new(settings.get(&Key::Client(ClientConfigKey::Timeout))),
        given_region: region(settings).into(),
        found_region: Arc::default(),
        credentials: OnceLock::new(),
        renewing: backends.aws_credentials.get().cloned(),
    });
    let builder = AmazonS3Builder::new().with_s3_express(Storage::is_s3_express(bucket));
    let builder = builder.with_http_connector(Sessions(session.clone())).with_client_options(client_options(settings));
    let builder = settings.0.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    let builder = session.renewing.iter().fold(builder, |builder, renewing| builder.with_credentials(renewing.clone()));
    let client = builder.with_bucket_name(bucket).with_retry(cloud::retry_config(options)?).build();
    Ok((client.map_err(|cause| settings.refusal(root, &cause))?, session))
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

/// A region becomes part of a host name.
fn is_region(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

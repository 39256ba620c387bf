//! `gs://`: Google Cloud Storage.

use object_store::ClientConfigKey;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use tiltyard_commit::{Error, Result, Storage};
use url::Url;

use super::Account;
use super::cloud::{self, Settings};
use super::connector::Connector;
use super::settings::StorageOptions;

const IDENTITY: &[Key] = &[Key::BearerToken, Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials];

pub(super) fn connect(root: &Url, options: &StorageOptions) -> Result<(Storage, Account)> {
    let bucket = cloud::bucket_name(root)?;
    let settings = Settings::from_environment("GOOGLE_").overridden_by(Settings::parse(options.iter()), &[IDENTITY]);
    settings.require_header_values(&[Key::BearerToken])?;
    // This client allows plain HTTP unless it is told otherwise.
    let endpoint = settings.endpoint(&Key::BaseUrl, true)?;

    let builder = GoogleCloudStorageBuilder::new()
        .with_http_connector(Connector::new(settings.get(&Key::Client(ClientConfigKey::Timeout))));
    let builder = settings.0.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    let client = builder.with_bucket_name(bucket).with_retry(cloud::retry_config(options)?).build();
    let client = client.map_err(|cause| match cause.to_string().contains("external_account") {
 true => Error::unsupported("Google's credentials are an external_account file (workload identity federation), which this client cannot use: \
             give a service account's key, or GOOGLE_BEARER_TOKEN"),
 false => settings.refusal(root, &cause),
})?;
    let account = settings.account(IDENTITY, "gcloud's application default, or else this machine's service account");
    Ok((cloud::bucket(client, root, cloud::is_vendor(endpoint.as_ref(), &[".googleapis.com"])), account))
}

//! `gs://`: Google Cloud Storage.

use object_store::ClientConfigKey;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use tiltyard_commit::{Result, Storage};
use url::Url;

use super::cloud::{self, Settings};
use super::connector::Connector;
use super::settings::StorageOptions;

const IDENTITY: &[Key] = &[Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials, Key::BearerToken];

pub(super) fn connect(root: &Url, options: &StorageOptions) -> Result<Storage> {
    let bucket = cloud::bucket_name(root)?;
    let settings = Settings::from_environment("GOOGLE_").overridden_by(Settings::parse(options.iter()), &[IDENTITY]);
    settings.require_header_values(&[Key::BearerToken])?;
    // This client allows plain HTTP unless it is told otherwise.
    let endpoint = settings.endpoint(&Key::BaseUrl, true)?;

    let builder = GoogleCloudStorageBuilder::new()
        .with_http_connector(Connector::new(settings.get(&Key::Client(ClientConfigKey::Timeout))));
    let builder = settings.0.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    let client = builder.with_bucket_name(bucket).with_retry(cloud::retry_config(options)?).build();
    let client = client.map_err(|cause| settings.refusal(root, &cause))?;
    Ok(cloud::bucket(client, root, cloud::is_vendor(endpoint.as_ref(), &[".googleapis.com"])))
}

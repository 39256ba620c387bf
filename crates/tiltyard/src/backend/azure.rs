//! `az://` and `abfss://`: Azure Blob Storage.

use object_store::ClientConfigKey;
use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};
use tiltyard_commit::{Result, Storage};
use url::Url;

use super::Account;
use super::cloud::{self, Settings};
use super::connector::Connector;
use super::settings::StorageOptions;

const SECRETS: &[Key] = &[Key::AccessKey, Key::SasKey, Key::Token, Key::ClientSecret];
/// The client would prefer a pod's workload identity to some of the secrets.
const IDENTITY: &[Key] =
    &[Key::Token, Key::AccessKey, Key::FederatedTokenFile, Key::ClientSecret, Key::SasKey, Key::UseAzureCli];

pub(super) fn connect(root: &Url, options: &StorageOptions) -> Result<(Storage, Account)> {
    cloud::bucket_name(root)?;
    let mut environment = Settings::from_environment("AZURE_");
    environment.0.extend(std::env::var("IDENTITY_ENDPOINT").map(|endpoint| (Key::MsiEndpoint, endpoint)));
    if environment.first_of(SECRETS).is_some() {
        environment.0.retain(|(key, _)| *key != Key::FederatedTokenFile);
    }
    let settings = environment.overridden_by(Settings::parse(options.iter()), &[IDENTITY]);
    settings.require_header_values(&[Key::AccountName, Key::Token])?;
    let is_emulated = settings.is_on(&Key::UseEmulator);
    let allow_http = is_emulated || settings.is_on(&Key::Client(ClientConfigKey::AllowHttp));
    let endpoint = settings.endpoint(&Key::Endpoint, allow_http)?;

    let builder = MicrosoftAzureBuilder::new()
        .with_http_connector(Connector::new(settings.get(&Key::Client(ClientConfigKey::Timeout))));
    let builder = settings.0.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    let client = builder.with_url(root.as_str()).with_retry(cloud::retry_config(options)?).build();
    let client = client.map_err(|cause| settings.refusal(root, &cause))?;
    let is_vendor = !is_emulated && cloud::is_vendor(endpoint.as_ref(), &[".core.windows.net"]);
    let otherwise = if is_emulated { "the emulator's key" } else { "this machine's managed identity" };
    Ok((cloud::bucket(client, root, is_vendor), settings.account(IDENTITY, otherwise)))
}

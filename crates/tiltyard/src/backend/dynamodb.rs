//! `s3+ddb://`: the DynamoDB table that picks the winners for an S3 bucket.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use object_store::aws::AmazonS3ConfigKey as Key;
use tiltyard_commit::{Error, ManifestStore, Result};
use tiltyard_dynamodb::DynamoStore;
use url::Url;

use super::cloud::{self, Settings};
use super::settings::{DYNAMODB_ENDPOINT, StorageOptions};
use super::{Backends, s3};

const TABLE_NAME: &str = "ddbTableName";
/// Where the endpoint is looked for, if no storage option gives it.
const ENDPOINT_VARIABLES: [&str; 3] = ["DYNAMODB_ENDPOINT", "AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL"];

/// One store for each DynamoDB table, so that the tables which it serves can be committed together.
#[derive(Clone, Default)]
pub(super) struct Stores(Arc<Mutex<HashMap<String, Arc<dyn ManifestStore>>>>);

impl Stores {
    pub(super) fn get(&self, url: &Url, backends: &Backends) -> Result<Arc<dyn ManifestStore>> {
        let name = table_name(url)?;
        let mut stores = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = stores.get(&name) {
            return Ok(store.clone());
        }
        let store: Arc<dyn ManifestStore> = Arc::new(connect(url, &name, backends)?);
        stores.insert(name, store.clone());
        Ok(store)
    }
}

fn connect(url: &Url, name: &str, backends: &Backends) -> Result<DynamoStore> {
    let (options, settings) = (&backends.options, s3::settings(&backends.options));
    if settings.is_on(&Key::SkipSignature) {
        return Err(Error::invalid_input("DynamoDB needs credentials: with skip_signature, read the table as s3://"));
    }
    let region = s3::region(&settings);
    let credentials = s3::client(url, &settings, backends)?.0.credentials().clone();
    Ok(DynamoStore::with_s3_credentials(credentials, region, endpoint(options, &settings)?.as_deref(), name))
}

fn endpoint(options: &StorageOptions, settings: &Settings<Key>) -> Result<Option<String>> {
    let variable = |name: &str| Some((name.to_owned(), std::env::var(name).ok().filter(|value| !value.is_empty())?));
    let given = options.get(DYNAMODB_ENDPOINT).map(|value| (DYNAMODB_ENDPOINT.to_owned(), value.to_owned()));
    let Some((source, value)) = given.or_else(|| ENDPOINT_VARIABLES.into_iter().find_map(variable)) else {
        // S3 and DynamoDB share credentials, and those of another server mean nothing to Amazon.
        if !cloud::is_vendor(s3::endpoint(settings)?.as_ref(), &[".amazonaws.com", ".amazonaws.com.cn", ".api.aws"]) {
            return Err(Error::invalid_input(format!(
                "S3 has an endpoint that is not Amazon's, so DynamoDB needs one too: set the storage option \
                 {DYNAMODB_ENDPOINT}, or DYNAMODB_ENDPOINT"
            )));
        }
        return Ok(None);
    };
    let allow_http = settings.is_on(&Key::Client(object_store::ClientConfigKey::AllowHttp));
    Ok(Settings(vec![(source.clone(), value)]).endpoint(&source, allow_http)?.map(String::from))
}

fn table_name(url: &Url) -> Result<String> {
    let invalid = |fault: String| {
        Err(Error::invalid_input(format!("the s3+ddb:// URL {fault}: write s3+ddb://bucket/key?{TABLE_NAME}=TABLE")))
    };
    if let Some((other, _)) = url.query_pairs().find(|(key, _)| key != TABLE_NAME) {
        return invalid(format!("takes no parameter {other:?}"));
    }
    let is_name = |name: &str| {
        (3..=255).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
    match url.query_pairs().map(|(_, name)| name).collect::<Vec<_>>().as_slice() {
        [] => invalid("names no DynamoDB table".into()),
        [name] if is_name(name) || name.starts_with("arn:") => Ok(name.to_string()),
        [name] => invalid(format!("names the DynamoDB table {name:?}, not 3 to 255 letters, digits, '_', '-' or '.'")),
        _ => invalid("names more than one DynamoDB table".into()),
    }
}

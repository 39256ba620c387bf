//! Buckets and DynamoDB tables on moto.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use serde_json::{Value, json};

use crate::{HttpRequest, Proxy, http, service};

const MOTO: &str = "TILTYARD_TEST_MOTO";

/// A fresh bucket, and a fresh name for a DynamoDB table, on moto.
///
/// ```no_run
/// use serde_json::json;
/// use tiltyard_testkit::{Aws, python};
///
/// let aws = Aws::with_dynamodb_table();
/// python::run(
///     "lance.write_dataset(pa.table({'id': [1]}), args['uri'], storage_options=args['options'])",
///     json!({ "uri": aws.ddb_url("events"), "options": aws.storage_options() }),
/// );
/// let count = aws.configure(&mut std::process::Command::new("tiltyard")).args(["count", &aws.url("events")]).output();
/// ```
#[derive(Clone, Debug)]
pub struct Aws {
    name: String,
    endpoint: String,
}

impl Aws {
    /// The access key of every test client.
    pub const ACCESS_KEY_ID: &str = "test-access-key";
    /// The secret key of every test client.
    pub const SECRET_ACCESS_KEY: &str = "test-secret-key";
    /// The region of every bucket and table.
    pub const REGION: &str = "us-east-1";

    /// Creates the bucket. The DynamoDB table is only named.
    #[expect(clippy::new_without_default, reason = "it calls a service")]
    pub fn new() -> Self {
        let aws = Self { name: format!("test-{}", uuid::Uuid::new_v4().simple()), endpoint: service(MOTO) };
        call("s3", "PUT", &format!("/{}", aws.name), &[], String::new());
        aws
    }

    /// Creates the bucket, and the DynamoDB table with the keys that Lance uses.
    pub fn with_dynamodb_table() -> Self {
        let aws = Self::new();
        let table = json!({
            "TableName": aws.name,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [
                { "AttributeName": "base_uri", "KeyType": "HASH" },
                { "AttributeName": "version", "KeyType": "RANGE" },
            ],
            "AttributeDefinitions": [
                { "AttributeName": "base_uri", "AttributeType": "S" },
                { "AttributeName": "version", "AttributeType": "N" },
            ],
        });
        aws.dynamodb("CreateTable", table);
        aws
    }

    /// The same bucket and table, reached through a new proxy.
    pub fn proxied(&self) -> (Self, Proxy) {
        let proxy = Proxy::start(&self.endpoint);
        (Self { name: self.name.clone(), endpoint: proxy.url() }, proxy)
    }

    /// The URL of both S3 and DynamoDB.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The bucket's name.
    pub fn bucket(&self) -> &str {
        &self.name
    }

    /// The DynamoDB table's name.
    pub fn dynamodb_table(&self) -> &str {
        &self.name
    }

    /// `s3://BUCKET/key`.
    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.bucket())
    }

    /// `s3+ddb://BUCKET/key?ddbTableName=TABLE`.
    pub fn ddb_url(&self, key: &str) -> String {
        format!("s3+ddb://{}/{key}?ddbTableName={}", self.bucket(), self.dynamodb_table())
    }

    /// Storage options for Tiltyard and pylance.
    pub fn storage_options(&self) -> HashMap<String, String> {
        let options = [
            ("aws_access_key_id", Self::ACCESS_KEY_ID),
            ("aws_secret_access_key", Self::SECRET_ACCESS_KEY),
            ("aws_region", Self::REGION),
            ("aws_endpoint", &self.endpoint),
            ("dynamodb_endpoint", &self.endpoint),
            ("allow_http", "true"),
        ];
        options.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Points `command` here through its environment, in place of any AWS settings it would inherit.
    pub fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        point_at(command, &self.endpoint)
    }

    /// A builder for a client of the bucket, to change its retries or time-outs.
    pub fn store_builder(&self) -> AmazonS3Builder {
        AmazonS3Builder::new()
            .with_access_key_id(Self::ACCESS_KEY_ID)
            .with_secret_access_key(Self::SECRET_ACCESS_KEY)
            .with_region(Self::REGION)
            .with_endpoint(&self.endpoint)
            .with_allow_http(true)
            .with_bucket_name(self.bucket())
    }

    /// A client of the bucket with default settings.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(self.store_builder().build().expect("valid S3 settings"))
    }

    /// Calls a DynamoDB operation such as `Scan` directly, past any proxy. `TableName` defaults to this table.
    pub fn dynamodb(&self, operation: &str, mut input: Value) -> Value {
        if input.get("TableName").is_none() {
            input["TableName"] = self.dynamodb_table().into();
        }
        let target = format!("DynamoDB_20120810.{operation}");
        let headers = [("x-amz-target", target.as_str()), ("content-type", "application/x-amz-json-1.0")];
        serde_json::from_str(&call("dynamodb", "POST", "/", &headers, input.to_string())).expect("a JSON reply")
    }
}

/// Replaces the AWS settings that `command` would inherit, so that it can reach moto and no real account.
pub fn isolate(command: &mut Command) -> &mut Command {
    // Without moto, a port that nothing can listen on.
    point_at(command, &std::env::var(MOTO).unwrap_or_else(|_| "http://127.0.0.1:0".into()))
}

fn point_at<'a>(command: &'a mut Command, endpoint: &str) -> &'a mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.envs([
        ("AWS_ACCESS_KEY_ID", Aws::ACCESS_KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", Aws::SECRET_ACCESS_KEY),
        ("AWS_REGION", Aws::REGION),
        ("AWS_ENDPOINT", endpoint),
        ("DYNAMODB_ENDPOINT", endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "no-such-file"),
        ("AWS_SHARED_CREDENTIALS_FILE", "no-such-file"),
        // Every real endpoint is an encrypted one.
        ("HTTPS_PROXY", "http://127.0.0.1:0"),
        ("NO_PROXY", "127.0.0.1,localhost"),
    ])
}

/// Sends a request to moto, which reads the service and region from the signature but does not check it.
fn call(service_name: &str, method: &str, target: &str, headers: &[(&str, &str)], body: String) -> String {
    let moto = http::address(&service(MOTO));
    let scope = format!("{}/20260101/{}/{service_name}/aws4_request", Aws::ACCESS_KEY_ID, Aws::REGION);
    let mut headers: Vec<_> = headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    headers.push(("host".into(), moto.to_string()));
    headers.push(("authorization".into(), format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=, Signature=")));
    let request = HttpRequest { method: method.into(), target: target.into(), headers, body: body.into_bytes() };
    let reply = request.send(moto).unwrap_or_else(|error| panic!("cannot reach moto at {moto}: {error}"));
    let (status, body) = http::status_and_body(&reply);
    assert_eq!(status, 200, "moto refused {request:?}: {body}");
    body.to_owned()
}

//! Azure Blob Storage, as Microsoft's emulator has it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use object_store::ClientOptions;
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};

use crate::service;

const ACCOUNT: &str = "account";
const KEY: &str = "dGhlLWtleS1vZi1henVyaXRl";

/// A new emulator with the container `container`. Killed when dropped.
#[derive(Debug)]
pub struct Azurite {
    process: Child,
    endpoint: String,
}

impl Azurite {
    /// Starts the program in `TILTYARD_TEST_AZURITE`.
    pub async fn start() -> Self {
        let mut command = Command::new(service("TILTYARD_TEST_AZURITE"));
        command.args([
            "--disableTelemetry",
            "--inMemoryPersistence",
            "--silent",
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            "0",
        ]);
        command
            .env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"))
            .current_dir(std::env::temp_dir())
            .stdout(Stdio::piped());
        let mut azurite = Self { process: command.spawn().expect("start Azurite"), endpoint: String::new() };
        let mut lines = BufReader::new(azurite.process.stdout.as_mut().expect("piped")).lines().map_while(Result::ok);
        let url = lines.find_map(|line| Some(line.split_once("listens on ")?.1.to_owned())).expect("Azurite's address");
        azurite.endpoint = format!("{url}/{ACCOUNT}");

        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = "PUT".parse().expect("a method");
        *request.uri_mut() = format!("{}/container?restype=container", azurite.endpoint).parse().expect("a URL");
        let key = AzureCredential::AccessKey(AzureAccessKey::try_new(KEY).expect("a key in Base64"));
        AzureAuthorizer::new(&key, ACCOUNT).try_authorize(&mut request).expect("sign a request");
        let http = ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true)).expect("a client");
        assert_eq!(http.execute(request).await.expect("reach Azurite").status(), 201);
        azurite
    }

    /// Storage options that lead to it.
    pub fn storage_options(&self) -> [(&str, &str); 4] {
        [
            ("azure_storage_account_name", ACCOUNT),
            ("azure_storage_account_key", KEY),
            ("azure_storage_endpoint", &self.endpoint),
            ("allow_http", "true"),
        ]
    }
}

impl Drop for Azurite {
    fn drop(&mut self) {
        // Both fail only if the process is already gone.
        drop(self.process.kill());
        drop(self.process.wait());
    }
}

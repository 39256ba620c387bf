//! Sends one request and reads its answer.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tiltyard_commit::{Env, Error, Heartbeat, Name, Result, with_causes};
use url::{Host, Url};

use super::failure::Failure;
use super::{Network, RestCatalogBuilder, Unanswered};
use crate::owner_token;
use crate::wire::{ARROW_STREAM, DELIMITER};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// No name holds a control character.
const UNIT_SEPARATOR: &str = "\u{1f}";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// One call of the protocol.
pub(super) struct Request {
    method: Method,
    /// What follows `/v1/`.
    path: String,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
    /// An Arrow stream, in place of the body.
    rows: Option<Bytes>,
}

impl Request {
    pub(super) fn namespace(name: &Name, action: &str) -> Result<Self> {
        Self::about("namespace", name, action)
    }

    pub(super) fn table(name: &Name, action: &str) -> Result<Self> {
        Self::about("table", name, action)
    }

    /// A call that names its tables in the body.
    pub(super) fn batch(action: &str) -> Self {
        Self {
            method: Method::POST,
            path: format!("table/{action}"),
            query: Vec::new(),
            body: Some(json!({})),
            rows: None,
        }
    }

    /// A call that only Tiltyard's server knows.
    pub(super) fn own(action: &str, body: Value) -> Self {
        Self {
            method: Method::POST,
            path: format!("tiltyard/{action}"),
            query: Vec::new(),
            body: Some(body),
            rows: None,
        }
    }

    fn about(kind: &str, name: &Name, action: &str) -> Result<Self> {
        // A part that held the delimiter would reach the server as two.
        let delimiter =
            if name.parts().iter().any(|part| part.contains(DELIMITER)) { UNIT_SEPARATOR } else { DELIMITER };
        let id = if name.parts().is_empty() { DELIMITER.to_owned() } else { name.parts().join(delimiter) };
        if matches!(id.as_str(), "." | "..") {
            return Err(Error::invalid_input(format!("bad name {id:?}: it would be read as a step of the URL's path")));
        }
        let path = format!("{kind}/{}/{action}", utf8_percent_encode(&id, ESCAPED));
        let request = Self {
            method: Method::POST,
            path,
            query: Vec::new(),
            body: Some(json!({ "id": name.parts() })),
            rows: None,
        };
        Ok(request.query("delimiter", Some(delimiter).filter(|delimiter| *delimiter != DELIMITER)))
    }

    /// Makes this a `GET`, which has no body.
    pub(super) fn get(self) -> Self {
        Self { method: Method::GET, body: None, ..self }
    }

    pub(super) fn rows(self, stream: Bytes) -> Self {
        Self { body: None, rows: Some(stream), ..self }
    }

    pub(super) fn query(mut self, key: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (key, value.to_string())));
        self
    }

    /// Adds the members of the JSON object `fields` to the body.
    pub(super) fn with(mut self, fields: Value) -> Self {
        if let (Some(Value::Object(body)), Value::Object(fields)) = (&mut self.body, fields) {
            body.extend(fields);
        }
        self
    }
}

pub(super) struct Transport {
    /// Builds the requests.
    http: Client,
    network: Arc<dyn Network>,
    pub(super) env: Env,
    /// Without a slash at the end.
    url: String,
    /// Where the URL may lead, if it is on this machine and no token was given.
    local_addresses: Vec<SocketAddr>,
}

impl Transport {
    pub(super) fn new(settings: RestCatalogBuilder) -> Result<Self> {
        let url = parse_url(&settings.url)?;
        let mut local_addresses = loopback_addresses(&url);
        let (is_loopback, is_plain) = (!local_addresses.is_empty(), url.scheme() == "http");
        local_addresses
            .retain(|_| is_plain && url.path() == "/" && settings.token.is_none() && settings.api_key.is_none());

        let mut headers = HeaderMap::new();
        let bearer = settings.token.map(|token| ("authorization", format!("Bearer {token}")));
        for (name, secret) in bearer.into_iter().chain(settings.api_key.map(|key| ("x-api-key", key))) {
            let value = HeaderValue::from_str(&secret);
            let mut value = value.map_err(|_| Error::invalid_input("the catalog's token holds a control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
            if is_plain && !is_loopback {
                tracing::warn!(%url, "the catalog's token travels unencrypted: use https://");
            }
        }

        let mut http = Client::builder()
            .user_agent(concat!("tiltyard/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .timeout(settings.timeout)
            .connect_timeout(CONNECT_TIMEOUT)
            // Following one would turn a POST into a GET, and report its success as the commit's.
            .redirect(redirect::Policy::none());
        if is_loopback {
            http = http.no_proxy();
        }
        // Plain HTTP must work on a machine that has no certificates.
        if is_plain || !settings.certificates.is_empty() {
            http = http.tls_certs_only(parse_certificates(&settings.certificates)?);
        }
        let http = http.build().map_err(|error| Error::invalid_input(format!("{url}: {}", with_causes(&error))))?;
        let network = settings.network.unwrap_or_else(|| Arc::new(http.clone()));
        Ok(Self {
            http,
            network,
            env: settings.env,
            url: url.as_str().trim_end_matches('/').to_owned(),
            local_addresses,
        })
    }

    /// Sends `request` once.
    pub(super) async fn send<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Failure> {
        let url = format!("{}/v1/{}", self.url, request.path);
        self.env
            .wait_for(|| format!("the answer of {url}"), self.exchange(&url, request))
            .await
            .map_err(Failure::stalled)?
    }

    async fn exchange<T: DeserializeOwned>(&self, url: &str, request: &Request) -> Result<T, Failure> {
        let unanswered = |Unanswered { was_sent, cause }| Failure::unanswered(url, was_sent, cause);
        let send = async |own: Option<(SocketAddr, String)>| {
            self.network.exchange(self.build(request, own.as_ref()).build()?).await
        };
        let own = self.own_server();
        let mut response = send(own.clone()).await.map_err(unanswered)?;
        // A server that has just started again has a new token.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(restarted) = self.own_server().filter(|now| Some(now) != own.as_ref())
        {
            response = send(Some(restarted)).await.map_err(unanswered)?;
        }
        let status = response.status();
        let Some(body) = read_body(response).await.map_err(unanswered)? else {
            return Err(Failure::garbled(url, "it is larger than the limit of 64 MiB"));
        };
        if !status.is_success() {
            return Err(Failure::answered(url, status, &body));
        }
        // The error would quote the answer, which may hold credentials.
        serde_json::from_slice(if body.is_empty() { b"{}" } else { &body }).map_err(|error| {
            Failure::garbled(url, format_args!("see line {}, column {}", error.line(), error.column()))
        })
    }

    /// The address and the token of the server, if this user runs it and it made its own.
    fn own_server(&self) -> Option<(SocketAddr, String)> {
        self.local_addresses.iter().find_map(|&address| Some((address, owner_token::find(address)?)))
    }

    fn build(&self, request: &Request, own: Option<&(SocketAddr, String)>) -> RequestBuilder {
        let to = |base: &str| self.http.request(request.method.clone(), format!("{base}/v1/{}", request.path));
        let builder = match own {
            // Another user may listen on the other address of `localhost`.
            Some((address, token)) => to(&format!("http://{address}")).bearer_auth(token),
            None => to(&self.url),
        };
        let builder =
            request.rows.iter().fold(builder, |it, rows| it.header(CONTENT_TYPE, ARROW_STREAM).body(rows.clone()));
        request.body.iter().fold(builder.query(&request.query), RequestBuilder::json)
    }
}

/// Shows only the URL.
impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

fn loopback_addresses(url: &Url) -> Vec<SocketAddr> {
    let hosts: Vec<IpAddr> = match url.host() {
        Some(Host::Ipv4(address)) => vec![address.into()],
        Some(Host::Ipv6(address)) => vec![address.into()],
        Some(Host::Domain("localhost")) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        _ => Vec::new(),
    };
    let port = url.port_or_known_default().unwrap_or_default();
    hosts.into_iter().filter(IpAddr::is_loopback).map(|host| SocketAddr::new(host, port)).collect()
}

/// These messages leave the URL out, since what is wrong with it may be a secret.
fn parse_url(text: &str) -> Result<Url> {
    let invalid = |fault: &dyn fmt::Display| Error::invalid_input(format!("the catalog's URL {fault}"));
    let url = Url::parse(text).map_err(|cause| invalid(&format_args!("is not valid: {cause}")))?;
    if !matches!(url.scheme(), "http" | "https") {
        Err(invalid(&"must start with http:// or https://"))
    } else if !url.username().is_empty() || url.password().is_some() {
        Err(invalid(&"holds a user or a password: give a token instead"))
    } else if url.query().is_some() || url.fragment().is_some() {
        Err(invalid(&"takes no query and no '#'"))
    } else {
        Ok(url)
    }
}

fn parse_certificates(bundles: &[Vec<u8>]) -> Result<Vec<Certificate>> {
    let mut certificates = Vec::new();
    for pem in bundles {
        let bundle = Certificate::from_pem_bundle(pem).ok().filter(|bundle| !bundle.is_empty());
        certificates.extend(bundle.ok_or_else(|| Error::invalid_input("the root certificates are not PEM text"))?);
    }
    Ok(certificates)
}

/// `None` if it is too large.
async fn read_body(mut response: Response) -> Result<Option<Vec<u8>>, Unanswered> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_ANSWER_BYTES {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
        Heartbeat::current().beat();
    }
    Ok(Some(body))
}

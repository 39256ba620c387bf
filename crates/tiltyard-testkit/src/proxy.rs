//! An HTTP proxy that records requests and fails on cue.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use serde_json::json;

use crate::rules::{Injected, Rules, When};
use crate::{Gate, HttpRequest, http, lock};

/// What a [`Proxy`] does to a request in place of forwarding it. Errors come in the dialect of the service called.
#[derive(Clone, Debug)]
pub enum HttpFault {
    /// Closes the connection without forwarding.
    DropRequest,
    /// Forwards, then closes the connection without a reply.
    DropReply,
    /// Answers 500 without forwarding.
    ErrorBefore,
    /// Forwards, then answers 500.
    ErrorAfter,
    /// Answers 501.
    NotImplemented,
    /// Answers S3's 503 `SlowDown`, or DynamoDB's 400 `ProvisionedThroughputExceededException`.
    Throttle,
    /// Answers S3's 403 `AccessDenied`, or DynamoDB's 400 `AccessDeniedException`.
    Deny,
    /// Forwards without `If-None-Match`, like a store that accepts the header and ignores it.
    StripIfNoneMatch,
    /// Waits at the gate, then forwards, even if the client has given up.
    Pause(Gate),
    /// Answers S3's 301, which names this region in a header.
    MovedTo(&'static str),
    /// Answers with this status and body without forwarding.
    Reply(u16, String),
}

/// A proxy on 127.0.0.1 that injects [`HttpFault`]s. It runs on threads of its own until dropped.
///
/// ```no_run
/// use tiltyard_testkit::{Aws, HttpFault, When};
///
/// let (aws, proxy) = Aws::new().proxied();
/// proxy.inject(When::method("PUT").target("_versions/").once(), HttpFault::ErrorAfter);
/// proxy.inject(When::dynamodb().share(0.3), HttpFault::Throttle);
/// let options = aws.storage_options(); // these lead through the proxy
/// ```
pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    rules: Rules<HttpRequest, HttpFault>,
    log: Vec<HttpRequest>,
    latency: Duration,
    rate: Option<u32>,
    stopped: bool,
}

impl Proxy {
    /// Starts a proxy in front of `upstream`, a URL of the form `http://127.0.0.1:PORT`.
    pub fn start(upstream: &str) -> Self {
        let upstream = http::address(upstream);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("listen on 127.0.0.1");
        let proxy = Self { address: listener.local_addr().expect("a bound address"), state: Arc::default() };
        let state = Arc::clone(&proxy.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !lock(&state).stopped) {
                let state = Arc::clone(&state);
                // An I/O error closes the connection, which is how the client learns of it.
                thread::spawn(move || serve(client, upstream, &state));
            }
        });
        proxy
    }

    /// The URL that clients call.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Makes `fault` strike the requests that `when` selects.
    pub fn inject(&self, when: When<HttpRequest>, fault: HttpFault) -> Injected {
        lock(&self.state).rules.add(when, fault)
    }

    /// Denies every write, as read-only credentials would.
    pub fn read_only(&self) -> Injected {
        self.inject(When::any().matching(HttpRequest::is_write), HttpFault::Deny)
    }

    /// Removes all injected faults.
    pub fn heal(&self) {
        lock(&self.state).rules.clear();
    }

    /// Delays every request by this long.
    pub fn set_latency(&self, latency: Duration) {
        lock(&self.state).latency = latency;
    }

    /// Moves this many bytes a second, on each new connection and in either direction.
    pub fn set_rate(&self, bytes_per_second: u32) {
        lock(&self.state).rate = Some(bytes_per_second);
    }

    /// The requests since the log was last cleared, in the order they arrived.
    pub fn requests(&self) -> Vec<HttpRequest> {
        lock(&self.state).log.clone()
    }

    /// Forgets the requests so far.
    pub fn clear_log(&self) {
        lock(&self.state).log.clear();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        lock(&self.state).stopped = true;
        // Wakes the accepting thread.
        drop(TcpStream::connect(self.address));
    }
}

/// A connection that is no faster than its rate, in bytes a second.
struct Paced {
    stream: TcpStream,
    rate: Option<u32>,
}

impl Paced {
    const PIECE: usize = 16 << 10;

    fn pace(&self, bytes: usize) {
        thread::sleep(self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs(bytes as u64) / rate));
    }
}

impl Read for Paced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(Self::PIECE);
        self.stream.read(&mut buffer[..length]).inspect(|read| self.pace(*read))
    }
}

impl Write for Paced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = if self.rate.is_some() { bytes.len().min(Self::PIECE) } else { bytes.len() };
        self.stream.write(&bytes[..length]).inspect(|written| self.pace(*written))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

fn serve(stream: TcpStream, upstream: SocketAddr, state: &Mutex<State>) -> io::Result<()> {
    let mut client = Paced { stream, rate: lock(state).rate };
    let mut request = HttpRequest::read(&mut client)?;
    let (fault, latency) = {
        let mut state = lock(state);
        state.log.push(request.clone());
        (state.rules.strike(&request), state.latency)
    };
    thread::sleep(latency);
    let reply = match fault {
        None => request.send(upstream)?,
        Some(HttpFault::DropRequest) => return Ok(()),
        Some(HttpFault::DropReply) => return request.send(upstream).map(drop),
        Some(HttpFault::ErrorBefore) => INTERNAL.reply_to(&request),
        Some(HttpFault::ErrorAfter) => {
            request.send(upstream)?;
            INTERNAL.reply_to(&request)
        }
        Some(HttpFault::NotImplemented) => NOT_IMPLEMENTED.reply_to(&request),
        Some(HttpFault::Throttle) => THROTTLED.reply_to(&request),
        Some(HttpFault::Deny) => DENIED.reply_to(&request),
        Some(HttpFault::StripIfNoneMatch) => {
            request.headers.retain(|(name, _)| name != "if-none-match");
            request.send(upstream)?
        }
        Some(HttpFault::Pause(gate)) => {
            block_on(gate.pass());
            request.send(upstream)?
        }
        Some(HttpFault::MovedTo(region)) => format!(
            "HTTP/1.1 301 Moved\r\nx-amz-bucket-region: {region}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        )
        .into(),
        Some(HttpFault::Reply(status, body)) => reply(&request, status, &body),
    };
    client.write_all(&reply)
}

/// One error's status and code in each service.
struct ServiceError {
    s3: (u16, &'static str),
    dynamodb: (u16, &'static str),
}

const INTERNAL: ServiceError = ServiceError { s3: (500, "InternalError"), dynamodb: (500, "InternalServerError") };
const NOT_IMPLEMENTED: ServiceError = ServiceError { s3: (501, "NotImplemented"), dynamodb: (501, "NotImplemented") };
const DENIED: ServiceError = ServiceError { s3: (403, "AccessDenied"), dynamodb: (400, "AccessDeniedException") };
const THROTTLED: ServiceError =
    ServiceError { s3: (503, "SlowDown"), dynamodb: (400, "ProvisionedThroughputExceededException") };

impl ServiceError {
    fn reply_to(&self, request: &HttpRequest) -> Vec<u8> {
        if request.dynamodb_operation().is_some() {
            let (status, code) = self.dynamodb;
            let body = json!({ "__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": "injected" });
            reply(request, status, &body.to_string())
        } else {
            let (status, code) = self.s3;
            reply(request, status, &format!("<Error><Code>{code}</Code><Message>injected</Message></Error>"))
        }
    }
}

fn reply(request: &HttpRequest, status: u16, body: &str) -> Vec<u8> {
    let content_type = if body.starts_with('{') { "application/json" } else { "application/xml" };
    let body = if request.method == "HEAD" { "" } else { body };
    let headers = format!("content-type: {content_type}\r\ncontent-length: {}\r\nconnection: close", body.len());
    format!("HTTP/1.1 {status} Injected\r\n{headers}\r\n\r\n{body}").into_bytes()
}

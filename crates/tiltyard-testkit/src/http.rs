//! Just enough HTTP/1.1 to talk to moto: one request per connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::{fmt, str};

use crate::When;

/// One request seen by a [`Proxy`](crate::Proxy).
#[derive(Clone)]
pub struct HttpRequest {
    /// `GET`, `PUT` and so on.
    pub method: String,
    /// The path and query, percent-encoded as sent.
    pub target: String,
    /// Header names, in lower case, and their values.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: Vec<u8>,
}

impl HttpRequest {
    /// The value of the header with this lower-case name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The DynamoDB operation, such as `PutItem`, or `None` for any other request.
    pub fn dynamodb_operation(&self) -> Option<&str> {
        self.header("x-amz-target")?.strip_prefix("DynamoDB_20120810.")
    }

    /// Whether it changes a bucket or a DynamoDB table.
    pub fn is_write(&self) -> bool {
        match self.dynamodb_operation() {
            Some(name) => !["Get", "Query", "Scan", "Describe", "List"].iter().any(|verb| name.contains(verb)),
            None => !matches!(self.method.as_str(), "GET" | "HEAD"),
        }
    }

    pub(crate) fn read(client: &mut (impl Read + Write)) -> io::Result<Self> {
        let mut reader = BufReader::new(client);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let mut request = Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            target: parsed.path.unwrap_or_default().to_owned(),
            headers: (parsed.headers.iter())
                .map(|header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into_owned()))
                .collect(),
            body: Vec::new(),
        };
        assert!(request.header("transfer-encoding").is_none(), "the proxy needs a Content-Length: {request:?}");
        if request.header("expect").is_some() {
            reader.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let length = request.header("content-length").map_or(Ok(0), str::parse).map_err(io::Error::other)?;
        request.body.resize(length, 0);
        reader.read_exact(&mut request.body)?;
        Ok(request)
    }

    /// Sends the request and returns the reply as it came.
    pub(crate) fn send(&self, server: SocketAddr) -> io::Result<Vec<u8>> {
        let mut head = format!("{} {} HTTP/1.1\r\n", self.method, self.target);
        for (name, value) in &self.headers {
            if !matches!(name.as_str(), "connection" | "content-length" | "expect") {
                head += &format!("{name}: {value}\r\n");
            }
        }
        head += &format!("content-length: {}\r\nconnection: close\r\n\r\n", self.body.len());
        let mut stream = TcpStream::connect(server)?;
        stream.write_all(&[head.as_bytes(), &self.body].concat())?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply)?;
        Ok(reply)
    }
}

impl fmt::Debug for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dynamodb_operation() {
            Some(operation) => f.write_str(operation),
            None => write!(f, "{} {}", self.method, self.target),
        }
    }
}

impl When<HttpRequest> {
    /// Requests with this method, DynamoDB's excepted.
    pub fn method(method: &'static str) -> Self {
        Self::s3().matching(move |request| request.method == method)
    }

    /// Every request that is not for DynamoDB.
    pub fn s3() -> Self {
        Self::any().matching(|request| request.dynamodb_operation().is_none())
    }

    /// Every DynamoDB call.
    pub fn dynamodb() -> Self {
        Self::any().matching(|request| request.dynamodb_operation().is_some())
    }

    /// DynamoDB calls of one operation, such as `PutItem`.
    pub fn dynamodb_operation(name: &'static str) -> Self {
        Self::any().matching(move |request| request.dynamodb_operation() == Some(name))
    }

    /// Only those whose path or query contains `part`.
    pub fn target(self, part: impl Into<String>) -> Self {
        let part = part.into();
        self.matching(move |request| request.target.contains(&part))
    }

    /// Only those with `If-None-Match`.
    pub fn conditional(self) -> Self {
        self.matching(|request| request.header("if-none-match").is_some())
    }
}

/// The address of a loopback URL such as `http://127.0.0.1:5000`.
pub(crate) fn address(url: &str) -> SocketAddr {
    match url.trim_start_matches("http://").trim_end_matches('/').parse::<SocketAddr>() {
        Ok(address) if address.ip().is_loopback() => address,
        _ => panic!("{url} is not of the form http://127.0.0.1:PORT"),
    }
}

/// The status and body of a whole reply.
pub(crate) fn status_and_body(reply: &[u8]) -> (u16, &str) {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(start)) = parsed.parse(reply) else {
        panic!("not an HTTP reply: {}", String::from_utf8_lossy(reply));
    };
    (parsed.code.unwrap_or_default(), str::from_utf8(&reply[start..]).expect("a text body"))
}

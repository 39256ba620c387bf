//! HTTP between clients and servers. Unlike a request to storage, a request arrives at most once.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::future::{Either, select};
use tiltyard_commit::Clock;
use tiltyard_rest::{Network, Unanswered};
use tower::ServiceExt;

use super::Process;
use super::process::{Access, Reply};

/// That of the real client.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The way to a server, until it dies.
pub(super) type Socket = mpsc::UnboundedSender<(Request<Bytes>, oneshot::Sender<Response<Bytes>>)>;

/// One process's end of the network.
pub(crate) struct Http(pub(crate) Arc<Process>);

impl Http {
    /// Answers the requests to `host`. Dropping the future resets their connections.
    pub(crate) async fn listen(&self, host: usize, router: Router) {
        let (socket, requests): (Socket, _) = mpsc::unbounded();
        self.0.world.announce(|state| _ = state.sockets.insert(host, socket));
        let answer = |(request, reply): (Request<Bytes>, oneshot::Sender<_>)| {
            let response = router.clone().oneshot(request.map(Body::from));
            async move {
                let Ok((head, body)) = response.await.map(Response::into_parts);
                let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
                self.0.note(format_args!("answers {}: {}", head.status, String::from_utf8_lossy(&body)));
                reply.send(Response::from_parts(head, body)).ok();
            }
        };
        requests.for_each_concurrent(None, answer).await;
    }
}

fn access(path: &str) -> Access {
    match path.rsplit('/').next() {
        Some("describe" | "list" | "state") => Access::Read,
        Some("create" | "batch-create" | "commit" | "append") => Access::Decide,
        _ => Access::Write,
    }
}

/// What a proxy says.
fn turned_away(status: StatusCode) -> reqwest::Response {
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = status;
    response.into()
}

/// Lance's own server can say this of a request that it has granted.
fn misleading_error() -> reqwest::Response {
    let mut response = Response::new(Bytes::from(r#"{"error":"Not supported: copy","code":18}"#));
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    response.into()
}

#[async_trait]
impl Network for Http {
    async fn exchange(&self, request: reqwest::Request) -> Result<reqwest::Response, Unanswered> {
        let (process, world) = (&self.0, &self.0.world);
        let host = world.draw(|rng| rng.index(world.scenario.hosts));
        let Some(socket) = world.state().sockets.get(&host).filter(|socket| !socket.is_closed()).cloned() else {
            process.sleep(world.scenario.latency).await;
            return Err(Unanswered { was_sent: false, cause: "connection refused".into() });
        };
        let request = Request::<reqwest::Body>::try_from(request)?;
        let request = request.map(|body| Bytes::copy_from_slice(body.as_bytes().unwrap_or_default()));
        let (path, (reply, answer)) = (request.uri().path().to_owned(), oneshot::channel());
        let unsent = Arc::new(Mutex::new(Some((request, reply))));
        let deliver = move |_: &mut _| {
            let request = unsent.lock().unwrap_or_else(PoisonError::into_inner).take();
            request.map(|request| socket.unbounded_send(request).is_ok())
        };
        let lost = |cause: &str| Err(Unanswered { was_sent: true, cause: cause.into() });
        match process.request(access(&path), &format!("HTTP {path}"), deliver).await {
            Reply::Throttled => Ok(turned_away(StatusCode::TOO_MANY_REQUESTS)),
            Reply::Denied => Ok(turned_away(StatusCode::FORBIDDEN)),
            Reply::TimedOut if path.ends_with("/version/create") && world.percent(25) => Ok(misleading_error()),
            Reply::TimedOut if world.percent(50) => Ok(turned_away(StatusCode::GATEWAY_TIMEOUT)),
            Reply::TimedOut => lost("connection lost"),
            Reply::Whole(_) | Reply::Garbled(_) => match select(answer, process.sleep(TIMEOUT)).await {
                Either::Left((Ok(response), _)) => {
                    process.sleep(world.scenario.latency / 2).await;
                    Ok(response.into())
                }
                Either::Left((Err(_), _)) => lost("connection reset"),
                Either::Right(_) => lost("timed out"),
            },
        }
    }
}

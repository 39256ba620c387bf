//! The HTTP client under every cloud store. It tells a commit what became of each request for its manifest, and
//! a wait whether its request is getting anywhere.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use http_body::{Body, Frame, SizeHint};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector,
};
use tiltyard_commit::{Delivery, Heartbeat};
use tokio::time::{Sleep, sleep};

use super::send_queue;

const PRECONDITION_FAILED: u16 = 412;
const NOT_IMPLEMENTED: u16 = 501;
/// MinIO hangs up unannounced after refusing a conditional put. A request that follows at once often takes that
/// connection, fails, and is repeated only after 100 ms. The end of the connection is sent right behind the answer, so
/// this need not grow with the distance.
const NOTICE: Duration = Duration::from_millis(1);

/// After this long without progress a request is taken for lost, so that it can be sent again before the deadline.
const LOST_AFTER: Duration = Duration::from_secs(30);
/// A byte at 1 kB/s. An upload that seems to be slower has been mistaken for other traffic.
const LONGEST_BYTE_TIME: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Connector {
    lost_after: Duration,
}

impl Connector {
    /// The client's default `timeout` would cut off a slow transfer, so it applies only if the user has given one.
    pub(super) fn new(timeout: Option<&str>) -> Self {
        Self { lost_after: if timeout.is_some() { Duration::MAX } else { LOST_AFTER } }
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let Self { lost_after } = *self;
        let options = if lost_after == LOST_AFTER { &options.clone().with_timeout_disabled() } else { options };
        Ok(HttpClient::new(Client { http: ReqwestConnector::default().connect(options)?, lost_after }))
    }
}

#[derive(Debug)]
struct Client {
    http: HttpClient,
    lost_after: Duration,
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let delivery = request.extensions().get::<Delivery>().cloned().unwrap_or_default();
        let is_blob_batch = request.uri().query().is_some_and(|query| query.contains("comp=batch"));
        let method = request.method().clone();
        delivery.sending();
        let answer = self.execute(request).await;
        let is_refusal = |response: &HttpResponse| matches!(response.status().as_u16(), 400..=407 | 409..=498 | 501);
        if answer.as_ref().map_or_else(|error| error.kind() == HttpErrorKind::Connect, is_refusal) {
            delivery.refused();
        }
        let response = answer?;
        match response.status().as_u16() {
            400 | 404 | 405 | NOT_IMPLEMENTED if is_blob_batch => {
                return Err(verdict(crate::Error::unsupported(format!(
                    "this storage answers {} to Blob Batch, as OneLake does, and Azure's client deletes in no other way: cleanup and drop cannot work here",
                    response.status()
                ))));
            }
            // The client would repeat it for seconds, like any other server error.
            NOT_IMPLEMENTED => {
                return Err(verdict(crate::Error::unsupported(format!(
                    "the server has not implemented this {method} request (501)"
                ))));
            }
            PRECONDITION_FAILED => {}
            _ => return Ok(response),
        }
        // The connection is not read past a body that nobody has taken. The status stands even without one.
        let (head, body) = response.into_parts();
        let body = body.bytes().await.unwrap_or_default();
        sleep(NOTICE).await;
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

impl Client {
    /// An error is no progress, or a server that only fails would be waited for through all of the client's retries.
    async fn execute(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (heartbeat, bytes) = (Heartbeat::current(), request.body().content_length());
        if send_queue::is_visible() {
            heartbeat.allow(Duration::ZERO);
        }
        let answer = tokio::select! {
            biased;
            answer = self.http.execute(request) => answer,
            () = self.follow_upload(bytes, &heartbeat) => Err(lost()),
        };
        let response = answer.inspect_err(|error| heartbeat.failed(root_cause(error)))?;
        let is_progress = response.status().is_success();
        match is_progress {
            true => heartbeat.beat(),
            false => heartbeat.failed(format_args!("the server answered {}", response.status())),
        }
        let lost_after = self.lost_after;
        Ok(response.map(|body| HttpResponseBody::new(Download { body, is_progress, lost_after, timer: None })))
    }

    /// Reports the progress of a request's body, and returns when there has been none for too long.
    async fn follow_upload(&self, bytes: usize, heartbeat: &Heartbeat) {
        let longest = LONGEST_BYTE_TIME.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        let (mut upload, mut age, mut silence) = (send_queue::Upload::default(), Duration::ZERO, Duration::ZERO);
        while silence < self.lost_after.saturating_add(heartbeat.allowance()) {
            sleep(heartbeat.interval()).await;
            age += heartbeat.interval();
            silence += heartbeat.interval();
            if age < longest && send_queue::is_visible() && upload.has_moved(age).await {
                heartbeat.beat();
                silence = Duration::ZERO;
            }
        }
    }
}

/// The body of an answer, which reports its progress and fails when it stops.
struct Download {
    body: HttpResponseBody,
    is_progress: bool,
    lost_after: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Body for Download {
    type Data = <HttpResponseBody as Body>::Data;
    type Error = HttpError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, HttpError>>> {
        let Self { body, is_progress, lost_after, timer } = self.get_mut();
        let Poll::Ready(frame) = Pin::new(body).poll_frame(context) else {
            let timer = timer.get_or_insert_with(|| Box::pin(sleep(*lost_after)));
            return timer.as_mut().poll(context).map(|()| Some(Err(lost())));
        };
        *timer = None;
        if *is_progress && matches!(frame, Some(Ok(_))) {
            Heartbeat::current().beat();
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// An error that the store's client does not retry, and that comes out of it as it is.
pub(super) fn verdict(error: crate::Error) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

fn lost() -> HttpError {
    let message = format!("the request made no progress for {} s", LOST_AFTER.as_secs());
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(io::ErrorKind::TimedOut, message))
}

/// The HTTP client's own message says little more than that something failed.
fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

#[cfg(test)]
mod tests {
    use object_store::client::HttpRequestBody;
    use tokio::time::Instant;

    use super::*;

    #[derive(Debug)]
    struct Answers(u16);

    #[async_trait]
    impl HttpService for Answers {
        async fn call(&self, _: HttpRequest) -> Result<HttpResponse, HttpError> {
            let mut response = HttpResponse::new(String::from("why").into());
            *response.status_mut() = self.0.try_into().unwrap();
            Ok(response)
        }
    }

    /// Answers with this many bytes, each after 20 s, and then falls silent. With none it does not answer at all.
    #[derive(Debug)]
    struct Trickles(usize);

    struct Trickle(usize, Pin<Box<Sleep>>);

    #[async_trait]
    impl HttpService for Trickles {
        async fn call(&self, _: HttpRequest) -> Result<HttpResponse, HttpError> {
            if self.0 == 0 {
                std::future::pending::<()>().await;
            }
            Ok(HttpResponse::new(HttpResponseBody::new(Trickle(self.0, Box::pin(sleep(Duration::ZERO))))))
        }
    }

    impl Body for Trickle {
        type Data = <HttpResponseBody as Body>::Data;
        type Error = HttpError;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            context: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Self::Data>, HttpError>>> {
            if self.0 == 0 || self.1.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
            *self = Self(self.0 - 1, Box::pin(sleep(Duration::from_secs(20))));
            Poll::Ready(Some(Ok(Frame::data("x".into()))))
        }
    }

    fn client_of(service: impl HttpService) -> Client {
        Client { http: HttpClient::new(service), lost_after: LOST_AFTER }
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_is_lost_when_it_falls_silent_however_long_it_has_run() {
        for (bytes, seconds) in [(0, 30), (1, 30), (6, 130)] {
            let (client, started) = (client_of(Trickles(bytes)), Instant::now());
            let read =
                async { client.call(HttpRequest::new(HttpRequestBody::empty())).await?.into_body().bytes().await };
            assert_eq!(read.await.unwrap_err().kind(), HttpErrorKind::Timeout);
            assert_eq!(started.elapsed().as_secs(), seconds);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_refusal_is_held_back_and_it_arrives_whole() {
        for (status, wait) in [(200, Duration::ZERO), (404, Duration::ZERO), (412, NOTICE)] {
            let (client, started) = (client_of(Answers(status)), Instant::now());
            let response = client.call(HttpRequest::new(HttpRequestBody::empty())).await.unwrap();
            assert_eq!((response.status().as_u16(), started.elapsed()), (status, wait));
            assert_eq!(response.into_body().bytes().await.unwrap(), "why");
        }
    }
}

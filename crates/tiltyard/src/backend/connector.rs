//! The HTTP client under every cloud store. It tells a commit what became of each request for its manifest.

use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use tiltyard_commit::Delivery;

const PRECONDITION_FAILED: u16 = 412;
/// MinIO hangs up unannounced after refusing a conditional put. A request that follows at once often takes that
/// connection, fails, and is repeated only after 100 ms. The end of the connection is sent right behind the answer, so
/// this need not grow with the distance.
const NOTICE: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Client(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Client(HttpClient);

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let delivery = request.extensions().get::<Delivery>().cloned().unwrap_or_default();
        delivery.sending();
        let answer = self.0.execute(request).await;
        let is_refusal = |response: &HttpResponse| matches!(response.status().as_u16(), 400..=407 | 409..=498 | 501);
        if answer.as_ref().map_or_else(|error| error.kind() == HttpErrorKind::Connect, is_refusal) {
            delivery.refused();
        }
        let response = answer?;
        if response.status() != PRECONDITION_FAILED {
            return Ok(response);
        }
        // The connection is not read past a body that nobody has taken. The status stands even without one.
        let (head, body) = response.into_parts();
        let body = body.bytes().await.unwrap_or_default();
        tokio::time::sleep(NOTICE).await;
        Ok(HttpResponse::from_parts(head, body.into()))
    }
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

    #[tokio::test(start_paused = true)]
    async fn only_a_refusal_is_held_back_and_it_arrives_whole() {
        for (status, wait) in [(200, Duration::ZERO), (404, Duration::ZERO), (412, NOTICE)] {
            let (client, started) = (Client(HttpClient::new(Answers(status))), Instant::now());
            let response = client.call(HttpRequest::new(HttpRequestBody::empty())).await.unwrap();
            assert_eq!((response.status().as_u16(), started.elapsed()), (status, wait));
            assert_eq!(response.into_body().bytes().await.unwrap(), "why");
        }
    }
}

//! Answers that S3's client does not understand: the bucket is in another region, or the credentials have expired.
//! Such a request has had no effect, and is signed and sent again.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};

use super::credentials::Renewing;
use crate::Error;
use crate::backend::connector::{Connector, verdict};

const REGION_HEADER: &str = "x-amz-bucket-region";
const TOKEN_HEADER: &str = "x-amz-security-token";
const DIGEST_HEADER: &str = "x-amz-content-sha256";
const EXPIRED: [&str; 2] = ["ExpiredToken", "TokenRefreshRequired"];

/// What the requests to one bucket share.
#[derive(Debug)]
pub(in crate::backend) struct Session {
    pub(super) connector: Connector,
    /// The client's, which may be only a guess.
    pub(super) given_region: String,
    pub(super) found_region: Arc<OnceLock<String>>,
    /// The client's, once that is built. There are none if requests go unsigned, or with S3 Express's own sessions.
    pub(super) credentials: OnceLock<AwsCredentialProvider>,
    pub(super) renewing: Option<Arc<Renewing>>,
}

#[derive(Clone, Debug)]
pub(super) struct Sessions(pub(super) Arc<Session>);

impl HttpConnector for Sessions {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Client { http: self.0.connector.connect(options)?, session: self.0.clone() }))
    }
}

impl Session {
    pub(super) fn region(&self) -> &str {
        self.found_region.get().unwrap_or(&self.given_region)
    }

    /// The request as the client would have made it, had it known the bucket's region and had these credentials.
    async fn amended(
        &self,
        mut request: HttpRequest,
        renewed: Option<Arc<AwsCredential>>,
    ) -> crate::Result<HttpRequest> {
        if self.found_region.get().is_none() && renewed.is_none() {
            return Ok(request);
        }
        let [given, found] = [&*self.given_region, self.region()].map(|region| format!("s3.{region}.amazonaws."));
        if request.uri().host().is_some_and(|host| host.contains(&given)) {
            *request.uri_mut() =
                request.uri().to_string().replacen(&given, &found, 1).parse().map_err(Error::storage)?;
        }
        let (Some(provider), Some(digest)) = (self.credentials.get(), request.headers().get(DIGEST_HEADER)) else {
            return Ok(request);
        };
        let digest = hex::decode(digest.as_bytes()).ok();
        let credential = match renewed {
            Some(renewed) => renewed,
            None => provider.get_credential().await?,
        };
        for header in ["authorization", TOKEN_HEADER] {
            request.headers_mut().remove(header);
        }
        let authorizer = AwsAuthorizer::new(&credential, "s3", self.region()).with_sign_payload(digest.is_some());
        authorizer.try_authorize(&mut request, digest.as_deref())?;
        Ok(request)
    }

    /// Other credentials than those with `token`, if there are any to be had.
    async fn renew(&self, token: Option<&[u8]>) -> crate::Result<Option<Arc<AwsCredential>>> {
        let (Some(renewing), Some(token)) = (&self.renewing, token) else { return Ok(None) };
        Ok(Some(renewing.replace(token).await?).filter(|new| new.token.as_deref().map(str::as_bytes) != Some(token)))
    }
}

#[derive(Debug)]
struct Client {
    http: HttpClient,
    session: Arc<Session>,
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, original: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (session, mut renewed) = (&self.session, None);
        loop {
            let region = session.region();
            let request = session.amended(original.clone(), renewed.clone()).await.map_err(verdict)?;
            let token = request.headers().get(TOKEN_HEADER).cloned();
            let response = self.http.execute(request).await?;
            if !matches!(response.status().as_u16(), 301 | 400) {
                return Ok(response);
            }
            let (mut head, body) = response.into_parts();
            let body = body.bytes().await.unwrap_or_default();
            let text = String::from_utf8_lossy(&body);
            let named =
                head.headers.get(REGION_HEADER).and_then(|name| name.to_str().ok()).or(element(&text, "Region"));
            if let Some(named) = named.filter(|named| !named.is_empty() && super::is_region(named) && *named != region)
                && session.found_region.get_or_init(|| named.to_owned()) != region
            {
                continue;
            }
            if head.status == 301 {
                return Err(verdict(Error::invalid_input(format!(
                    "the bucket is not in the region {region}, or not at this endpoint (301): set aws_region or aws_endpoint"
                ))));
            }
            let code = element(&text, "Code").unwrap_or_default();
            // The answer to HEAD has no body to say why.
            if (EXPIRED.contains(&code) || original.method() == "HEAD") && renewed.is_none() {
                renewed = session.renew(token.as_ref().map(AsRef::as_ref)).await.map_err(verdict)?;
                if renewed.is_some() {
                    continue;
                }
            }
            if EXPIRED.contains(&code) {
                return Err(verdict(Error::denied("the credentials for S3 have expired: get new ones")));
            }
            // The server has waited too long for the body, which the client knows only by this status.
            if code == "RequestTimeout" {
                head.status = 408.try_into().unwrap_or(head.status);
            }
            return Ok(HttpResponse::from_parts(head, body.into()));
        }
    }
}

/// The text of the first element of this name in one of S3's errors.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

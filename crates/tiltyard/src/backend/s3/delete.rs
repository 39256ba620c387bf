//! S3's `DELETE` of one file, with or without `If-Match`, for which `object_store` has no call.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::signer::{Method, Signer};
use object_store::{ClientOptions, HeaderValue, ObjectMeta, ObjectStoreExt};
use tiltyard_commit::{ConditionalDelete, Error, Result};

use super::session::{Session, Sessions, element};

pub(super) struct Deleter {
    pub(super) bucket: AmazonS3,

    pub(super) requester_pays: bool,
    /// Other servers may take the header and ignore it.
    pub(super) is_amazon: bool,
    pub(super) session: Arc<Session>,
    pub(super) options: ClientOptions,
    /// Made by the first deletion, since loading certificates takes a while.
    pub(super) http: OnceLock<Result<HttpClient>>,
}

#[async_trait]
impl ConditionalDelete for Deleter {
    async fn delete_if_match(&self, file: &ObjectMeta) -> Result<()> {
        let e_tag = unquoted_e_tag(file).ok_or_else(|| Error::unsupported("the file has no ETag"))?;
        if !self.is_amazon {
            match self.bucket.head(&file.location).await {
                Ok(now) if unquoted_e_tag(&now).is_none_or(|now| now == e_tag) => {}
                Ok(_) | Err(object_store::Error::NotFound { .. }) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
        self.delete(&file.location, Some(e_tag)).await
    }

    async fn delete_one(&self, path: &Path) -> Result<()> {
        self.delete(path, None).await
    }
}

impl Deleter {
    async fn delete(&self, path: &Path, e_tag: Option<&str>) -> Result<()> {
        let request = self.request(path, e_tag).await?;
        let http = self.http.get_or_init(|| Ok(Sessions(self.session.clone()).connect(&self.options)?)).clone()?;

        let response = http
            .execute(request)
            .await
            .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        let status = response.status();
        let body = response.into_body().bytes().await.unwrap_or_default();
        // The rest of the body may quote the request, session token included.
        let body = String::from_utf8_lossy(&body);
        let code = element(&body, "Code").unwrap_or_default();
        let failure = format!("cannot delete {path}: the server answered {status} {code}");
        match (status.as_u16(), code) {
            (200..300 | 404 | 412, _) => Ok(()),
            (400, "NotImplemented") => Err(Error::unsupported(failure)),
            (401 | 403, _) => Err(Error::denied(failure)),
            // 409: another conditional request for the file is under way.
            (408 | 409 | 429 | 500.., _) => Err(Error::unavailable(failure)),
            _ => Err(Error::storage(failure)),
        }
    }

    /// Signed in its headers like every other request, since a bucket's policy may refuse a signed URL.
    async fn request(&self, path: &Path, e_tag: Option<&str>) -> Result<HttpRequest> {
        // Only the client knows how it addresses the bucket.
        let mut url = self.bucket.signed_url(Method::DELETE, path, Duration::from_secs(1)).await?;
        url.set_query(None);
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = Method::DELETE;
        *request.uri_mut() = url.as_str().parse().map_err(Error::storage)?;
        if let Some(e_tag) = e_tag {
            request
                .headers_mut()
                .insert("if-match", HeaderValue::from_str(&format!("\"{e_tag}\"")).map_err(Error::storage)?);
        }
        let credential = self.bucket.credentials().get_credential().await?;
        let authorizer =
            AwsAuthorizer::new(&credential, "s3", &self.session.given_region).with_request_payer(self.requester_pays);
        authorizer.try_authorize(&mut request, None)?;
        Ok(request)
    }
}

fn unquoted_e_tag(file: &ObjectMeta) -> Option<&str> {
    Some(file.e_tag.as_ref()?.trim_matches('"'))
}

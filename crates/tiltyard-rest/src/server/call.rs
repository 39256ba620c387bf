//! Reads requests. Whatever is wrong with one becomes the specification's "invalid input".

use std::sync::Arc;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{Extensions, Uri};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tiltyard_commit::Name;

use super::fault::Fault;
use super::limits::MAX_PAGE;
use super::{App, Caller, Limits};
use crate::wire::DELIMITER;

/// A request about the table or namespace that its path names, with the body `B` and the query `Q`.
pub(super) struct Call<B = Nothing, Q = Nothing> {
    pub(super) app: Arc<App>,
    pub(super) caller: Caller,
    pub(super) name: Name,
    pub(super) body: B,
    pub(super) query: Q,
}

impl<B: DeserializeOwned, Q: DeserializeOwned> Call<B, Q> {
    /// A call that came by no URL, so that `request` has the fields of the query too.
    pub(super) fn of(app: Arc<App>, caller: Caller, name: Name, request: &Value) -> Result<Self, Fault> {
        let (body, query) = (B::deserialize(request).map_err(bad_body)?, Q::deserialize(request).map_err(bad_body)?);
        Ok(Self { app, caller, name, body, query })
    }
}

/// A request whose body names its tables.
pub(super) struct Batch<B> {
    pub(super) app: Arc<App>,
    pub(super) caller: Caller,
    pub(super) body: B,
}

/// A body or a query of which nothing is needed.
#[derive(Deserialize)]
pub(super) struct Nothing {}

#[derive(Deserialize)]
struct Spelling {
    delimiter: Option<String>,
}

impl<B: DeserializeOwned + Send, Q: DeserializeOwned + Send> FromRequest<Arc<App>> for Call<B, Q> {
    type Rejection = Fault;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Fault> {
        let (mut head, body) = request.into_parts();
        let name = name_in(&mut head, app).await?;
        let query = query(&head.uri)?;

        let Batch { app, caller, body } =
            Batch::<Map<String, Value>>::from_request(Request::from_parts(head, body), app).await?;
        if let Some(id) = body.get("id").filter(|id| !id.is_null() && **id != Value::from(name.parts())) {
            return Err(Fault::invalid(format_args!("the path names {:?}, but the body {id}", name.parts())));
        }
        Ok(Self { app, caller, name, query, body: serde_json::from_value(body.into()).map_err(bad_body)? })
    }
}

impl<B: DeserializeOwned> FromRequest<Arc<App>> for Batch<B> {
    type Rejection = Fault;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Fault> {
        let caller = caller_of(request.extensions())?;
        Ok(Self { app: app.clone(), caller, body: json(request.into_body(), app).await? })
    }
}

pub(super) fn caller_of(request: &Extensions) -> Result<Caller, Fault> {
    request.get::<Caller>().cloned().ok_or_else(|| Fault::invalid("the caller is not known"))
}

/// The table or namespace in the path.
pub(super) async fn name_in(head: &mut Parts, app: &Arc<App>) -> Result<Name, Fault> {
    let Path(id) = Path::<String>::from_request_parts(head, app).await.map_err(Fault::invalid)?;
    let Spelling { delimiter } = query(&head.uri)?;
    let delimiter = delimiter.as_deref().filter(|delimiter| !delimiter.is_empty()).unwrap_or(DELIMITER);
    Ok(if id == delimiter { Name::ROOT } else { Name::new(id.split(delimiter))? })
}

fn query<Q: DeserializeOwned>(uri: &Uri) -> Result<Q, Fault> {
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|rejection| Fault::invalid(rejection.body_text()))
}

/// Where clients have nothing to say they send no body, or `null`.
async fn json<B: DeserializeOwned>(body: Body, app: &App) -> Result<B, Fault> {
    let Limits { body_bytes, read_time, .. } = app.limits;
    let too_large = |what| Fault::invalid(format_args!("the body is {what} the limit of {body_bytes} bytes"));
    if body.size_hint().lower() > body_bytes as u64 {
        return Err(too_large("larger than"));
    }
    let read = app.within(read_time, to_bytes(body, body_bytes)).await;
    let read = read.ok_or_else(|| Fault::invalid(format_args!("the body did not arrive within {read_time:?}")))?;
    let bytes = read.map_err(|_| too_large("cut short, or larger than"))?;
    serde_json::from_slice(if matches!(bytes.trim_ascii(), b"" | b"null") { b"{}" } else { &bytes }).map_err(bad_body)
}

pub(super) fn bad_body(error: serde_json::Error) -> Fault {
    Fault::invalid(format_args!("bad request body: {error}"))
}

/// The size of a page, given the `limit` that was asked for.
pub(super) fn page_size(limit: Option<usize>) -> Result<usize, Fault> {
    match limit {
        Some(0) => Err(Fault::invalid("`limit` must be at least 1")),
        limit => Ok(limit.unwrap_or(MAX_PAGE).min(MAX_PAGE)),
    }
}

/// Which of `choices` a field holds; the first if it is absent. `ExistOk` and `exist_ok` are the same.
pub(super) fn choice<const N: usize>(
    field: &str,
    given: Option<&str>,
    choices: [&'static str; N],
) -> Result<&'static str, Fault> {
    let found = choices
        .into_iter()
        .find(|choice| given.is_none_or(|given| given.replace('_', "").eq_ignore_ascii_case(&choice.replace('_', ""))));
    found.ok_or_else(|| Fault::invalid(format_args!("`{field}` must be one of: {}", choices.join(", "))))
}

/// Answering for the main branch instead would give the wrong rows, or commit to the wrong place.
pub(super) fn refuse_branch(branch: Option<&str>) -> Result<(), Fault> {
    match branch {
        None | Some("" | "main") => Ok(()),
        Some(branch) => Err(Fault::unsupported(format_args!("this server has only the main branch, not {branch:?}"))),
    }
}

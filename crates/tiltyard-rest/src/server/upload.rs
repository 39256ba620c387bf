//! Reads the requests that write rows, within the memory that the server has for them.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::request::Parts;
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use tiltyard_commit::{CommitOptions, Name};
use tokio::sync::OwnedSemaphorePermit;

use super::call::{caller_of, name_in, refuse_branch};
use super::fault::Fault;
use super::{App, Caller, Limits, Right};
use crate::wire::{Terms, code};

/// A request's query, in which a name may repeat, and the terms that the request sets for its commit.
pub(super) struct Settings {
    pairs: Vec<(String, String)>,
    pub(super) options: CommitOptions,
}

impl Settings {
    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    pub(super) fn is_on(&self, name: &str) -> Result<bool, Fault> {
        let value = self.get(name).map_or(Ok(false), |value| value.to_lowercase().parse());
        value.map_err(|_| Fault::invalid(format_args!("`{name}` must be true or false")))
    }
}

impl FromRequestParts<Arc<App>> for Settings {
    type Rejection = Fault;

    async fn from_request_parts(head: &mut Parts, _: &Arc<App>) -> Result<Self, Fault> {
        let Query(pairs) = Query::try_from_uri(&head.uri).map_err(|rejection| Fault::invalid(rejection.body_text()))?;
        let settings = Self { pairs, options: CommitOptions::default() };
        refuse_branch(settings.get("branch"))?;
        let terms = settings.get("terms").map(serde_json::from_str::<Terms>).transpose();
        let terms = terms.map_err(|error| Fault::invalid(format_args!("bad `terms`: {error}")))?;
        let mut options = terms.unwrap_or_default().into_options();
        for key in head.headers.get_all("idempotency-key") {
            options = options.key(str::from_utf8(key.as_bytes()).map_err(|_| Fault::invalid("the key is not UTF-8"))?);
        }
        let author = caller_of(&head.extensions)?.name().map(str::to_owned);
        Ok(Self { options: author.into_iter().fold(options, CommitOptions::author), ..settings })
    }
}

/// A request whose body is an Arrow IPC stream.
pub(super) struct Upload {
    pub(super) app: Arc<App>,
    pub(super) caller: Caller,
    pub(super) name: Name,
    /// Empty if the caller may not write, and will be told so.
    pub(super) rows: Bytes,
    _room: Option<OwnedSemaphorePermit>,
}

impl FromRequest<Arc<App>> for Upload {
    type Rejection = Fault;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Fault> {
        let (mut head, body) = request.into_parts();
        let (caller, name) = (caller_of(&head.extensions)?, name_in(&mut head, app).await?);
        let limit = app.limits.request_time;
        let read = app.within(limit / 2, read(app, body, caller.may(Right::Write, &name))).await;
        let (rows, _room) =
            read.ok_or_else(|| Fault::invalid(format_args!("the rows did not arrive within {:?}", limit / 2)))??;
        Ok(Self { app: app.clone(), caller, name, rows, _room })
    }
}

/// A body that is not kept is still read to its end. Otherwise its sender would see a broken connection, and not know
/// that nothing was committed.
async fn read(app: &App, body: Body, is_wanted: bool) -> Result<(Bytes, Option<OwnedSemaphorePermit>), Fault> {
    let Limits { rows_bytes, queued_bytes, .. } = app.limits;
    let too_large = || Fault::invalid(format_args!("the rows are larger than the limit of {rows_bytes} bytes"));
    // Room for all of it is taken at once, so that large bodies cannot each hold a part of what they need.
    let expected = body.size_hint().exact().map_or(rows_bytes, |size| usize::try_from(size).unwrap_or(usize::MAX));
    let wanted = u32::try_from(expected.min(queued_bytes)).unwrap_or(u32::MAX);
    let may_fit = is_wanted && expected <= rows_bytes;
    let mut room = may_fit.then(|| app.room_for_rows.clone().try_acquire_many_owned(wanted).ok()).flatten();

    let (mut chunks, mut rows, mut length) = (body.into_data_stream(), BytesMut::new(), 0_usize);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| Fault::invalid("the rows were cut short"))?;
        length = length.saturating_add(chunk.len());
        if length > rows_bytes.saturating_mul(2) {
            break;
        }
        if room.is_some() && length <= rows_bytes {
            rows.extend_from_slice(&chunk);
        }
    }
    match &mut room {
        _ if length > rows_bytes => return Err(too_large()),
        None if is_wanted => return Err(Fault::new(code::THROTTLED, "too many rows are waiting to be committed")),
        Some(room) => drop(room.split(room.num_permits().saturating_sub(length))),
        None => {}
    }
    Ok((rows.freeze(), room))
}

//! A store whose requests end when they make no progress.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result, UploadPart,
};
use url::Url;

use super::Storage;
use crate::{Env, Heartbeat};

/// A byte at 1 Mbit/s, which a store that reports no progress is taken to manage.
const BYTE_TIME: Duration = Duration::from_micros(8);

pub(super) const READ: &str = "the read of";
pub(super) const WRITE: &str = "the write of";
pub(super) const LISTING: &str = "the listing of";
pub(super) const DELETION: &str = "a deletion in";

#[derive(Clone)]
pub(super) struct Watched {
    inner: Arc<dyn ObjectStore>,
    env: Env,
    url: Arc<Url>,
}

impl Storage {
    pub(super) fn watched(&self) -> Watched {
        Watched { inner: self.store.clone(), env: self.env.clone(), url: self.url.clone() }
    }

    /// For the calls that an [`ObjectStore`] does not have.
    pub(super) async fn wait_for<T>(
        &self,
        action: &str,
        path: &Path,
        call: impl Future<Output = crate::Result<T>>,
    ) -> crate::Result<T> {
        self.env.wait_for(|| name_request(action, &self.url, Some(path)), call).await?
    }
}

/// With no path, the request is about the directory at `url`.
fn name_request(action: &str, url: &Url, path: Option<&Path>) -> String {
    match (path, url.scheme()) {
        (None, _) => format!("{action} {url}"),
        (Some(path), "file") => format!("{action} {}{path}", if cfg!(windows) { "" } else { "/" }),
        (Some(path), scheme) => format!("{action} {scheme}://{}/{path}", url.host_str().unwrap_or_default()),
    }
}

impl Watched {
    async fn request<T>(&self, action: &str, path: Option<&Path>, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.env.wait_for(|| name_request(action, &self.url, path), call).await?
    }

    async fn upload<T>(&self, path: &Path, bytes: usize, call: impl Future<Output = Result<T>>) -> Result<T> {
        let call = async {
            Heartbeat::current().allow(BYTE_TIME.saturating_mul(bytes.try_into().unwrap_or(u32::MAX)));
            call.await
        };
        self.request(WRITE, Some(path), call).await
    }

    /// Each item is progress. The stream ends with the first wait that is given up.
    fn items<T: Send + 'static>(
        &self,
        action: &'static str,
        path: Option<&Path>,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let watched = stream::unfold(Some((self.clone(), path.cloned(), items)), move |state| async move {
            let (this, path, mut items) = state?;
            match this.request(action, path.as_ref(), items.next().map(Ok)).await {
                Ok(item) => Some((item?, Some((this, path, items)))),
                Err(stalled) => Some((Err(stalled), None)),
            }
        });
        watched.fuse().boxed()
    }
}

#[async_trait]
impl ObjectStore for Watched {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.upload(path, payload.content_length(), self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.request(WRITE, Some(path), self.inner.put_multipart_opts(path, options)).await?;
        Ok(Box::new(Upload { inner, store: self.clone(), path: path.clone() }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let is_head = options.head;
        let file = self.request(READ, Some(path), self.inner.get_opts(path, options)).await?;
        if is_head {
            return Ok(file);
        }
        let (meta, range) = (file.meta.clone(), file.range.clone());
        let (attributes, extensions) = (file.attributes.clone(), file.extensions.clone());
        // An open file would be streamed in pieces of 8 KiB, each with a trip to the blocking pool.
        let is_stream = matches!(file.payload, GetResultPayload::Stream(_));
        let chunks = if is_stream { file.into_stream() } else { stream::once(file.bytes()).boxed() };
        let payload = GetResultPayload::Stream(self.items(READ, Some(path), chunks));
        Ok(GetResult { payload, meta, range, attributes, extensions })
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.request(READ, Some(path), self.inner.get_ranges(path, ranges)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.items(DELETION, None, self.inner.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.items(LISTING, prefix, self.inner.list(prefix))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.items(LISTING, prefix, self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request(LISTING, prefix, self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request(WRITE, Some(to), self.inner.copy_opts(from, to, options)).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.request(WRITE, Some(to), self.inner.rename_opts(from, to, options)).await
    }
}

#[derive(Debug)]
struct Upload {
    inner: Box<dyn MultipartUpload>,
    store: Watched,
    path: Path,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (store, path, bytes) = (self.store.clone(), self.path.clone(), data.content_length());
        let part = self.inner.put_part(data);
        Box::pin(async move { store.upload(&path, bytes, part).await })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.store.request(WRITE, Some(&self.path), self.inner.complete()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.store.request(DELETION, None, self.inner.abort()).await
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

/// A store's own `Debug` output may hold credentials.
impl fmt::Debug for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watched({self})")
    }
}

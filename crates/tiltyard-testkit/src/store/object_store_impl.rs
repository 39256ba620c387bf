//! Turns each `ObjectStore` call into a request that faults can strike.

use std::sync::Arc;

use async_trait::async_trait;
use futures::lock::Mutex;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, RenameTargetMode, Result,
    UploadPart,
};

use super::{FaultyStore, Op, Request};

const PARALLEL_DELETES: usize = 10;

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, mut options: PutOptions) -> Result<PutResult> {
        let request = Request { create_only: options.mode == PutMode::Create, ..Request::new(Op::Put, location) };
        let (inner, location) = (self.inner(), location.clone());
        self.deliver(request, options.extensions.get().cloned(), |create_only| async move {
            if options.mode == PutMode::Create && !create_only {
                options.mode = PutMode::Overwrite;
            }
            inner.put_opts(&location, payload, options).await
        })
        .await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let (inner, location) = (self.inner(), path.clone());
        let start = async move { inner.put_multipart_opts(&location, options).await };
        let upload = self.send(Request::new(Op::StartUpload, path), |_| start).await?;
        Ok(Box::new(Upload { store: self.clone(), path: path.clone(), inner: Arc::new(Mutex::new(upload)) }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let request = Request::new(if options.head { Op::Head } else { Op::Get }, location);
        let (inner, location) = (self.inner(), location.clone());
        self.send(request, |_| async move { inner.get_opts(&location, options).await }).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let deletes = locations.map(move |location| {
            let (store, inner) = (store.clone(), store.inner());
            async move {
                let location = location?;
                let request = Request::new(Op::Delete, &location);
                store.send(request, |_| async move { inner.delete(&location).await.map(|()| location) }).await
            }
        });
        deletes.buffered(PARALLEL_DELETES).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, Some(offset.clone()))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (inner, prefix) = (self.inner(), prefix.cloned());
        let request = Request::new(Op::List, &prefix.clone().unwrap_or_default());
        let mut found = self.send(request, |_| async move { inner.list_with_delimiter(prefix.as_ref()).await }).await?;
        self.shuffle(&mut found.objects);
        self.shuffle(&mut found.common_prefixes);
        Ok(found)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, mut options: CopyOptions) -> Result<()> {
        let request = Request { create_only: matches!(options.mode, CopyMode::Create), ..Request::new(Op::Copy, to) };
        let (inner, from, to) = (self.inner(), from.clone(), to.clone());
        self.deliver(request, options.extensions.get().cloned(), |create_only| async move {
            options.mode = if create_only { CopyMode::Create } else { CopyMode::Overwrite };
            inner.copy_opts(&from, &to, options).await
        })
        .await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, mut options: RenameOptions) -> Result<()> {
        let create_only = matches!(options.target_mode, RenameTargetMode::Create);
        let request = Request { create_only, ..Request::new(Op::Rename, to) };
        let (inner, from, to) = (self.inner(), from.clone(), to.clone());
        self.deliver(request, options.extensions.get().cloned(), |create_only| async move {
            options.target_mode = if create_only { RenameTargetMode::Create } else { RenameTargetMode::Overwrite };
            inner.rename_opts(&from, &to, options).await
        })
        .await
    }
}

impl FaultyStore {
    fn listing(&self, prefix: Option<&Path>, offset: Option<Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, inner, prefix) = (self.clone(), self.inner(), prefix.cloned());
        let request = Request::new(Op::List, &prefix.clone().unwrap_or_default());
        let list = async move {
            let entries = match &offset {
                Some(offset) => inner.list_with_offset(prefix.as_ref(), offset),
                None => inner.list(prefix.as_ref()),
            };
            entries.try_collect::<Vec<_>>().await
        };
        async move {
            let mut entries = store.send(request, |_| list).await?;
            store.shuffle(&mut entries);
            Ok(stream::iter(entries).map(Ok))
        }
        .try_flatten_stream()
        .boxed()
    }
}

#[derive(Debug)]
struct Upload {
    store: FaultyStore,
    path: Path,
    /// Shared, because a delayed completion outlives the call that asked for it.
    inner: Arc<Mutex<Box<dyn MultipartUpload>>>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        // Parts are numbered by the order of these calls, so the inner one cannot wait.
        let part = self.inner.try_lock().expect("no part is added while the upload completes").put_part(data);
        let (store, request) = (self.store.clone(), Request::new(Op::PutPart, &self.path));
        async move { store.send(request, |_| part).await }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let (inner, request) = (Arc::clone(&self.inner), Request::new(Op::CompleteUpload, &self.path));
        self.store.send(request, |_| async move { inner.lock().await.complete().await }).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.inner.lock().await.abort().await
    }
}

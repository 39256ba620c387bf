//! The storage as one client sees it, over the network.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, Extensions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
    RenameTargetMode, Result,
};

use tiltyard_commit::{ConditionalDelete, CreateOnly, Delivery};

use super::bucket::{Cursor, not_found};
use super::process::{Access, Reply};
use super::{Process, State};
use crate::scenario::Role;
use crate::{Bug, Fault, bugs};

/// How many deletions are under way at once. They take effect in any order.
const PARALLEL_DELETES: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct ClientStore(pub(crate) Arc<Process>);

struct Request<'a>(&'static str, &'a Path);

impl Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}

fn is_manifest(path: &Path) -> bool {
    path.as_ref().ends_with(".manifest")
}

fn write_of(path: &Path) -> Access {
    if is_manifest(path) || path.as_ref().contains("/_refs/") { Access::Decide } else { Access::Write }
}

fn unwrap<T>(reply: Reply<Result<T>>, path: &Path) -> Result<T> {
    let passing = |message: &str| Error::Generic { store: "simulated", source: message.into() };
    match reply {
        Reply::Whole(answer) | Reply::Garbled(answer) => answer,
        Reply::TimedOut => Err(passing("timed out")),
        Reply::Throttled => Err(passing("non-2xx status code: 503 Slow Down")),
        Reply::Denied => Err(Error::PermissionDenied { path: path.to_string(), source: "403".into() }),
    }
}

fn unused<T>(request: &str) -> Result<T> {
    Err(Error::NotImplemented { operation: request.into(), implementer: "the simulator".into() })
}

impl ClientStore {
    async fn send<T: Send + 'static>(
        &self,
        access: Access,
        request: Request<'_>,
        effect: impl Fn(&mut State, &Path) -> Result<T> + Clone + Send + 'static,
    ) -> Reply<Result<T>> {
        let path = request.1.clone();
        self.0.request(access, &request, move |state| effect(state, &path)).await
    }

    /// Sends a write, and notes its requests where a [`Delivery`] asks for that.
    async fn write<T: Send + 'static>(
        &self,
        request: Request<'_>,
        extensions: &Extensions,
        effect: impl Fn(&mut State, &Path) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let (path, world) = (request.1, &self.0.world);
        let delivery = extensions.get::<Delivery>().filter(|_| world.scenario.reports_delivery);
        let delivery = delivery.cloned().unwrap_or_default();
        let honours_conditions = world.scenario.create_only == CreateOnly::Honoured;
        let is_create = request.0 == "CREATE" && is_manifest(path) && honours_conditions;
        delivery.sending();
        let mut reply = self.send(write_of(path), request, effect).await;
        // The client tries again by itself, just as its credentials run out.
        let may_be_denied = world.scenario.faults.contains_key(&Fault::Denied) && !world.scenario.on_disk;
        if matches!(reply, Reply::TimedOut) && may_be_denied && is_manifest(path) && world.percent(25) {
            delivery.sending();
            reply = Reply::Denied;
        }
        // Or the bucket turns that second request away, since another for the same key is under way.
        if matches!(reply, Reply::TimedOut) && is_create && !world.scenario.on_disk && world.percent(25) {
            delivery.sending();
            delivery.refused();
            return Err(Error::AlreadyExists { path: path.to_string(), source: "409".into() });
        }
        if matches!(reply, Reply::Denied | Reply::Throttled) {
            delivery.refused();
        }
        unwrap(reply, path)
    }

    async fn remove(&self, path: &Path) -> Result<()> {
        let effect = |state: &mut State, path: &Path| {
            state.delete(path);
            Ok(())
        };
        let access = if self.0.role == Role::Operator { write_of(path) } else { Access::Write };
        unwrap(self.send(access, Request("DELETE", path), effect).await, path)
    }

    async fn page(&self, directory: &Path, after: Option<Cursor>) -> Result<(Vec<ObjectMeta>, Option<Cursor>)> {
        let blind = self.0.role == Role::Cleaner && self.0.world.has(Bug::CleanupIgnoresTags);
        if blind && directory.filename() == Some("tags") {
            return Ok((Vec::new(), None));
        }
        let effect = move |state: &mut State, directory: &Path| Ok(state.list(directory, after.as_ref()));
        match self.send(Access::Read, Request("LIST", directory), effect).await {
            Reply::Throttled if self.mistakes_throttling() => Ok((Vec::new(), None)),
            reply => unwrap(reply, directory),
        }
    }

    fn mistakes_throttling(&self) -> bool {
        matches!(self.0.role, Role::Reader | Role::Guest) && self.0.world.has(Bug::ErrorReadAsAbsence)
    }
}

#[async_trait]
impl ObjectStore for ClientStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let overwrites = self.0.world.has(Bug::OverwritingFinalize) && self.0.role != Role::Outsider;
        let create_only = match options.mode {
            PutMode::Overwrite => false,
            PutMode::Create => !(overwrites && is_manifest(path)),
            PutMode::Update(_) => return unused("a conditional update"),
        };
        let world = &self.0.world;
        if world.scenario.dawdles && self.0.role != Role::Outsider && is_manifest(path) && world.percent(30) {
            world.sleep(world.draw(|rng| rng.up_to(world.scenario.latency * 200))).await;
        }
        let (bytes, request) = (Bytes::from(payload), Request(if create_only { "CREATE" } else { "PUT" }, path));
        let effect = move |state: &mut State, path: &Path| state.put(path, bytes.clone(), create_only);
        let e_tag = self.write(request, &options.extensions, effect).await?;
        Ok(PutResult { e_tag, version: None, extensions: Default::default() })
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unused("a multipart upload")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if options.range.is_some() {
            return unused("a ranged read");
        }
        let access =
            if path.as_ref().contains(".manifest") && !options.head { Access::ReadManifest } else { Access::Read };
        let request = Request(if options.head { "HEAD" } else { "GET" }, path);
        let (bytes, meta) = match self.send(access, request, |state, path| state.get(path)).await {
            Reply::Garbled(Ok((bytes, meta))) => (bytes.slice(..bytes.len() / 2), meta),
            Reply::Whole(Ok((bytes, meta))) if !options.head && self.0.has_disowned(path) => {
                (bugs::disguise(bytes), meta)
            }
            Reply::Whole(Ok((_, meta))) if self.0.world.has(Bug::ForgetsKeys) && path.as_ref().contains("/keys/") => {
                (bugs::empty_archive(), meta)
            }
            Reply::Whole(Err(_)) if options.head && bugs::is_taken_on_trust(self.0.world.bug, path) => {
                let (location, last_modified) = (path.clone(), Default::default());
                (Bytes::new(), ObjectMeta { location, last_modified, size: 0, e_tag: None, version: None })
            }
            Reply::Throttled if self.mistakes_throttling() => return Err(not_found(path)),
            reply => unwrap(reply, path)?,
        };
        Ok(GetResult {
            range: 0..bytes.len() as u64,
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let remove = move |path: Path| {
            let store = store.clone();
            async move { store.remove(&path).await.map(|()| path) }
        };
        paths.map_ok(remove).try_buffered(PARALLEL_DELETES).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let start = Some((self.clone(), prefix.cloned().unwrap_or_default(), None));
        let pages = stream::try_unfold(start, |position| async move {
            let Some((store, directory, after)) = position else { return Ok(None) };
            let (files, next) = store.page(&directory, after).await?;
            Result::<_>::Ok(Some((stream::iter(files).map(Ok), next.map(|next| (store, directory, Some(next))))))
        });
        pages.try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (directory, mut objects, mut folders) = (prefix.cloned().unwrap_or_default(), Vec::new(), BTreeSet::new());
        for file in self.list(prefix).try_collect::<Vec<_>>().await? {
            match file.location.parts().nth(directory.parts().count()).map(|part| directory.clone().join(part)) {
                Some(folder) if folder != file.location => _ = folders.insert(folder),
                _ => objects.push(file),
            }
        }
        Ok(ListResult { common_prefixes: folders.into_iter().collect(), objects, extensions: Default::default() })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let (from, create_only) = (from.clone(), options.mode == CopyMode::Create);
        let effect = move |state: &mut State, to: &Path| state.copy(&from, to, create_only);
        self.write(Request("COPY TO", to), &options.extensions, effect).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        let create_only = options.target_mode == RenameTargetMode::Create;
        if !self.0.world.scenario.atomic_rename {
            let mode = if create_only { CopyMode::Create } else { CopyMode::Overwrite };
            self.copy_opts(from, to, CopyOptions { mode, extensions: options.extensions }).await?;
            return self.remove(from).await;
        }
        let from = from.clone();
        let effect =
            move |state: &mut State, to: &Path| state.copy(&from, to, create_only).map(|()| state.delete(&from));
        self.write(Request("RENAME TO", to), &options.extensions, effect).await
    }
}

#[async_trait]
impl ConditionalDelete for ClientStore {
    async fn delete_if_match(&self, file: &ObjectMeta) -> tiltyard_commit::Result<()> {
        let (meant, has_condition) = (file.clone(), !self.0.world.has(Bug::UnconditionalDelete));
        let effect = move |state: &mut State, path: &Path| {
            if state.get(path).is_ok_and(|(_, now)| now == meant || !has_condition) {
                state.delete(path);
            }
            Ok(())
        };
        let frees_a_name = self.0.world.scenario.has(Role::Dropper) || self.0.role == Role::Operator;
        let access = if frees_a_name { write_of(&file.location) } else { Access::Write };
        Ok(unwrap(self.send(access, Request("DELETE IF UNCHANGED", &file.location), effect).await, &file.location)?)
    }
}

impl Display for ClientStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the storage of {}", self.0)
    }
}

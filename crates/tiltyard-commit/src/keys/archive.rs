//! Every idempotency key that a table has had, in a buffer tree of files that never change.
//!
//! A node holds some keys, and has a child for each value of the next four bits of their digests. New keys go into the
//! root, and a full node hands its largest share down. So a look-up reads one path and a batch of keys rewrites about
//! one: three files for a million keys, and five for 250 million.
//!
//! A node's file is the UUIDs of 16 children (nil for none), then in order each digest with its version as 8 bytes,
//! then the CRC-32 of all that. Numbers are big-endian.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use tiltyard_format::Manifest;
use uuid::Uuid;

use crate::storage::PARALLEL_READS;
use crate::storage::layout::{KEY_ARCHIVE, OWN_DIR};
use crate::{Error, Result, Storage};

const DIGEST_BYTES: usize = 15;
const ENTRY_BYTES: usize = DIGEST_BYTES + 8;
const FAN_OUT: usize = 16;
const HEADER_BYTES: usize = FAN_OUT * 16;
/// A full node has 188 KB.
const NODE_KEYS: usize = 8192;
/// Enough for a million keys.
const CACHED_BYTES: usize = 32 << 20;

pub(crate) type Digest = [u8; DIGEST_BYTES];

/// Reads and writes one table's nodes.
#[derive(Default)]
pub(crate) struct Archive {
    /// With their size in all.
    cache: Mutex<(BTreeMap<Uuid, Node>, usize)>,
}

/// A file that has been checked, without its checksum.
#[derive(Clone)]
struct Node(Bytes);

impl Node {
    fn children(&self) -> [Uuid; FAN_OUT] {
        let ids = self.0.as_chunks().0;
        std::array::from_fn(|share| Uuid::from_bytes(ids[share]))
    }

    fn entries(&self) -> &[[u8; ENTRY_BYTES]] {
        self.0[HEADER_BYTES..].as_chunks().0
    }

    fn version_of(&self, key: &Digest) -> Option<u64> {
        let position = self.entries().binary_search_by(|entry| entry[..DIGEST_BYTES].cmp(key)).ok()?;
        Some(split(&self.entries()[position]).1)
    }
}

fn split(entry: &[u8; ENTRY_BYTES]) -> (Digest, u64) {
    let version = std::array::from_fn(|position| entry[DIGEST_BYTES + position]);
    (std::array::from_fn(|position| entry[position]), u64::from_be_bytes(version))
}

pub(crate) fn encode(children: [Uuid; FAN_OUT], keys: &BTreeMap<Digest, u64>) -> Bytes {
    let mut file = children.map(Uuid::into_bytes).concat();
    for (key, version) in keys {
        file.extend(key);
        file.extend(version.to_be_bytes());
    }
    file.extend(crc32fast::hash(&file).to_be_bytes());
    file.into()
}

pub(crate) fn path(table: &Storage, node: Uuid) -> Path {
    table.join([OWN_DIR, KEY_ARCHIVE, &node.to_string()])
}

/// Which child of a node at this depth a key belongs to.
fn share_of(table: &Storage, key: &Digest, depth: usize) -> Result<usize> {
    let byte = key.get(depth / 2).ok_or_else(|| Error::corrupt(table, "its archive of keys leads in a circle"))?;
    Ok(usize::from(if depth.is_multiple_of(2) { byte >> 4 } else { byte & 15 }))
}

impl Archive {
    /// Those of `keys` that are below `root`, with their versions.
    pub(super) async fn find(
        &self,
        table: &Storage,
        version: &Manifest,
        root: Uuid,
        keys: Vec<Digest>,
    ) -> Result<Vec<(Digest, u64)>> {
        let (mut level, mut depth, mut found) = (BTreeMap::from([(root, keys)]), 0, Vec::new());
        while !level.is_empty() {
            let reads: Vec<_> = std::mem::take(&mut level)
                .into_iter()
                .map(|(id, keys)| async move { self.read(table, version, id).await.map(|node| (node, keys)) })
                .collect();
            let mut nodes = stream::iter(reads).buffered(PARALLEL_READS);
            while let Some((node, keys)) = nodes.try_next().await? {
                for key in keys {
                    match (node.version_of(&key), node.children()[share_of(table, &key, depth)?]) {
                        (Some(version), _) => found.push((key, version)),
                        (None, child) if !child.is_nil() => level.entry(child).or_default().push(key),
                        (None, _) => {}
                    }
                }
            }
            depth += 1;
        }
        Ok(found)
    }

    /// The node that has all of `node` and `keys` too. The nodes that are to be written for it are added to `files`.
    pub(super) async fn insert(
        &self,
        table: &Storage,
        version: &Manifest,
        node: Option<Uuid>,
        depth: usize,
        mut keys: BTreeMap<Digest, u64>,
        files: &mut Vec<(Path, Bytes)>,
    ) -> Result<Uuid> {
        let mut children = [Uuid::nil(); FAN_OUT];
        if let Some(node) = node {
            let node = self.read(table, version, node).await?;
            children = node.children();
            keys.append(&mut node.entries().iter().map(split).collect());
        }
        let mut shares: [Vec<Digest>; FAN_OUT] = Default::default();
        for key in keys.keys() {
            shares[share_of(table, key, depth)?].push(*key);
        }
        let mut by_size: Vec<_> = children.iter_mut().zip(shares).collect();
        by_size.sort_by_key(|(_, share)| share.len());
        while keys.len() > NODE_KEYS
            && let Some((child, share)) = by_size.pop()
        {
            let handed_down = share.iter().filter_map(|key| keys.remove_entry(key)).collect();
            let old = Some(*child).filter(|child| !child.is_nil());
            *child = Box::pin(self.insert(table, version, old, depth + 1, handed_down, files)).await?;
        }
        let id = table.env().uuid();
        files.push((path(table, id), encode(children, &keys)));
        Ok(id)
    }

    /// The keys below `root` that the commit of `version` itself has put there. It reads every node.
    pub(super) async fn own_keys(&self, table: &Storage, version: &Manifest, root: Uuid) -> Result<Vec<Digest>> {
        let mut own = Vec::new();
        for id in Self::survey(table, version, [root].into()).await?.0 {
            let node = self.read(table, version, id).await?;
            own.extend(node.entries().iter().map(split).filter(|(_, by)| *by == version.version).map(|(key, _)| key));
        }
        Ok(own)
    }

    /// Every node below `roots`, and what is wrong with those that are missing or damaged.
    pub(crate) async fn survey(
        table: &Storage,
        version: &Manifest,
        roots: BTreeSet<Uuid>,
    ) -> Result<(BTreeSet<Uuid>, Vec<(Uuid, Error)>)> {
        let (mut reached, mut level, mut damage) = (roots.clone(), Vec::from_iter(roots), Vec::new());
        while !level.is_empty() {
            let reads: Vec<_> =
                level.drain(..).map(|id| async move { (id, fetch(table, version, id).await) }).collect();
            let mut nodes = stream::iter(reads).buffered(PARALLEL_READS);
            while let Some((id, node)) = nodes.next().await {
                match node {
                    Ok(node) => {
                        level.extend(node.children().into_iter().filter(|id| !id.is_nil() && reached.insert(*id)))
                    }
                    Err(error @ (Error::NotFound { .. } | Error::Corrupt(_))) => damage.push((id, error)),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok((reached, damage))
    }

    async fn read(&self, table: &Storage, version: &Manifest, id: Uuid) -> Result<Node> {
        let cached = self.cache().0.get(&id).cloned();
        if let Some(node) = cached {
            return Ok(node);
        }
        let node = fetch(table, version, id).await?;
        let mut cache = self.cache();
        if cache.1 > CACHED_BYTES {
            *cache = Default::default();
        }
        cache.1 += node.0.len();
        cache.0.insert(id, node.clone());
        Ok(node)
    }

    fn cache(&self) -> MutexGuard<'_, (BTreeMap<Uuid, Node>, usize)> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A branch or a clone has inherited the keys of its source, where their files stay.
async fn fetch(table: &Storage, version: &Manifest, id: Uuid) -> Result<Node> {
    let mut file = table.read(&path(table, id)).await;
    for source in version.base_paths.iter().rev().filter(|base| base.is_dataset_root) {
        if matches!(file, Err(Error::NotFound { .. })) {
            let source = table.follow(&source.path)?;
            file = source.read(&path(&source, id)).await;
        }
    }
    let file = file?;
    match file.split_last_chunk() {
        Some((body, sum)) if body.len() >= HEADER_BYTES && crc32fast::hash(body).to_be_bytes() == *sum => {
            Ok(Node(file.slice_ref(body)))
        }
        _ => Err(Error::corrupt(table.describe(&path(table, id)), "its checksum is wrong")),
    }
}

impl std::fmt::Debug for Archive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Archive").finish_non_exhaustive()
    }
}

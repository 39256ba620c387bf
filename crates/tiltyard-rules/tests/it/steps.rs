//! The commits that the examples are made of.
//!
//! A table begins with the struct `s` (field 0) of `x` (1), the required column `id` (2) and the nullable `v` (3).

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use prost::Message;
use tiltyard_commit::format::pb::transaction::Operation as Recorded;
use tiltyard_commit::format::{Fragment, Index, Manifest, Schema, pb};
use tiltyard_commit::{Alteration, ConfigUpdate, IndexUpdate, KeyCheck, Operation, Result, Snapshot, Storage};

use crate::kit::Fixture;

pub(crate) const S: i32 = 0;
pub(crate) const X: i32 = 1;
pub(crate) const ID: i32 = 2;
pub(crate) const V: i32 = 3;
pub(crate) const ROWS: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Append,
    /// Appends a row with the key that `Upsert` writes.
    AppendKey,
    /// A fragment and some of its rows, from the one to the other.
    Delete(u64, u32, u32),
    Update(u64, u32),
    Upsert,
    Compact(u64),
    /// Compacts the first fragment into one with this id, and has the index `a` follow.
    CompactAndRemap(u32),
    Overwrite,
    Restore(u64),
    AddNulls,
    AddComputed,
    AddRequired,
    /// These three are of the column `v`.
    Cast,
    Require,
    Rename,
    DropColumn(i32),
    /// Adds a segment to the index of this name, on this field and for these fragments.
    Extend(&'static str, i32, &'static [u32]),
    Replace(&'static str, i32, &'static [u32]),
    /// Takes away the first segment.
    RemoveSegment,
    DropIndex(&'static str),
    Set(fn(ConfigUpdate) -> ConfigUpdate),
    /// Another program's commit, which says of itself that it changes columns.
    Foreign(fn(&mut Manifest)),
    /// Another program's cleanup of this version.
    Remove(u64),
}

pub(crate) fn field(id: i32, parent_id: i32, nullable: bool) -> pb::Field {
    pb::Field { id, parent_id, name: format!("f{id}"), logical_type: "int64".into(), nullable, ..Default::default() }
}

fn schema() -> Schema {
    let parent = pb::Field { logical_type: "struct".into(), ..field(S, -1, true) };
    Schema::new(vec![parent, field(X, S, true), field(ID, -1, false), field(V, -1, true)], Default::default())
}

fn uuid() -> Vec<u8> {
    rand::random::<[u8; 16]>().into()
}

pub(crate) fn segment(name: &str, field: i32, fragments: &[u32]) -> Index {
    let metadata = pb::IndexMetadata {
        uuid: Some(pb::Uuid { uuid: uuid() }),
        name: name.into(),
        fields: vec![field],
        ..Default::default()
    };
    let segment = Index::from_bytes(metadata.encode_to_vec().into()).unwrap();
    segment.with_coverage(Some(&fragments.iter().collect())).unwrap()
}

pub(crate) fn data_file(prefix: &str, fields: &[i32]) -> pb::DataFile {
    pb::DataFile {
        path: format!("{prefix}{:x}.lance", rand::random::<u64>()),
        fields: fields.into(),
        ..Default::default()
    }
}

/// The paths of the files that an operation needs.
#[derive(Default)]
struct Files(Vec<String>);

impl Files {
    fn data(&mut self, prefix: &str, fields: &[i32]) -> Vec<pb::DataFile> {
        let file = data_file(prefix, fields);
        self.0.push(format!("data/{}", file.path));
        vec![file]
    }

    fn fragment(&mut self, prefix: &str, schema: &Schema) -> Fragment {
        let leaves = Vec::from_iter(schema.fields.iter().map(|field| field.id).filter(|id| *id != S));
        Fragment::new(self.data(prefix, &leaves), ROWS.into())
    }

    fn segment(&mut self, name: &str, field: i32, fragments: &[u32]) -> Index {
        let segment = segment(name, field, fragments);
        self.0.push(format!("_indices/{}/pages", segment.uuid().unwrap()));
        segment
    }

    fn computed(&mut self, base: &Manifest, mut fields: Vec<pb::Field>, new: pb::Field) -> Operation {
        let files = base.fragments.iter().map(|fragment| (fragment.id(), self.data("", &[new.id]))).collect();
        fields.push(new);
        Operation::add_columns(fields, files)
    }
}

pub(crate) fn create() -> (Operation, Vec<String>) {
    let mut files = Files::default();
    let fragments = vec![files.fragment("", &schema()), files.fragment("", &schema())];
    (Operation::create(schema(), "2.2", fragments), files.0)
}

#[derive(Debug)]
struct Key;

#[async_trait]
impl KeyCheck for Key {
    async fn any_present(&self, _: &Storage, _: &Snapshot, fragments: &[Fragment]) -> Result<bool> {
        assert!(!fragments.is_empty(), "there is nothing to read");
        Ok(fragments.iter().any(|fragment| fragment.decode().unwrap().files[0].path.starts_with("key")))
    }
}

impl Step {
    /// The operation as it is worked out on `base`, and the files that it names.
    pub(crate) fn on(self, base: &Snapshot) -> (Operation, Vec<String>) {
        let (base, mut files) = (base.manifest(), Files::default());
        let (fields, next) = (base.schema.fields.clone(), base.next_field_id().unwrap());
        let without = |id| Vec::from_iter(fields.iter().filter(|it| it.id != id && it.parent_id != id).cloned());
        let with_v = |edit: fn(pb::Field) -> pb::Field| {
            fields.iter().cloned().map(|it| if it.id == V { edit(it) } else { it }).collect()
        };
        let index = IndexUpdate::default();
        let operation = match self {
            Self::Append => Operation::append(vec![files.fragment("", &base.schema)]),
            Self::AppendKey => Operation::append(vec![files.fragment("key", &base.schema)]),
            Self::Delete(fragment, from, to) => Operation::delete([(fragment, (from..=to).collect())].into(), ""),
            Self::Update(fragment, row) => {
                Operation::update([(fragment, [row].into())].into(), vec![files.fragment("", &base.schema)], Vec::new())
            }
            Self::Upsert => {
                Operation::update(BTreeMap::new(), vec![files.fragment("key", &base.schema)], vec![Arc::new(Key)])
            }
            Self::Compact(fragment) => {
                Operation::rewrite(vec![(vec![fragment], vec![files.fragment("", &base.schema)])])
            }
            Self::CompactAndRemap(id) => {
                let (old, gone) = (base.indices[0].clone(), base.fragments.iter().next().unwrap().id());
                let kept = old.coverage().unwrap().unwrap().into_iter().filter(|covered| u64::from(*covered) != gone);
                let remap = index.remap_segment(old, files.segment("a", ID, &Vec::from_iter(kept.chain([id]))));
                Operation::rewrite_and_reindex(vec![(vec![gone], vec![files.fragment("", &base.schema)])], remap)
            }
            Self::Overwrite => Operation::overwrite(schema(), "2.2", vec![files.fragment("", &schema())]),
            Self::Restore(version) => Operation::restore(version),
            Self::AddNulls => Operation::add_columns([fields, vec![field(next, -1, true)]].concat(), BTreeMap::new()),
            Self::AddComputed => files.computed(base, fields, field(next, -1, true)),
            Self::AddRequired => files.computed(base, fields, field(next, -1, false)),
            Self::Cast => files.computed(base, without(V), pb::Field { id: next, ..field(V, -1, true) }),
            Self::Require => Operation::alter(
                Alteration::new(with_v(|v| pb::Field { nullable: false, ..v }), BTreeMap::new()).with_checked_nulls(),
            ),
            Self::Rename => Operation::project(with_v(|v| pb::Field { name: "w".into(), ..v })),
            Self::DropColumn(id) => Operation::project(without(id)),
            Self::Extend(name, field, fragments) => {
                Operation::create_index(index.add_segment(files.segment(name, field, fragments)))
            }
            Self::Replace(name, field, fragments) => {
                Operation::create_index(index.clear(name).add_segment(files.segment(name, field, fragments)))
            }
            Self::RemoveSegment => Operation::create_index(index.remove_segment(base.indices[0].clone())),
            Self::DropIndex(name) => Operation::create_index(index.clear(name)),
            Self::Set(edit) => Operation::update_config(edit(ConfigUpdate::default())),
            Self::Foreign(_) | Self::Remove(_) => panic!("{self:?} is no commit of ours"),
        };
        (operation, files.0)
    }

    pub(crate) async fn run(self, table: &Fixture) {
        let head = table.latest().await.unwrap();
        match self {
            Self::Remove(version) => table.remove_manifest(version).await,
            Self::Foreign(edit) => {
                let (mut next, uuid) = (head.manifest().clone(), table.storage().env().uuid().to_string());
                next.writer =
                    Some(pb::WriterVersion { library: "lance".into(), version: "15.0.0".into(), ..Default::default() });
                (next.version, next.transaction_file) = (head.version() + 1, format!("{}-{uuid}.txn", head.version()));
                let record = pb::Transaction {
                    uuid,
                    operation: Some(Recorded::Merge(Default::default())),
                    ..Default::default()
                };
                next.inline_transaction = Some(record.encode_to_vec().into());
                table.write(&[format!("_transactions/{}", next.transaction_file)]).await;
                edit(&mut next);
                table.put_manifest(&next).await;
            }
            _ => _ = table.commit_on(Some(&head), self.on(&head)).await.unwrap(),
        }
    }
}

//! Describes an index to build.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tiltyard_commit::{Error, Result, Subject};
use tiltyard_format::Index;
use tiltyard_index::{Family, Ivf, Metric, Training};

use super::build::{Blueprint, Builder};
use super::inventory::{self, Named};
use super::segment::check_name;
use crate::partitioned::IndexRecipe;
use crate::sql::ColumnPath;
use crate::view::View;

/// The kinds of index that Tiltyard builds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexKind {
    /// Sorted keys, for a column with many values.
    #[default]
    BTree,
    /// The rows of each value, for a column with few.
    Bitmap,
    /// Bounds for each run of rows, for a column whose values follow their order.
    ZoneMap,
    /// Whole vectors, in partitions.
    IvfFlat,
    /// Compressed vectors, in partitions.
    IvfPq,
}

impl IndexKind {
    pub(super) fn family(self) -> Family {
        match self {
            Self::BTree => Family::BTree,
            Self::Bitmap => Family::Bitmap,
            Self::ZoneMap => Family::ZoneMap,
            Self::IvfFlat | Self::IvfPq => Family::Vector,
        }
    }
}

impl fmt::Display for IndexKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BTree => "BTREE",
            Self::Bitmap => "BITMAP",
            Self::ZoneMap => "ZONEMAP",
            Self::IvfFlat => "IVF_FLAT",
            Self::IvfPq => "IVF_PQ",
        })
    }
}

/// In any letter case, with `-` or `_`.
impl FromStr for IndexKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut kinds = [Self::BTree, Self::Bitmap, Self::ZoneMap, Self::IvfFlat, Self::IvfPq].into_iter();
        kinds.find(|kind| kind.to_string().eq_ignore_ascii_case(&name.replace('-', "_"))).ok_or_else(|| {
            Error::invalid_input(format!(
                "unknown kind of index {name:?}; use btree, bitmap, zonemap, ivf-flat or ivf-pq"
            ))
        })
    }
}

/// An index of any kind, to be built. A `&str` converts to a BTREE on that column.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewIndex {
    column: String,
    kind: IndexKind,
    name: Option<String>,
    training: Training,
    model: Option<VectorModel>,
}

impl NewIndex {
    /// An index named `<column>_idx`. `a.b` is field `b` of struct `a`.
    pub fn new(column: impl Into<String>, kind: IndexKind) -> Self {
        let training = Training { is_quantized: kind == IndexKind::IvfPq, ..Training::default() };
        Self { column: column.into(), kind, name: None, training, model: None }
    }

    /// Gives the index another name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How a vector index measures distance. The default is L2.
    pub fn metric(self, metric: Metric) -> Self {
        Self { training: Training { metric: Some(metric), ..self.training }, ..self }
    }

    /// Into how many partitions a vector index divides the rows. The default is the square root of their number.
    pub fn partitions(self, partitions: usize) -> Self {
        Self { training: Training { partitions: Some(partitions), ..self.training }, ..self }
    }

    /// Into how many bytes IVF_PQ compresses a vector. It must divide the dimension, and is an eighth of it by default.
    pub fn sub_vectors(self, sub_vectors: usize) -> Self {
        Self { training: Training { sub_vectors: Some(sub_vectors), ..self.training }, ..self }
    }

    /// Uses a model from [`Dataset::train_index`](crate::Dataset::train_index), and trains none.
    pub fn model(self, model: VectorModel) -> Self {
        Self { model: Some(model), ..self }
    }

    /// What builds the same on a partition that comes later.
    pub(super) fn recipe(&self, key: &ColumnPath) -> IndexRecipe {
        let Training { metric, partitions, sub_vectors, .. } = self.training;
        let metric = metric.or(self.model.as_ref().map(|model| model.0.metric())).map(|metric| metric.to_string());
        IndexRecipe { column: key.to_string(), kind: self.kind.to_string(), metric, partitions, sub_vectors }
    }

    pub(super) fn from_recipe(name: &str, recipe: &IndexRecipe) -> Result<Self> {
        let IndexRecipe { column, kind, metric, partitions, sub_vectors } = recipe.clone();
        let (index, metric) = (Self::new(column, kind.parse()?).name(name), metric.map(|it| it.parse()).transpose()?);
        Ok(Self { training: Training { metric, partitions, sub_vectors, ..index.training }, ..index })
    }

    /// How many vectors its training takes at least. `None` if it needs none.
    pub(super) fn vectors_needed(&self) -> Option<usize> {
        (self.kind.family() == Family::Vector && self.model.is_none()).then(|| self.training.partitions.unwrap_or(1))
    }

    /// The index's name and key column in `view`.
    pub(super) fn resolve(&self, view: &View) -> Result<(String, ColumnPath)> {
        let (kind, family) = (self.kind, self.kind.family());
        let key = ColumnPath::parse(&self.column, view.schema().arrow())?;
        let field = inventory::field(view, &key)?;
        if !family.takes(key.data_type()) || field.logical_type.to_string() == "json" {
            let needs = match family {
                Family::Vector => format!("an {kind} index needs fixed-size lists of float32 or float16"),
                _ => format!("a {kind} needs numbers, text, bytes, booleans, dates or times"),
            };
            return Err(Error::invalid_input(format!("column {key} is {}, but {needs}", field.logical_type)));
        }
        if family != Family::Vector && (self.training != Training::default() || self.model.is_some()) {
            return Err(Error::invalid_input(format!("a {kind} has no metric, partitions, sub-vectors or model")));
        }
        let name = self.name.clone().unwrap_or_else(|| format!("{}_idx", key.names().collect::<Vec<_>>().join(".")));
        check_name(&name)?;
        let is_another = |segment: &&Index| {
            segment.metadata().fields != [field.id] || segment.kind().is_some_and(|kind| kind != family.name())
        };
        if Named::find(view, &name).is_some_and(|existing| existing.segments.iter().any(is_another)) {
            return Err(Error::already_exists(Subject::Index, format!("`{name}`, of another column or type,")));
        }
        Ok((name, key))
    }

    /// Takes the model of the index `name`, if that is as asked and no other is given.
    pub(super) async fn continuing(self, view: &View, name: &str) -> Result<Self> {
        let Some(index) = Named::find(view, name).filter(|_| self.model.is_none()) else { return Ok(self) };
        Ok(Self { model: index.model().await?.filter(|model| self.training.is_met_by(model)).map(VectorModel), ..self })
    }

    pub(super) async fn blueprint(&self, builder: &Builder, view: &View) -> Result<Blueprint> {
        let (name, key) = self.resolve(view)?;
        let kind = match self.kind.family().kind() {
            Some(kind) => kind,
            None => self.trained(builder, view, &key).await?.0,
        };
        Ok(Blueprint { name, key, kind, sibling: None })
    }

    pub(super) async fn trained(&self, builder: &Builder, view: &View, key: &ColumnPath) -> Result<VectorModel> {
        match &self.model {
            _ if self.kind.family() != Family::Vector => {
                Err(Error::invalid_input(format!("a {} has no model to train", self.kind)))
            }
            Some(model) if model.0.fits(key.data_type()) && self.training.is_met_by(&model.0) => Ok(model.clone()),
            Some(_) => Err(Error::invalid_input(format!(
                "the model was trained on other vectors than those of column {key}, or for another kind of index or other parameters"
            ))),
            None => Ok(VectorModel(builder.train(view, key, self.training).await?.into())),
        }
    }
}

impl From<&str> for NewIndex {
    fn from(column: &str) -> Self {
        Self::new(column, IndexKind::BTree)
    }
}

/// Short for a [`NewIndex`] of the default kind.
#[derive(Debug, Clone)]
pub struct BTree {
    index: NewIndex,
}

impl BTree {
    /// An index named `<column>_idx`. `a.b` is field `b` of struct `a`.
    pub fn on(column: impl Into<String>) -> Self {
        Self { index: NewIndex::new(column, IndexKind::BTree) }
    }

    /// Gives the index another name.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { index: self.index.name(name) }
    }
}

impl From<&str> for BTree {
    fn from(column: &str) -> Self {
        Self::on(column)
    }
}

impl From<BTree> for NewIndex {
    fn from(tree: BTree) -> Self {
        tree.index
    }
}

/// The centroids and the codebook of a vector index. Send it to the workers of a build, as bytes or through serde,
/// where it is a string.
#[derive(Debug, Clone)]
pub struct VectorModel(Arc<Ivf>);

impl VectorModel {
    /// The model as bytes, which later releases of Tiltyard read too.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// The reverse of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ivf::from_bytes(bytes).map(|model| Self(model.into()))
    }
}

impl Serialize for VectorModel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(self.to_bytes()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for VectorModel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Self::from_bytes(&bytes).map_err(serde::de::Error::custom)
    }
}

//! An expression whose names and types are settled.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::columns::ColumnPath;
use super::condition::Condition;
use super::values::order::items_at;
use super::values::types::{carrier, item_of, plain};
use super::values::{Kind, carriers};
use super::{Outcome, evaluate};

/// `BETWEEN`, `IN` and `CASE` repeat their subject, so nesting them multiplies the work.
const MAX_OPERATIONS: usize = 2_000_000;

/// Computes the carrier of a result from those of the arguments.
pub(super) type Kernel = Arc<dyn Fn(&[ArrayRef]) -> Outcome<ArrayRef> + Send + Sync>;

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Expr {
    node: Arc<Node>,
    /// The type that a new column of these values gets. It gives their kind and zone, but does not bound them.
    data_type: DataType,
    operations: usize,
    computes: bool,
}

pub(crate) enum Node {
    Constant(ArrayRef),
    Column(ColumnPath),
    Test(ColumnPath, Condition),
    Not(Expr),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    /// The operand, with NULL as false.
    IsTrue(Expr),
    /// Conditions and their results in turn, and last the result of `ELSE`.
    Case(Vec<Expr>),
    Coalesce(Vec<Expr>),
    Call(Kernel, Vec<Expr>),
    /// Makes so many new values.
    Random(fn(usize) -> ArrayRef),
}

impl Node {
    fn operands(&self) -> &[Expr] {
        match self {
            Self::Constant(_) | Self::Column(_) | Self::Test(..) | Self::Random(_) => &[],
            Self::Not(operand) | Self::IsTrue(operand) => std::slice::from_ref(operand),
            Self::All(all) | Self::Any(all) | Self::Case(all) | Self::Coalesce(all) | Self::Call(_, all) => all,
        }
    }
}

impl Expr {
    /// Calls `visit` for each use of a column or a field.
    pub(crate) fn visit_columns(&self, visit: &mut impl FnMut(&ColumnPath)) {
        if let Node::Column(path) | Node::Test(path, _) = &*self.node {
            visit(path);
        }
        self.node.operands().iter().for_each(|operand| operand.visit_columns(visit));
    }

    pub(crate) fn is_random(&self) -> bool {
        matches!(*self.node, Node::Random(_)) || self.node.operands().iter().any(Self::is_random)
    }

    /// The value of a condition for each of `rows`, of which there are some. `None` if it fails on one.
    pub(crate) fn truth_in(&self, rows: &RecordBatch) -> Option<BooleanArray> {
        evaluate::each_row(self, rows).ok()?.as_boolean_opt().cloned()
    }

    /// An operation on constants is done here and now, by the code that would do it for each row.
    pub(super) fn new(node: Node, data_type: DataType) -> Outcome<Self> {
        let operands = node.operands();
        let operations = operands.iter().map(|operand| operand.operations).sum::<usize>() + 1;
        if operations > MAX_OPERATIONS {
            return Err(format!("it takes too many operations for each row: the limit is {MAX_OPERATIONS}"));
        }
        let is_leaf = matches!(node, Node::Constant(_) | Node::Column(_) | Node::Test(..) | Node::Random(_));
        let folds = !is_leaf && operands.iter().all(|operand| operand.constant().is_some());
        let computes = matches!(node, Node::Call(..) | Node::Case(_) | Node::Coalesce(_))
            || operands.iter().any(|operand| operand.computes);
        let expr = Self { node: Arc::new(node), data_type, operations, computes };
        if folds { Ok(Self::value(evaluate::constant(&expr)?, expr.data_type)) } else { Ok(expr) }
    }

    pub(super) fn call(
        arguments: Vec<Self>,
        data_type: DataType,
        kernel: impl Fn(&[ArrayRef]) -> Outcome<ArrayRef> + Send + Sync + 'static,
    ) -> Outcome<Self> {
        Self::new(Node::Call(Arc::new(kernel), arguments), data_type)
    }

    pub(super) fn condition(node: Node) -> Outcome<Self> {
        Self::new(node, DataType::Boolean)
    }

    pub(super) fn column(path: ColumnPath) -> Outcome<Self> {
        let data_type = path.data_type().clone();
        Self::new(Node::Column(path), data_type)
    }

    /// A constant, from its carrier.
    pub(super) fn value(value: ArrayRef, data_type: DataType) -> Self {
        Self { node: Arc::new(Node::Constant(value)), data_type, operations: 1, computes: false }
    }

    pub(super) fn null(data_type: DataType) -> Self {
        Self::value(new_null_array(&carrier(&data_type), 1), data_type)
    }

    pub(super) fn boolean(value: bool) -> Self {
        Self::value(Arc::new(BooleanArray::from(vec![value])), DataType::Boolean)
    }

    pub(super) fn text(value: &str) -> Self {
        Self::value(Arc::new(StringArray::from(vec![value])), DataType::Utf8)
    }

    /// The same values, under another type with the same carrier.
    pub(super) fn typed(self, data_type: DataType) -> Self {
        Self { data_type, ..self }
    }

    pub(super) fn negated(self) -> Outcome<Self> {
        Self::condition(Node::Not(self))
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    pub(super) fn data_type(&self) -> &DataType {
        &self.data_type
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::of(&self.data_type)
    }

    /// Whether it makes values, which takes memory and can fail, or only tests columns.
    pub(super) fn computes(&self) -> bool {
        self.computes
    }

    pub(super) fn constant(&self) -> Option<&ArrayRef> {
        if let Node::Constant(value) = self.node() { Some(value) } else { None }
    }

    pub(super) fn constant_text(&self) -> Option<&str> {
        let value = self.constant().filter(|value| self.kind() == Kind::Text && value.is_valid(0))?;
        Some(carriers::Text::reader(value)(0))
    }

    /// The items of a constant list that has any.
    pub(super) fn constant_items(&self) -> Option<Vec<Self>> {
        let list = self.constant().filter(|_| self.kind() == Kind::List)?.as_list::<i32>();
        // A slice of nested lists would keep the items of all the others.
        let copy = |item| take(list.values(), &UInt32Array::from_value(item as u32, 1), None).ok();
        let items = items_at(list, 0).map(|item| Some(Self::value(copy(item)?, item_of(&self.data_type).clone())));
        items.collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())
    }

    /// Whether `other` is a clone of this, perhaps under another type.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node)
    }

    pub(super) fn as_column(&self) -> Option<&ColumnPath> {
        if let Node::Column(path) = self.node() { Some(path) } else { None }
    }

    /// For messages.
    pub(super) fn describe(&self) -> String {
        match (self.as_column(), self.constant_text()) {
            (Some(path), _) => format!("{path} ({})", plain(path.data_type())),
            (_, Some(text)) => format!("the text '{}'", super::excerpt(text, 40)),
            _ => format!("a value of type {}", self.kind()),
        }
    }
}

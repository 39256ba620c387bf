//! What the values of a column look like, nested ones included, and the type that follows from it.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};

use crate::error::{Error, Result};
use crate::json::Node;
use crate::limits;
use crate::options::Options;
use crate::types::{list_of, vector};
use crate::value::{Evidence, Habits};

#[derive(Debug, Default)]
pub(crate) struct Shape {
    pub(crate) scalars: Evidence,
    lists: Option<Box<Lists>>,
    objects: Option<Members>,
}

#[derive(Debug)]
struct Lists {
    items: Shape,
    /// The length of every list, while they all have the same.
    length: Option<usize>,
}

/// The keys of objects, in the order in which they first appear.
#[derive(Debug, Default)]
pub(crate) struct Members {
    pub(crate) shapes: Vec<(String, Shape)>,
    /// For each key, its position in `shapes` and the last object that had it.
    index: HashMap<String, (usize, u64)>,
    objects: u64,
}

/// Whether lists of numbers under this name are meant for nearest-neighbour search.
pub(crate) fn is_vector_name(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains("vector") || name.contains("embedding") || name.split('_').any(|word| word == "vec" || word == "emb")
}

impl Shape {
    pub(crate) fn items(&self) -> Option<&Self> {
        self.lists.as_ref().map(|lists| &lists.items)
    }

    pub(crate) fn member(&self, name: &str) -> Option<&Self> {
        let members = self.objects.as_ref()?;
        members.shapes.get(members.index.get(name)?.0).map(|(_, shape)| shape)
    }

    /// Takes note of a CSV field such as `[1.5, 2]`. False if it is anything else.
    pub(crate) fn observe_vector(&mut self, text: &str, line: u64, options: &Options) -> bool {
        let flat = text.strip_prefix('[').is_some_and(|rest| !rest.contains(['[', '{']));
        flat && Observer::new(options).value(self, text, line).is_ok()
    }

    /// The type of a column. Values that no one type holds are refused when they are converted.
    pub(crate) fn data_type(&self, name: &str, habits: &Habits, options: &Options) -> DataType {
        if let Some(members) = &self.objects {
            let field = |(name, shape): &(String, Self)| Field::new(name, shape.data_type(name, habits, options), true);
            return DataType::Struct(members.shapes.iter().map(field).collect());
        }
        let Some(lists) = &self.lists else { return self.scalars.data_type(habits, options) };
        let item = lists.items.data_type("", &Habits::default(), options);
        match lists.length.and_then(|length| i32::try_from(length).ok()) {
            Some(size @ 1..) if item.is_numeric() && is_vector_name(name) => vector(size),
            _ => list_of(item),
        }
    }
}

type Opaque<'a> = &'a dyn Fn(&str) -> bool;

/// Walks JSON values, adding what it sees to their shapes.
pub(crate) struct Observer<'a> {
    options: &'a Options,
    fields: usize,
}

impl<'a> Observer<'a> {
    pub(crate) fn new(options: &'a Options) -> Self {
        Self { options, fields: 0 }
    }

    fn value(&mut self, shape: &mut Shape, json: &str, line: u64) -> Result<()> {
        if json.starts_with('{') {
            return self.object(shape.objects.get_or_insert_default(), json, line, &|_| false);
        }
        match Node::parse(json)? {
            Node::Scalar(cell) => shape.scalars.observe(&cell, line, self.options),
            Node::List(items) => {
                let first = || Box::new(Lists { items: Shape::default(), length: Some(items.len()) });
                let lists = shape.lists.get_or_insert_with(first);
                lists.length = lists.length.filter(|length| *length == items.len());
                items.into_iter().try_for_each(|item| self.value(&mut lists.items, item, line))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Observes one object. Under the keys that are `opaque`, only values that are not nested are looked at.
    pub(crate) fn object(&mut self, members: &mut Members, json: &str, line: u64, opaque: Opaque<'_>) -> Result<()> {
        let Node::Object(object) = Node::parse(json)? else { return Ok(()) };
        members.objects += 1;
        for (key, json) in object {
            let position = match members.index.get_mut(key.as_ref()) {
                Some((_, last)) if *last == members.objects => {
                    return Err(Error::new("the object has this key twice").in_column(&key));
                }
                Some((position, last)) => {
                    *last = members.objects;
                    *position
                }
                None if self.fields == limits::COLUMNS => return Err(limits::too_many_columns()),
                None => {
                    self.fields += 1;
                    members.index.insert(key.to_string(), (members.shapes.len(), members.objects));
                    members.shapes.push((key.to_string(), Shape::default()));
                    members.shapes.len() - 1
                }
            };
            if !(json.starts_with(['{', '[']) && opaque(&key)) {
                self.value(&mut members.shapes[position].1, json, line).map_err(|error| error.in_column(&key))?;
            }
        }
        Ok(())
    }
}

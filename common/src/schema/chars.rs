//! CHAR and VARCHAR, which Spark stores as strings and declares in a field's metadata.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringViewBuilder, StructArray};
use arrow::datatypes::DataType;
use deltasplit_proto::TextLength;

use super::{Field, Type};
use crate::Result;

/// The metadata key that holds a field's whole type in Spark's syntax, such as `array<struct<code:char(5)>>`.
pub const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";
const MAX_DEPTH: usize = 128;
/// Longer CHARs are not padded, since each padded value takes its whole length in memory.
const MAX_PADDED_LENGTH: u32 = 1 << 20;

impl Field {
    /// The CHARs and VARCHARs in this field, at any depth. Each one's path starts with the field's name.
    pub fn text_lengths(&self) -> Vec<TextLength> {
        let mut found = Vec::new();
        if self.kind != Type::String || !self.metadata.is_empty() {
            self.collect_lengths(&mut Vec::new(), &mut found);
        }
        found
    }

    fn collect_lengths(&self, path: &mut Vec<String>, found: &mut Vec<TextLength>) {
        path.push(self.name.clone());
        match self.metadata.get(DECLARED_TYPE).and_then(|declared| declared.as_str()) {
            Some(declared) => _ = parse(declared, path, found),
            None => self.kind.collect_lengths(path, found),
        }
        path.pop();
    }
}

impl Type {
    fn collect_lengths(&self, path: &mut Vec<String>, found: &mut Vec<TextLength>) {
        let steps = match self {
            Self::Struct(fields) => return fields.iter().for_each(|field| field.collect_lengths(path, found)),
            Self::Array(element) => vec![("element", element)],
            Self::Map(key, value) => vec![("key", key), ("value", value)],
            _ => return,
        };
        for (step, kind) in steps {
            path.push(step.to_owned());
            kind.collect_lengths(path, found);
            path.pop();
        }
    }
}

/// Reads the type at the start of `text`, and returns what follows it.
fn parse<'a>(text: &'a str, path: &[String], found: &mut Vec<TextLength>) -> Option<&'a str> {
    let (word, rest) = text.split_at(text.find(['<', '>', '(', ',']).unwrap_or(text.len()));
    let mut child = |step: &str, text| {
        (path.len() < MAX_DEPTH).then(|| parse(text, &[path, &[step.to_owned()]].concat(), found)).flatten()
    };
    let word = word.trim().to_ascii_lowercase();
    match (word.as_str(), rest.split_at_checked(1)) {
        ("array", Some(("<", rest))) => child("element", rest)?.strip_prefix('>'),
        ("map", Some(("<", rest))) => {
            let rest = child("key", rest)?.strip_prefix(',')?;
            child("value", rest)?.strip_prefix('>')
        }
        ("struct", Some(("<", mut rest))) => {
            while !rest.starts_with('>') {
                let (name, kind) = rest.trim_start_matches(',').split_once(':')?;
                rest = child(name.trim().trim_matches('`'), kind)?;
            }
            rest.strip_prefix('>')
        }
        (_, Some(("(", rest))) => {
            let (length, rest) = rest.split_once(')')?;
            if let ("char" | "varchar", Ok(length)) = (word.as_str(), length.trim().parse::<u32>()) {
                let is_padded = word == "char" && length <= MAX_PADDED_LENGTH;
                found.push(TextLength { path: path.to_vec(), length, is_padded });
            }
            Some(rest.trim_start())
        }
        _ => Some(rest),
    }
}

/// `text` with spaces after it, up to `length` characters.
pub fn padded(text: &str, length: u32) -> Cow<'_, str> {
    match (length as usize).saturating_sub(text.chars().count()) {
        0 => text.into(),
        missing => (text.to_owned() + &" ".repeat(missing)).into(),
    }
}

/// Cuts `text` to `length` characters. Returns `None` if that would remove anything but spaces.
pub fn cut(text: &str, length: u32) -> Option<&str> {
    let (kept, rest) = text.split_at(text.char_indices().nth(length as usize).map_or(text.len(), |(at, _)| at));
    rest.bytes().all(|byte| byte == b' ').then_some(kept)
}

/// Applies `change` to the strings at `path` within `array`. If the path leads to no strings, nothing changes.
pub fn map_strings(
    array: &ArrayRef,
    path: &[String],
    change: &dyn Fn(&str) -> Result<Cow<'_, str>>,
) -> Result<ArrayRef> {
    Ok(match (array.data_type(), path.split_first()) {
        (DataType::Utf8View, None) => {
            let (strings, mut changed) = (array.as_string_view(), StringViewBuilder::with_capacity(array.len()));
            for text in strings {
                changed.append_option(text.map(change).transpose()?);
            }
            Arc::new(changed.finish())
        }
        (DataType::Struct(fields), Some((step, rest))) => {
            let mut columns = array.as_struct().columns().to_vec();
            if let Some(at) = crate::names::position(step, fields.iter().map(|field| field.name().as_str())) {
                columns[at] = map_strings(&columns[at], rest, change)?;
            }
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
        }
        (DataType::List(element), Some((_, rest))) => {
            let list = array.as_list::<i32>();
            let (offsets, used) = rebased(list.offsets());
            let items = map_strings(&list.values().slice(used.start, used.len()), rest, change)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, items, list.nulls().cloned())?)
        }
        (DataType::Map(entry, is_sorted), Some(_)) => {
            let map = array.as_map();
            let (offsets, used) = rebased(map.offsets());
            let entries = map_strings(&(Arc::new(map.entries().slice(used.start, used.len())) as _), path, change)?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                entries.as_struct().clone(),
                map.nulls().cloned(),
                *is_sorted,
            )?)
        }
        _ => array.clone(),
    })
}

/// Returns offsets that start at zero, and the range of items that they cover. A sliced list needs this, because it
/// still holds the items of other rows.
fn rebased(offsets: &arrow::buffer::OffsetBuffer<i32>) -> (arrow::buffer::OffsetBuffer<i32>, std::ops::Range<usize>) {
    (
        arrow::buffer::OffsetBuffer::from_lengths(offsets.lengths()),
        offsets[0] as usize..offsets[offsets.len() - 1] as usize,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_found_at_every_depth() {
        let mut field = Field::new("f", Type::Void);
        let declared = "struct<n:decimal(9,2),tags:map<VARCHAR(3),array<char(2)>>,e:struct<>,code:char(5)>";
        field.metadata.insert(DECLARED_TYPE.to_owned(), declared.into());
        let found: Vec<_> =
            field.text_lengths().iter().map(|text| (text.path.join("."), text.length, text.is_padded)).collect();
        let expected = [("f.tags.key", 3, false), ("f.tags.value.element", 2, true), ("f.code", 5, true)];
        assert_eq!(found, expected.map(|(path, length, is_padded)| (path.to_owned(), length, is_padded)));
    }

    #[test]
    fn lengths_count_characters() {
        assert_eq!(padded("åä", 3), "åä ");
        assert_eq!((cut("åä   ", 3), cut("åäö", 3), cut("åäö x", 3)), (Some("åä "), Some("åäö"), None));
    }
}

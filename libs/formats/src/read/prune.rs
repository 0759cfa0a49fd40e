//! What a Parquet file's own statistics say about its row groups and pages, in the table's types.

use std::collections::HashMap;
use std::ops::Range;

use arrow::datatypes::{DataType, TimeUnit};
use deltasplit_common::predicate::{Known, Predicate};
use deltasplit_common::schema::{Column, Type};
use deltasplit_common::value::{MICROS_PER_DAY, Value};
use parquet::basic::ColumnOrder;
use parquet::file::metadata::{FileMetaData, RowGroupMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::statistics::Statistics;

use super::calendar::{self, LegacyCalendar};
use super::layout::{Layout, Leaf, Shape};

/// The page indexes of one row group, by leaf.
#[derive(Default)]
pub struct PageIndexes {
    pub locations: HashMap<usize, Vec<PageLocation>>,
    pub bounds: HashMap<usize, ColumnIndexMetaData>,
}

pub struct Pruner<'a> {
    pub layout: &'a Layout,
    pub file: &'a FileMetaData,
    pub hybrid: LegacyCalendar,
}

/// A bound as the file stores it.
enum Stored<'a> {
    Int(i128),
    Float(f64),
    Bytes(&'a [u8]),
}

/// Applies `$convert` to the minimum and the maximum that `$min` and `$max` may give.
macro_rules! both {
    ($min:expr, $max:expr, $convert:expr) => {
        ($min.map($convert), $max.map($convert))
    };
}

impl Pruner<'_> {
    pub fn leaf(&self, column: &Column) -> Option<&Leaf> {
        match self.layout.shape(column) {
            Some(Shape::Leaf(leaf)) => Some(leaf),
            _ => None,
        }
    }

    /// What is left of `predicate` for one row group.
    pub fn for_group(&self, predicate: &Predicate, group: &RowGroupMetaData) -> Predicate {
        predicate.simplify(&mut |column| {
            let found = self.leaf(column).and_then(|leaf| Some((leaf, group.column(leaf.index).statistics()?)));
            let Some((leaf, statistics)) = found else { return Known::NOTHING };
            let (min, max) = match statistics {
                Statistics::Boolean(s) => both!(s.min_opt(), s.max_opt(), |bound| Stored::Int((*bound).into())),
                Statistics::Int32(s) => both!(s.min_opt(), s.max_opt(), |bound| Stored::Int((*bound).into())),
                Statistics::Int64(s) => both!(s.min_opt(), s.max_opt(), |bound| Stored::Int((*bound).into())),
                Statistics::Float(s) => both!(s.min_opt(), s.max_opt(), |bound| Stored::Float((*bound).into())),
                Statistics::Double(s) => both!(s.min_opt(), s.max_opt(), |bound| Stored::Float(*bound)),
                // The deprecated fields compared bytes as signed.
                bytes if bytes.is_min_max_deprecated() => (None, None),
                bytes => both!(bytes.min_bytes_opt(), bytes.max_bytes_opt(), Stored::Bytes),
            };
            let [min, max] = [min, max].map(|bound| self.in_table_type(bound?, leaf, &column.kind));
            Known::from_statistics(min, max, statistics.null_count_opt(), Some(group.num_rows() as u64))
        })
    }

    /// The rows of a row group that the page statistics do not rule out, in order.
    pub fn candidate_rows(&self, predicate: &Predicate, indexes: &PageIndexes, rows: usize) -> Vec<Range<usize>> {
        let mut pages: HashMap<usize, Vec<(usize, Known)>> = HashMap::new();
        for column in predicate.columns() {
            let Some(leaf) = self.leaf(column) else { continue };
            if let (Some(locations), Some(bounds)) =
                (indexes.locations.get(&leaf.index), indexes.bounds.get(&leaf.index))
                && locations.len() as u64 == bounds.num_pages()
            {
                let page = |(page, at): (usize, &PageLocation)| {
                    let end = locations.get(page + 1).map_or(rows as i64, |next| next.first_row_index);
                    (
                        at.first_row_index as usize,
                        self.for_page(bounds, page, (end - at.first_row_index) as u64, leaf, &column.kind),
                    )
                };
                pages.insert(leaf.index, locations.iter().enumerate().map(page).collect());
            }
        }
        let mut edges: Vec<_> = pages.values().flatten().map(|(first_row, _)| *first_row).chain([0, rows]).collect();
        edges.sort_unstable();
        edges.dedup();
        let nothing = Known::NOTHING;
        let may_match = |row: usize| {
            let left =
                predicate.simplify(&mut |column| match self.leaf(column).and_then(|leaf| pages.get(&leaf.index)) {
                    Some(pages) => &pages[pages.partition_point(|(first_row, _)| *first_row <= row) - 1].1,
                    None => &nothing,
                });
            !left.is_false()
        };
        edges.windows(2).map(|edge| edge[0]..edge[1]).filter(|rows| may_match(rows.start)).collect()
    }

    fn for_page(&self, index: &ColumnIndexMetaData, page: usize, rows: u64, leaf: &Leaf, kind: &Type) -> Known {
        use ColumnIndexMetaData::*;
        let nulls = index.null_count(page).and_then(|count| u64::try_from(count).ok());
        if index.is_null_page(page) {
            // Some writers flag every page that they have no bounds for, so only the count is proof.
            return if nulls == Some(rows) { Known::Constant(None) } else { Known::NOTHING };
        }
        let (min, max) = match index {
            BOOLEAN(i) => both!(i.min_value(page), i.max_value(page), |bound| Stored::Int((*bound).into())),
            INT32(i) => both!(i.min_value(page), i.max_value(page), |bound| Stored::Int((*bound).into())),
            INT64(i) => both!(i.min_value(page), i.max_value(page), |bound| Stored::Int((*bound).into())),
            FLOAT(i) => both!(i.min_value(page), i.max_value(page), |bound| Stored::Float((*bound).into())),
            DOUBLE(i) => both!(i.min_value(page), i.max_value(page), |bound| Stored::Float(*bound)),
            BYTE_ARRAY(i) | FIXED_LEN_BYTE_ARRAY(i) => both!(i.min_value(page), i.max_value(page), Stored::Bytes),
            _ => (None, None),
        };
        let [min, max] = [min, max].map(|bound| self.in_table_type(bound?, leaf, kind));
        Known::from_statistics(min, max, nulls, None)
    }

    /// Converts a bound as the values are converted, which keeps their order.
    fn in_table_type(&self, bound: Stored, leaf: &Leaf, kind: &Type) -> Option<Value> {
        let order = self.file.column_order(leaf.index);
        if leaf.is_int96 || leaf.decoded.is_unsigned_integer() || order == ColumnOrder::UNKNOWN {
            return None;
        }
        let stored = match (bound, &leaf.decoded) {
            (Stored::Float(value), _) => return Some(Value::Float(value)),
            (Stored::Int(value), _) => value,
            (Stored::Bytes(_), _) if order == ColumnOrder::UNDEFINED => return None,
            (Stored::Bytes(bytes), DataType::Decimal128(..)) => {
                let full_width = self.layout.descriptor.column(leaf.index).type_length();
                // A writer that shortens bounds as if they were strings makes a number meaningless.
                if bytes.len() > 16 || (full_width > 0 && bytes.len() != full_width as usize) {
                    return None;
                }
                let sign = if *bytes.first()? >= 0x80 { -1 } else { 0 };
                bytes.iter().fold(sign, |value: i128, byte| value << 8 | i128::from(*byte))
            }
            // Invalid UTF-8 is replaced when the values are read, which changes their order, so the bound is useless.
            (Stored::Bytes(bytes), _) if *kind == Type::String && str::from_utf8(bytes).is_err() => return None,
            (Stored::Bytes(bytes), _) => return Some(Value::Bytes(bytes.to_vec())).filter(|value| value.fits(kind)),
        };
        let hybrid = self.hybrid.applies(false);
        // Rebasing does not keep the order of old times, and can move one to just after 1900.
        let is_rebased = |micros: i128| micros < i128::from(calendar::FIRST_ZONED_MICROS + 2 * MICROS_PER_DAY);
        let in_micros = |micros: i128| (!(hybrid && *kind == Type::Timestamp && is_rebased(micros))).then_some(micros);
        Some(Value::Int(match (&leaf.decoded, kind) {
            (_, Type::Double) => return Some(Value::Float(stored as f64)),
            (DataType::Date32, _) => {
                let days = if hybrid { calendar::rebase_days(stored as i64).into() } else { stored };
                if *kind == Type::Date { days } else { days * i128::from(MICROS_PER_DAY) }
            }
            (DataType::Timestamp(TimeUnit::Millisecond, _), _) => in_micros(stored * 1000)?,
            (DataType::Timestamp(TimeUnit::Microsecond, _), _) => in_micros(stored)?,
            (DataType::Timestamp(TimeUnit::Nanosecond, _), _) => stored.div_euclid(1000),
            (decoded, Type::Decimal { scale, .. }) => {
                let stored_scale = if let DataType::Decimal128(_, scale) = decoded { *scale } else { 0 };
                stored.checked_mul(10i128.checked_pow(u32::try_from(*scale as i8 - stored_scale).ok()?)?)?
            }
            _ => stored,
        }))
    }
}

/// Whether an offset index can be followed: its pages start at row 0 and move forward within the row group.
pub fn is_sound(locations: &[PageLocation], rows: usize) -> bool {
    let forward = |a: &PageLocation, b: &PageLocation| a.first_row_index < b.first_row_index && a.offset < b.offset;
    locations.first().is_some_and(|first| first.first_row_index == 0 && first.offset > 0)
        && locations.is_sorted_by(forward)
        && locations.iter().all(|page| (page.first_row_index as usize) < rows && page.compressed_page_size > 0)
}

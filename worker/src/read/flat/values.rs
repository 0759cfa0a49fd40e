//! Values as they lie in a page.

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use bytes::Bytes;

/// The physical types that this reader takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Four,
    Eight,
    Text,
    Binary,
}

/// A dictionary, or a stretch of a plain page.
pub enum Values {
    Four(Bytes),
    Eight(Bytes),
    /// If they were read as `Form::Text`, each is valid UTF-8.
    Views(ScalarBuffer<u128>, Option<Buffer>),
}

/// Consecutive rows that take their values from one place.
pub struct Piece {
    pub values: Arc<Values>,
    /// For each row, its place in `values`, or 0 if it is null. Nothing means the row's own number.
    pub codes: Option<Vec<u32>>,
    pub present: Option<BooleanBuffer>,
    pub rows: usize,
    pub is_dictionary: bool,
}

impl Values {
    /// Takes `count` plain values off the front of `data`. Nothing if they are damaged.
    pub fn take(data: &mut Bytes, count: usize, form: Form) -> Option<Self> {
        let mut fixed = |width: usize| (count * width <= data.len()).then(|| data.split_to(count * width));
        match form {
            Form::Four => fixed(4).map(Self::Four),
            Form::Eight => fixed(8).map(Self::Eight),
            Form::Text | Form::Binary => take_views(data, count, form == Form::Text),
        }
    }

    pub fn skip(data: &mut Bytes, count: usize, form: Form) -> Option<()> {
        let len = match form {
            Form::Four => count * 4,
            Form::Eight => count * 8,
            _ => (0..count)
                .try_fold(0, |at, _| Some(at + 4 + u32::from_le_bytes(*data.get(at..)?.first_chunk()?) as usize))?,
        };
        (len <= data.len()).then(|| bytes::Buf::advance(data, len))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Four(data) => data.len() / 4,
            Self::Eight(data) => data.len() / 8,
            Self::Views(views, _) => views.len(),
        }
    }
}

fn take_views(data: &mut Bytes, count: usize, is_text: bool) -> Option<Values> {
    if count > data.len() / 4 {
        return None;
    }
    let (mut views, mut at, mut has_long, bytes) = (vec![0u128; count], 0, false, &data[..]);
    for view in &mut views {
        // A value's length and first bytes lie just as a view has them.
        let head = match bytes.get(at..)?.first_chunk::<16>() {
            Some(head) => u128::from_le_bytes(*head),
            None => bytes[at..].iter().rev().fold(0, |head, byte| head << 8 | u128::from(*byte)),
        };
        let len = head as u32 as usize;
        has_long |= len > 12;
        *view = if len > 12 {
            u128::from(head as u64) | ((at + 4) as u128) << 96
        } else {
            head & (u128::MAX >> (96 - 8 * len))
        };
        at += 4 + len;
    }
    let taken = (at <= data.len() && at <= i32::MAX as usize).then(|| data.split_to(at))?;
    // The lengths between the values are ASCII too, unless a value is long.
    if is_text && !taken.is_ascii() {
        views.iter().try_fold(0, |at, view| {
            let end = at + 4 + *view as u32 as usize;
            simdutf8::basic::from_utf8(&taken[at + 4..end]).ok().map(|_| end)
        })?;
    }
    Some(Values::Views(views.into(), has_long.then(|| taken.into())))
}

impl Piece {
    /// One row for each entry of a dictionary.
    pub fn of_entries(values: Arc<Values>) -> Self {
        Self { rows: values.len(), values, codes: None, present: None, is_dictionary: false }
    }
}

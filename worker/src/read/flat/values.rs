//! Values as they lie in a page, and Arrow arrays of just the wanted ones.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryViewArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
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

    /// The values at `places`, which must be in range, or all of them. `kind` must suit the form.
    pub fn gather(&self, places: Option<&[u32]>, nulls: Option<NullBuffer>, kind: &DataType) -> Option<ArrayRef> {
        let len = places.map_or(self.len(), <[u32]>::len);
        let is_decimal = matches!(kind, DataType::Decimal128(..));
        let buffer = match self {
            Self::Four(data) if is_decimal => {
                pick(data.as_chunks().0, places, |bytes| i128::from(i32::from_le_bytes(bytes)))
            }
            Self::Eight(data) if is_decimal => {
                pick(data.as_chunks().0, places, |bytes| i128::from(i64::from_le_bytes(bytes)))
            }
            Self::Four(data) => pick(data.as_chunks().0, places, i32::from_le_bytes),
            Self::Eight(data) => pick(data.as_chunks().0, places, i64::from_le_bytes),
            Self::Views(views, data) => {
                let views = if places.is_some() { pick(views, places, |view| view).into() } else { views.clone() };
                let nulls = nulls.filter(|nulls| nulls.len() == len);
                // SAFETY: `take_views` made each view, from bytes that it found within `data`, and a
                // zero view is the empty string.
                let array =
                    unsafe { BinaryViewArray::new_unchecked(views, Vec::from_iter(data.clone()).into(), nulls) };
                // SAFETY: this type goes only with `Form::Text`, for which `take_views` checked each value.
                return Some(if *kind == DataType::Utf8View {
                    Arc::new(unsafe { array.to_string_view_unchecked() })
                } else {
                    Arc::new(array)
                });
            }
        };
        ArrayData::builder(kind.clone()).len(len).add_buffer(buffer).nulls(nulls).build().ok().map(make_array)
    }
}

#[inline]
fn pick<S: Copy, T: ArrowNativeType>(values: &[S], places: Option<&[u32]>, convert: impl Fn(S) -> T) -> Buffer {
    Buffer::from_vec(match (places, values.len().checked_sub(1)) {
        (None, _) => values.iter().map(|value| convert(*value)).collect::<Vec<_>>(),
        // Only null rows can point into nothing.
        (Some(places), None) => vec![T::default(); places.len()],
        // The minimum changes nothing, but spares the loop a branch.
        (Some(places), Some(last)) => places.iter().map(|place| convert(values[(*place as usize).min(last)])).collect(),
    })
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
    /// `wanted` are rows of this piece, in order.
    pub fn to_array(&self, wanted: Option<&[u32]>, kind: &DataType) -> Option<ArrayRef> {
        let Some(wanted) = wanted else {
            return self.values.gather(self.codes.as_deref(), self.present.clone().map(Into::into), kind);
        };
        let nulls = self
            .present
            .as_ref()
            .map(|present| BooleanBuffer::collect_bool(wanted.len(), |at| present.value(wanted[at] as usize)).into());
        match &self.codes {
            Some(codes) => self.values.gather(
                Some(&wanted.iter().map(|row| codes[*row as usize]).collect::<Vec<_>>()),
                nulls,
                kind,
            ),
            None => self.values.gather(Some(wanted), nulls, kind),
        }
    }
}

//! Makes one Arrow array of a window's pieces, copying only the wanted rows, and each only once.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryViewArray, BooleanBufferBuilder, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

use super::{Piece, Values};

/// A piece, and which of its rows are wanted if not all. Those count from the window's start.
struct Part<'a> {
    piece: &'a Piece,
    first_row: u32,
    wanted: Option<&'a [u32]>,
}

/// `wanted` are in order. `kind` must be the one that the pieces were read for.
pub fn gather(pieces: &[Piece], mut wanted: Option<&[u32]>, kind: &DataType) -> Option<ArrayRef> {
    let (mut parts, mut first_row) = (Vec::with_capacity(pieces.len()), 0);
    for piece in pieces {
        let end = first_row + piece.rows as u32;
        let own = wanted.as_mut().and_then(|rest| rest.split_off(..rest.partition_point(|row| *row < end)));
        parts.push(Part { piece, first_row, wanted: own });
        first_row = end;
    }
    let len = parts.iter().map(Part::len).sum();
    let is_decimal = matches!(kind, DataType::Decimal128(..));
    let buffer = match &*pieces.first()?.values {
        Values::Four(_) if is_decimal => numbers(&parts, len, |bytes| i128::from(i32::from_le_bytes(bytes))),
        Values::Eight(_) if is_decimal => numbers(&parts, len, |bytes| i128::from(i64::from_le_bytes(bytes))),
        Values::Four(_) => numbers(&parts, len, i32::from_le_bytes),
        Values::Eight(_) => numbers(&parts, len, i64::from_le_bytes),
        Values::Views(..) => return texts(&parts, len, kind),
    };
    ArrayData::builder(kind.clone()).len(len).add_buffer(buffer?).nulls(nulls(&parts, len)).build().ok().map(make_array)
}

fn numbers<const N: usize, T: ArrowNativeType>(
    parts: &[Part],
    len: usize,
    convert: impl Fn([u8; N]) -> T + Copy,
) -> Option<Buffer> {
    let mut out = Vec::with_capacity(len);
    for part in parts {
        let (Values::Four(data) | Values::Eight(data)) = &*part.piece.values else { return None };
        part.append(data.as_chunks().0, &mut out, convert);
    }
    Some(Buffer::from_vec(out))
}

fn texts(parts: &[Part], len: usize, kind: &DataType) -> Option<ArrayRef> {
    let (mut out, mut buffers) = (Vec::new(), Vec::<Buffer>::new());
    let mut shared = None;
    for part in parts {
        let Values::Views(views, data) = &*part.piece.values else { return None };
        buffers.extend(data.clone().filter(|data| buffers.last().is_none_or(|last| !last.ptr_eq(data))));
        if parts.len() == 1 && part.wanted.is_none() && part.piece.codes.is_none() {
            shared = Some(views.clone());
            break;
        }
        out.reserve_exact(len - out.len());
        match buffers.len() as u128 {
            0 | 1 => part.append(views, &mut out, |view| view),
            count => part.append(views, &mut out, |view| view | (u128::from(view as u32 > 12) * (count - 1)) << 64),
        }
    }
    let views = shared.unwrap_or_else(|| out.into());
    if views.len() != len {
        return None;
    }
    // SAFETY: `Values::take` made each view from bytes that it found in its piece's buffer, whose
    // number it has now been given. A zero view is the empty string.
    let array = unsafe { BinaryViewArray::new_unchecked(views, buffers.into(), nulls(parts, len)) };
    // SAFETY: this type goes only with `Form::Text`, for which `Values::take` checked each value.
    Some(if *kind == DataType::Utf8View {
        Arc::new(unsafe { array.to_string_view_unchecked() })
    } else {
        Arc::new(array)
    })
}

fn nulls(parts: &[Part], len: usize) -> Option<NullBuffer> {
    parts.iter().find(|part| part.piece.present.is_some())?;
    let mut all = BooleanBufferBuilder::new(len);
    for part in parts {
        match (&part.piece.present, part.wanted) {
            (None, _) => all.append_n(part.len(), true),
            (Some(present), None) => all.append_buffer(present),
            (Some(present), Some(rows)) => {
                all.append_buffer(&BooleanBuffer::collect_bool(rows.len(), |at| {
                    present.value((rows[at] - part.first_row) as usize)
                }));
            }
        }
    }
    Some(all.finish().into())
}

impl Part<'_> {
    fn len(&self) -> usize {
        self.wanted.map_or(self.piece.rows, <[u32]>::len)
    }

    #[inline]
    fn append<S: Copy, T: ArrowNativeType>(&self, values: &[S], out: &mut Vec<T>, convert: impl Fn(S) -> T + Copy) {
        // Only null rows can point into nothing.
        let Some(last) = values.len().checked_sub(1) else { return out.resize(out.len() + self.len(), T::default()) };
        // The minimum changes nothing, but spares the loops a branch.
        let (at, first_row) = (move |place: u32| convert(values[(place as usize).min(last)]), self.first_row);
        match (self.piece.codes.as_deref(), self.wanted) {
            (None, None) => out.extend(values.iter().map(|value| convert(*value))),
            (Some(codes), None) => out.extend(codes.iter().map(move |code| at(*code))),
            (None, Some(rows)) => out.extend(rows.iter().map(move |row| at(row - first_row))),
            (Some(codes), Some(rows)) => out.extend(rows.iter().map(move |row| at(codes[(row - first_row) as usize]))),
        }
    }
}

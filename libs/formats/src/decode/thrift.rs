//! As much of Thrift's compact protocol as the headers of pages and bloom filters need, and odd footers.
//!
//! The parquet crate reads headers a byte at a time, which was a sixth of the cost of a small file.

const MAX_DEPTH: usize = 16;

/// Reads values off the front of a slice. Every method returns `None` if the bytes are damaged or end early.
pub struct Reader<'a>(pub &'a [u8]);

/// A struct's fields 0 to 8, where those are numbers or booleans.
pub type Numbers = [Option<i32>; 9];

/// The type that a reader knows a value to have.
pub enum Expected {
    Bool,
    I16,
    I32,
    I64,
    Binary,
    List(&'static Expected),
    /// The types of a struct's fields from 1 on. Any further fields may have any type.
    Struct(&'static [Expected]),
}

impl Expected {
    fn allows(&self, kind: u8) -> bool {
        use Expected::*;
        // All integers are written alike.
        matches!((self, kind), (Bool, 1 | 2) | (I16 | I32 | I64, 4..=6) | (Binary, 8) | (List(_), 9) | (Struct(_), 12))
    }
}

impl Reader<'_> {
    /// Copies a struct to `out`, without the fields that have another type than `expected` says.
    pub fn copy_expected(&mut self, expected: &Expected, out: &mut Vec<u8>) -> Option<()> {
        let Expected::Struct(fields) = expected else { return None };
        let mut id = 0i32;
        while let head @ 1.. = *self.0.split_off_first()? {
            id = if head < 0x10 { self.signed()? } else { id.checked_add((head >> 4).into())? };
            let (kind, before) = (head & 0xf, out.len());
            let field = fields.get((id as usize).wrapping_sub(1));
            // Write the field's id in the long form, which does not depend on the field before: that may be left out.
            out.push(kind);
            let mut zigzag = (id << 1 ^ id >> 31) as u32;
            while zigzag >= 0x80 {
                out.push(zigzag as u8 | 0x80);
                zigzag >>= 7;
            }
            out.push(zigzag as u8);
            let mut is_expected = field.is_none_or(|field| field.allows(kind));
            if let (Some(Expected::List(item)), true) = (field, is_expected) {
                is_expected = self.0.first().is_some_and(|head| *head < 0x10 || item.allows(head & 0xf));
            }
            self.copy_value(kind, field.filter(|_| is_expected), out)?;
            if !is_expected {
                out.truncate(before);
            }
        }
        out.push(0);
        Some(())
    }

    fn copy_value(&mut self, kind: u8, expected: Option<&Expected>, out: &mut Vec<u8>) -> Option<()> {
        let start = self.0;
        let mut copy_read = |rest: &[u8]| out.extend_from_slice(&start[..start.len() - rest.len()]);
        match expected {
            _ if matches!(kind, 1 | 2) => Some(()),
            Some(inner @ Expected::Struct(_)) => self.copy_expected(inner, out),
            Some(Expected::List(item @ Expected::Struct(_))) => {
                let head = *self.0.split_off_first()?;
                let items = if head >= 0xf0 { self.unsigned()? } else { (head >> 4).into() };
                copy_read(self.0);
                (0..items).try_for_each(|_| self.copy_expected(item, out))
            }
            _ => self.skip(kind, 0).map(|()| copy_read(self.0)),
        }
    }

    /// Reads a struct. `inner` gets the numbers of each struct directly inside it, with that one's field id.
    pub fn numbers(&mut self, mut inner: impl FnMut(i32, Numbers)) -> Option<Numbers> {
        self.fields(|reader, id| reader.fields(|reader, _| reader.skip(12, 0)).map(|numbers| inner(id, numbers)))
    }

    #[inline(always)]
    fn fields(&mut self, mut nested: impl FnMut(&mut Self, i32) -> Option<()>) -> Option<Numbers> {
        let (mut numbers, mut id) = (Numbers::default(), 0i32);
        while let head @ 1.. = *self.0.split_off_first()? {
            id = if head < 0x10 { self.signed()? } else { id.checked_add((head >> 4).into())? };
            let number = match head & 0xf {
                kind @ (1 | 2) => Some(i32::from(kind == 1)),
                5 => Some(self.signed()?),
                12 => nested(self, id).map(|()| None)?,
                kind => self.skip(kind, 0).map(|()| None)?,
            };
            if let Some(slot) = numbers.get_mut(id as usize) {
                *slot = number;
            }
        }
        Some(numbers)
    }

    /// Reads an unsigned varint, which Parquet's own encodings use too.
    #[inline]
    pub fn unsigned(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    fn signed(&mut self) -> Option<i32> {
        let zigzag = u32::try_from(self.unsigned()?).ok()?;
        Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    /// Skips a value of type `kind`. A boolean here is an item of a list, since a boolean field has no bytes to skip.
    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let len = match kind {
            _ if depth > MAX_DEPTH => return None,
            1..=3 => 1,
            4..=6 => self.unsigned().map(|_| 0)?,
            7 => 8,
            8 => self.unsigned()? as usize,
            9 | 10 => {
                let head = *self.0.split_off_first()?;
                let items = if head >= 0xf0 { self.unsigned()? } else { (head >> 4).into() };
                return (0..items).try_for_each(|_| self.skip(head & 0xf, depth + 1));
            }
            11 => {
                let entries = self.unsigned()?;
                let kinds = if entries > 0 { *self.0.split_off_first()? } else { 0 };
                return (0..entries)
                    .try_for_each(|_| self.skip(kinds >> 4, depth + 1).and(self.skip(kinds & 0xf, depth + 1)));
            }
            12 => {
                while let head @ 1.. = *self.0.split_off_first()? {
                    if head < 0x10 {
                        self.unsigned()?;
                    }
                    if !matches!(head & 0xf, 1 | 2) {
                        self.skip(head & 0xf, depth + 1)?;
                    }
                }
                0
            }
            13 => 16,
            _ => return None,
        };
        self.0.split_off(..len).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_of_later_versions_are_passed_over() {
        let list_of_booleans = [0x19, 0x21, 1, 2];
        let map_of_texts = [0x1b, 1, 0x88, 1, b'k', 1, b'v'];
        let far_field = [0x06, 0xc8, 0x01, 0x07];
        let inner = [0x0c, 10, 0x15, 0x03, 0x11, 0x1c, 0x18, 1, b'x', 0, 0];
        let bytes =
            [&[0x15, 0x80, 0x01][..], &list_of_booleans, &map_of_texts, &far_field, &inner, &[0, 0xff]].concat();
        let (mut reader, mut found) = (Reader(&bytes), Vec::new());
        let outer = reader.numbers(|id, numbers| found.push((id, numbers[1], numbers[2]))).unwrap();
        assert_eq!((outer[1], found, reader.0), (Some(64), vec![(5, Some(-2), Some(1))], &[0xff][..]));
        assert!((0..bytes.len() - 1).all(|len| Reader(&bytes[..len]).numbers(|_, _| ()).is_none()));
    }
}

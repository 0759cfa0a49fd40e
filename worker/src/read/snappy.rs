//! Decompresses Snappy, which is most of the time that a scan takes.
//!
//! Columns compress into many short elements, literals and copies in no predictable order. So the
//! main loop here does not branch on an element's kind or length: it picks a source address, and
//! moves a fixed number of bytes, of which the next element overwrites the excess. What is left
//! is the wait for each element's length before the next can be found, which a second page fills.

use std::hint::select_unpredictable;

/// No element gives more bytes than this for each of its own.
const MAX_EXPANSION: usize = 22;
/// What the main loop may read after an element's first byte, and write after its start.
const STRIDE: usize = 64;

/// What an element's first byte says.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Tag {
    /// Applies to the two bytes that follow. With `offset_base`, it gives a copy's offset.
    offset_mask: u16,
    offset_base: u16,
    len: u16,
}

/// A literal is given its length for an offset, and a rare element an offset below its length, so
/// that one comparison finds all that the main loop cannot do.
static TAGS: [Tag; 256] = {
    let (mut tags, mut byte) = ([Tag { offset_mask: 0, offset_base: 0, len: 1 }; 256], 0);
    while byte < 256 {
        let upper = byte as u16 >> 2;
        match byte & 3 {
            0 if upper < 60 => tags[byte] = Tag { offset_mask: 0, offset_base: upper + 1, len: upper + 1 },
            1 => tags[byte] = Tag { offset_mask: 0xff, offset_base: upper >> 3 << 8, len: (upper & 7) + 4 },
            2 => tags[byte] = Tag { offset_mask: 0xffff, offset_base: 0, len: upper + 1 },
            _ => {}
        }
        byte += 1;
    }
    tags
};

/// One input on its way to being decompressed. Every method gives nothing if it is damaged.
pub struct Stream<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    /// Where its own bytes lie in `out`.
    start: usize,
    end: usize,
}

/// A stream's position, in a form that stays in registers.
struct Lane {
    element: *const u8,
    /// An element before this has `STRIDE` bytes after its first.
    limit: *const u8,
    base: *mut u8,
    written: usize,
    /// `STRIDE` bytes after any place before this are allocated.
    wanted: usize,
}

impl<'a> Stream<'a> {
    /// The result starts with `head`.
    pub fn new(head: &[u8], input: &'a [u8]) -> Option<Self> {
        let (len, rest) = split_length(input)?;
        let mut out = Vec::with_capacity(head.len() + len + STRIDE);
        out.extend_from_slice(head);
        Some(Self { rest, out, start: head.len(), end: head.len() + len })
    }

    pub fn finish(mut self) -> Option<Vec<u8>> {
        while !self.rest.is_empty() {
            // SAFETY: nothing else touches the stream while the lane is out.
            unsafe {
                let mut lane = self.lane();
                while lane.common_element() {}
                self.catch_up(lane);
            }
            self.any_element()?;
        }
        (self.out.len() == self.end).then_some(self.out)
    }

    /// Faster than one after the other.
    pub fn finish_both(mut self, mut other: Self) -> Option<[Vec<u8>; 2]> {
        while !self.rest.is_empty() && !other.rest.is_empty() {
            // SAFETY: as above.
            let stuck = unsafe {
                let (mut first, mut second) = (self.lane(), other.lane());
                let is_first = loop {
                    if !first.common_element() {
                        break true;
                    } else if !second.common_element() {
                        break false;
                    }
                };
                self.catch_up(first);
                other.catch_up(second);
                if is_first { &mut self } else { &mut other }
            };
            stuck.any_element()?;
        }
        Some([self.finish()?, other.finish()?])
    }

    #[inline(always)]
    fn lane(&mut self) -> Lane {
        let (element, base) = (self.rest.as_ptr(), self.out.as_mut_ptr().wrapping_add(self.start));
        let limit = element.wrapping_add(self.rest.len().saturating_sub(STRIDE + 1));
        Lane { element, limit, base, written: self.out.len() - self.start, wanted: self.end - self.start }
    }

    /// # Safety
    /// `lane` must be the last that this stream gave.
    #[inline(always)]
    unsafe fn catch_up(&mut self, lane: Lane) {
        self.rest = &self.rest[lane.element.addr() - self.rest.as_ptr().addr()..];
        // SAFETY: a lane initializes all that it counts as written.
        unsafe { self.out.set_len(self.start + lane.written) };
    }

    fn any_element(&mut self) -> Option<()> {
        let Self { rest, out, start, end } = self;
        let (len, offset) = split_element(rest)?;
        let target = Some(out.len() + len).filter(|target| target <= end)?;
        let Some(offset) = offset else { return rest.split_off(..len).map(|literal| out.extend_from_slice(literal)) };
        let from = out.len().checked_sub(offset).filter(|from| (*start..out.len()).contains(from))?;
        // A copy that overlaps itself repeats, so each round has twice as much to take.
        while out.len() < target {
            out.extend_from_within(from..out.len().min(from + target - out.len()));
        }
        Some(())
    }
}

impl Lane {
    /// Does nothing at a rare or damaged element, or near the end, so at least one is always left.
    ///
    /// # Safety
    /// Its stream must not have changed since it gave this lane.
    #[inline(always)]
    unsafe fn common_element(&mut self) -> bool {
        if self.element >= self.limit || self.written >= self.wanted {
            return false;
        }
        // SAFETY: within those limits there are `STRIDE` bytes to read and to write. A copy starts
        // at most `written` bytes back, and the `len` bytes of it that count end before `written`.
        unsafe {
            let (byte, after) = (usize::from(*self.element), self.element.add(1));
            let (tag, is_literal) = (TAGS[byte], byte & 3 == 0);
            let offset = u16::from_le(after.cast::<u16>().read_unaligned()) & tag.offset_mask | tag.offset_base;
            let (offset, len) = (usize::from(offset), usize::from(tag.len));
            if offset < len || offset > self.written {
                return false;
            }
            let to = self.base.add(self.written);
            let from = select_unpredictable(is_literal, after, to.sub(offset).cast_const());
            std::ptr::copy(from, to, 16);
            if len > 16 {
                std::ptr::copy(from.add(16), to.add(16), STRIDE - 16);
            }
            self.written += len;
            self.element = self.element.add(select_unpredictable(is_literal, (byte >> 2) + 2, (byte & 3) + 1));
        }
        true
    }
}

/// What `input` holds, if it did not compress at all and so can be used where it lies.
pub fn as_one_literal(input: &[u8]) -> Option<&[u8]> {
    let (len, mut rest) = split_length(input)?;
    (split_element(&mut rest)? == (len, None) && rest.len() == len).then_some(rest)
}

fn split_length(input: &[u8]) -> Option<(usize, &[u8])> {
    let (length, rest) = input.split_at(input.iter().take(5).position(|byte| *byte < 0x80)? + 1);
    let len = length.iter().rev().fold(0, |len, byte| len << 7 | usize::from(byte & 0x7f));
    (len <= (rest.len() * MAX_EXPANSION).min(i32::MAX as usize)).then_some((len, rest))
}

/// An element's length, and its offset unless it is a literal.
#[inline]
fn split_element(input: &mut &[u8]) -> Option<(usize, Option<usize>)> {
    let byte = usize::from(*input.split_off_first()?);
    let mut number =
        |bytes: usize| Some(input.split_off(..bytes)?.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte)));
    Some(match (byte & 3, byte >> 2) {
        (0, upper @ 60..) => (number(upper - 59)? + 1, None),
        (0, upper) => (upper + 1, None),
        (1, upper) => ((upper & 7) + 4, Some(upper >> 3 << 8 | number(1)?)),
        (2, upper) => (upper + 1, Some(number(2)?)),
        (_, upper) => (upper + 1, Some(number(4)?)),
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Noise, runs and repeats of every length and distance.
    fn sample(rng: &mut StdRng) -> Vec<u8> {
        let (mut data, size, longest) = (Vec::new(), 1 << rng.random_range(0..15), 2 << rng.random_range(0..9));
        while data.len() + 1 < size {
            let (len, back) =
                (rng.random_range(1..longest), 1 + rng.random_range(0..=data.len()) / rng.random_range(1..200));
            match data.len().checked_sub(back).filter(|_| rng.random()) {
                Some(from) => (from..from + len).for_each(|at| data.push(data[at])),
                None => data.extend((0..len).map(|_| rng.random::<u8>())),
            }
        }
        data
    }

    #[test]
    fn agrees_with_the_snap_crate_on_whole_and_damaged_input() {
        let (mut rng, mut literals) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..800 {
            let samples = [(); 2].map(|()| sample(&mut rng));
            let [packed, partner] =
                samples.each_ref().map(|data| snap::raw::Encoder::new().compress_vec(data).unwrap());
            for round in 0..8 {
                let (mut input, at) = (packed.clone(), rng.random_range(0..packed.len()));
                match round {
                    0 => {}
                    1 => input.truncate(at + 1),
                    _ => input[at] = rng.random(),
                }
                if snap::raw::decompress_len(&input).is_ok_and(|len| len > 1 << 20) {
                    continue;
                }
                let expected = snap::raw::Decoder::new().decompress_vec(&input).ok();
                if let Some(literal) = as_one_literal(&input) {
                    assert_eq!(Some(literal), expected.as_deref());
                    literals += 1;
                }
                let (expected, open) =
                    (expected.map(|data| [b"head", &data[..]].concat()), || Stream::new(b"head", &input));
                assert_eq!(open().and_then(Stream::finish), expected);
                let both = open().and_then(|stream| stream.finish_both(Stream::new(&[], &partner)?));
                assert_eq!(both, expected.map(|data| [data, samples[1].clone()]));
            }
        }
        assert!(literals > 0);
    }

    #[test]
    fn a_length_that_the_input_cannot_hold_is_refused_before_allocating() {
        assert!(Stream::new(&[], &[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]).is_none());
    }
}

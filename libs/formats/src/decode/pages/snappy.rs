//! Decompresses Snappy, which is most of the time that a scan takes.
//!
//! Columns compress into many short elements, literals and copies in no predictable order. So the
//! main loop here does not branch on an element's kind or length: it picks a source address, and
//! moves a fixed number of bytes, of which the next element overwrites the excess. What is left
//! is the wait for each element's length before the next can be found, which a second page fills.

use std::hint::select_unpredictable;
use std::mem::MaybeUninit;

use crate::cpu;

/// No element expands to more than this many times its own size.
const MAX_EXPANSION: usize = 22;
/// What the main loop may read after an element's first byte, and write after its start.
const STRIDE: usize = 64;
/// `take_numbers` gains a point for each number, up to `PATIENCE`, and loses `MISS_COST` for any other element. At 0 it
/// gives up, and the general loop goes on.
const PATIENCE: usize = 1024;
const MISS_COST: usize = 16;

/// What an element's first byte says.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Tag {
    /// Masks the bytes after the tag. Combined with `offset_base`, they give a copy's offset.
    offset_mask: u32,
    offset_base: u32,
    len: usize,
}

/// The `Tag` for each first byte. A literal is given its length as its offset, and a rare element an offset below its
/// length, so that one comparison finds every element that the main loop cannot handle.
static TAGS: [Tag; 256] = {
    let (mut tags, mut byte) = ([Tag { offset_mask: 0, offset_base: 0, len: 1 }; 256], 0);
    while byte < 256 {
        let upper = byte as u32 >> 2;
        match byte & 3 {
            0 if upper < 60 => tags[byte] = Tag { offset_mask: 0, offset_base: upper + 1, len: upper as usize + 1 },
            1 => tags[byte] = Tag { offset_mask: 0xff, offset_base: upper >> 3 << 8, len: (upper as usize & 7) + 4 },
            2 => tags[byte] = Tag { offset_mask: 0xffff, offset_base: 0, len: upper as usize + 1 },
            _ => {}
        }
        byte += 1;
    }
    tags
};

/// Like `TAGS`, but every element except a copy of up to 8 bytes counts as rare.
static SHORT_COPIES: [Tag; 256] = {
    let (mut tags, mut byte) = (TAGS, 0);
    while byte < 256 {
        if byte & 3 == 0 || tags[byte].len > 8 {
            tags[byte] = TAGS[3];
        }
        byte += 1;
    }
    tags
};

/// One input that is being decompressed. Its methods return `None` if the input is damaged.
pub struct Stream<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    /// `start..end` is where the decompressed bytes go in `out`, after the head.
    start: usize,
    end: usize,
}

/// A stream's position, in a form that stays in registers.
struct Lane {
    element: *const u8,
    base: *const u8,
    to: *mut u8,
}

impl<'a> Stream<'a> {
    /// Starts to decompress `input`. The output will begin with a copy of `head`.
    pub fn new(head: &[u8], input: &'a [u8]) -> Option<Self> {
        // At best, three bytes make 64.
        let (len, rest) = split_length(input).filter(|(len, rest)| *len <= 22 * rest.len())?;
        let mut out = Vec::with_capacity(head.len() + len);
        out.extend_from_slice(head);
        Some(Self { rest, out, start: head.len(), end: head.len() + len })
    }

    pub fn finish(mut self) -> Option<Vec<u8>> {
        while !self.rest.is_empty() {
            let (mut lane, mut steps) = self.lane();
            // SAFETY: nothing else touches the stream while the lane is out, and it takes no more than its steps.
            unsafe {
                while steps > 0 && lane.common_element() {
                    steps -= 1;
                }
                self.catch_up(lane);
            }
            self.any_element()?;
        }
        (self.out.len() == self.end).then_some(self.out)
    }

    /// Decompresses two streams in one loop, which is faster than one after the other.
    pub fn finish_both(mut self, mut other: Self) -> Option<[Vec<u8>; 2]> {
        while !self.rest.is_empty() && !other.rest.is_empty() {
            let ((mut first, first_steps), (mut second, second_steps)) = (self.lane(), other.lane());
            let (mut steps, mut is_first) = (first_steps.min(second_steps), first_steps < second_steps);
            // SAFETY: as in `finish`.
            unsafe {
                while steps > 0 {
                    if !first.common_element() {
                        is_first = true;
                        break;
                    } else if !second.common_element() {
                        is_first = false;
                        break;
                    }
                    steps -= 1;
                }
                self.catch_up(first);
                other.catch_up(second);
            }
            if is_first { &mut self } else { &mut other }.any_element()?;
        }
        Some([self.finish()?, other.finish()?])
    }

    /// Faster than `finish` for 64-bit numbers, and no slower for anything else.
    pub fn finish_numbers(mut self) -> Option<Vec<u8>> {
        cpu::fastest(
            #[inline(always)]
            |_| self.take_numbers(),
        )?;
        self.finish()
    }

    #[inline(always)]
    fn take_numbers(&mut self) -> Option<()> {
        let mut patience = PATIENCE;
        while !self.rest.is_empty() && patience > 0 {
            let (mut lane, steps) = self.lane();
            let mut left = steps;
            // SAFETY: as in `finish`.
            unsafe {
                while left > 0 && lane.number() {
                    left -= 1;
                }
                self.catch_up(lane);
            }
            patience = (patience + steps - left).min(PATIENCE).saturating_sub(MISS_COST);
            self.any_element()?;
        }
        Some(())
    }

    /// Returns a lane at the stream's position, and how many steps it can take while staying within the input and the
    /// output. Some input is always left after them.
    #[inline(always)]
    fn lane(&mut self) -> (Lane, usize) {
        let (all, room) = (self.out.as_mut_ptr(), self.end - self.out.len());
        let lane = Lane {
            element: self.rest.as_ptr(),
            base: all.wrapping_add(self.start),
            to: all.wrapping_add(self.out.len()),
        };
        // Take no steps if the buffer is so close to address 0 that going back by an offset could wrap around.
        let room = if all.addr() > usize::from(u16::MAX) { room } else { 0 };
        (lane, (self.rest.len().saturating_sub(1) / (STRIDE + 1)).min(room / STRIDE))
    }

    /// # Safety
    /// `lane` must be the last that this stream gave.
    #[inline(always)]
    unsafe fn catch_up(&mut self, lane: Lane) {
        self.rest = &self.rest[lane.element.addr() - self.rest.as_ptr().addr()..];
        // SAFETY: a lane initializes all that it moves past.
        unsafe { self.out.set_len(self.start + (lane.to.addr() - lane.base.addr())) };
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

/// Each method takes one step, or does nothing if the input is rare or damaged there.
///
/// # Safety
/// The stream must not have changed since it gave this lane, and a step must be left. Then there
/// are `STRIDE` bytes to read after the first, and as many to write.
impl Lane {
    #[inline(always)]
    unsafe fn common_element(&mut self) -> bool {
        // SAFETY: a copy starts within what is written, and the `len` bytes of it that count end there.
        unsafe {
            let (byte, after) = (usize::from(*self.element), self.element.add(1));
            let (tag, is_literal) = (TAGS[byte], byte & 3 == 0);
            let offset =
                (u32::from_le(after.cast::<u32>().read_unaligned()) & tag.offset_mask | tag.offset_base) as usize;
            let (earlier, len) = (self.to.wrapping_sub(offset).cast_const(), tag.len);
            if offset < len || earlier < self.base {
                return false;
            }
            let from = select_unpredictable(is_literal, after, earlier);
            std::ptr::copy(from, self.to, 16);
            if len > 16 {
                std::ptr::copy(from.add(16), self.to.add(16), STRIDE - 16);
            }
            self.to = self.to.add(len);
            self.element = self.element.add(select_unpredictable(is_literal, (byte >> 2) + 2, (byte & 3) + 1));
        }
        true
    }

    /// A literal of up to 4 bytes and then a copy of up to 8, which is what a 64-bit number comes to.
    #[inline(always)]
    unsafe fn number(&mut self) -> bool {
        // SAFETY: as in `common_element`.
        unsafe {
            let word = u64::from_le(self.element.cast::<u64>().read_unaligned());
            if word & 0xf3 != 0 {
                return false;
            }
            let (literal, copy) =
                ((word as u8 >> 2) as usize + 1, (word >> 16).wrapping_shr((word as u32).wrapping_mul(2)));
            let tag = SHORT_COPIES[usize::from(copy as u8)];
            let offset = (copy as u32 >> 8 & tag.offset_mask | tag.offset_base) as usize;
            let (len, copy_to) = (literal + tag.len, self.to.add(literal));
            let earlier = copy_to.wrapping_sub(offset).cast_const();
            if offset < len || earlier < self.base {
                return false;
            }
            // Read the copy's source first, or the load would have to wait for the literal's store.
            let copied = earlier.cast::<MaybeUninit<u64>>().read_unaligned();
            self.to.cast::<u32>().write_unaligned(((word >> 8) as u32).to_le());
            copy_to.cast::<MaybeUninit<u64>>().write_unaligned(copied);
            (self.to, self.element) = (self.to.add(len), self.element.add(literal + 2 + (copy & 3) as usize));
        }
        true
    }
}

/// The data in `input`, if Snappy stored it as a single literal, so that it can be used without a copy.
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

    /// Numbers, or noise, runs and repeats of every length and distance.
    fn sample(rng: &mut StdRng) -> Vec<u8> {
        let (mut data, size, longest) = (Vec::new(), 1 << rng.random_range(0..15), 2 << rng.random_range(0..9));
        if rng.random_bool(0.3) {
            let (least, spread) = (rng.random::<u64>() >> rng.random_range(1..64), 2u64 << rng.random_range(0..40));
            return (0..size / 8).flat_map(|_| (least + rng.random_range(0..spread)).to_le_bytes()).collect();
        }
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
                assert_eq!(open().and_then(Stream::finish_numbers), expected);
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

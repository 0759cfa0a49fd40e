//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes and definition levels.

use bytes::Bytes;

pub struct Hybrid {
    data: Bytes,
    width: usize,
    /// Where the next run's header is.
    next_run: usize,
    run: Run,
    left_in_run: usize,
}

enum Run {
    Repeated(u32),
    /// The next value's position in `data`, in bits.
    Packed(usize),
}

impl Hybrid {
    /// Every method here gives nothing if the data is damaged.
    pub fn new(data: Bytes, width: u8) -> Option<Self> {
        (width <= 32).then_some(Self { data, width: width.into(), next_run: 0, run: Run::Repeated(0), left_in_run: 0 })
    }

    /// Passes over the next `count` values if they all repeat `value`.
    pub fn skip_if_all(&mut self, value: u32, count: usize) -> Option<bool> {
        self.enter_run()?;
        let all = matches!(self.run, Run::Repeated(repeated) if repeated == value) && self.left_in_run >= count;
        self.left_in_run -= if all { count } else { 0 };
        Some(all)
    }

    pub fn skip(&mut self, mut count: usize) -> Option<()> {
        while count > 0 {
            self.enter_run()?;
            let step = count.min(self.left_in_run);
            if let Run::Packed(bit) = &mut self.run {
                *bit += step * self.width;
            }
            (self.left_in_run, count) = (self.left_in_run - step, count - step);
        }
        Some(())
    }

    pub fn read(&mut self, mut out: &mut [u32]) -> Option<()> {
        while !out.is_empty() {
            self.enter_run()?;
            let now = out.split_off_mut(..out.len().min(self.left_in_run))?;
            self.left_in_run -= now.len();
            match &mut self.run {
                Run::Repeated(value) => now.fill(*value),
                Run::Packed(bit) => {
                    unpack(&self.data, *bit, self.width, now);
                    *bit += now.len() * self.width;
                }
            }
        }
        Some(())
    }

    #[inline]
    fn enter_run(&mut self) -> Option<()> {
        while self.left_in_run == 0 {
            let rest = self.data.get(self.next_run..)?;
            let header_len = rest.iter().take(5).position(|byte| *byte < 0x80)? + 1;
            let header = rest[..header_len].iter().rev().fold(0, |header, byte| header << 7 | usize::from(byte & 0x7f));
            let (start, rest) = (self.next_run + header_len, &rest[header_len..]);
            if header & 1 == 0 || self.width == 0 {
                let value = rest.get(..self.width.div_ceil(8))?;
                self.run = Run::Repeated(value.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte)));
                (self.left_in_run, self.next_run) = (header >> 1 << (3 * (header & 1)), start + value.len());
            } else {
                // Some writers leave the padding of the last run out.
                let len = ((header >> 1) * self.width).min(rest.len());
                (self.run, self.left_in_run, self.next_run) =
                    (Run::Packed(start * 8), len * 8 / self.width, start + len);
            }
        }
        Some(())
    }
}

/// `data` must hold all of the values, the first at `bit`.
fn unpack(data: &[u8], bit: usize, width: usize, out: &mut [u32]) {
    let one = |index: usize| {
        let (at, mut word) = (bit + index * width, [0; 8]);
        let bytes = &data[at / 8..data.len().min(at / 8 + 8)];
        word[..bytes.len()].copy_from_slice(bytes);
        ((u64::from_le_bytes(word) >> (at % 8)) & ((1 << width) - 1)) as u32
    };
    let head = (0..out.len()).take_while(|index| !(bit + index * width).is_multiple_of(8)).count();
    let aligned = &data[((bit + head * width) / 8).min(data.len())..];
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => unpack_groups::<$width>(aligned, &mut out[head..]),)*
                _ => 0,
            }
        };
    }
    let done = head + by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    (0..head).chain(done..out.len()).for_each(|index| out[index] = one(index));
}

/// Eight values at a time, while there are bytes to spare. Returns how many it unpacked.
fn unpack_groups<const WIDTH: usize>(mut data: &[u8], out: &mut [u32]) -> usize {
    let mut done = 0;
    for group in out.as_chunks_mut::<8>().0 {
        let Some(bytes) = data.first_chunk::<24>() else { break };
        for (index, value) in group.iter_mut().enumerate() {
            let at = index * WIDTH / 8;
            let word = u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
            *value = (word >> (index * WIDTH % 8)) & ((1 << WIDTH) - 1);
        }
        (data, done) = (&data[WIDTH..], done + 8);
    }
    done
}

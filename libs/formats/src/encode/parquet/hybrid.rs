//! Writes Parquet's mix of repeated and bit-packed runs.

/// A repeat of fewer groups of 8 values than this is cheaper to bit-pack.
const MIN_REPEATED_GROUPS: usize = 3;
/// The most groups of 8 values in a packed run, since some readers accept no more.
const MAX_PACKED_GROUPS: usize = 63;

pub fn repeated(value: u32, count: usize, width: usize, out: &mut Vec<u8>) {
    let mut header = count << 1;
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

/// Appends `values` in the hybrid encoding. `width` is from 1 to 32 bits, and every value must fit in it.
pub fn encode(values: &[u32], width: usize, out: &mut Vec<u8>) {
    let (groups, tail) = values.as_chunks::<8>();
    let (mut written, mut at) = (0, 0);
    while let Some(group) = groups.get(at) {
        let same = groups[at..]
            .iter()
            .take_while(|next| next.iter().fold(0, |differ, value| differ | (value ^ group[0])) == 0)
            .count();
        if same >= MIN_REPEATED_GROUPS {
            packed(&groups[written..at], width, out);
            repeated(group[0], same * 8, width, out);
            written = at + same;
        }
        at += same.max(1);
    }
    packed(&groups[written..], width, out);
    if !tail.is_empty() {
        packed(&[std::array::from_fn(|index| tail.get(index).copied().unwrap_or(0))], width, out);
    }
}

/// Appends levels of width 1, from a bitmap of `count` bits.
pub fn encode_bits(bytes: &[u8], count: usize, out: &mut Vec<u8>) {
    let pack = |bytes: &[u8], out: &mut Vec<u8>| {
        for run in bytes.chunks(MAX_PACKED_GROUPS) {
            out.push((run.len() << 1 | 1) as u8);
            out.extend_from_slice(run);
        }
    };
    let (mut written, mut at) = (0, 0);
    for same in bytes[..count / 8].chunk_by(|a, b| a == b) {
        if same.len() >= MIN_REPEATED_GROUPS && matches!(same[0], 0 | 0xff) {
            pack(&bytes[written..at], out);
            repeated((same[0] & 1).into(), same.len() * 8, 1, out);
            written = at + same.len();
        }
        at += same.len();
    }
    pack(&bytes[written..count.div_ceil(8)], out);
}

fn packed(groups: &[[u32; 8]], width: usize, out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack::<$width>,)*
                _ => unreachable!("a dictionary has fewer entries than that"),
            }
        };
    }
    let pack = by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
    for run in groups.chunks(MAX_PACKED_GROUPS) {
        out.push((run.len() << 1 | 1) as u8);
        pack(run, out);
    }
}

fn pack<const WIDTH: usize>(groups: &[[u32; 8]], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + groups.len() * WIDTH, 0);
    for (bytes, group) in out[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(groups) {
        let mut words = [0u64; 5];
        for (index, value) in group.iter().enumerate() {
            let (word, shift) = (index * WIDTH / 64, index * WIDTH % 64);
            words[word] |= u64::from(*value) << shift;
            if shift + WIDTH > 64 {
                words[word + 1] |= u64::from(*value) >> (64 - shift);
            }
        }
        bytes.copy_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..WIDTH]);
    }
}

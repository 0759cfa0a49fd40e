//! Writes Parquet's mix of repeated and bit-packed runs.

/// Shorter repeats are cheaper packed.
const MIN_REPEATED_GROUPS: usize = 3;
/// Some readers take no longer runs.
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

/// `width` is from 1 to 32, and every value fits in it.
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

fn packed(groups: &[[u32; 8]], width: usize, out: &mut Vec<u8>) {
    for run in groups.chunks(MAX_PACKED_GROUPS) {
        out.push((run.len() << 1 | 1) as u8);
        if width <= 16 {
            for group in run {
                let end = out.len() + width;
                out.extend_from_slice(
                    &group.iter().rev().fold(0u128, |bits, value| bits << width | u128::from(*value)).to_le_bytes(),
                );
                out.truncate(end);
            }
            continue;
        }
        let (mut bits, mut count) = (0u64, 0);
        for value in run.as_flattened() {
            (bits, count) = (bits | u64::from(*value) << count, count + width);
            if count >= 32 {
                out.extend_from_slice(&(bits as u32).to_le_bytes());
                (bits, count) = (bits >> 32, count - 32);
            }
        }
        out.extend_from_slice(&bits.to_le_bytes()[..count / 8]);
    }
}

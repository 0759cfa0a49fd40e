//! AVX2 loops that take eight dictionary codes at a time. Each has a portable equivalent where it is called.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

/// The widest value that `unpack` takes, since it and the bits before it in its first byte must fit in 32 bits.
const MAX_WIDTH: usize = 25;
/// What one step of `unpack` may read.
const STEP_BYTES: usize = 32;

/// For each byte, the positions of its set bits.
static POSITIONS: [[u8; 8]; 256] = {
    let (mut table, mut byte) = ([[0; 8]; 256], 0);
    while byte < 256 {
        let (mut rest, mut at) = (byte, 0);
        while rest != 0 {
            table[byte][at] = rest.trailing_zeros() as u8;
            (rest, at) = (rest & (rest - 1), at + 1);
        }
        byte += 1;
    }
    table
};

#[inline]
#[target_feature(enable = "avx2")]
fn load(values: &[u32; 8]) -> __m256i {
    // SAFETY: `[u32; 8]` is exactly the 32 bytes that are loaded.
    unsafe { _mm256_loadu_si256(values.as_ptr().cast()) }
}

/// Unpacks groups of 8 values from `bit` on, while `data` has bytes to spare. Returns how many values it unpacked.
#[inline]
#[target_feature(enable = "avx2")]
pub fn unpack(data: &[u8], bit: usize, width: usize, out: &mut [[MaybeUninit<u32>; 8]]) -> usize {
    let (data, phase) = (&data[bit / 8..], bit % 8);
    let groups = match data.len().checked_sub(STEP_BYTES) {
        _ if width > MAX_WIDTH => return 0,
        Some(spare) if spare >= out.len() * width => out.len(),
        Some(spare) => spare / width,
        None => return 0,
    };
    // Each half of the register is loaded from the byte where its first value starts.
    let (second_half, each) = ((phase + 4 * width) / 8, _mm256_set1_epi32);
    let starts = _mm256_add_epi32(
        _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3), each(width as i32)),
        _mm256_setr_m128i(_mm_set1_epi32(phase as i32), _mm_set1_epi32(((phase + 4 * width) % 8) as i32)),
    );
    let bytes =
        _mm256_add_epi32(_mm256_mullo_epi32(_mm256_srli_epi32::<3>(starts), each(0x0101_0101)), each(0x0302_0100));
    let (shifts, mask) = (_mm256_and_si256(starts, each(7)), each((1 << width) - 1));
    for (index, group) in out[..groups].iter_mut().enumerate() {
        // SAFETY: `groups` leaves `STEP_BYTES` after each group's start, and the second half is at most 13 in.
        unsafe {
            let start = data.as_ptr().add(index * width);
            let words = _mm256_shuffle_epi8(_mm256_loadu2_m128i(start.add(second_half).cast(), start.cast()), bytes);
            _mm256_storeu_si256(group.as_mut_ptr().cast(), _mm256_and_si256(_mm256_srlv_epi32(words, shifts), mask));
        }
    }
    groups * 8
}

/// Appends those of 64 codes whose bits are set in `mask`.
#[inline]
#[target_feature(enable = "avx2,popcnt")]
pub fn keep(codes: &[u32; 64], mask: u64, out: &mut Vec<u32>) {
    out.reserve(64);
    let mut len = out.len();
    for (group, byte) in codes.as_chunks().0.iter().zip(mask.to_le_bytes()) {
        let order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(POSITIONS[usize::from(byte)])));
        // SAFETY: each group writes 8 of the 64 places that are reserved, or earlier ones.
        unsafe {
            _mm256_storeu_si256(out.as_mut_ptr().add(len).cast(), _mm256_permutevar8x32_epi32(load(group), order))
        };
        len += byte.count_ones() as usize;
    }
    // SAFETY: the kept codes were written one after the other.
    unsafe { out.set_len(len) };
}

/// Tests 64 codes against the 256-bit `set`, and returns one bit for each.
#[inline]
#[target_feature(enable = "avx2")]
pub fn members(codes: &[u32; 64], set: &[u32; 8]) -> u64 {
    let mut found = [0; 8];
    for (byte, group) in found.iter_mut().zip(codes.as_chunks().0) {
        let words = _mm256_permutevar8x32_epi32(load(set), _mm256_srli_epi32::<5>(load(group)));
        let on_top = _mm256_sllv_epi32(words, _mm256_andnot_si256(load(group), _mm256_set1_epi32(31)));
        *byte = _mm256_movemask_ps(_mm256_castsi256_ps(on_top)) as u8;
    }
    u64::from_le_bytes(found)
}

/// Appends the value of each code in whole groups of 8, and returns the codes that are left over. It stores 32 bytes at
/// a time, since stores limit the plain loop. Values of 4, 8 or 16 bytes are copied, and those of 8 are sign-extended
/// if `T` has 16.
///
/// # Safety
/// Every code must be a place in `values`, and any bytes must be a valid `T`.
#[inline]
#[target_feature(enable = "avx2")]
pub unsafe fn look_up<'a, S, T>(codes: &'a [u32], values: &[S], out: &mut Vec<T>) -> &'a [u32] {
    if !matches!((size_of::<S>(), size_of::<T>()), (4, 4) | (8, 8 | 16) | (16, 16)) {
        return codes;
    }
    let (groups, rest) = codes.as_chunks::<8>();
    out.reserve(codes.len());
    // SAFETY: each group fills 8 of the reserved places.
    unsafe {
        let mut to = out.as_mut_ptr().add(out.len()).cast::<__m256i>();
        let mut store = |bytes| {
            _mm256_storeu_si256(to, bytes);
            to = to.add(1);
        };
        for group in groups {
            let at = |index: usize| values.as_ptr().add(group[index] as usize);
            let (four, eight) =
                (|index| at(index).cast::<i32>().read_unaligned(), |index| at(index).cast::<i64>().read_unaligned());
            match (size_of::<S>(), size_of::<T>()) {
                (4, _) => {
                    store(_mm256_setr_epi32(four(0), four(1), four(2), four(3), four(4), four(5), four(6), four(7)))
                }
                (8, 8) => {
                    store(_mm256_setr_epi64x(eight(0), eight(1), eight(2), eight(3)));
                    store(_mm256_setr_epi64x(eight(4), eight(5), eight(6), eight(7)));
                }
                (8, _) => {
                    for first in [0, 4] {
                        let low =
                            _mm256_setr_epi64x(eight(first), eight(first + 2), eight(first + 1), eight(first + 3));
                        let high = _mm256_cmpgt_epi64(_mm256_setzero_si256(), low);
                        store(_mm256_unpacklo_epi64(low, high));
                        store(_mm256_unpackhi_epi64(low, high));
                    }
                }
                _ => {
                    for first in [0, 2, 4, 6] {
                        store(_mm256_loadu2_m128i(at(first + 1).cast(), at(first).cast()));
                    }
                }
            }
        }
        out.set_len(out.len() + groups.len() * 8);
    }
    rest
}

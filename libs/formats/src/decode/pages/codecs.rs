//! Decompression by other crates. Each function returns `head` followed by the decompressed `input`, or `None` if that
//! is damaged. None of them produces much more than the `len` bytes that the page claims.

use std::cell::RefCell;
use std::io::{Cursor, Read};

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    static GZIP: RefCell<libdeflater::Decompressor> = RefCell::default();
}

pub type Decompress = fn(head: &[u8], input: &[u8], len: usize) -> Option<Vec<u8>>;

/// For each codec, the most bytes that one compressed byte can become.
const GZIP_RATIO: usize = 1032;
const LZ4_RATIO: usize = 255;
const ZSTD_RATIO: usize = 32_768;

/// Allocates a page of `len` bytes and starts it with `head`. Returns `None` if `input` is too short to fill it.
fn room(head: &[u8], input: &[u8], len: usize, ratio: usize) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    (len.checked_sub(head.len())? <= input.len().saturating_mul(ratio)).then_some(())?;
    out.try_reserve_exact(len).ok()?;
    out.extend_from_slice(head);
    Some(out)
}

pub fn zstd(head: &[u8], input: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut out = Cursor::new(room(head, input, len, ZSTD_RATIO)?);
    out.set_position(head.len() as u64);
    ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(input, &mut out)).ok()?;
    Some(out.into_inner())
}

pub fn gzip(head: &[u8], input: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut out = room(head, input, len, GZIP_RATIO)?;
    out.resize(len, 0);
    let written = GZIP.with_borrow_mut(|gzip| gzip.gzip_decompress(input, &mut out[head.len()..])).ok()?;
    if head.len() + written == len {
        return Some(out);
    }
    // Parquet allows several gzip members in a page, and libdeflate stops after the first.
    read_all(head, input, len, GZIP_RATIO, flate2::bufread::MultiGzDecoder::new(input))
}

/// Brotli has no useful limit on its ratio, so the buffer grows with the output instead of being allocated first.
pub fn brotli(head: &[u8], input: &[u8], len: usize) -> Option<Vec<u8>> {
    let (mut out, decoder) = (head.to_vec(), brotli_decompressor::Decompressor::new(input, 32 << 10));
    decoder.take(len.checked_sub(head.len())? as u64 + 1).read_to_end(&mut out).ok().map(|_| out)
}

fn read_all(head: &[u8], input: &[u8], len: usize, ratio: usize, decoder: impl Read) -> Option<Vec<u8>> {
    let mut out = room(head, input, len, ratio)?;
    decoder.take((len - head.len()) as u64 + 1).read_to_end(&mut out).ok().map(|_| out)
}

pub fn lz4_raw(head: &[u8], input: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut out = room(head, input, len, LZ4_RATIO)?;
    out.resize(len, 0);
    let written = lz4_flex::block::decompress_into(input, &mut out[head.len()..]).ok()?;
    out.truncate(head.len() + written);
    Some(out)
}

/// Tries each of the three framings that writers have used for Parquet's older LZ4 codec.
pub fn lz4(head: &[u8], input: &[u8], len: usize) -> Option<Vec<u8>> {
    lz4_hadoop(head, input, len)
        .or_else(|| read_all(head, input, len, LZ4_RATIO, lz4_flex::frame::FrameDecoder::new(input)))
        .or_else(|| lz4_raw(head, input, len))
}

/// Hadoop's framing: each block is its decompressed length, followed by chunks that each start with their own length.
fn lz4_hadoop(head: &[u8], mut input: &[u8], len: usize) -> Option<Vec<u8>> {
    fn length(input: &mut &[u8]) -> Option<usize> {
        Some(u32::from_be_bytes(*input.split_off(..4)?.as_array()?) as usize)
    }
    let mut out = room(head, input, len, LZ4_RATIO)?;
    while out.len() < len {
        let mut at = out.len();
        out.resize(Some(at + length(&mut input)?).filter(|end| *end <= len)?, 0);
        while at < out.len() {
            let chunk_len = length(&mut input)?;
            at += lz4_flex::block::decompress_into(input.split_off(..chunk_len)?, &mut out[at..]).ok()?;
        }
    }
    Some(out)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    fn member(text: &str) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn gzip_reads_every_member_and_refuses_damage() {
        let mut whole = member("one two");
        assert_eq!(super::gzip(b">", &whole, 8).unwrap(), b">one two");
        assert_eq!(super::gzip(b">", &[member("one "), member("two")].concat(), 8).unwrap(), b">one two");
        assert_eq!(super::gzip(b">", &whole, 7), None);
        let checksum = whole.len() - 8;
        whole[checksum] ^= 1;
        assert_eq!(super::gzip(b">", &whole, 8), None);
    }
}

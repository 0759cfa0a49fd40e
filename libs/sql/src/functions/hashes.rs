//! Digests and hashes.

use datafusion_spark::function::hash;
use deltasplit_common::Result;
use md5::{Digest, Md5};

use super::call::{Call, Definition};
use crate::text;
use crate::typed::Typed;
use crate::types::Kind::{self, Binary, Int, Long, String as Text};
use crate::value::Value;

const SEED: u64 = 42;

pub const FUNCTIONS: &[Definition] = &[
    ("md5", |c| c.takes(&[Binary])?.gives(Text, |a| Ok(text::hex(&Md5::digest(a[0].bytes())).into()))),
    ("sha sha1", |c| c.takes(&[Binary])?.by_library(Text, hash::sha1())),
    ("sha2", |c| c.takes(&[Binary, Int])?.by_library(Text, hash::sha2())),
    ("crc32", |c| c.takes(&[Binary])?.by_library(Long, hash::crc32())),
    ("hash", |c| of_values(c, Int, |seed, bytes| murmur3(seed as u32, bytes).into())),
    ("xxhash64", |c| of_values(c, Long, twox_hash::XxHash64::oneshot)),
];

type Hash = fn(u64, &[u8]) -> u64;

fn of_values(call: Call, result: Kind, hash: Hash) -> Result<Typed> {
    let row = Kind::Struct(call.arguments.iter().map(|argument| (String::new(), argument.kind.clone())).collect());
    if row.check_ordered().is_err() {
        return Err(call.refusal("does not take maps or variants"));
    }
    call.count(1, usize::MAX)?
        .gives_with_nulls(result, move |a| Ok((fold(&Value::list(a), &row, SEED, hash) as i64).into()))
}

/// Each value's hash is the seed of the next.
fn fold(value: &Value, kind: &Kind, seed: u64, hash: Hash) -> u64 {
    let canonical = |float: f64| if float.is_nan() { f64::NAN } else { float + 0.0 };
    match (value, kind) {
        (Value::Null, _) => seed,
        (Value::Boolean(value), _) => hash(seed, &i32::from(*value).to_le_bytes()),
        (Value::Int(value), _) if kind.bits() <= 32 => hash(seed, &(*value as i32).to_le_bytes()),
        (Value::Float(value), Kind::Float) => hash(seed, &(canonical(*value) as f32).to_le_bytes()),
        (Value::Float(value), _) => hash(seed, &canonical(*value).to_le_bytes()),
        (Value::Decimal(value), Kind::Decimal(19.., _)) => {
            let sign_bits = if *value < 0 { value.leading_ones() } else { value.leading_zeros() };
            hash(seed, &value.to_be_bytes()[(sign_bits as usize - 1) / 8..])
        }
        (Value::Int(_) | Value::Decimal(_), _) => hash(seed, &(value.unscaled() as i64).to_le_bytes()),
        (Value::List(items), Kind::Array(element)) => {
            items.iter().fold(seed, |seed, item| fold(item, element, seed, hash))
        }
        (Value::List(items), Kind::Struct(fields)) => {
            items.iter().zip(fields).fold(seed, |seed, (item, (_, kind))| fold(item, kind, seed, hash))
        }
        _ => hash(seed, value.bytes()),
    }
}

/// Spark's Murmur3 is not the standard one: it mixes each byte of the tail as a whole word.
fn murmur3(seed: u32, bytes: &[u8]) -> u32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|byte| *byte as i8 as u32));
    let mix = |state: u32, word: u32| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (state ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    };
    let mut state = words.fold(seed, mix) ^ bytes.len() as u32;
    state = (state ^ (state >> 16)).wrapping_mul(0x85eb_ca6b);
    state = (state ^ (state >> 13)).wrapping_mul(0xc2b2_ae35);
    state ^ (state >> 16)
}

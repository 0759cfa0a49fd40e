//! Small random changes to inputs that are valid.

use rand::prelude::*;

const DEFAULT_ROUNDS: u64 = 300;
/// Values at the edges of types, and characters that mean something to a parser.
const SURPRISES: [&str; 30] = [
    "0",
    "-1",
    "255",
    "65536",
    "2147483647",
    "-2147483648",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "1e308",
    "1e-400",
    "99999999999999999999999999999999999999999",
    "null",
    "true",
    "",
    "[]",
    "{}",
    "\"",
    "'",
    "\\",
    "%",
    "(",
    ")",
    "é",
    "😀",
    "\0",
    "\n",
    ".",
    "İ",
];

pub struct Mutator(StdRng);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Words and numbers whole, and every other character by itself.
fn tokens(text: &str) -> Vec<String> {
    let chars: Vec<_> = text.chars().collect();
    chars.chunk_by(|a, b| [a, b].iter().all(|c| c.is_alphanumeric() || **c == '_')).map(String::from_iter).collect()
}

impl Mutator {
    pub fn new() -> Self {
        Self(StdRng::seed_from_u64(setting("FUZZ_SEED", 0)))
    }

    pub fn rounds(&self) -> std::ops::Range<usize> {
        0..setting("FUZZ_ROUNDS", DEFAULT_ROUNDS) as usize
    }

    /// Most changes fall on words and numbers, since broken syntax is refused before it gets far.
    pub fn text(&mut self, seeds: &[impl AsRef<str>]) -> String {
        let rng = &mut self.0;
        let [mut text, donor] = [(); 2].map(|()| tokens(seeds.choose(rng).unwrap().as_ref()));
        for _ in 0..rng.random_range(1..=2) {
            let kind = [char::is_numeric, char::is_alphabetic, |_| true][rng.random_range(0..3)];
            let like = |tokens: &[String], rng: &mut StdRng| {
                (0..tokens.len()).filter(|at| tokens[*at].starts_with(kind)).choose(rng)
            };
            let (Some(at), Some(other)) = (like(&text, rng), like(&donor, rng)) else { continue };
            text[at] = match rng.random_range(0..8) {
                0..3 => donor[other].clone(),
                3 => text[at].repeat(1 << rng.random_range(1..10)),
                4 => text[at].clone() + SURPRISES.choose(rng).unwrap(),
                _ => SURPRISES.choose(rng).unwrap().to_string(),
            };
        }
        text.concat()
    }

    pub fn bytes(&mut self, whole: &[u8]) -> Vec<u8> {
        let (rng, mut bytes) = (&mut self.0, whole.to_vec());
        let (at, run) = (rng.random_range(0..bytes.len()), rng.random_range(1..10));
        match rng.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => bytes.iter_mut().skip(at).take(run).for_each(|byte| *byte = 0xff),
            // A huge number in Thrift's encoding. A footer's length, at the end, grows to match.
            2 => {
                bytes.splice(at..at, vec![0xfe; run]);
                if let Some([low, high, 0, 0, b'P', b'A', b'R', b'1']) = bytes.last_chunk_mut() {
                    [*low, *high] = u16::from_le_bytes([*low, *high]).wrapping_add(run as u16).to_le_bytes();
                }
            }
            3..6 => bytes[at] ^= 1 << rng.random_range(0..8),
            _ => bytes[at] = rng.random(),
        }
        bytes
    }
}

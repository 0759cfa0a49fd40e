//! Chooses a share of the rows, so that the same ones are chosen however the work is divided or repeated.
//!
//! Cursors and journals outlive a process, so what these hashes choose must never change.

use deltasplit_proto as proto;
use twox_hash::XxHash3_64;

use crate::terms::SAMPLE;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// A row is kept if its 64-bit hash is below this.
    threshold: u128,
    seed: u64,
}

impl Sample {
    pub fn new(proto::Sample { fraction, seed }: proto::Sample) -> Result<Self> {
        if !(0.0..=1.0).contains(&fraction) {
            return Err(Error::request(format_args!(
                "{SAMPLE} is a fraction from 0 to 1, such as 0.01; not {fraction}"
            )));
        }
        Ok(Self { threshold: (fraction * 2f64.powi(64)) as u128, seed })
    }

    /// The sample within one file, which is known by its path in the log.
    pub fn in_file(self, path: &str) -> Self {
        Self { seed: XxHash3_64::oneshot_with_seed(self.seed, path.as_bytes()), ..self }
    }

    /// `row` counts from the start of the file, deleted rows included.
    #[inline]
    pub fn keeps_row(self, row: u64) -> bool {
        u128::from(random_at(self.seed, row)) < self.threshold
    }

    /// For a row that is in no one file, and is known only by what it holds. `copy` tells equal rows apart.
    pub fn keeps_content(self, content: &[u8], copy: u64) -> bool {
        Self { seed: XxHash3_64::oneshot_with_seed(self.seed, content), ..self }.keeps_row(copy)
    }
}

/// The number at `index` in the SplitMix64 sequence of `seed`.
#[inline]
pub fn random_at(seed: u64, index: u64) -> u64 {
    let state = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(fraction: f64, seed: u64, path: &str) -> Vec<u64> {
        let sample = Sample::new(proto::Sample { fraction, seed }).unwrap().in_file(path);
        (0..10_000).filter(|row| sample.keeps_row(*row)).collect()
    }

    #[test]
    fn the_sequence_is_splitmix64() {
        assert_eq!([0, 1].map(|index| random_at(0, index)), [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn a_larger_sample_holds_a_smaller_one_and_other_files_and_seeds_are_independent() {
        let (tenth, half) = (kept(0.1, 7, "a"), kept(0.5, 7, "a"));
        assert!((900..1100).contains(&tenth.len()) && tenth.iter().all(|row| half.contains(row)));
        for other in [kept(0.5, 8, "a"), kept(0.5, 7, "b")] {
            let shared = other.iter().filter(|row| half.binary_search(row).is_ok()).count();
            assert!((2300..2700).contains(&shared), "{shared}");
        }
        assert_eq!([kept(0.0, 7, "a").len(), kept(1.0, 7, "a").len()], [0, 10_000]);
    }

    #[test]
    fn what_is_no_fraction_is_refused() {
        for fraction in [-0.1, 1.5, f64::NAN] {
            assert!(Sample::new(proto::Sample { fraction, seed: 0 }).is_err());
        }
    }
}

//! Vector instructions, chosen at run time so that one binary suits every x86-64 processor.

/// Proof that this processor has AVX2 and the bit instructions of its generation.
#[derive(Clone, Copy)]
pub struct Avx2(());

/// Runs `work`, compiled for the best instructions that this processor has. Only code that is inlined into it gains, so
/// mark the closure and its loops `#[inline(always)]`.
#[inline(always)]
pub fn fastest<R>(work: impl FnOnce(Option<Avx2>) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn with_avx2<R>(work: impl FnOnce(Option<Avx2>) -> R) -> R {
            work(Some(Avx2(())))
        }
        if has!("avx2") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
            // SAFETY: every feature that `with_avx2` enables has just been detected.
            return unsafe { with_avx2(work) };
        }
    }
    work(None)
}

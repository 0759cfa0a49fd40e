//! A command's first large blocks, from huge pages.
//!
//! Touching fresh memory 4 KiB at a time is a third of a short command's time. The pool is never
//! given back, so servers, whose memory is warm anyway, do without it.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use rlsf::Tlsf;

const POOL_BYTES: usize = 128 << 20;
#[cfg(target_os = "linux")]
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A larger block is often a reserve that is never touched.
const MAX_BLOCK_BYTES: usize = 4 << 20;
/// With many threads, the system's allocator is better than a queue.
const MAX_SPINS: usize = 200;

type Pool = Tlsf<'static, u32, u32, 24, 32>;

static POOL: Mutex<Pool> = Mutex::new(Pool::new());
/// The pool's address, or 0.
static START: AtomicUsize = AtomicUsize::new(0);

/// To be called at most once. Does nothing where there are no huge pages to ask for.
pub fn start() {
    #[cfg(target_os = "linux")]
    // SAFETY: the mapping is new, large enough for the aligned pool, and never unmapped.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let (len, access) = (POOL_BYTES + HUGE_PAGE_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        let mapping = libc::mmap(std::ptr::null_mut(), len, access, flags, -1, 0);
        if mapping == libc::MAP_FAILED {
            return;
        }
        let start = mapping.cast::<u8>().map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES));
        // The pool's end is marked at once, which is not worth a huge page.
        if libc::madvise(start.cast(), POOL_BYTES - HUGE_PAGE_BYTES, libc::MADV_HUGEPAGE) == 0 {
            pool().insert_free_block_ptr(NonNull::slice_from_raw_parts(NonNull::new_unchecked(start), POOL_BYTES));
            START.store(start.addr(), Ordering::Release);
        }
    }
}

fn try_pool() -> Option<MutexGuard<'static, Pool>> {
    (0..MAX_SPINS).find_map(|_| POOL.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())
}

fn pool() -> MutexGuard<'static, Pool> {
    try_pool().unwrap_or_else(|| POOL.lock().unwrap_or_else(|_| std::process::abort()))
}

pub fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    if layout.size() > MAX_BLOCK_BYTES || START.load(Ordering::Acquire) == 0 {
        return None;
    }
    try_pool()?.allocate(layout)
}

pub fn holds(block: *mut u8) -> bool {
    let start = START.load(Ordering::Acquire);
    start != 0 && block.addr().wrapping_sub(start) < POOL_BYTES
}

/// # Safety
/// `allocate` must have given `block` for this layout.
pub unsafe fn free(block: *mut u8, layout: Layout) {
    unsafe { pool().deallocate(NonNull::new_unchecked(block), layout.align()) }
}

//! mimalloc for small blocks, and for pages and columns a pool of huge pages or the system's allocator.
//!
//! mimalloc keeps a pool for each size, and large buffers come in so many sizes that its pools hold
//! more than twice what is in use.

pub mod huge;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use mimalloc::MiMalloc;

const LARGE_BYTES: usize = 8 << 10;

struct BySize;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

fn is_large(size: usize) -> bool {
    size >= LARGE_BYTES
}

// SAFETY: a block's size and address decide its allocator, and every call for a block is given those.
unsafe impl GlobalAlloc for BySize {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match is_large(layout.size()) {
            true => huge::allocate(layout).map_or_else(|| unsafe { System.alloc(layout) }, NonNull::as_ptr),
            false => unsafe { MiMalloc.alloc(layout) },
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if !is_large(layout.size()) {
            return unsafe { MiMalloc.alloc_zeroed(layout) };
        }
        let Some(block) = huge::allocate(layout) else { return unsafe { System.alloc_zeroed(layout) } };
        unsafe { block.write_bytes(0, layout.size()) };
        block.as_ptr()
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            match is_large(layout.size()) {
                true if huge::holds(block) => huge::free(block, layout),
                true => System.dealloc(block, layout),
                false => MiMalloc.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            match (is_large(layout.size()), is_large(size)) {
                (true, true) if !huge::holds(block) => System.realloc(block, layout, size),
                (false, false) => MiMalloc.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

/// Left alone, glibc gives a row group's buffers back to the kernel, only to fault them in for the next.
pub fn keep_freed_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
        // Threads come and go, and each arena keeps what was freed in it.
        libc::mallopt(libc::M_ARENA_MAX, crate::process::cores() as libc::c_int);
    }
}

/// For servers, which would otherwise keep what a burst of work has freed.
pub fn release_freed_buffers_regularly() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(10));
            // SAFETY: it only gives free pages back to the kernel.
            unsafe { libc::malloc_trim(0) };
        }
    });
}

#[cfg(test)]
mod tests {
    /// Sizes cross every boundary between allocators, and together overflow the pool.
    #[test]
    fn blocks_keep_their_contents() {
        super::huge::start();
        let sizes = [100, (8 << 10) - 1, 8 << 10, 70_000, 4 << 20, (4 << 20) + 1];
        let work = move |mark: u8| {
            let mut held = Vec::new();
            for (from, to) in sizes.into_iter().flat_map(|from| sizes.map(|to| (from, to))) {
                let mut block = vec![0; from];
                assert!(block == vec![0; from]);
                block.fill(mark);
                block.resize(to, mark);
                block.shrink_to_fit();
                held.push(block);
            }
            held
        };
        let threads: Vec<_> = (1..=6).map(|mark| (mark, std::thread::spawn(move || work(mark)))).collect();
        let held: Vec<_> = threads.into_iter().map(|(mark, thread)| (mark, thread.join().unwrap())).collect();
        assert!(held.iter().all(|(mark, blocks)| blocks.iter().all(|block| *block == [*mark].repeat(block.len()))));
    }
}

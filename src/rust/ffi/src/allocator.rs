//! The core's allocator. Unlike the system's, it backs large arrays with huge pages, and reuses them across threads.

use std::alloc::{GlobalAlloc, Layout, System};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Returns freed memory to the system, where R can allocate it.
pub fn release_free_memory() {
    mimalloc::collect(true);
}

/// Reserves the memory, and releases it untouched. It asks the system's allocator, because mimalloc bypasses the
/// kernel's check against overcommitment.
pub fn is_allocation_granted(byte_count: usize) -> bool {
    let Ok(layout) = Layout::array::<u8>(byte_count.max(1)) else { return false };
    // SAFETY: the size is not zero, and the memory is freed by its allocator, with the same layout.
    unsafe {
        let pointer = std::hint::black_box(System.alloc(layout));
        if !pointer.is_null() {
            System.dealloc(pointer, layout);
        }
        !pointer.is_null()
    }
}

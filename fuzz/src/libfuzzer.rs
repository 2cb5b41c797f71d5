//! Hands libFuzzer's inputs to the target that `FRAZIL_FUZZ_TARGET` names.

#![no_main]
#![expect(unsafe_code, reason = "libFuzzer calls a C function")]

use std::sync::LazyLock;

use frazil_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FRAZIL_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("there is no such target").1
});

/// # Safety
/// `data` points to `size` bytes.
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn test_one_input(data: *const u8, size: usize) -> i32 {
    TARGET(if size == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, size) } });
    0
}

//! Compiled on its own by `link.rs`, whose `--wrap` puts each of these in place of a C function.
#![no_std]

use core::ffi::{c_char, c_int, c_void};

unsafe extern "C" {
    fn getrandom(buffer: *mut c_void, length: usize, flags: u32) -> isize;
    fn strcmp(one: *const c_char, other: *const c_char) -> c_int;
}

/// A static program has no symbols to look up. The `getrandom` crate would then need `/dev/urandom`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_dlsym(_: *mut c_void, name: *const c_char) -> *const () {
    // SAFETY: the caller gives a C string.
    if unsafe { strcmp(name, c"getrandom".as_ptr()) } == 0 { getrandom as *const () } else { core::ptr::null() }
}

/// Without unwind tables the real one aborts. This gives an empty backtrace.
#[unsafe(no_mangle)]
extern "C" fn __wrap__Unwind_Backtrace() -> c_int {
    const END_OF_STACK: c_int = 5;
    END_OF_STACK
}

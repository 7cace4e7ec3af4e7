fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    use_built_in_name_services();
    bootwright::cli::main()
}

/// glibc would load each module that `/etc/nsswitch.conf` names, and in a static program one that was built for
/// another glibc crashes it. These services are part of glibc itself.
#[cfg(target_env = "gnu")]
fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // The standard library reads `passwd` for a home directory.
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings, and there is no other thread yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

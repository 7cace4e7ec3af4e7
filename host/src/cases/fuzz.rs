use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use bootwright_fuzz::{fuzz, samples};
use rustix::fs::{MemfdFlags, memfd_create};

#[test]
fn test_case() {
    fuzz("test_case", samples("plugins", |path| path.ends_with(".test.yaml")), |bytes| {
        let mut file = File::from(memfd_create("case", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(bytes).unwrap();
        super::read(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref()).is_ok()
    });
}

//! File capabilities. A simulated file stores none, and counts as having whichever are expected.

use std::ffi::CStr;
use std::io;

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use rustix::io::Errno;

use crate::machine::File;

const ATTRIBUTE: &CStr = c"security.capability";

pub fn has_capabilities(file: &dyn File, expected: Option<&[u8]>) -> io::Result<bool> {
    let Some(descriptor) = file.get_descriptor() else { return Ok(true) };
    let mut value = [0u8; 64];
    match fgetxattr(descriptor, ATTRIBUTE, &mut value[..]) {
        Ok(length) => Ok(expected == Some(&value[..length])),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(expected.is_none()),
        Err(error) => Err(error.into()),
    }
}

pub fn set_capabilities(file: &dyn File, value: &[u8]) -> io::Result<()> {
    let Some(descriptor) = file.get_descriptor() else { return Ok(()) };
    fsetxattr(descriptor, ATTRIBUTE, value, XattrFlags::empty())
        .map_err(|error| io::Error::new(error.kind(), format!("cannot set its capabilities: {error}")))
}

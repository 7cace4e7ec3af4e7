//! POSIX ACLs in the kernel's extended-attribute format: a 4-byte version, then 8-byte entries of tag, permissions and id.

use std::ffi::CStr;

pub const ACCESS_ATTRIBUTE: &CStr = c"system.posix_acl_access";
pub const DEFAULT_ATTRIBUTE: &CStr = c"system.posix_acl_default";

const HEADER_SIZE: usize = 4;
const ENTRY_SIZE: usize = 8;
const PERMISSIONS_OFFSET: usize = 2;

const OWNER_TAG: u8 = 0x01;
const GROUP_TAG: u8 = 0x04;
const MASK_TAG: u8 = 0x10;
const OTHER_TAG: u8 = 0x20;

/// Returns the index in `acl` of the permission bits of the entry with `tag`.
fn find_permissions(acl: &[u8], tag: u8) -> Option<usize> {
    let (entries, _) = acl.get(HEADER_SIZE..)?.as_chunks::<ENTRY_SIZE>();
    let index = entries.iter().position(|entry| entry[0] == tag)?;
    Some(HEADER_SIZE + index * ENTRY_SIZE + PERMISSIONS_OFFSET)
}

/// Returns the entries that correspond to a file's mode, each as its index in `acl` and its shift in the mode.
fn find_mode_entries(acl: &[u8]) -> impl Iterator<Item = (usize, u32)> + use<> {
    let group_class = find_permissions(acl, MASK_TAG).or(find_permissions(acl, GROUP_TAG));
    let entries = [(find_permissions(acl, OWNER_TAG), 6), (group_class, 3), (find_permissions(acl, OTHER_TAG), 0)];
    entries.into_iter().filter_map(|(index, shift)| Some((index?, shift)))
}

pub fn get_mode(acl: &[u8]) -> u32 {
    find_mode_entries(acl).map(|(index, shift)| u32::from(acl[index] & 0o7) << shift).sum()
}

/// Changes `acl` as `chmod` would.
pub fn set_mode(acl: &mut [u8], mode: u32) {
    for (index, shift) in find_mode_entries(acl) {
        acl[index] = (mode >> shift & 0o7) as u8;
    }
}

/// Returns the permissions of the owning group, before the mask is applied.
pub fn get_group_permissions(acl: &[u8]) -> u32 {
    find_permissions(acl, GROUP_TAG).map_or(0, |index| u32::from(acl[index] & 0o7))
}

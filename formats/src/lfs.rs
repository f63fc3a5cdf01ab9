//! Recognises what Git LFS leaves in place of a file that it has not fetched.

/// Whether a file that begins with these bytes is such a pointer. A repository that was cloned without Git LFS has
/// three lines of text in place of each large file.
pub fn is_lfs_pointer(start: &[u8]) -> bool {
    start.starts_with(b"version https://git-lfs")
}

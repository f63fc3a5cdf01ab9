//! Programs written against the released API, which every later version must keep compiling.
//!
//! `scripts/check-api` covers the rest, with cargo-semver-checks.

mod own_policy;
mod paths;

//! What reading an archive, or a folder of archives, gives before it is joined into one data set.

use crate::loaded::ClientRun;
use crate::samples::{Samples, Shape};
use crate::splits::SplitName;
use std::collections::BTreeSet;

/// What was read, and what the user should know about it.
#[derive(Default)]
pub(super) struct Content {
    pub(super) parts: Vec<Part>,
    /// A set, because the archives of a folder mostly give the same warnings.
    pub(super) warnings: BTreeSet<String>,
}

/// The samples of one split of one archive. There is at least one.
pub(super) struct Part {
    pub(super) split: SplitName,
    /// Names the array of its features in messages.
    pub(super) name: String,
    pub(super) shape: Shape,
    pub(super) samples: Samples,
    /// Who holds the samples, if the archive or its name says.
    pub(super) clients: Option<Vec<ClientRun>>,
}

/// Tells the user what becomes of the validation samples in the arrays or files that `what` names. They never join the
/// training samples, and they are left out unless they serve as the test split.
pub(super) fn validation_warning(what: &str, serve_as_test: bool) -> String {
    if serve_as_test {
        format!("there is no test split, so evaluations run on the validation samples in {what}")
    } else {
        format!(
            "the validation samples in {what} are not used, for training or for evaluation; to evaluate on them, save \
             them as the test split"
        )
    }
}

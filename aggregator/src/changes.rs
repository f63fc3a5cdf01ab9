//! How the input files of a run that is about to go on differ from those that it was stored with.

use fedclock_base::Input;
use fedclock_rundir::{Record, Status};
use std::collections::BTreeSet;

/// Whether a run goes on only with `--accept-changes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Consent {
    Needed,
    NotNeeded,
}

/// One difference, in words.
pub(crate) struct Difference {
    pub(crate) text: String,
    pub(crate) consent: Consent,
}

impl Difference {
    pub(crate) fn new(text: impl Into<String>, consent: Consent) -> Self {
        Self { text: text.into(), consent }
    }

    fn changed(file: &Input, consent: Consent) -> Self {
        Self::new(format!("{} has changed", file.path), consent)
    }

    fn no_longer_read(file: &Input, consent: Consent) -> Self {
        Self::new(format!("{} is no longer read", file.path), consent)
    }
}

/// The user's Python code runs as three programs. These are the files that each of them reads now.
#[derive(Clone, Copy)]
pub(crate) struct Programs<'a> {
    /// What the learners read for the model, the data and the clients' hook.
    pub(crate) learner: &'a [Input],
    /// What the sampling policy reads.
    pub(crate) policy: &'a [Input],
    /// What the aggregation rule reads.
    pub(crate) rule: &'a [Input],
}

fn is_code(input: &Input) -> bool {
    input.path.ends_with(".py")
}

/// The inputs that are not Python code.
pub(crate) fn data_files(inputs: &[Input]) -> Vec<&Input> {
    inputs.iter().filter(|input| !is_code(input)).collect()
}

/// The differences in all that is not Python code. Files may have moved, so they are matched by their order.
pub(crate) fn in_data(then: &[Input], now: &[Input]) -> Vec<Difference> {
    let then = data_files(then);
    let now = data_files(now);
    let mut differences = Vec::new();
    for (place, file) in now.iter().enumerate() {
        if then.get(place).is_none_or(|earlier| earlier.sha256 != file.sha256) {
            differences.push(Difference::changed(file, Consent::Needed));
        }
    }
    for file in then.iter().skip(now.len()) {
        differences.push(Difference::no_longer_read(file, Consent::Needed));
    }
    differences
}

/// The differences in the user's Python files.
///
/// Code that made the run fail has to be mended before the run can go on, so it may change without consent. The fault
/// may lie in any file of the program that failed, but not in the other programs.
pub(crate) fn in_code(then: &Record, programs: Programs) -> Vec<Difference> {
    let files_then: Vec<&Input> = then.inputs.iter().filter(|input| is_code(input)).collect();
    let programs = [programs.learner, programs.policy, programs.rule];
    let mut files_now: Vec<&Input> = programs.into_iter().flatten().filter(|input| is_code(input)).collect();
    // One file may serve several programs.
    let mut seen = BTreeSet::new();
    files_now.retain(|file| seen.insert(&file.path));
    let culprits: Vec<&Input> = files_then.iter().copied().filter(|file| made_it_fail(then, file)).collect();
    let mut may_be_mended = Vec::new();
    for program in programs {
        if program.iter().any(|file| is_among(file, &culprits)) {
            may_be_mended.extend(program);
        }
    }

    let mut differences = Vec::new();
    for file in &files_now {
        if files_then.iter().all(|earlier| earlier.sha256 != file.sha256) {
            let consent = if may_be_mended.contains(file) { Consent::NotNeeded } else { Consent::Needed };
            differences.push(Difference::changed(file, consent));
        }
    }
    for file in files_then {
        if !is_among(file, &files_now) {
            // Mending the code may have dropped an import.
            let consent = if culprits.is_empty() { Consent::Needed } else { Consent::NotNeeded };
            differences.push(Difference::no_longer_read(file, consent));
        }
    }
    differences
}

/// Whether `file` is one of `others`. It is still the same file if it was either edited or moved.
fn is_among(file: &Input, others: &[&Input]) -> bool {
    others.iter().any(|other| other.path == file.path || other.sha256 == file.sha256)
}

/// A failure of the user's code names its file: in a traceback as `File "PATH"`, or as the hook `PATH:NAME`.
fn made_it_fail(record: &Record, file: &Input) -> bool {
    let mentions = [format!("File \"{}\"", file.path), format!("{}:", file.path)];
    let reason = record.reason.as_deref().unwrap_or_default();
    record.status == Status::Failed && mentions.iter().any(|mention| reason.contains(mention))
}

#[cfg(test)]
mod tests {
    use super::Consent::{Needed, NotNeeded};
    use super::*;

    fn file(path: &str, content: &str) -> Input {
        Input::new(path.as_ref(), content.into())
    }

    /// Whether the edits of `/model.py` and of `/helper.py`, which the policy imports, need consent after this failure.
    fn consents(reason: &str) -> Vec<Consent> {
        let mut then = Record::default();
        then.status = Status::Failed;
        then.reason = Some(reason.into());
        then.inputs = vec![file("/model.py", "a"), file("/policy.py", "b"), file("/helper.py", "c")];
        let programs = Programs {
            learner: &[file("/model.py", "edited too")],
            policy: &[file("/policy.py", "b"), file("/helper.py", "edited")],
            rule: &[],
        };
        in_code(&then, programs).iter().map(|difference| difference.consent).collect()
    }

    #[test]
    fn only_the_program_that_failed_may_change_unasked() {
        assert_eq!(consents("Traceback:\n  File \"/model.py\", line 3"), [NotNeeded, Needed]);
        assert_eq!(consents("/policy.py:Policy: select returned client 7 twice"), [Needed, NotNeeded]);
        assert_eq!(consents("cannot write /home/a/.pyenv/runs/rounds.csv: No space left"), [Needed, Needed]);
        assert_eq!(consents("cannot write /model.py.runs/rounds.csv: No space left"), [Needed, Needed]);
    }
}

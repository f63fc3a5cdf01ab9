//! What an array holds, judged by its name: `x_train`, `trainX`, `test_images`.

use crate::splits::{SPLIT_WORDS, SplitName};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Features,
    Labels,
    Clients,
}

/// Where two arrays could have one role, the earlier kind of name wins: `y` holds the labels, and an array `labels`
/// beside it the names of the classes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Letter,
    WordWithSplit,
    Word,
}

/// The name of the array for each split and role. An array whose name has no split is for training.
pub(super) type Roles = BTreeMap<(SplitName, Role), String>;

/// An array whose name suggests a role. Candidates sort by the place that they ask for, with the best claim first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    split: SplitName,
    role: Role,
    claim: Claim,
    name: &'a str,
}

/// Gives roles to the arrays of an archive. It is an error if two have equal claims to one role.
pub(super) fn roles(names: &[String]) -> Result<Roles, String> {
    let plain_names = plain_names(names);
    let usable = names.iter().filter(|name| plain_names.is_none_or(|plain| plain.contains(&name.as_str())));
    let mut candidates: Vec<Candidate> = usable.filter_map(|name| candidate(name)).collect();
    candidates.sort();
    let mut roles = Roles::new();
    for rivals in candidates.chunk_by(|one, other| one.split == other.split && one.role == other.role) {
        let best = &rivals[0];
        if let Some(second) = rivals.get(1)
            && second.claim == best.claim
        {
            return Err(format!(
                "`{}` and `{}` are two names for the same thing; save only one of them",
                best.name, second.name
            ));
        }
        roles.insert((best.split, best.role), best.name.to_owned());
    }
    Ok(roles)
}

/// The only names that count in an archive that is complete under the plain names, or `None` for any other archive.
/// Stored runs depend on no other array having a role there.
fn plain_names(names: &[String]) -> Option<&'static [&'static str]> {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let mentions_test = names.iter().any(|name| name.to_lowercase().contains("test"));
    let is_complete = has("x") && has("y") && (!mentions_test || has("x_test") && has("y_test"));
    if !is_complete {
        None
    } else if has("client") {
        Some(&["x", "y", "x_test", "y_test", "client", "client_test"])
    } else {
        Some(&["x", "y", "x_test", "y_test"])
    }
}

/// Reads a name in any letter case and with any separators. The word for a split may come first or last.
fn candidate(name: &str) -> Option<Candidate<'_>> {
    let letters = name.to_lowercase().replace(['_', '-', ' '], "");
    let with_split = SPLIT_WORDS.iter().find_map(|&(word, split)| {
        let rest = letters.strip_prefix(word).or_else(|| letters.strip_suffix(word))?;
        Some((split, rest))
    });
    let (split, rest) = with_split.unwrap_or((SplitName::Train, &letters));
    let role = match rest {
        "x" | "images" | "image" | "imgs" | "img" | "data" | "features" | "inputs" => Role::Features,
        "y" | "labels" | "label" | "targets" | "target" => Role::Labels,
        "client" => Role::Clients,
        _ => return None,
    };
    let claim = match rest {
        "x" | "y" => Claim::Letter,
        _ if with_split.is_some() => Claim::WordWithSplit,
        _ => Claim::Word,
    };
    Some(Candidate { split, role, claim, name })
}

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

pub(super) fn roles(names: &[String]) -> Result<Roles, String> {
    let plain_names = plain_names(names);
    let usable = names.iter().filter(|name| plain_names.is_none_or(|plain| plain.contains(&name.as_str())));
    let mut claims: Vec<_> = usable.filter_map(|name| Some((claim(name)?, name))).collect();
    claims.sort();
    let mut roles = Roles::new();
    for rivals in claims.chunk_by(|((first, _), _), ((second, _), _)| first == second) {
        let ((place, claim), name) = rivals[0];
        if let Some(((_, other_claim), other)) = rivals.get(1)
            && *other_claim == claim
        {
            return Err(format!("`{name}` and `{other}` are two names for the same thing; save only one of them"));
        }
        roles.insert(place, name.clone());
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

fn claim(name: &str) -> Option<((SplitName, Role), Claim)> {
    let name = name.to_lowercase().replace(['_', '-', ' '], "");
    let with_split = SPLIT_WORDS.iter().find_map(|&(word, split)| {
        let rest = name.strip_prefix(word).or_else(|| name.strip_suffix(word))?;
        Some((split, rest, Claim::WordWithSplit))
    });
    let (split, rest, word) = with_split.unwrap_or((SplitName::Train, &name, Claim::Word));
    let (role, claim) = match rest {
        "x" => (Role::Features, Claim::Letter),
        "y" => (Role::Labels, Claim::Letter),
        "images" | "image" | "imgs" | "img" | "data" | "features" | "inputs" => (Role::Features, word),
        "labels" | "label" | "targets" | "target" => (Role::Labels, word),
        "client" => (Role::Clients, word),
        _ => return None,
    };
    Some(((split, role), claim))
}

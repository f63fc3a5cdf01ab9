//! Checks whom a Python policy has picked. The engine then checks the work that it has planned, as for any policy.

use super::messages::{Pick, Selected};
use crate::{Assignment, ClientId, Error, Plan, Request, Result, VirtualTime};
use std::collections::BTreeSet;

/// What a policy may pick, and the words for refusing anything else.
pub(super) struct Rules {
    pub(super) policy: String,
    pub(super) eligible: Vec<bool>,
    pub(super) names: Vec<String>,
}

impl Rules {
    pub(super) fn check(&self, selected: Selected, request: &Request) -> Result<Plan> {
        let refuse = |what: String| Error::Input(format!("{}: in round {} select {what}", self.policy, request.round));
        let mut plan = Plan::default();
        plan.deadline = selected.deadline_s.map(VirtualTime::from_seconds);
        plan.wait_for = selected.wait_for;
        let mut picked = BTreeSet::new();
        for Pick { client: pick, steps, batch_size, weight, keep } in selected.picks {
            let Some(client) = usize::try_from(pick).ok().filter(|&client| client < self.eligible.len()) else {
                let last = self.eligible.len() - 1;
                return Err(refuse(format!("returned client {pick}, which is unknown: clients run from 0 to {last}")));
            };
            let problem = if !self.eligible[client] {
                ", which may not be sampled for the size of its data; pick out of `available`"
            } else if request.available.binary_search(&ClientId(client as u32)).is_err() {
                ", which is offline or still working; pick out of `available`"
            } else if !picked.insert(ClientId(client as u32)) {
                " twice; a repeated client is not allowed"
            } else {
                plan.assignments.push(Assignment { client: ClientId(client as u32), steps, batch_size, weight, keep });
                continue;
            };
            let name = self.names.get(client).filter(|&name| *name != client.to_string());
            let name = name.map_or(String::new(), |name| format!(" ({name:?})"));
            return Err(refuse(format!("returned client {client}{name}{problem}")));
        }
        match picked.len() {
            0 if request.must_pick && plan.wait_for != Some(0) => {
                Err(refuse("returned no client, and with nobody working it must pick one".into()))
            }
            count if count > request.count && !selected.is_plan => Err(refuse(format!(
                "returned {count} clients, but `count` is {}; to launch more, return them in a fedclock.Plan",
                request.count
            ))),
            _ => Ok(plan),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_of(clients: &[i64]) -> Selected {
        let picks =
            clients.iter().map(|&client| Pick { client, steps: None, batch_size: None, weight: None, keep: None });
        Selected { picks: picks.collect(), is_plan: false, deadline_s: None, wait_for: None }
    }

    #[test]
    fn a_bad_pick_is_refused_with_the_policy_the_round_and_the_client() {
        let names = ["ann", "bob", "cy", "di", "4"].map(String::from).into();
        let rules = Rules { policy: "p.py:P".into(), eligible: vec![true, true, false, true, true], names };
        let available = [0, 3, 4].map(ClientId);
        let request = Request::new(7, 2, &available, true);
        assert_eq!(rules.check(list_of(&[4, 0]), &request), Ok(Plan::new([4, 0].map(ClientId))));
        assert_eq!(rules.check(list_of(&[]), &Request::new(7, 2, &available, false)), Ok(Plan::default()));
        let over_the_count = Selected { is_plan: true, ..list_of(&[0, 3, 4]) };
        assert_eq!(rules.check(over_the_count, &request), Ok(Plan::new(available)));
        for (picks, message) in [
            (&[3, 3][..], "p.py:P: in round 7 select returned client 3 (\"di\") twice"),
            (&[4, 4], "client 4 twice"),
            (&[5], "client 5, which is unknown: clients run from 0 to 4"),
            (&[-1], "client -1, which is unknown"),
            (&[1], "client 1 (\"bob\"), which is offline"),
            (&[2], "client 2 (\"cy\"), which may not be sampled"),
            (&[0, 3, 4], "3 clients, but `count` is 2"),
            (&[], "no client"),
        ] {
            let error = rules.check(list_of(picks), &request).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}

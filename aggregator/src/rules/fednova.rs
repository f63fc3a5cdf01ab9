//! FedNova: a client that took more steps must not pull the model further its own way.

use super::{Aggregation, ClientUpdate, Rule, weighted_sum};
use fedclock_base::Result;

pub(super) struct FedNova {
    /// That of the clients' SGD.
    pub(super) momentum: f64,
}

impl FedNova {
    /// How many plain steps the update is worth. Under momentum each gradient goes on acting in the later steps.
    fn effective_steps(&self, update: &ClientUpdate) -> f64 {
        let steps = f64::from(update.steps);
        let rho = self.momentum;
        (steps - rho * (1.0 - libm::pow(rho, steps)) / (1.0 - rho)) / (1.0 - rho)
    }
}

impl Rule for FedNova {
    fn aggregate(&mut self, round: &Aggregation) -> Result<Vec<f32>> {
        let undiscounted = |update: &ClientUpdate| update.weight / update.discount;
        let total: f64 = round.updates.iter().map(undiscounted).sum();
        // A plan may give every update the weight 0.
        let share = |update: &ClientUpdate| if total > 0.0 { undiscounted(update) / total } else { 0.0 };
        let mean_steps: f64 = round.updates.iter().map(|update| share(update) * self.effective_steps(update)).sum();
        let factor = |update| mean_steps * share(update) * update.discount / self.effective_steps(update);
        Ok(weighted_sum(round.updates.iter().map(|update| (factor(update), update.delta))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::tests::{aggregate, update};

    #[test]
    fn deltas_count_for_each_step_and_the_mean_steps_are_taken() {
        // At a momentum of 1/2, one step is worth 1 and three are worth 1.75 + 1.5 + 1.
        let updates = [ClientUpdate { weight: 3.0, ..update(&[2.0]) }, ClientUpdate { steps: 3, ..update(&[17.0]) }];
        let expected = (0.75 * 1.0 + 0.25 * 4.25) * (0.75 * 2.0 + 0.25 * 4.0);
        assert_eq!(aggregate(FedNova { momentum: 0.5 }, &updates), [expected]);
    }
}

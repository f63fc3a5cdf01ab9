//! Power-of-choice: out of candidates drawn by data size, take those on which the model does worst.

use crate::{Client, ClientId, Feedback, Request, Result, Rng, Sampler, draw, state};
use fedclock_base::{Invalid, check};
use serde::{Deserialize, Serialize};

/// The `[sampler.power-of-choice]` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PowerOfChoiceConfig {
    candidates: Option<usize>,
    loss: Loss,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Loss {
    /// The current model's, on the candidate's data.
    #[default]
    Evaluated,
    /// The one that the candidate last trained with; infinite at first.
    Reported,
}

impl PowerOfChoiceConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("sampler.power-of-choice.candidates", self.candidates.unwrap_or(1), 1, 1_000_000_000)
    }
}

pub(crate) struct PowerOfChoice {
    config: PowerOfChoiceConfig,
    sizes: Vec<u32>,
    reported: Vec<f64>,
}

impl PowerOfChoice {
    pub(crate) fn new(config: PowerOfChoiceConfig, clients: &[Client]) -> Self {
        Self {
            config,
            sizes: clients.iter().map(|client| client.size).collect(),
            reported: vec![f64::INFINITY; clients.len()],
        }
    }

    fn candidates(&self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let by_size = request.available.iter().map(|&client| (self.sizes[client.index()].into(), client));
        draw::weighted(by_size, self.config.candidates.unwrap_or(2 * request.count).max(request.count), rng)
    }
}

impl Sampler for PowerOfChoice {
    fn wants_losses(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        if self.config.loss == Loss::Evaluated { self.candidates(request, rng) } else { Vec::new() }
    }

    fn select(&mut self, request: &Request, rng: &mut Rng) -> Vec<ClientId> {
        let mut losses = match self.config.loss {
            Loss::Evaluated => request.losses.to_vec(),
            Loss::Reported => {
                self.candidates(request, rng).into_iter().map(|c| (c, self.reported[c.index()])).collect()
            }
        };
        // The sort is stable, so ties stay in the order of the draw.
        losses.sort_by(|a, b| b.1.total_cmp(&a.1));
        losses.into_iter().take(request.count).map(|(client, _)| client).collect()
    }

    fn observe(&mut self, _: u32, feedback: &[Feedback]) {
        for entry in feedback {
            let reported = &mut self.reported[entry.client.index()];
            *reported = entry.loss.unwrap_or(*reported);
        }
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        state::pack(&self.reported)
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        self.reported = state::unpack(bytes)?;
        Ok(())
    }
}

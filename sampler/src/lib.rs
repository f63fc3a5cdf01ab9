//! Policies that choose which clients take part in a round, and what work they do.
//!
//! A policy implements [`Sampler`]. It sees the [`Client`]s, a [`Request`] for each choice and [`Feedback`] on each
//! launch, and never the model.

mod client;
mod config;
mod feedback;
mod plan;
mod request;

// What the policies share.
mod draw;
mod exploration;
mod index;
mod state;

// One module for each policy.
mod cadence;
mod fedcs;
mod oort;
mod pisces;
mod poisson;
mod power_of_choice;
mod pyramid;
mod python;
mod random;
mod refl;
mod sticky;
mod tifl;

pub use client::Client;
pub use config::SamplerConfig;
pub use fedclock_base::{ClientId, Error, Phases, Result, Rng, VirtualTime};
pub use feedback::{Feedback, Outcome};
#[doc(hidden)]
pub use index::Tournament;
pub use plan::{Assignment, Plan};
pub use request::Request;

/// A sampling policy. Implement [`Self::select`] to pick clients, or [`Self::plan`] to decide their work as well.
pub trait Sampler {
    /// The available clients whose loss under the current model the next `select` needs. It costs no virtual time.
    fn wants_losses(&mut self, _request: &Request, _rng: &mut Rng) -> Vec<ClientId> {
        Vec::new()
    }

    /// Picks up to `request.count` distinct clients out of `request.available`, using no randomness but `rng`.
    fn select(&mut self, _request: &Request, _rng: &mut Rng) -> Vec<ClientId> {
        Vec::new()
    }

    /// Decides who is launched, with what work, and when the round closes. A plan may have more clients than
    /// `request.count`. By default it gives the clients of [`Self::select`] their usual work.
    fn plan(&mut self, request: &Request, rng: &mut Rng) -> Plan {
        Plan::of_selection(self.select(request, rng))
    }

    /// Takes new estimates of every client's times, under `sampler.knows = "observed"`. It is called at the start,
    /// after [`Self::restore`] and before each [`Self::observe`]. The same estimates twice must change nothing.
    fn revise(&mut self, _clients: &[Client]) {}

    /// Hears what became of the work that ended in `round`. It is called once for every round, in order.
    fn observe(&mut self, _round: u32, _feedback: &[Feedback]) {}

    /// The scale of the utility noise, for a policy that keeps rewards. Otherwise it is the round's mean utility.
    fn mean_reward(&self) -> Option<f64> {
        None
    }

    /// Everything that it has learnt, for a checkpoint. A policy that keeps nothing between rounds has no need of this.
    fn save(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Takes back what [`Self::save`] gave. The policy was built for the same clients, perhaps with other settings.
    fn restore(&mut self, _state: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Figures that show its state after a round, by name. They go into `sampler.csv`.
    fn gauges(&self) -> Vec<(&'static str, f64)> {
        Vec::new()
    }

    /// The files that it is made of, for the run's record of its inputs.
    fn inputs(&self) -> &[fedclock_base::Input] {
        &[]
    }

    /// Whether it keeps its own record of who is available. The engine's requests then name the changes since its last
    /// plan, and leave [`Request::available`] empty. Only the built-in policies can read those changes.
    #[doc(hidden)]
    fn follows_changes(&self) -> bool {
        false
    }

    /// Why the last call went wrong, if it did. It is asked after every call, and an error stops the run.
    fn take_failure(&mut self) -> Option<Error> {
        None
    }
}

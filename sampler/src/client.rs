//! What a policy is told of each client.

use crate::{Phases, VirtualTime};

/// A client and its usual launch, which is the one that it gets unless a [`Plan`](crate::Plan) says otherwise.
///
/// Its times are what its profile predicts, without jitter. Under `sampler.knows = "observed"` they are estimates
/// from earlier launches, which [`Sampler::revise`](crate::Sampler::revise) keeps up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Client {
    /// The samples that it holds.
    pub size: u32,
    /// The samples that it processes in one launch; 0 if it may not be sampled.
    pub work: u32,
    /// The samples in each of its steps.
    pub batch_size: u32,
    /// What its update counts in the round's mean: its size, or 1 under `server.weighting = "even"`.
    pub weight: u32,
    /// How long one launch takes.
    pub duration: VirtualTime,
    download: VirtualTime,
    upload: VirtualTime,
    is_unheard: bool,
}

impl Client {
    /// A client that does all its work in one step, and whose transfers take no time.
    pub fn new(size: u32, work: u32, duration: VirtualTime) -> Self {
        let no_time = VirtualTime::ZERO;
        Self {
            size,
            work,
            batch_size: work,
            weight: size,
            duration,
            download: no_time,
            upload: no_time,
            is_unheard: false,
        }
    }

    /// The same client with these times, whose total becomes its duration.
    pub fn with_phases(self, phases: Phases) -> Self {
        Self { duration: phases.total(), download: phases.download, upload: phases.upload, ..self }
    }

    /// The same client, of whose times nothing has been observed.
    #[doc(hidden)]
    pub fn unheard(self) -> Self {
        Self { is_unheard: true, ..self }
    }

    /// Whether its times are only those of the median client, because none of its own have been observed yet.
    pub fn is_unheard(&self) -> bool {
        self.is_unheard
    }

    /// The three parts of its duration. Only the compute time grows with the work.
    pub fn phases(&self) -> Phases {
        Phases::new(self.download, self.duration - self.download - self.upload, self.upload)
    }

    pub fn eligible(&self) -> bool {
        self.work > 0
    }

    /// The number of steps in one launch; 0 if it may not be sampled.
    pub fn steps(&self) -> u32 {
        self.work.checked_div(self.batch_size).unwrap_or(0)
    }

    /// How many different samples one launch touches.
    pub fn distinct_samples(&self) -> u32 {
        self.size.min(self.work)
    }
}

/// The duration of each client that may be sampled.
pub(crate) fn eligible_durations(clients: &[Client]) -> Vec<VirtualTime> {
    clients.iter().filter(|client| client.eligible()).map(|client| client.duration).collect()
}

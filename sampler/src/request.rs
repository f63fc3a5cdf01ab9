//! What a policy is asked.

use crate::{ClientId, VirtualTime};
use fedclock_stages::Transfers;

/// The moment at which a policy must choose.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The round that is opening, from 1.
    pub round: u32,
    /// How many clients the config would launch.
    pub count: usize,
    /// How many updates close a round: `round.participants`.
    pub participants: usize,
    /// How many clients are still working.
    pub in_flight: usize,
    /// The longest that the config lets a round take.
    pub deadline: VirtualTime,
    /// The clients that are eligible, online and idle, in rising order.
    pub available: &'a [ClientId],
    /// Nobody is working, so the policy must pick someone, even against its own exclusions.
    pub must_pick: bool,
    /// The picks replace clients that have ended, so this may be one of many requests in the round.
    pub replacing: bool,
    /// The virtual clock.
    pub now: VirtualTime,
    /// How long the round before took.
    pub last_duration: VirtualTime,
    /// The answer to [`crate::Sampler::wants_losses`], in its order.
    pub losses: &'a [(ClientId, f64)],
    /// What stands in place of `available` for a policy that [follows changes](crate::Sampler::follows_changes).
    pub(crate) changes: Option<&'a [(ClientId, bool)]>,
    online_until: &'a [VirtualTime],
    transfers: Transfers,
}

impl<'a> Request<'a> {
    /// A request at time zero, with every client online for good.
    pub fn new(round: u32, count: usize, available: &'a [ClientId], must_pick: bool) -> Self {
        Self {
            round,
            count,
            participants: count,
            in_flight: 0,
            deadline: VirtualTime::NEVER,
            available,
            must_pick,
            replacing: false,
            now: VirtualTime::ZERO,
            last_duration: VirtualTime::ZERO,
            losses: &[],
            changes: None,
            online_until: &[],
            transfers: Transfers::default(),
        }
    }

    /// `online_until` has an entry for every client, or none if the policy may not know.
    pub fn at(self, now: VirtualTime, last_duration: VirtualTime, online_until: &'a [VirtualTime]) -> Self {
        Self { now, last_duration, online_until, ..self }
    }

    pub fn replacing(self, replacing: bool) -> Self {
        Self { replacing, ..self }
    }

    pub fn with_losses(self, losses: &'a [(ClientId, f64)]) -> Self {
        Self { losses, ..self }
    }

    /// `changes` say of some clients whether they are available. They must name each client for which that, or the time
    /// at which it goes offline, has changed since the policy's last plan. Before its first, nobody was available.
    #[doc(hidden)]
    pub fn with_changes(self, changes: &'a [(ClientId, bool)]) -> Self {
        Self { changes: Some(changes), ..self }
    }

    #[doc(hidden)]
    pub fn with_transfers(self, transfers: Transfers) -> Self {
        Self { transfers, ..self }
    }

    /// How long an upload takes with a planned `keep`, as a multiple of the usual upload's time.
    pub fn upload_factor(&self, keep: f64) -> f64 {
        self.transfers.upload_over_usual(Some(keep))
    }

    /// When an available client next goes offline. Under `sampler.knows = "observed"` that is never.
    pub fn online_until(&self, client: ClientId) -> VirtualTime {
        self.online_until.get(client.index()).copied().unwrap_or(VirtualTime::NEVER)
    }
}

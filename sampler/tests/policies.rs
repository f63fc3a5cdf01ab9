//! What every policy must do, under any feedback.

use fedclock_base::{Purpose, Rng, stream};
use fedclock_sampler::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;
use std::collections::BTreeSet;

const POLICIES: &[&str] = &[
    "policy = 'random'",
    "policy = 'oort'",
    "policy = 'oort'\noort = { exploration = 0, exploration_min = 0, pacer_step = 1, penalty = 100 }",
    "policy = 'oort'\noort = { blacklist_after = 0 }",
    "policy = 'oort'\noort = { blacklist_after = 1, pacer_step = 2, clip_quantile = 0.5, window = 1 }",
    "policy = 'power-of-choice'",
    "policy = 'power-of-choice'\npower-of-choice = { loss = 'reported', candidates = 3 }",
    "policy = 'fedcs'",
    "policy = 'refl'",
    "policy = 'pisces'",
    "policy = 'pyramid'",
    "policy = 'tifl'",
    "policy = 'tifl'\ntifl = { tiers = 2, interval = 1, credits = [0, 3] }",
    "policy = 'sticky'",
    "policy = 'sticky'\nsticky = { group = 3, share = 0.33 }",
    "policy = 'cadence'",
    "policy = 'cadence'\ncadence = { patience = 0.1, coverage = 1, rest = 1, stand_in = 100 }",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
    /// Covers all-zero utilities, nobody left to explore, few explored clients, and counts over the population.
    #[test]
    fn picks_are_distinct_available_and_as_many_as_asked(
        settings in prop::sample::select(POLICIES),
        clients in prop::collection::vec((1..200u32, 1..1_000_000_000u64), 1..30),
        count in 1..40usize,
        scale in prop::sample::select(&[0.0, 1e-300, 1.0, 1e40][..]),
        seed: u64,
    ) {
        let clients: Vec<_> =
            clients.iter().map(|&(size, micros)| Client::new(size, 50, VirtualTime::from_micros(micros))).collect();
        let mut sampler = toml::from_str::<SamplerConfig>(settings).unwrap().build(&clients);
        let mut rng = stream(seed, Purpose::Sampling, [0, 0]);
        for round in 1..20 {
            let share = rng.random_range(0.0..=1.0);
            let available: Vec<_> = (0..clients.len() as u32).filter(|_| rng.random_bool(share)).map(ClientId).collect();
            let request = Request::new(round, count, &available, true).replacing(seed.is_multiple_of(2));
            let asked = sampler.wants_losses(&request, &mut rng);
            prop_assert!(asked.iter().all(|client| available.contains(client)));
            let losses: Vec<_> = asked.into_iter().map(|client| (client, scale * rng.random::<f64>())).collect();
            let picked = sampler.select(&request.with_losses(&losses), &mut rng);

            prop_assert_eq!(picked.iter().collect::<BTreeSet<_>>().len(), picked.len());
            prop_assert!(picked.iter().all(|client| available.contains(client)));
            let full = count.min(available.len());
            let excludes = ["blacklist", "fedcs", "refl", "tifl"].iter().any(|word| settings.contains(word));
            let fewest = if excludes { full.min(1) } else { full };
            prop_assert!((fewest..=full).contains(&picked.len()));

            let feedback = picked.iter().map(|&client| {
                let outcomes = [Outcome::Aggregated, Outcome::Pruned, Outcome::Dropped, Outcome::Diverged];
                let utility = rng.random_bool(0.9).then(|| scale * rng.random::<f64>());
                Feedback::new(client, outcomes[rng.random_range(0..4)], utility, 0).with_loss(utility)
            });
            sampler.observe(round, &feedback.collect::<Vec<_>>());
            prop_assert!(sampler.mean_reward().is_none_or(f64::is_finite));
        }
    }
}

/// Clients of a few sizes and durations, so that scores tie. Some count as unheard.
fn random_clients(sizes: &[u32], rng: &mut Rng) -> Vec<Client> {
    let client = |&size: &u32| {
        let client = Client::new(size, 50, VirtualTime::from_seconds(rng.random_range(1..8).into()));
        if rng.random_bool(0.3) { client.unheard() } else { client }
    };
    sizes.iter().map(client).collect()
}

/// Who is available, and until when.
struct Fleet {
    are_available: Vec<bool>,
    online_until: Vec<VirtualTime>,
}

impl Fleet {
    /// Changes a random share of the clients, and returns the changes as the engine would name them.
    fn stir(&mut self, now: VirtualTime, rng: &mut Rng) -> Vec<(ClientId, bool)> {
        let changing_share = [0.05, 0.3, 1.0][rng.random_range(0..3)];
        let available_share = [0.05, 0.5, 0.9][rng.random_range(0..3)];
        let mut changes = Vec::new();
        for client in (0..self.are_available.len() as u32).map(ClientId) {
            if rng.random_bool(changing_share) {
                self.are_available[client.index()] = rng.random_bool(available_share);
                self.online_until[client.index()] = now + VirtualTime::from_seconds(rng.random_range(1..40).into());
                changes.push((client, self.are_available[client.index()]));
            }
        }
        changes
    }

    fn available(&self) -> Vec<ClientId> {
        (0..)
            .map(ClientId)
            .zip(&self.are_available)
            .filter(|(_, is_available)| **is_available)
            .map(|(id, _)| id)
            .collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..Default::default() })]
    /// A policy that was just restored files every client of the list from scratch, so it has no stale entry.
    #[test]
    fn a_policy_that_follows_changes_plans_as_one_that_is_restored_and_given_the_list(
        settings in prop::sample::select(POLICIES),
        sizes in prop::collection::vec(45..55u32, 1..90),
        count in 1..8usize,
        replacing: bool,
        has_estimates: bool,
        seed: u64,
    ) {
        let config: SamplerConfig = toml::from_str(settings).unwrap();
        let mut rng = stream(seed, Purpose::Sampling, [0, 0]);
        let mut clients = random_clients(&sizes, &mut rng);
        let mut follower = config.build(&clients);
        prop_assume!(follower.follows_changes());
        let mut fleet =
            Fleet { are_available: vec![false; sizes.len()], online_until: vec![VirtualTime::NEVER; sizes.len()] };
        let last_duration = VirtualTime::from_seconds(5.0);
        for round in 1..12 {
            if has_estimates {
                clients = random_clients(&sizes, &mut rng);
                follower.revise(&clients);
            }
            let now = VirtualTime::from_seconds(f64::from(5 * round));
            let mut picked = Vec::new();
            for _ in 0..if replacing { 3 } else { 1 } {
                let mut restored = config.build(&clients);
                restored.restore(&follower.save().unwrap()).unwrap();
                if has_estimates {
                    restored.revise(&clients);
                }
                let changes = fleet.stir(now, &mut rng);
                let available = fleet.available();
                let listing = Request::new(round, count, &available, rng.random())
                    .at(now, last_duration, &fleet.online_until)
                    .replacing(replacing);
                let mut naming_changes = listing.with_changes(&changes);
                naming_changes.available = &[];

                let mut twin = rng.clone();
                let plan = follower.plan(&naming_changes, &mut rng);
                prop_assert_eq!(&plan, &restored.plan(&listing, &mut twin));
                prop_assert_eq!(&rng, &twin);
                picked.extend(plan.clients());
            }
            let feedback = picked.into_iter().map(|client| {
                let outcome = [Outcome::Aggregated, Outcome::Pruned, Outcome::Dropped][rng.random_range(0..3)];
                let utility = Some(f64::from(rng.random_range(4..7) * 10));
                Feedback::new(client, outcome, utility, 0).with_loss(utility)
            });
            follower.observe(round, &feedback.collect::<Vec<_>>());
        }
    }
}

use super::*;
use fedclock_base::{Purpose, stream};
use std::collections::BTreeSet;

/// Clients of 100 samples each, with these durations in seconds.
fn oort(settings: &str, seconds: impl IntoIterator<Item = u32>) -> Oort {
    let clients: Vec<_> =
        seconds.into_iter().map(|s| Client::new(100, 100, VirtualTime::from_seconds(s.into()))).collect();
    Oort::new(toml::from_str(settings).unwrap(), &clients)
}

fn hear(oort: &mut Oort, round: u32, rewards: impl IntoIterator<Item = (u32, f64)>) {
    let entry = |(client, reward)| Feedback::new(ClientId(client), Outcome::Aggregated, Some(reward), 0);
    oort.observe(round, &rewards.into_iter().map(entry).collect::<Vec<_>>());
}

fn pick(oort: &mut Oort, round: u32, count: usize, seed: u64) -> Vec<u32> {
    let everyone: Vec<_> = (0..oort.arms.len() as u32).map(ClientId).collect();
    let request = Request::new(round, count, &everyone, true);
    oort.select(&request, &mut stream(seed, Purpose::Sampling, [0, 0])).iter().map(|client| client.0).collect()
}

fn ever_picked(oort: &mut Oort, round: u32, count: usize) -> Vec<u32> {
    (0..300).flat_map(|seed| pick(oort, round, count, seed)).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn scores_match_a_worked_case() {
    // T is 20 s, at rank ⌊5 × 0.2⌋. The rewards are 50, 100 (unexplored), 200, 300, 1000, so clip is 300 at rank 3,
    // low is 49.95 and the range 950.05. After 4 rounds 0.1 ln R is 0.138629.
    let mut oort = oort("threshold = 20\nclip_quantile = 0.7", [10, 20, 40, 80, 100]);
    hear(&mut oort, 1, [(0, 50.0), (1, 1000.0)]);
    hear(&mut oort, 4, [(2, 200.0), (3, 300.0)]);
    let expected = [
        0.05 / 950.05 + 0.372_330,
        250.05 / 950.05 + 0.372_330,
        (150.05 / 950.05 + 0.186_165) / 4.0,
        (250.05 / 950.05 + 0.186_165) / 16.0,
    ];
    pick(&mut oort, 5, 1, 0);
    let scores = oort.candidates.scores(0.7, 4);
    assert_eq!(scores.len(), 4);
    assert!(scores.iter().zip(expected).all(|((score, _), expected)| (score - expected).abs() < 1e-6), "{scores:?}");
}

#[test]
fn exploration_shrinks_before_each_use_down_to_its_floor() {
    let mut oort = oort("exploration = 0.8\nexploration_decay = 0.5\nexploration_min = 0.15", [1; 200]);
    hear(&mut oort, 1, (0..100).map(|client| (client, 100.0)));
    let exploited = [2, 3, 4, 5].map(|round| pick(&mut oort, round, 20, 0).iter().filter(|&&c| c < 100).count());
    assert_eq!(exploited, [12, 16, 17, 17]);
}

#[test]
fn the_cut_off_is_relative_to_the_score_after_the_last_place() {
    // Everyone is explored, so ε is 0. The third score is about 0.6, and 0.7 × 0.6 admits 0.43 but not 0.41.
    let mut oort = oort("clip_quantile = 1", [1; 6]);
    hear(&mut oort, 1, (0..).zip([1000.0, 800.0, 600.0, 430.0, 410.0, 0.0]));
    assert_eq!(ever_picked(&mut oort, 2, 2), [0, 1, 2, 3]);
}

#[test]
fn exploration_draws_from_a_window_of_the_fastest_unexplored() {
    let mut oort = oort("window = 3\nexploration_min = 1\nthreshold = 0", (1..=20).rev());
    hear(&mut oort, 1, [(19, 5.0)]);
    assert_eq!(ever_picked(&mut oort, 2, 2), [13, 14, 15, 16, 17, 18]);
}

#[test]
fn the_first_round_is_uniform() {
    assert_eq!(ever_picked(&mut oort("", (1..=30).map(|s| s * s)), 1, 2), Vec::from_iter(0..30));
}

#[test]
fn the_blacklist_holds_the_most_used_up_to_its_share_and_is_waived_for_an_empty_round() {
    let mut oort = oort("blacklist_after = 1", [1; 10]);
    hear(&mut oort, 1, (0..6).map(|client| (client, 10.0)));
    assert_eq!(oort.blacklist, []);
    hear(&mut oort, 2, (1..6).map(|client| (client, 10.0)));
    hear(&mut oort, 3, [(4, 70.0), (5, 70.0)]);
    assert_eq!(ever_picked(&mut oort, 4, 10), [0, 2, 3, 6, 7, 8, 9]);
    assert_eq!(oort.mean_reward(), Some(430.0 / 7.0));

    let mut rng = stream(0, Purpose::Sampling, [0, 0]);
    assert_eq!(oort.select(&Request::new(4, 2, &[ClientId(4)], false), &mut rng), []);
    assert_eq!(oort.select(&Request::new(4, 2, &[ClientId(4)], true), &mut rng), [ClientId(4)]);
}

#[test]
fn drops_are_ignored_and_a_prune_without_utility_keeps_the_reward() {
    let mut oort = oort("", [1; 3]);
    let outcomes = [Outcome::Dropped, Outcome::Pruned, Outcome::Diverged];
    oort.observe(1, &(0..).zip(outcomes).map(|(c, o)| Feedback::new(ClientId(c), o, None, 0)).collect::<Vec<_>>());
    assert!(oort.arms.iter().map(|arm| (arm.reward, arm.heard_in)).eq([(100.0, 0), (100.0, 1), (0.0, 1)]));
}

#[test]
fn a_plateau_among_the_exploited_lifts_the_speed_penalty() {
    let mut oort = oort("pacer_step = 2\npacer_delta = 50\nthreshold = 0", [10, 20, 40, 80]);
    hear(&mut oort, 1, (0..4).map(|client| (client, 10.0)));
    // Round 1 exploits nobody, so the windows sum to 10, 20 and 20.
    for round in 2..=6 {
        assert_eq!(oort.arms[2].speed, 1.0 / 16.0);
        let picked = pick(&mut oort, round, 2, 0);
        hear(&mut oort, round, picked.into_iter().map(|client| (client, 10.0)));
    }
    assert!(oort.arms.iter().map(|arm| arm.speed).eq([1.0, 1.0, 1.0, 0.25]));
}

#[test]
fn a_client_is_explored_once_in_a_step_and_again_after_it_has_dropped_out() {
    let mut oort = oort("exploration = 1\nexploration_min = 1\nwindow = 1\nthreshold = 0", [1, 2, 3, 4]);
    let everyone = [0, 1, 2, 3].map(ClientId);
    let mut rng = stream(0, Purpose::Sampling, [0, 0]);
    let mut replace =
        |oort: &mut Oort, round| oort.select(&Request::new(round, 1, &everyone, true).replacing(true), &mut rng);
    assert_eq!([replace(&mut oort, 2), replace(&mut oort, 2)], [[ClientId(0)], [ClientId(1)]]);
    oort.observe(2, &[Feedback::new(ClientId(0), Outcome::Dropped, None, 0)]);
    assert_eq!(replace(&mut oort, 3), [ClientId(0)]);
}

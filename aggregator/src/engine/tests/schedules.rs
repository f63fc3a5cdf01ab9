//! Schedules under the config's own rules, with every client on its usual work.

use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;

#[test]
fn staleness_0() {
    assert_schedule(four_clients("late = 'prune'"), &["2.000010 +4 a0 b0 c! d!", "4.000020 +4 a0 b0 c! d!"]);
    assert_schedule(four_clients("late = 'wait'"), &["11.001000 +4 a0 b0 c0 d0", "22.002000 +4 a0 b0 c0 d0"]);
}

#[test]
fn staleness_1() {
    let pruned = ["2.000010 +4 a0 b0", "4.000020 +2 c! d! a0 b0", "6.000030 +4 a0 b0", "8.000040 +2 c! d! a0 b0"];
    assert_schedule(four_clients("staleness = 1"), &pruned);
    let waited = ["2.000010 +4 a0 b0", "11.001000 +2 c1 d1 a0 b0", "13.001010 +4 a0 b0", "22.002000 +2 c1 d1 a0 b0"];
    assert_schedule(four_clients("staleness = 1, late = 'wait'"), &waited);
}

#[test]
fn staleness_2() {
    // Round 3 opens at 4.000020, so a arrives at 5.000021 and c at 5.000100, with b running on to 6.000030.
    let start = ["2.000010 +4 a0 b0", "4.000020 +2 a0 b0"];
    let pruned = ["5.000100 +2 c2 d! a0", "6.000101 +3 b1 a0", "8.000111 +2 a0 b0", "10.000121 +2 c! d! a0 b0"];
    assert_schedule(four_clients("staleness = 2"), &[&start[..], &pruned].concat());
    let waited = ["11.001000 +2 c2 d2 a0 b0", "13.001010 +4 a0 b0"];
    assert_schedule(four_clients("staleness = 2, late = 'wait'"), &[start, waited].concat());
}

#[test]
fn top_up_launches_only_as_many_as_have_left() {
    // FedCS takes the fastest that are idle. A cohort is three, and c, of 5 s, stays in flight until round 3.
    let engine = |round: &str| {
        let round = format!("participants = 2, overcommit = 1.5, {round}");
        let fastest = "policy = 'fedcs'\nfedcs = { pool = 9, deadline_s = 99 }";
        engine_with(&round, fastest, &[1.0, 2.0, 5.0, 5.5, 7.0], Availability::always()).unwrap()
    };
    let topped_up = ["2.000000 +3 a0 b0", "4.000000 +2 a0 b0", "5.000000 +2 c2 a0", "6.000000 +2 b1 a0"];
    assert_schedule(engine("staleness = 5, launch = 'top-up'"), &topped_up);
    assert_schedule(engine("staleness = 5"), &["2.000000 +3 a0 b0", "4.000000 +3 a0 b0", "5.000000 +3 c2 a0"]);
    assert_schedule(engine("launch = 'top-up'"), &["2.000000 +3 a0 b0 c!", "4.000000 +3 a0 b0 c!"]);
    // After a deadline that nobody met, there is nobody to replace.
    let waiting = ["0.600000 +3", "1.200000 +0 a1"];
    assert_schedule(engine("staleness = 5, launch = 'top-up', deadline_s = 0.6"), &waiting);
}

#[test]
fn a_pile_up_is_warned_of_once_and_top_up_has_none() {
    let warnings = |launch: &str| {
        let round = format!("participants = 10, overcommit = 2, staleness = 5, launch = '{launch}'");
        let mut engine = engine(&round, &[1.0; 200]);
        let mut pile_up = PileUp::default();
        (0..60).filter_map(|_| pile_up.count(&play(&mut engine), &engine.config)).collect::<Vec<_>>()
    };
    let of_full = warnings("full");
    assert!(of_full.len() == 1 && of_full[0].contains("top-up"), "{of_full:?}");
    assert_eq!(warnings("top-up"), Vec::<String>::new());
}

#[test]
fn a_deadline_takes_an_arrival_at_its_instant_and_ends_a_wait() {
    assert_schedule(four_clients("deadline_s = 1.000001"), &["1.000001 +4 a0 b! c! d!"]);
    assert_schedule(four_clients("deadline_s = 1"), &["1.000000 +4 a! b! c! d!"]);
    assert_schedule(four_clients("deadline_s = 6, late = 'wait'"), &["6.000000 +4 a0 b0 c0 d!"]);
    assert_schedule(four_clients("deadline_s = 1.5, staleness = 1"), &["1.500000 +4 a0", "2.500001 +1 b1 c! d! a0"]);
}

#[test]
fn async_steps_follow_the_order_of_arrival_and_prune_on_arrival() {
    // a arrives at 2, 4, 6 … b at 5, 10, 15 and c at 13. Each starts again at once, in the round that is open then.
    let engine = engine("mode = 'async', participants = 2, concurrency = 3, staleness = 1", &[2.0, 5.0, 13.0]);
    let steps = [
        "4.000000 +4 a0 a0",
        "6.000000 +2 b1 a0",
        "10.000000 +2 a0 a0",
        "14.000000 +4 c! b! a0 a0",
        "16.000000 +2 b1 a0",
    ];
    assert_schedule(engine, &steps);
}

#[test]
fn an_async_place_is_filled_as_soon_as_somebody_is_online() {
    // b starts at 3 and arrives at 7, then starts again and drops at 9.
    let availability = trace(&[&[(0.0, 100.0)], &[(3.0, 9.0)]]);
    let engine = engine_with("mode = 'async', participants = 1", "", &[10.0, 4.0], availability).unwrap();
    assert_schedule(engine, &["7.000000 +2 b0", "10.000000 +1 a1 b?"]);
}

#[test]
fn an_async_step_that_can_never_fill_fails() {
    let mut engine = engine_with("mode = 'async'", "", &[10.0], trace(&[&[(0.0, 5.0)]])).unwrap();
    assert!(matches!(engine.schedule(), Err(Error::Run(cause)) if cause.contains("dropped out")));
}

#[test]
fn a_sampler_gets_the_losses_that_it_asks_for_at_no_cost_in_time() {
    let sampler = "policy = 'power-of-choice'";
    let engine =
        engine_with("participants = 2, overcommit = 1", sampler, &[1.0, 2.0, 3.0, 4.0], Availability::always());
    assert_schedule(engine.unwrap(), &["4.000000 +2 c0 d0", "8.000000 +2 c0 d0"]);
}

#[test]
fn ties_go_to_the_earlier_client() {
    assert_schedule(engine("participants = 2, overcommit = 2", &[3.0; 4]), &["3.000000 +4 a0 b0 c! d!"]);
    let carried = engine("participants = 2, overcommit = 2, staleness = 1", &[3.0; 4]);
    assert_schedule(carried, &["3.000000 +4 a0 b0", "3.000000 +2 c1 d1"]);
}

#[test]
fn the_cohort_rounds_to_the_nearest() {
    for (participants, overcommit, expected) in
        [(10, 1.3, 13), (3, 1.1, 3), (5, 1.3, 7), (50, 1.15, 58), (99, 2.0, 100)]
    {
        let mut engine = engine(&format!("participants = {participants}, overcommit = {overcommit}"), &[1.0; 100]);
        assert_eq!(play(&mut engine).sampled, expected);
    }
}

#[test]
fn clients_drop_when_they_go_offline_and_the_clock_jumps_over_empty_time() {
    // a finishes just as it goes offline, b drops, and c starts at 40, where the deadline counts from.
    let availability = trace(&[&[(0.0, 5.0)], &[(0.0, 3.0)], &[(40.0, 55.0)]]);
    let engine = engine_with("participants = 2, deadline_s = 20", "", &[5.0, 4.0, 10.0], availability).unwrap();
    assert_schedule(engine, &["5.000000 +2 a0 b?", "50.000000 +1 c0", "55.000000 +1 c?", "105.000000 +2 a0 b?"]);
}

#[test]
fn a_fleet_that_is_never_online_is_refused() {
    assert!(matches!(engine_with("", "", &[1.0], trace(&[&[]])), Err(Error::Input(_))));
}

#[test]
fn a_cohort_is_kept_for_some_rounds_or_for_good() {
    let cohorts = |settings: &str| {
        let mut engine = engine(&format!("participants = 5, overcommit = 1, {settings}"), &[1.0; 100]);
        let cohorts: Vec<Vec<_>> =
            (0..7).map(|_| play(&mut engine).endings.iter().map(|e| e.launch.client).collect()).collect();
        cohorts.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>()
    };
    assert_eq!(cohorts("resample_every = 1"), [1; 7]);
    assert_eq!(cohorts("resample_every = 3"), [3, 3, 1]);
    assert_eq!(cohorts("fixed_clients = true"), [7]);
    // The clock waits for the cohort's one member, though b is online meanwhile.
    let availability = trace(&[&[(0.0, 1.0)], &[(1.0, 100.0)]]);
    let engine = engine_with("fixed_clients = true", "", &[1.0, 1.0], availability).unwrap();
    assert_schedule(engine, &["1.000000 +1 a0", "101.000000 +1 a0"]);
}

#[test]
fn equal_deltas_at_staleness_0_and_3_count_as_the_formula_says() {
    // Client b, of 20 samples, arrives in round 4 together with a fresh update from a, of 10.
    for (divide_by, divisor) in [("weights", 30.0), ("discounted", 20.0)] {
        let settings =
            format!("participants = 1, overcommit = 2, staleness = 3, late = 'wait', divide_by = '{divide_by}'");
        let mut engine = engine(&settings, &[1.0, 9.0]);
        (0..3).for_each(|_| assert_eq!(play(&mut engine).divisor, 10.0));
        let scheduled = schedule(&mut engine);
        assert!(scheduled.updates.iter().map(|u| (u.launch.round, u.weight)).eq([(1, 20.0 * 0.5), (4, 10.0)]));
        let reports = [4.0, 1.0].map(|loss| measured(loss, 1.0));
        let round = engine.settle(scheduled, &reports).unwrap();
        assert_eq!((round.divisor, round.train_loss), (divisor, Some(3.0)));
    }
}

#[test]
fn a_diverged_update_has_no_weight_and_the_pruned_get_the_mean_utility() {
    let mut engine = engine("participants = 3", &[1.0, 2.0, 3.0, 4.0]);
    let scheduled = schedule(&mut engine);
    let report = |utility| measured(1.0, utility);
    let round = engine.settle(scheduled, &[report(2.0), None, report(6.0)]).unwrap();
    let expected = [("aggregated", Some(2.0)), ("diverged", None), ("aggregated", Some(6.0)), ("pruned", Some(4.0))];
    assert!(round.endings.iter().map(|e| (e.outcome.name(), e.utility)).eq(expected) && round.divisor == 40.0);
}

#[test]
fn noise_scales_with_the_mean_reward_and_has_a_floor() {
    let utilities = |noise: f64| {
        let sampler = format!("policy = 'oort'\nnoise = {noise}");
        let mut engine = engine_with("participants = 4000", &sampler, &[1.0; 4000], Availability::always()).unwrap();
        play(&mut engine).endings.iter().map(|ending| ending.utility.unwrap()).collect::<Vec<_>>()
    };
    // The starting rewards are 10, 20, … 40,000.
    let squares = utilities(0.01).into_iter().zip(utilities(0.0)).map(|(noisy, exact)| (noisy - exact).powi(2));
    assert!(((squares.sum::<f64>() / 4000.0).sqrt() / 200.05 - 1.0).abs() < 0.05);
    assert_eq!(utilities(5.0).into_iter().reduce(f64::min), Some(0.01));
}

#[test]
fn a_sampler_that_breaks_its_contract_fails_the_run() {
    struct Fixed(&'static [u32]);
    impl Sampler for Fixed {
        fn select(&mut self, _: &Request, _: &mut fedclock_base::Rng) -> Vec<ClientId> {
            self.0.iter().copied().map(ClientId).collect()
        }
    }
    for picks in [&[][..], &[0, 0], &[9], &[0, 1, 2]] {
        let mut engine = engine("participants = 2, overcommit = 1", &[1.0; 3]);
        engine.sampler = Box::new(Fixed(picks));
        assert!(engine.schedule().is_err(), "{picks:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]
    #[test]
    fn every_launch_is_online_within_the_bound_and_ends_once(
        devices in prop::collection::vec((1..40u8, 0..50u8, 1..=50u8), 1..25),
        (participants, overcommit, staleness, resample) in (1..8usize, 1.0..3.0, 0..4u32, 1..3),
        late in prop::sample::select(&["prune", "wait"][..]),
        deadline in prop::option::of(1..60),
        sampler in prop::sample::select(&["", "policy = 'oort'\nnoise = 2\noort.blacklist_after = 1"][..]),
    ) {
        let intervals: Vec<_> = devices.iter().map(|&(_, start, len)| [(start.into(), f64::from(start + len))]).collect();
        let availability = trace(&intervals.iter().map(|one| &one[..]).collect::<Vec<_>>());
        let settings = format!(
            "participants = {participants}, overcommit = {overcommit}, staleness = {staleness}, late = '{late}', \
             resample_every = {resample}, {}",
            deadline.map_or(String::new(), |s| format!("deadline_s = {s}")),
        );
        let durations: Vec<f64> = devices.iter().map(|device| device.0.into()).collect();
        let mut engine = engine_with(&settings, sampler, &durations, availability.clone()).unwrap();

        let (mut launched, mut ended, mut clock) = (0, BTreeSet::new(), VirtualTime::ZERO);
        let mut free_from = vec![VirtualTime::ZERO; devices.len()];
        for _ in 0..30 {
            let round = play(&mut engine);
            prop_assert_eq!(clock + round.duration, round.clock);
            launched += round.sampled;
            for Ending { launch, outcome, .. } in &round.endings {
                let (client, presence) = (launch.client.index(), availability.at(launch.client, launch.start));
                let arrival = launch.start + seconds(durations[client]);
                prop_assert!(ended.insert((launch.round, client)) && round.number - launch.round <= staleness);
                prop_assert!(presence.online && free_from[client] <= launch.start);
                free_from[client] = launch.finish.min(round.clock);
                match outcome {
                    Outcome::Aggregated => prop_assert!(launch.finish == arrival && arrival <= presence.until),
                    Outcome::Dropped => prop_assert!(launch.finish == presence.until && presence.until < arrival),
                    _ => prop_assert!(round.number - launch.round == staleness && (late == "prune" || deadline.is_some())),
                }
                let end = if *outcome == Outcome::Pruned { round.clock..=VirtualTime::NEVER } else { clock..=round.clock };
                prop_assert!(end.contains(&launch.finish));
            }
            let arrivals = round.endings.iter().filter(|ending| ending.outcome == Outcome::Aggregated).count();
            prop_assert!(late == "wait" || arrivals <= participants);
            prop_assert!(engine.in_flight().iter().all(|launch| round.number - launch.round < staleness));
            prop_assert_eq!(launched, ended.len() + engine.in_flight().len());
            clock = round.clock;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..Default::default() })]
    #[test]
    fn async_steps_take_exactly_k_fresh_enough_updates_under_every_policy(
        devices in prop::collection::vec((1..20u8, 0..50u8, 40..=50u8), 1..25),
        (participants, concurrency, staleness) in (1..6usize, 1..12usize, 0..4u32),
        policy in prop::sample::select(&["random", "oort", "power-of-choice", "fedcs", "refl", "pisces", "tifl", "sticky"][..]),
    ) {
        let intervals: Vec<_> = devices.iter().map(|&(_, start, len)| [(start.into(), f64::from(start + len))]).collect();
        let availability = trace(&intervals.iter().map(|one| &one[..]).collect::<Vec<_>>());
        let settings =
            format!("mode = 'async', participants = {participants}, concurrency = {concurrency}, staleness = {staleness}");
        let durations: Vec<f64> = devices.iter().map(|device| device.0.into()).collect();
        let mut engine = engine_with(&settings, &format!("policy = '{policy}'"), &durations, availability).unwrap();
        let (mut launched, mut ended) = (0, BTreeSet::new());
        for _ in 0..20 {
            let oldest = engine.oldest_useful_launch();
            let round = play(&mut engine);
            launched += round.sampled;
            for Ending { launch, outcome, .. } in &round.endings {
                prop_assert!(ended.insert((launch.client, launch.number)) && launch.finish <= round.clock);
                let fresh = round.number - launch.round <= staleness;
                prop_assert!(*outcome == Outcome::Dropped || fresh == (*outcome == Outcome::Aggregated));
                prop_assert!(*outcome != Outcome::Aggregated || launch.round >= oldest);
            }
            prop_assert_eq!(round.endings.iter().filter(|e| e.outcome == Outcome::Aggregated).count(), participants);
            prop_assert!(engine.in_flight().len() < concurrency && launched == ended.len() + engine.in_flight().len());
        }
    }
}

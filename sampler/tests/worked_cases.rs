use fedclock_base::{Purpose, stream};
use fedclock_sampler::*;
use std::collections::BTreeSet;

fn seconds(seconds: u32) -> VirtualTime {
    VirtualTime::from_seconds(seconds.into())
}

/// Clients of (size, seconds) that each process 10 samples, and the list of them all.
fn build(settings: &str, clients: &[(u32, u32)]) -> (Box<dyn Sampler>, Vec<ClientId>) {
    let all = (0..clients.len() as u32).map(ClientId).collect();
    let clients: Vec<_> = clients.iter().map(|&(size, s)| Client::new(size, 10, seconds(s))).collect();
    (toml::from_str::<SamplerConfig>(settings).unwrap().build(&clients), all)
}

fn rng(seed: u64) -> Rng {
    stream(seed, Purpose::Sampling, [0, 0])
}

fn pick(sampler: &mut dyn Sampler, request: Request, seed: u64) -> Vec<u32> {
    sampler
        .select(&request, &mut rng(seed))
        .iter()
        .map(|client| client.0)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn heard(client: u32, utility: f64, staleness: u32) -> Feedback {
    Feedback::new(ClientId(client), Outcome::Aggregated, Some(utility), staleness)
}

#[test]
fn power_of_choice_asks_about_large_clients_and_takes_the_highest_losses() {
    let (mut sampler, all) =
        build("policy = 'power-of-choice'", &[(1, 1), (1 << 30, 1), (1 << 30, 1), (1, 1), (1 << 30, 1), (1 << 30, 1)]);
    let request = Request::new(1, 2, &all, true);
    let asked = sampler.wants_losses(&request, &mut rng(0));
    assert_eq!(asked.iter().map(|client| client.0).collect::<BTreeSet<_>>(), [1, 2, 4, 5].into());
    let losses: Vec<_> = asked.iter().map(|&client| (client, [9.0, 0.5, 3.0, 9.0, 2.0, 1.0][client.index()])).collect();
    assert_eq!(pick(&mut *sampler, request.with_losses(&losses), 0), [2, 4]);
}

#[test]
fn power_of_choice_on_reported_losses_takes_the_unheard_first() {
    let (mut sampler, all) = build("policy = 'power-of-choice'\npower-of-choice.loss = 'reported'", &[(5, 1); 4]);
    sampler
        .observe(1, &[(0, 1.0), (1, 3.0), (3, 2.0)].map(|(client, loss)| heard(client, 1.0, 0).with_loss(Some(loss))));
    let request = Request::new(2, 2, &all, true);
    assert!(sampler.wants_losses(&request, &mut rng(0)).is_empty());
    assert_eq!(pick(&mut *sampler, request, 0), [1, 2]);
}

#[test]
fn fedcs_takes_the_fastest_that_fit_and_at_least_one() {
    // The median is 30 s.
    for (deadline, count, expected) in [
        ("", 4, &[1, 2, 4][..]),
        ("deadline_s = 45", 4, &[1, 2, 3, 4]),
        ("pool = 5", 2, &[1, 4]),
        ("deadline_s = 1", 4, &[4]),
    ] {
        let (mut sampler, all) =
            build(&format!("policy = 'fedcs'\n[fedcs]\n{deadline}"), &[50, 20, 30, 40, 10].map(|s| (5, s)));
        assert_eq!(pick(&mut *sampler, Request::new(1, count, &all, true), 0), expected);
    }
}

#[test]
fn refl_prefers_clients_about_to_leave_and_rests_them() {
    let (mut sampler, all) = build("policy = 'refl'", &[(5, 1); 6]);
    // μ is 0.75 × 40 = 30, and then 0.75 × 10 + 0.25 × 30 = 15.
    let until = [129, 130, 159, 160, 125, 500].map(seconds);
    let request =
        |round, count, now, last| Request::new(round, count, &all, false).at(seconds(now), seconds(last), &until);
    assert_eq!(pick(&mut *sampler, request(2, 2, 100, 40), 0), [1, 2]);
    assert_eq!(pick(&mut *sampler, request(3, 2, 110, 10), 0), [0, 4]);
    assert_eq!(pick(&mut *sampler, request(7, 6, 110, 10), 0), [3, 5]);
    assert_eq!(pick(&mut *sampler, request(8, 6, 110, 10), 0), [1, 2]);
    assert!(pick(&mut *sampler, request(8, 6, 110, 10), 0).is_empty());
    assert_eq!(pick(&mut *sampler, Request::new(8, 6, &all, true), 0).len(), 6);
}

#[test]
fn pisces_ranks_by_size_and_loss_over_recent_staleness() {
    let (mut sampler, all) = build("policy = 'pisces'", &[(100, 1), (10, 1), (40, 1), (10, 1)]);
    // The scores are 100 × 1 / √4 = 50, 10 × 6 = 60, 40 × 1 = 40, and 10 × 5.5 = 55 once the first staleness is forgotten.
    sampler.observe(1, &[heard(0, 10.0, 3), heard(1, 60.0, 0), heard(2, 10.0, 0), heard(3, 55.0, 99)]);
    (2..7).for_each(|round| sampler.observe(round, &[heard(3, 55.0, 0)]));
    assert_eq!(
        [1, 2, 3].map(|count| pick(&mut *sampler, Request::new(7, count, &all, true), 0)),
        [&[1][..], &[1, 3], &[0, 1, 3]]
    );
}

#[test]
fn pisces_explores_a_falling_share() {
    let (mut sampler, all) = build("policy = 'pisces'", &[(10, 1); 8000]);
    sampler.observe(1, &(0..4000).map(|client| heard(client, 1.0, 0)).collect::<Vec<_>>());
    for (round, share) in [(1, 0.9), (21, 0.9 * 0.667_608), (500, 0.3)] {
        let explored = pick(&mut *sampler, Request::new(round, 4000, &all, true), 0)
            .iter()
            .filter(|&&client| client >= 4000)
            .count();
        assert!((explored as f64 / 4000.0 - share).abs() < 0.025, "{explored} in round {round}");
    }
}

#[test]
fn oort_keeps_its_exploration_share_when_it_replaces_one_client_at_a_time() {
    let (mut sampler, all) =
        build("policy = 'oort'\noort = { exploration = 0.5, exploration_decay = 0.5 }", &[(10, 1); 100]);
    sampler.observe(1, &(0..50).map(|client| heard(client, 1.0, 0)).collect::<Vec<_>>());
    let picks: Vec<u32> =
        (0..40).map(|seed| pick(&mut *sampler, Request::new(2, 1, &all, false).replacing(true), seed)[0]).collect();
    // ε shrinks once, to a quarter, and nobody is explored twice while the step is still open.
    assert_eq!(picks.iter().filter(|&&client| client >= 50).collect::<BTreeSet<_>>().len(), 10);
    assert_eq!(picks.iter().filter(|&&client| client < 50).count(), 30);
}

#[test]
fn a_floor_never_raises_the_share_of_exploration() {
    let after_five_rounds = |exploration: f64| {
        let settings = format!("policy = 'oort'\noort = {{ exploration = {exploration}, exploration_decay = 0.5 }}");
        let (mut sampler, all) = build(&settings, &[(10, 1); 20]);
        for round in 1..=5 {
            pick(&mut *sampler, Request::new(round, 2, &all, true), 0);
        }
        sampler.gauges()[0].1
    };
    assert_eq!([0.0, 0.1, 0.9].map(after_five_rounds), [0.0, 0.1, 0.2]);

    for policy in ["oort", "pisces"] {
        let (mut sampler, all) = build(&format!("policy = '{policy}'\n{policy}.exploration = 0"), &[(10, 1); 40]);
        sampler.observe(1, &Vec::from_iter((0..10).map(|client| heard(client, 5.0, 0))));
        for seed in 0..20 {
            assert!(pick(&mut *sampler, Request::new(2, 10, &all, true), seed).into_iter().eq(0..10), "{policy}");
        }
    }
}

#[test]
fn pyramid_fills_the_round_with_steps_up_to_ten_times_the_usual() {
    // Each takes five steps and 2 s of transfers. With four participants the round takes as long as client 3.
    let clients = [1, 10, 30, 50, 70].map(|compute| {
        let mut client =
            Client::new(100, 50, seconds(0)).with_phases(Phases::new(seconds(1), seconds(compute), seconds(1)));
        client.batch_size = 10;
        client
    });
    let all = [0, 1, 2, 3, 4].map(ClientId);
    let steps = |deadline| {
        let mut sampler = toml::from_str::<SamplerConfig>("policy = 'pyramid'").unwrap().build(&clients);
        let mut request = Request::new(1, 5, &all, true);
        request.participants = 4;
        request.deadline = deadline;
        let mut assignments = sampler.plan(&request, &mut rng(0)).assignments;
        assignments.sort_by_key(|assignment| assignment.client);
        assignments.iter().map(|assignment| assignment.steps.unwrap_or(5)).collect::<Vec<_>>()
    };
    // Dropping 0.6 shortens client 3's upload to 0.65 s. Then 49.65 s of compute hold about 250 steps of 0.2 s, 24 of 2 s
    // and 8 of 6 s.
    assert_eq!(steps(VirtualTime::NEVER), [50, 24, 8, 5, 5]);
    assert_eq!(steps(seconds(21)), [50, 9, 5, 5, 5]);
}

#[test]
fn pyramid_drops_most_of_the_smallest_updates() {
    let (mut sampler, all) = build("policy = 'pyramid'", &[(5, 1), (5, 2), (5, 3), (5, 9)]);
    let with_norm = |(client, norm)| {
        let mut feedback = heard(client, 1.0, 0);
        feedback.update_norm = Some(norm);
        feedback
    };
    sampler.observe(1, &[(0, 2.0), (2, 7.0), (3, 9.0)].map(with_norm));
    let mut request = Request::new(2, 4, &all, true);
    request.participants = 3;
    let mut assignments = sampler.plan(&request, &mut rng(0)).assignments;
    assignments.sort_by_key(|assignment| assignment.client);
    let percent: Vec<_> =
        assignments.iter().map(|assignment| assignment.keep.map(|keep| (100.0 * keep).round())).collect();
    // Client 1 has sent nothing yet, and client 3 is not among the first three to arrive.
    assert_eq!(percent, [Some(40.0), Some(90.0), Some(65.0), None]);
}

/// Six clients in three tiers: 5 and 2, 0 and 3, and 4 and 1.
fn three_tiers(settings: &str) -> (Box<dyn Sampler>, Vec<ClientId>) {
    build(&format!("policy = 'tifl'\n[tifl]\ntiers = 3\n{settings}"), &[30, 60, 20, 40, 50, 10].map(|s| (5, s)))
}

#[test]
fn tifl_draws_one_tier_and_favours_those_with_a_high_loss() {
    let (mut sampler, all) = three_tiers("interval = 2");
    let shares = |sampler: &mut dyn Sampler| {
        let cohorts: Vec<_> = (0..6000).map(|seed| pick(sampler, Request::new(1, 4, &all, true), seed)).collect();
        let counts = [[2, 5], [0, 3], [1, 4]].map(|tier| cohorts.iter().filter(|cohort| **cohort == tier).count());
        assert_eq!(counts.iter().sum::<usize>(), 6000);
        counts.map(|count| (count + 500) / 1000)
    };
    let losses =
        [(5, 1.0), (2, 2.0), (0, 1.4), (4, 3.0)].map(|(client, loss)| heard(client, 1.0, 0).with_loss(Some(loss)));
    sampler.observe(1, &losses);
    assert_eq!(shares(&mut *sampler), [2, 2, 2]);
    // The tiers' losses are 1.5, 1.4 and 3, so their chances become 2, 1 and 3 in 6.
    sampler.observe(2, &[]);
    assert_eq!(shares(&mut *sampler), [2, 1, 3]);
}

#[test]
fn tifl_keeps_to_its_credits_until_all_are_spent() {
    let (mut sampler, all) = three_tiers("credits = [4, 1, 0]");
    let mut cohorts: Vec<_> = (0..5).map(|seed| pick(&mut *sampler, Request::new(1, 2, &all, true), seed)).collect();
    cohorts.sort();
    assert_eq!(cohorts, [[0, 3], [2, 5], [2, 5], [2, 5], [2, 5]]);
    assert_eq!(pick(&mut *sampler, Request::new(6, 2, &all, true), 0).len(), 2);
}

#[test]
fn sticky_keeps_most_of_its_group_and_its_weights_undo_that() {
    // Of 100 clients the group has 20. It gives 4 of a cohort of 5, with a chance of 1/5 each, and the others have a
    // chance of 1/80. Against the uniform 1/20, a client of 8 samples then counts 2 or 32.
    let (mut sampler, all) = build("policy = 'sticky'", &[(8, 1); 100]);
    let mut total_weights = [0.0; 100];
    let mut last_cohort = Vec::new();
    let mut repeats = 0;
    for seed in 0..20_000 {
        let plan = sampler.plan(&Request::new(1, 5, &all, true), &mut rng(seed));
        let weights: Vec<f64> = plan.assignments.iter().map(|assignment| assignment.weight.unwrap()).collect();
        assert_eq!(weights, [2.0, 2.0, 2.0, 2.0, 32.0]);
        for (client, weight) in plan.clients().into_iter().zip(weights) {
            total_weights[client.index()] += weight;
            repeats += usize::from(last_cohort.contains(&client));
        }
        last_cohort = plan.clients();
    }
    // All five of a cohort are in the next round's group, so one of them is drawn again on average.
    assert!((19_500..20_500).contains(&repeats), "{repeats}");
    // Uniform sampling gives each client 20,000 × 8 / 20.
    assert!(total_weights.iter().all(|total| (total / 8000.0 - 1.0).abs() < 0.25), "{total_weights:?}");
}

#[test]
fn poisson_takes_each_available_client_by_its_share_of_all_eligible_ones() {
    // 10 of 200 is a chance of 0.05. Of 100 available clients that takes 5, with a variance of 4.75.
    let (mut sampler, all) = build("policy = 'poisson'", &[(5, 1); 200]);
    let mut request = Request::new(1, 13, &all[..100], true);
    request.participants = 10;
    let counts: Vec<f64> = (0..5000).map(|seed| pick(&mut *sampler, request, seed).len() as f64).collect();
    let mean = counts.iter().sum::<f64>() / 5000.0;
    let variance = counts.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / 5000.0;
    assert!((mean - 5.0).abs() < 0.1 && (variance - 4.75).abs() < 0.3, "{mean} {variance}");
}

#[test]
fn fedcs_gives_its_spare_places_to_clients_that_it_has_not_heard_from() {
    let (mut sampler, all) = build("policy = 'fedcs'\nfedcs = { deadline_s = 8, pool = 4 }", &[(5, 1); 4]);
    let taking = |seconds| Client::new(5, 5, VirtualTime::from_seconds(seconds));
    sampler.revise(&[taking(9.0), taking(9.0).unheard(), taking(7.0), taking(20.0)]);
    assert_eq!(pick(&mut *sampler, Request::new(1, 3, &all, true), 0), [1, 2]);
}

#[test]
fn tifl_spreads_equal_clients_over_its_tiers() {
    let (mut sampler, all) = build("policy = 'tifl'", &[(5, 1); 100]);
    let tier = pick(&mut *sampler, Request::new(1, 100, &all, true), 0);
    assert!(tier.len() == 20 && tier[0] < 10 && tier[19] >= 90, "{tier:?}");
}

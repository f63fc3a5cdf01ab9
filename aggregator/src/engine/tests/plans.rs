//! What a policy's plan does to the clock, the weights and the feedback.

use super::*;
use crate::OwnPolicy;
use fedclock_sampler::{Assignment, Client, Feedback};
use std::sync::Mutex;

/// What a [`Scripted`] policy was told.
#[derive(Default)]
pub(super) struct Told {
    pub(super) clients: Vec<Client>,
    pub(super) feedback: Vec<Feedback>,
}

/// Gives the same plan each time.
struct Scripted {
    plan: Plan,
    told: Arc<Mutex<Told>>,
}

impl Sampler for Scripted {
    fn plan(&mut self, _: &Request, _: &mut fedclock_base::Rng) -> Plan {
        self.plan.clone()
    }

    fn revise(&mut self, clients: &[Client]) {
        self.told.lock().unwrap().clients = clients.to_vec();
    }

    fn observe(&mut self, _: u32, feedback: &[Feedback]) {
        self.told.lock().unwrap().feedback = feedback.to_vec();
    }
}

/// Five clients that download for 1 s and upload for 2 s. Their usual five steps of 20 take 10, 20, … 50 s.
pub(super) fn scripted(round: &str, sampler: &str, plan: Plan) -> (Engine, Arc<Mutex<Told>>) {
    let told = Arc::new(Mutex::new(Told::default()));
    let shared = told.clone();
    let policy = OwnPolicy::capturing("scripted", move |clients| {
        shared.lock().unwrap().clients = clients.to_vec();
        Box::new(Scripted { plan: plan.clone(), told: shared.clone() })
    });
    let profiles = toml::from_str("model_kbit = 1000").unwrap();
    let experiment = Experiment { own_policy: Some(policy), profiles, ..experiment(round, sampler) };
    let client = |seconds| TestClient { seconds, download_kbps: 1000.0, upload_kbps: 500.0, ..TestClient::default() };
    let clients = [10.0, 20.0, 30.0, 40.0, 50.0].map(client);
    (engine_of(&experiment, &clients, Availability::always()).unwrap(), told)
}

pub(super) fn usual(client: u32) -> Assignment {
    Assignment::new(ClientId(client))
}

#[test]
fn planned_work_sets_the_clock_the_weights_and_the_feedback() {
    // a takes 1 + 24 + 2 s, b 1 + 2 + 2 s, and c would take 33 s.
    let plan = Plan::new([usual(0).with_steps(12), usual(1).with_batch_size(2).with_weight(0.5), usual(2)]);
    let (mut engine, told) = scripted("participants = 2", "", plan);
    let scheduled = schedule(&mut engine);
    let orders: Vec<_> = scheduled.updates.iter().map(|update| (update.launch.work, update.weight)).collect();
    assert_eq!(orders, [(Work::new(12, 20), 100.0), (Work::new(5, 2), 0.5)]);
    let round = engine.settle(scheduled, &[measured(1.0, 7.0), measured(26.0, 9.0)]).unwrap();
    // The loss is the mean over 240 + 10 samples.
    assert_eq!((round.clock, round.divisor, round.train_loss), (seconds(27.0), 100.5, Some(2.0)));

    let told = told.lock().unwrap();
    let heard: Vec<_> = told.feedback.iter().map(|f| (f.duration(), f.phases, f.steps, f.update_norm)).collect();
    let phases = |compute| Some(Phases::new(seconds(1.0), seconds(compute), seconds(2.0)));
    let expected = [
        (seconds(27.0), phases(24.0), 12, Some(3.0)),
        (seconds(5.0), phases(2.0), 5, Some(3.0)),
        // The policy hears when c was pruned, and not when it would have arrived.
        (seconds(27.0), None, 5, None),
    ];
    assert_eq!(heard, expected);
    assert_eq!(Some(told.clients[4].phases()), phases(50.0));
}

#[test]
fn a_plan_sets_how_many_are_launched_and_when_the_round_closes() {
    let four = || Plan::new((0..4).map(usual));
    for (round, plan, expected) in [
        ("", four(), "13.000000 +4 a0 b! c! d!"),
        ("", four().waiting_for(3), "33.000000 +4 a0 b0 c0 d!"),
        ("", four().waiting_for(3).with_deadline(seconds(23.0)), "23.000000 +4 a0 b0 c! d!"),
        ("deadline_s = 22", four().waiting_for(3).with_deadline(seconds(23.0)), "22.000000 +4 a0 b! c! d!"),
        ("", Plan::default().waiting_for(0), "0.000000 +0"),
    ] {
        assert_schedule(scripted(&format!("participants = 1, {round}"), "", plan).0, &[expected]);
    }
}

#[test]
fn a_round_with_no_room_for_launches_keeps_the_last_deadline() {
    let plan = Plan::new([usual(0)]).with_deadline(seconds(5.0));
    let (engine, _) = scripted("participants = 1, staleness = 5, launch = 'top-up'", "", plan);
    assert_schedule(engine, &["5.000000 +1", "10.000000 +0", "13.000000 +0 a2"]);
}

#[test]
fn a_kept_cohort_keeps_its_plan_through_a_checkpoint() {
    let plan = Plan::new([usual(0).with_steps(1), usual(1)]).waiting_for(2).with_deadline(seconds(9.0));
    let (mut first, _) = scripted("participants = 1, fixed_clients = true", "", plan);
    play(&mut first);
    let saved = rmp_serde::to_vec_named(&first.save().unwrap()).unwrap();
    let (mut second, _) = scripted("participants = 1, fixed_clients = true", "", Plan::default());
    second.restore(&rmp_serde::from_slice(&saved).unwrap()).unwrap();
    assert_schedule(second, &["18.000000 +2 a0 b!"]);
}

#[test]
fn an_impossible_plan_stops_the_run_and_names_the_client() {
    let one = |assignment: Assignment| Plan::new([assignment]);
    for (round, plan, message) in [
        ("", one(usual(3).with_steps(0)), "round 1: the policy \"scripted\" gave client 3 no work"),
        ("", one(usual(3).with_batch_size(0)), "client 3 no work"),
        ("", one(usual(3).with_batch_size(81)), "client 3 a batch_size of 81, and this model's limit is 80"),
        ("", one(usual(3).with_steps(u32::MAX)), "client 3 4294967295 steps of 20 samples"),
        ("", one(usual(3).with_weight(-1.0)), "client 3 a weight of -1.0"),
        ("", one(usual(3).with_weight(f64::NAN)), "client 3 a weight of NaN"),
        ("", one(usual(9)), "client 9, which is unavailable"),
        ("", Plan::new([usual(3), usual(3)]), "client 3 twice"),
        ("", Plan::default(), "no client"),
        ("", one(usual(3)).with_deadline(VirtualTime::ZERO), "a deadline of 0"),
        ("mode = 'async'", one(usual(3)).waiting_for(1), "a plan closes no round"),
    ] {
        let error = scripted(round, "", plan).0.schedule().err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_poisson_round_waits_for_all_that_were_drawn_and_may_be_empty() {
    let durations: Vec<f64> = (1..=40).map(f64::from).collect();
    let mut engine = engine_with("participants = 2", "policy = 'poisson'", &durations, Availability::always()).unwrap();
    let rounds: Vec<Round> = (0..1000).map(|_| play(&mut engine)).collect();
    for round in &rounds {
        assert_eq!(round.tally().aggregated as usize, round.sampled);
        let slowest = round.endings.iter().map(|ending| ending.launch.client.0 + 1).max();
        assert_eq!(round.duration, seconds(slowest.unwrap_or(0).into()));
    }
    // Nobody is drawn with a chance of 0.95⁴⁰ = 0.129.
    let empty = rounds.iter().filter(|round| round.sampled == 0).count();
    assert!((100..160).contains(&empty), "{empty}");
}

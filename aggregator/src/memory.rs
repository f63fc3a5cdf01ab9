//! Works out the memory that a run will take, and refuses one that cannot fit before it trains.
//!
//! Nearly all of that memory is copies of the model and the activations of a batch. The data is not counted, because
//! the learners have loaded it by the time that they say how much room they have.

use crate::experiment::Experiment;
use fedclock_base::{Error, GroupRoom, MEMORY_VARIABLE, Result, Room, printable_host};
use fedclock_protocol::{Footprint, Summary, TrainerFootprint};
use fedclock_stages::Algorithm;
use std::collections::BTreeMap;

/// The address space that a thread takes for its stack and its allocator, though it touches little of it.
const THREAD_ADDRESS_SPACE: u64 = 66 << 20;
/// How many of the largest uses a message lists.
const USES_SHOWN: usize = 3;

/// The processes of a run.
pub(crate) struct Cast {
    pub(crate) aggregator: Room,
    /// Each with the number of clients that it trains at a time.
    pub(crate) learners: Vec<(usize, Footprint)>,
    pub(crate) shards: Vec<Room>,
}

/// What memory is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Versions,
    Moments,
    Sums,
    SingleUpdates,
    States,
    Training,
    LocalOptimizer,
    Activations,
    Saving,
    AddressSpace,
}

impl Use {
    /// What it is, and which setting lowers it.
    fn in_words(self) -> &'static str {
        match self {
            Self::Versions => "versions of the model; lower round.staleness, or choose a smaller model",
            Self::Moments => "the server optimiser; set server.optimizer = \"avg\", or put --shards on other machines",
            Self::Sums => "sums of updates; lower --learners, or put --shards on other machines",
            Self::SingleUpdates => "single updates; lower round.participants, or set server.aggregate = \"mean\"",
            Self::States => "clients' states; lower --threads or --learners",
            Self::Training => "the models in training; lower --threads or round.participants",
            Self::LocalOptimizer => "the clients' optimiser; lower --threads, or use plain SGD in [client]",
            Self::Activations => "activations; lower client.batch_size or --threads",
            Self::Saving => "saving the model; choose a smaller one",
            Self::AddressSpace => "the address space of threads; lower --threads",
        }
    }
}

/// Bytes for each use.
#[derive(Clone, Debug, Default, PartialEq)]
struct Need(BTreeMap<Use, u64>);

impl Need {
    fn add(&mut self, purpose: Use, bytes: u64) {
        *self.0.entry(purpose).or_default() += bytes;
    }

    fn include(&mut self, other: &Self) {
        other.0.iter().for_each(|(&purpose, &bytes)| self.add(purpose, bytes));
    }

    fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

/// What decides how many copies of its model a run holds.
#[derive(Clone, Copy)]
struct Demands {
    model_bytes: u64,
    versions: u64,
    participants: u64,
    learners: u64,
    has_moments: bool,
    needs_each: bool,
    is_staged: bool,
    has_control: bool,
    /// The copies of the model in one client's state.
    state_copies: u64,
}

/// One process's need. Its Python workers count towards the machine's memory, but have limits of their own.
struct Claim<'a> {
    room: &'a Room,
    role: &'static str,
    own: Need,
    of_workers: Need,
    threads: u64,
}

/// Refuses a run that would not fit even with one version of its model, and warns of one whose versions may not.
pub(crate) fn check(experiment: &Experiment, summary: &Summary, cast: &Cast) -> Result<()> {
    let stages = experiment.stages()?;
    let has_control = stages.client.algorithm == Algorithm::Scaffold;
    let needs_each = experiment.needs_each_update();
    let least = Demands {
        model_bytes: 4 * u64::from(summary.parameters),
        versions: 1,
        participants: experiment.round.participants().min(summary.clients as usize) as u64,
        learners: cast.learners.len() as u64,
        has_moments: experiment.server.optimizer_name() != "avg",
        needs_each,
        is_staged: needs_each || !stages.is_plain(),
        has_control,
        state_copies: u64::from(has_control) + u64::from(stages.compression.error_feedback),
    };
    if let Some(shortage) = worst_shortage(&least.claims(cast)) {
        return Err(Error::Input(format!("there is not enough memory for this run. {shortage}")));
    }
    let versions = u64::from(experiment.round.staleness().min(experiment.rounds)) + 1;
    if let Some(shortage) = worst_shortage(&Demands { versions, ..least }.claims(cast)) {
        tracing::warn!(
            "the memory will run out if late clients keep {versions} versions of the model alive. {shortage}"
        );
    }
    Ok(())
}

impl Demands {
    fn claims<'a>(&self, cast: &'a Cast) -> Vec<Claim<'a>> {
        let server = |room, role, own| Claim { room, role, own, of_workers: Need::default(), threads: 0 };
        let shards = cast.shards.len() as u64;
        let mut of_aggregator = self.of_clients_states();
        if shards == 0 {
            of_aggregator.include(&self.of_slice(self.model_bytes));
        } else {
            of_aggregator.add(Use::Saving, 2 * self.model_bytes);
        }
        let mut claims = vec![server(&cast.aggregator, "the aggregator", of_aggregator)];
        claims.extend(cast.shards.iter().map(|room| server(room, "a shard", self.of_slice(self.model_bytes / shards))));
        claims.extend(cast.learners.iter().map(|(width, footprint)| self.of_learner(*width as u64, footprint)));
        claims
    }

    /// The need of whoever keeps `bytes` of the global model.
    fn of_slice(&self, bytes: u64) -> Need {
        let mut need = Need::default();
        need.add(Use::Versions, self.versions * bytes);
        need.add(Use::Moments, if self.has_moments { 2 * bytes } else { 0 });
        if self.needs_each {
            need.add(Use::SingleUpdates, (self.participants + 2) * bytes);
        } else {
            need.add(Use::Sums, self.learners.min(self.participants) * bytes);
        }
        need
    }

    /// What the aggregator holds for methods with a state, with or without shards.
    fn of_clients_states(&self) -> Need {
        let mut need = Need::default();
        need.add(Use::Versions, if self.has_control { self.versions * self.model_bytes } else { 0 });
        need.add(Use::States, 2 * self.learners.min(self.participants) * self.state_copies * self.model_bytes);
        need
    }

    fn of_learner<'a>(&self, width: u64, footprint: &'a Footprint) -> Claim<'a> {
        let model = self.model_bytes;
        let share = self.participants.div_ceil(self.learners).max(1);
        let at_once = width.min(share);
        // Each level of the tree of sums may have one that waits for its sibling.
        let waiting = if self.needs_each { 0 } else { u64::from(share.ilog2()) };
        let mut own = Need::default();
        let mut of_workers = Need::default();
        let mut threads = 0;
        own.add(Use::Versions, self.versions * (1 + u64::from(self.has_control)) * model);
        own.add(Use::States, at_once * self.state_copies * model);
        match footprint.trainer {
            TrainerFootprint::Threads { optimizer, activations } => {
                // An update that passes the stages is copied into PyTorch's order first.
                let in_training = if self.is_staged { 2 * at_once } else { at_once };
                // A learner holds its threads back rather than let many more sums wait.
                let held = (in_training + waiting).min((2 * in_training + 2).max(waiting + 1));
                own.add(Use::Training, held.max(2) * model);
                own.add(Use::LocalOptimizer, at_once * optimizer);
                own.add(Use::Activations, at_once * activations);
                threads = at_once - 1;
            }
            TrainerFootprint::Workers => {
                own.add(Use::Training, at_once * model);
                // The module is there already. To it come its versions, its gradients and a sum.
                of_workers.add(Use::Versions, at_once * self.versions * model);
                of_workers.add(Use::Training, at_once * 2 * model);
            }
            TrainerFootprint::Gpu => own.add(Use::Training, model),
        }
        Claim { room: &footprint.room, role: "a learner", own, of_workers, threads }
    }
}

/// Who on a host shares a [`Budget`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Machine,
    /// Processes under the same limit are taken to be in the same job or container.
    Group {
        limit: u64,
    },
    Process {
        pid: u32,
    },
}

/// Memory that several processes, or the threads of one, share.
struct Budget {
    /// Who needs it.
    subject: String,
    /// How the message goes on after "and so much is".
    limit: String,
    available: u64,
    need: Need,
}

/// Describes the budget that is overdrawn the most, if any is.
fn worst_shortage(claims: &[Claim]) -> Option<String> {
    let mut budgets = BTreeMap::<(&str, Scope), Budget>::new();
    let mut charge = |key, available: u64, subject: String, limit: String, need: &Need| {
        let budget = budgets.entry(key).or_insert(Budget { subject, limit, available, need: Need::default() });
        budget.available = budget.available.min(available);
        budget.need.include(need);
    };
    for Claim { room, role, own, of_workers, threads } in claims {
        let host = printable_host(&room.host);
        let mut with_workers = own.clone();
        with_workers.include(of_workers);
        let subject = format!("Its processes on {host} need");
        let way_out = format!("(to say otherwise, set {MEMORY_VARIABLE} for each of them)");
        if let Some(available) = room.of_machine {
            let limit = format!("available there {way_out}");
            charge((&room.host, Scope::Machine), available, subject.clone(), limit, &with_workers);
        }
        if let Some(GroupRoom { limit, free }) = room.of_group {
            let in_words = format!("left for their job or container {way_out}");
            charge((&room.host, Scope::Group { limit }), free, subject, in_words, &with_workers);
        }
        if let Some(available) = room.of_process {
            let mut need = own.clone();
            need.add(Use::AddressSpace, threads * THREAD_ADDRESS_SPACE);
            let subject = format!("The process of {role} on {host} needs");
            charge(
                (&room.host, Scope::Process { pid: room.pid }),
                available,
                subject,
                "left under its `ulimit -v`".into(),
                &need,
            );
        }
    }
    let overdrawn = budgets.into_values().filter(|budget| budget.need.total() > budget.available);
    overdrawn.max_by_key(|budget| budget.need.total() - budget.available).map(|budget| budget.in_words())
}

impl Budget {
    fn in_words(&self) -> String {
        let Self { subject, limit, available, need } = self;
        let mut uses: Vec<(Use, u64)> = need.0.clone().into_iter().filter(|&(_, bytes)| bytes > 0).collect();
        uses.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        let line = |&(purpose, bytes): &(Use, u64)| format!("\n  {} for {}", size(bytes), purpose.in_words());
        let largest: String = uses.iter().take(USES_SHOWN).map(line).collect();
        let total = size(need.total());
        format!("{subject} about {total} more, and {} is {limit}. The largest parts are:{largest}", size(*available))
    }
}

fn size(bytes: u64) -> String {
    let mib = bytes as f64 / f64::from(1 << 20);
    if mib < 1024.0 { format!("{mib:.0} MiB") } else { format!("{:.1} GiB", mib / 1024.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// A model of 100 MiB under Yogi, with 10 participants.
    const DEMANDS: Demands = Demands {
        model_bytes: 100 * MIB,
        versions: 1,
        participants: 10,
        learners: 1,
        has_moments: true,
        needs_each: false,
        is_staged: false,
        has_control: false,
        state_copies: 0,
    };

    fn room(host: &str, pid: u32, machine_mib: u64) -> Room {
        Room { host: host.into(), pid, of_machine: Some(machine_mib * MIB), ..Room::default() }
    }

    /// The learner has two threads, each with 5 MiB of activations.
    fn cast(aggregator: Room, learner: Room, shards: Vec<Room>) -> Cast {
        let trainer = TrainerFootprint::Threads { optimizer: 0, activations: 5 * MIB };
        Cast { aggregator, learners: vec![(2, Footprint { room: learner, trainer })], shards }
    }

    #[test]
    fn processes_share_their_machine_and_shards_elsewhere_relieve_it() {
        // The aggregator has a version, two moments and a sum. The learner has a version, two models in training, three
        // sums that wait, and its activations.
        let shortage =
            |mib, shards| worst_shortage(&DEMANDS.claims(&cast(room("a", 1, mib), room("a", 2, 9999), shards)));
        assert_eq!(shortage(1010, Vec::new()), None);
        let message = shortage(1009, Vec::new()).unwrap();
        assert!(message.starts_with("Its processes on a need about 1010 MiB more, and 1009 MiB is"), "{message}");
        assert!(message.lines().nth(1).unwrap().contains("500 MiB for the models in training; lower --threads"));
        assert_eq!(shortage(810, vec![room("b", 3, 200), room("c", 4, 200)]), None);
        let message = shortage(810, vec![room("b", 3, 200), room("c", 4, 199)]).unwrap();
        assert!(message.starts_with("Its processes on c need about 200 MiB"), "{message}");
    }

    #[test]
    fn two_jobs_on_one_machine_each_have_their_own_limit() {
        let in_job = |pid, mib| {
            let of_group = Some(GroupRoom { limit: mib * MIB, free: mib * MIB });
            Room { of_group, ..room("a", pid, 9999) }
        };
        let shortage = |mib| worst_shortage(&DEMANDS.claims(&cast(in_job(1, mib), in_job(2, 700), Vec::new())));
        assert_eq!(shortage(400), None);
        assert!(shortage(700).unwrap().contains("1010 MiB more, and 700 MiB is left for their job"));
    }

    #[test]
    fn a_limit_on_the_address_space_holds_for_each_process_apart() {
        let limited = |pid| Room { of_process: Some(700 * MIB), ..room("a", pid, 9999) };
        assert_eq!(worst_shortage(&DEMANDS.claims(&cast(limited(1), limited(2), Vec::new()))), None);
        let message = worst_shortage(&DEMANDS.claims(&cast(limited(1), limited(1), Vec::new()))).unwrap();
        assert!(message.contains("1.1 GiB more, and 700 MiB is left under its `ulimit -v`"), "{message}");
    }
}

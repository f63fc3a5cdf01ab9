//! Which learners there are: admitting those that agree, and noticing when none is left.

use super::connection::{self, Event, Identity, LearnerId, Readiness, Reply, ShardTerms, Terms};
use super::processes::Processes;
use super::shards::{Shards, Supply};
use fedclock_base::{Error, Result};
use fedclock_protocol::{Door, Footprint, Load, Parcel, Role, Summary, ToLearner, Token, encode};
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long a run waits for a learner if it has none, or for a shard that it lacks.
pub(super) const GRACE: Duration = Duration::from_secs(60);
/// How long a run that has a learner waits for its others before it begins.
const GATHERING: Duration = Duration::from_secs(10);
/// How long learners and shards have to hang up at the end.
pub(super) const FAREWELL: Duration = Duration::from_secs(1);

/// Where a run's learners come from. Learners are the processes that compute the clients' updates.
pub struct Learners {
    listener: std::net::TcpListener,
    token: Token,
    commands: Vec<Command>,
    /// How many the caller runs on threads of its own.
    threads: usize,
    /// With none, the aggregator keeps the model itself.
    shards: usize,
    shard_commands: Vec<Command>,
}

impl Learners {
    /// Learners that know `token` connect to `listener`. Each of `commands` starts one, with the token in its
    /// environment, that the run watches, restarts and ends. With no commands the run waits for learners started elsewhere.
    pub fn new(listener: std::net::TcpListener, token: Token, commands: Vec<Command>) -> Self {
        Self { listener, token, commands, threads: 0, shards: 0, shard_commands: Vec::new() }
    }

    /// The caller starts `count` learners on threads, and no others will come. The run waits for all of them before its
    /// first round, and fails as soon as all are lost.
    #[doc(hidden)]
    pub fn on_threads(listener: std::net::TcpListener, token: Token, count: usize) -> Self {
        Self { threads: count, ..Self::new(listener, token, Vec::new()) }
    }

    /// Has `count` shards keep the model. They come as the learners do: from `commands`, on threads or from elsewhere.
    #[doc(hidden)]
    pub fn with_shards(self, count: usize, commands: Vec<Command>) -> Self {
        Self { shards: count, shard_commands: commands, ..self }
    }

    pub(crate) fn has_shards(&self) -> bool {
        self.shards > 0
    }
}

pub(super) struct Member {
    pub(super) identity: Identity,
    pub(super) width: usize,
    pub(super) footprint: Footprint,
    pub(super) outbox: UnboundedSender<Parcel>,
    /// The live model versions that it has been sent.
    pub(super) versions: BTreeSet<u32>,
    /// How many requests it has yet to answer, with those that another learner has answered already.
    pub(super) unanswered: usize,
    /// The jobs and samples that it has trained since its last heartbeat.
    pub(super) done: [u64; 2],
    last_beat: Instant,
}

/// What a learner did between two heartbeats.
pub(crate) struct Beat {
    pub(crate) at: Instant,
    pub(crate) learner: LearnerId,
    pub(crate) host: String,
    pub(crate) jobs_per_s: f64,
    pub(crate) samples_per_s: f64,
    pub(crate) load: Load,
}

pub(super) struct Members {
    pub(super) ready: BTreeMap<LearnerId, Member>,
    /// What the first learner loaded, which every other must match.
    pub(super) summary: Option<Summary>,
    pub(super) beats: Vec<Beat>,
    loading: BTreeMap<LearnerId, Identity>,
    processes: Processes,
    /// The learners on the caller's threads that have not been lost or refused.
    threads: usize,
    started_elsewhere: bool,
    address: SocketAddr,
    last_loss: Option<String>,
    events: UnboundedReceiver<Event>,
    /// Its drop closes every socket.
    listening: JoinSet<()>,
}

impl Members {
    /// Also starts the shards, if the run has any, since they come to the same listener.
    pub(super) fn start(learners: Learners, settings: &str, has_large_frames: bool) -> Result<(Self, Option<Shards>)> {
        let has_shards = learners.has_shards();
        let Learners { listener, token, commands, threads, shards: shard_count, shard_commands } = learners;
        let (sender, events) = mpsc::unbounded_channel();
        let listener = listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener));
        let (address, listener) = (listener.and_then(|listener| Ok((listener.local_addr()?, listener))))
            .map_err(|cause| Error::Run(format!("cannot listen for learners: {cause}")))?;
        let started_elsewhere = commands.is_empty() && threads == 0;
        let exits = sender.clone();
        let report_exit = move |command, ending| drop(exits.send(Event::Exited(command, ending)));
        let processes = Processes::start(Role::Learner, commands, &token, report_exit)?;

        let supply = match (started_elsewhere, threads) {
            (true, _) => Supply::User,
            (false, 0) => Supply::Processes,
            (false, _) => Supply::Threads,
        };
        let (shards, shard_events) =
            has_shards.then(|| Shards::start(shard_count, supply, shard_commands, &token)).transpose()?.unzip();
        let for_shards = shard_events.map(|events| ShardTerms { events, is_public: !address.ip().is_loopback() });

        let terms = Terms { setup: encode(&ToLearner::Setup { settings: settings.into() }), has_large_frames };
        let mut listening = JoinSet::new();
        listening.spawn(connection::accept(Door::new(listener, token, Role::Aggregator), terms, sender, for_shards));
        let members = Self {
            ready: BTreeMap::new(),
            summary: None,
            beats: Vec::new(),
            loading: BTreeMap::new(),
            processes,
            threads,
            started_elsewhere,
            address,
            last_loss: None,
            events,
            listening,
        };
        Ok((members, shards))
    }

    /// How many local learners are at work, or can still be expected.
    fn local_learners(&self) -> usize {
        self.processes.running() + self.threads
    }

    /// Waits for the first learner and for all local ones, so that the first rounds are not slower than the rest.
    pub(super) async fn gather(&mut self) -> Result<Summary> {
        while self.ready.is_empty() {
            self.next().await?;
        }
        let gathering = async {
            while self.ready.len() < self.local_learners() {
                self.next().await?;
            }
            Ok::<_, Error>(())
        };
        timeout(GATHERING, gathering).await.unwrap_or(Ok(()))?;
        Ok(self.summary.clone().expect("a learner has joined"))
    }

    /// Waits for anything to happen, and returns it if it is a member's reply. Fails if no learner can be expected.
    pub(super) async fn next(&mut self) -> Result<Option<Reply>> {
        let deserted = self.ready.is_empty() && self.loading.is_empty();
        let event = if !deserted || self.started_elsewhere && self.summary.is_none() {
            self.events.recv().await
        } else if self.started_elsewhere || self.local_learners() > 0 {
            timeout(GRACE, self.events.recv()).await.ok().flatten()
        } else {
            None
        };
        let cause = || self.last_loss.as_ref().map_or(String::new(), |cause| format!("; the last one {cause}"));
        match event.ok_or_else(|| Error::Run(format!("no learner is left{}", cause())))? {
            Event::Loading(identity) => drop(self.loading.insert(identity.id, identity)),
            Event::Ready(id, readiness) => self.admit(id, *readiness),
            Event::Reply(reply) => return Ok(self.ready.contains_key(&reply.id).then_some(reply)),
            Event::Alive(id, load) => self.count_beat(id, load),
            // A latecomer that cannot load the data is no reason to stop those that could.
            Event::Failed(id, error @ Error::Input(_)) if self.summary.is_none() || self.ready.contains_key(&id) => {
                self.ready.remove(&id);
                return Err(error);
            }
            Event::Failed(id, error) => self.lose(id, &error.to_string()),
            Event::Lost(id, cause) => self.lose(id, &cause),
            Event::Exited(command, status) => {
                self.processes.forget(command);
                self.last_loss.get_or_insert(format!("ended with {status}, and never reached {}", self.address));
            }
        }
        Ok(None)
    }

    fn admit(&mut self, id: LearnerId, Readiness { summary, footprint, outbox }: Readiness) {
        let Some(identity) = self.loading.remove(&id) else { return };
        let first = self.summary.get_or_insert_with(|| summary.clone());
        let width = summary.width as usize;
        let reason = if summary.device != first.device {
            format!("the run computes on {:?}, and {:?} would round differently", first.device, summary.device)
        } else if (Summary { width: first.width, ..summary }) != *first {
            "the learner's data or initial model differs from the run's; give every learner the same files".into()
        } else {
            tracing::info!("the {} joined", identity.name);
            let (versions, unanswered, done) = Default::default();
            let last_beat = Instant::now();
            self.ready.insert(id, Member { identity, width, footprint, outbox, versions, unanswered, done, last_beat });
            return;
        };
        tracing::warn!("refused the {}: {reason}", identity.name);
        self.threads = self.threads.saturating_sub(1);
        self.last_loss = Some(format!("was refused because {reason}"));
        let _ = outbox.send(Parcel::of(ToLearner::Refused { reason }));
    }

    fn count_beat(&mut self, learner: LearnerId, load: Load) {
        let Some(member) = self.ready.get_mut(&learner) else { return };
        let at = Instant::now();
        let seconds = (at - member.last_beat).as_secs_f64();
        // Heartbeats that queued up while the aggregator was busy span no time.
        if seconds > 0.1 {
            member.last_beat = at;
            let [jobs_per_s, samples_per_s] = std::mem::take(&mut member.done).map(|count| count as f64 / seconds);
            self.beats.push(Beat { at, learner, host: member.identity.host.clone(), jobs_per_s, samples_per_s, load });
        }
    }

    /// Drops a learner that cannot do its work, and tells it why.
    pub(super) fn expel(&mut self, id: LearnerId, reason: &str) {
        if let Some(member) = self.ready.get(&id) {
            let _ = member.outbox.send(Parcel::of(ToLearner::Refused { reason: reason.into() }));
        }
        self.lose(id, reason);
    }

    fn lose(&mut self, id: LearnerId, cause: &str) {
        let member = self.ready.remove(&id).map(|member| member.identity);
        if let Some(Identity { name, slot, .. }) = member.or_else(|| self.loading.remove(&id)) {
            tracing::warn!("lost the {name}: {cause}");
            self.threads = self.threads.saturating_sub(1);
            self.last_loss = Some(format!("was lost because {cause}"));
            slot.inspect(|&slot| self.processes.lose(slot));
        }
    }

    /// Returns once no local learner is running. Unless `for_good`, the others wait for the run to be resumed.
    pub(super) async fn dismiss(mut self, for_good: bool) {
        self.processes.wind_down();
        let stop = Parcel::of(ToLearner::Stop);
        self.ready.retain(|_, member| for_good || member.identity.slot.is_some());
        self.ready.values().for_each(|member| drop(member.outbox.send(stop.clone())));
        let leaving = async {
            while !self.ready.is_empty()
                && let Some(event) = self.events.recv().await
            {
                if let Event::Lost(id, _) | Event::Failed(id, _) = event {
                    self.ready.remove(&id);
                }
            }
        };
        let _ = timeout(FAREWELL, leaving).await;
        self.listening.shutdown().await;
        self.processes.end(self.summary.is_some()).await;
    }
}

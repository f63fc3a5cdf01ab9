//! Which learners there are: starting local ones, admitting those that agree, and noticing when none is left.

use super::connection::{self, Event, LearnerId};
use fedclock_base::{Error, Result};
use fedclock_protocol::{Frame, Summary, ToAggregator, ToLearner, encode};
use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// How long a run that has no learner waits for one to connect.
const GRACE: Duration = Duration::from_secs(10);
/// How long learners have to leave at the end.
const FAREWELL: Duration = Duration::from_secs(3);

/// Where a run's learners come from.
pub struct Learners {
    listener: std::net::TcpListener,
    commands: Vec<Command>,
}

impl Learners {
    /// Learners connect to `listener`. Each of `commands` starts one that the run watches and ends; with no commands
    /// the run waits for learners started elsewhere.
    pub fn new(listener: std::net::TcpListener, commands: Vec<Command>) -> Self {
        Self { listener, commands }
    }
}

pub(super) struct Member {
    name: String,
    pub(super) width: usize,
    pub(super) outbox: UnboundedSender<Frame>,
    /// The live model versions that it has been sent.
    pub(super) versions: BTreeSet<u32>,
}

pub(super) struct Reply {
    pub(super) id: LearnerId,
    pub(super) message: ToAggregator,
    pub(super) at: Instant,
    pub(super) bytes: u64,
}

pub(super) struct Members {
    pub(super) ready: BTreeMap<LearnerId, Member>,
    /// What the first learner loaded, which every other must match.
    pub(super) summary: Option<Summary>,
    loading: BTreeSet<LearnerId>,
    /// The local processes that are running; `None` if learners are started elsewhere.
    processes: Option<usize>,
    last_loss: String,
    events: UnboundedReceiver<Event>,
    /// Held for its drop, which closes every socket.
    _listening: JoinSet<()>,
    watchers: JoinSet<()>,
    kill: CancellationToken,
}

impl Members {
    pub(super) fn start(Learners { listener, commands }: Learners, settings: &str) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let listener = listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener));
        let listener = listener.map_err(|cause| Error::Run(format!("cannot listen for learners: {cause}")))?;
        let (mut listening, mut watchers, kill) = (JoinSet::new(), JoinSet::new(), CancellationToken::new());
        listening.spawn(connection::accept(
            listener,
            encode(&ToLearner::Setup { settings: settings.into() }),
            sender.clone(),
        ));
        let processes = (!commands.is_empty()).then_some(commands.len());
        for command in commands {
            let mut command = tokio::process::Command::from(command);
            // Ctrl-C is for the aggregator alone, which ends the learners in its own time.
            #[cfg(unix)]
            command.process_group(0);
            let child = command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).spawn();
            let mut child = child.map_err(|cause| Error::Run(format!("cannot start a learner: {cause}")))?;
            let (sender, kill) = (sender.clone(), kill.clone());
            watchers.spawn(async move {
                match kill.run_until_cancelled(child.wait()).await {
                    Some(status) => {
                        drop(sender.send(Event::Exited(status.map_or_else(|e| e.to_string(), |s| s.to_string()))))
                    }
                    None => drop(child.kill().await),
                }
            });
        }
        let (ready, loading, last_loss) = Default::default();
        Ok(Self { ready, summary: None, loading, processes, last_loss, events, _listening: listening, watchers, kill })
    }

    /// Waits for the first learner and for all local ones, so that the first rounds are not slower than the rest.
    pub(super) async fn gather(&mut self) -> Result<Summary> {
        while self.ready.is_empty() {
            self.next().await?;
        }
        while self.ready.len() < self.processes.unwrap_or(0) {
            match timeout(GRACE, self.next()).await {
                Ok(reply) => drop(reply?),
                Err(_) if self.loading.is_empty() => break,
                Err(_) => {}
            }
        }
        Ok(self.summary.clone().expect("a learner has joined"))
    }

    /// Waits for anything to happen, and returns it if it is a member's reply. Fails if no learner can be expected.
    pub(super) async fn next(&mut self) -> Result<Option<Reply>> {
        let deserted = self.ready.is_empty() && self.loading.is_empty();
        let event = match (deserted, self.processes) {
            (true, Some(0)) => None,
            (true, _) if self.processes.is_some() || self.summary.is_some() => {
                timeout(GRACE, self.events.recv()).await.ok().flatten()
            }
            _ => self.events.recv().await,
        };
        match event.ok_or_else(|| Error::Run(format!("no learner is left{}", self.last_loss)))? {
            Event::Loading(id) => drop(self.loading.insert(id)),
            Event::Ready { id, name, summary, outbox } => {
                self.loading.remove(&id);
                self.admit(
                    id,
                    Member { name, width: summary.width as usize, outbox, versions: BTreeSet::new() },
                    summary,
                );
            }
            Event::Reply { id, message, at, bytes } => {
                return Ok(self.ready.contains_key(&id).then_some(Reply { id, message, at, bytes }));
            }
            Event::Left { error: error @ Error::Input(_), .. } if self.summary.is_none() => return Err(error),
            Event::Left { id, name, error } => {
                if self.loading.remove(&id) | self.ready.remove(&id).is_some() {
                    self.note_loss(&name, &error.to_string());
                }
            }
            Event::Exited(status) => {
                self.processes = self.processes.map(|running| running - 1);
                self.last_loss = format!("; the last one ended with {status}");
            }
        }
        Ok(None)
    }

    fn admit(&mut self, id: LearnerId, member: Member, summary: Summary) {
        let first = self.summary.get_or_insert_with(|| summary.clone());
        let reason = if summary.device != first.device {
            format!("the run computes on {}, and {} would round differently", first.device, summary.device)
        } else if (Summary { width: first.width, ..summary }) != *first {
            "the learner's data or initial model differs from the run's; give every learner the same files".into()
        } else {
            tracing::info!("the {} joined", member.name);
            return drop(self.ready.insert(id, member));
        };
        tracing::warn!("refused the {}: {reason}", member.name);
        let _ = member.outbox.send(encode(&ToLearner::Refused { reason }));
    }

    /// Drops a learner whose reply does not fit its request.
    pub(super) fn expel(&mut self, id: LearnerId) {
        if let Some(member) = self.ready.remove(&id) {
            self.note_loss(&member.name, "its reply did not fit the request");
        }
    }

    fn note_loss(&mut self, name: &str, cause: &str) {
        tracing::warn!("lost the {name}: {cause}");
        self.last_loss = format!("; the last one was lost because {cause}");
    }

    /// Tells the learners that the run is over, and returns once no local one is running.
    pub(super) async fn dismiss(mut self) {
        let stop = encode(&ToLearner::Stop);
        self.ready.values().for_each(|member| drop(member.outbox.send(stop.clone())));
        let leaving = async {
            // Local learners get to exit by themselves, unless the run never began.
            while (!self.ready.is_empty() || self.summary.is_some() && self.processes > Some(0))
                && let Some(event) = self.events.recv().await
            {
                match event {
                    Event::Left { id, .. } => drop(self.ready.remove(&id)),
                    Event::Exited(_) => self.processes = self.processes.map(|running| running - 1),
                    _ => {}
                }
            }
        };
        let _ = timeout(FAREWELL, leaving).await;
        self.kill.cancel();
        self.watchers.join_all().await;
    }
}

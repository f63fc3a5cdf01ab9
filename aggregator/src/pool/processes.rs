//! The learners that a run starts itself. Each has a slot, in which it is started again if it is lost.

use super::connection::Event;
use fedclock_base::{Error, Result};
use fedclock_protocol::{SLOT_VARIABLE, TOKEN_VARIABLE, Token};
use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// How often the learner of one slot is started again.
const RESTARTS: u32 = 3;
/// How long a learner whose connection has gone has to exit by itself.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// The exit code of a learner that was refused or met bad input, as its successor would.
const HOPELESS: i32 = 2;

pub(super) struct Processes {
    /// The slots that still have a process, each with the way to report that its learner is lost.
    slots: BTreeMap<usize, UnboundedSender<()>>,
    watchers: JoinSet<()>,
    over: CancellationToken,
}

impl Processes {
    pub(super) fn start(
        commands: Vec<std::process::Command>,
        token: &Token,
        events: &UnboundedSender<Event>,
    ) -> Result<Self> {
        let mut processes = Self { slots: BTreeMap::new(), watchers: JoinSet::new(), over: CancellationToken::new() };
        for (slot, mut command) in commands.into_iter().map(Command::from).enumerate() {
            // Ctrl-C is for the aggregator alone, which ends the learners in its own time.
            #[cfg(unix)]
            command.process_group(0);
            command.env(TOKEN_VARIABLE, token.reveal()).env(SLOT_VARIABLE, slot.to_string());
            let child = command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).spawn();
            let child = child.map_err(|cause| Error::Run(format!("cannot start a learner: {cause}")))?;
            let (sender, losses) = mpsc::unbounded_channel();
            let (events, over) = (events.clone(), processes.over.clone());
            processes.slots.insert(slot, sender);
            processes.watchers.spawn(async move {
                let _ = events.send(Event::Exited(slot, watch(command, child, losses, over).await));
            });
        }
        Ok(processes)
    }

    pub(super) fn running(&self) -> usize {
        self.slots.len()
    }

    /// The connection of this slot's learner has gone. If the process is still there, it is stuck.
    pub(super) fn lose(&self, slot: usize) {
        let _ = self.slots.get(&slot).map(|losses| losses.send(()));
    }

    pub(super) fn forget(&mut self, slot: usize) {
        self.slots.remove(&slot);
    }

    /// Restarts nobody from now on.
    pub(super) fn wind_down(&self) {
        self.over.cancel();
    }

    /// Returns once no process is left. Unless `gently`, none gets the time to exit by itself.
    pub(super) async fn end(mut self, gently: bool) {
        self.wind_down();
        self.slots.keys().filter(|_| gently).for_each(|&slot| self.lose(slot));
        self.slots.clear();
        self.watchers.join_all().await;
    }
}

/// Keeps a learner running, and returns how the last one ended. Closing `losses` kills it.
async fn watch(
    mut command: Command,
    mut child: Child,
    mut losses: UnboundedReceiver<()>,
    over: CancellationToken,
) -> String {
    let mut restarts = 0;
    loop {
        let status = tokio::select! {
            status = child.wait() => status,
            loss = losses.recv() => {
                if loss.is_none() || timeout(EXIT_WAIT, child.wait()).await.is_err() {
                    let _ = child.start_kill();
                }
                child.wait().await
            }
        };
        let hopeless = status.as_ref().is_ok_and(|status| status.code() == Some(HOPELESS));
        let ending = status.map_or_else(|cause| cause.to_string(), |status| status.to_string());
        // The pause also lets the news of the old connection come in, which must not count against the new process.
        let pause = tokio::time::sleep(Duration::from_millis(200));
        if hopeless || restarts == RESTARTS || over.run_until_cancelled(pause).await.is_none() {
            return ending;
        }
        while losses.try_recv().is_ok() {}
        restarts += 1;
        tracing::warn!("a learner ended with {ending}; starting it again ({restarts} of {RESTARTS} times)");
        match command.spawn() {
            Ok(successor) => child = successor,
            Err(cause) => return format!("{ending}, and cannot be started again: {cause}"),
        }
    }
}

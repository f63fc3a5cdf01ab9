//! The learners or the shards that a run starts itself. One that is lost is started again.

use fedclock_base::{Error, Result};
use fedclock_protocol::{Role, SLOT_VARIABLE, TOKEN_VARIABLE, Token};
use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// How often the process of one command is started again.
const RESTARTS: usize = 3;
/// How long a process whose connection has gone has to exit by itself.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// The exit code of a process that was refused or met bad input, as its successor would.
const HOPELESS: i32 = 2;

/// Each process has a slot of its own, so that late news of one is not held against its successor. The slots of one
/// command are consecutive.
const SLOTS: usize = 1 + RESTARTS;

pub(super) struct Processes {
    /// The commands that still have a process, each with the way to report the slot of a lost one.
    running: BTreeMap<usize, UnboundedSender<usize>>,
    watchers: JoinSet<()>,
    over: CancellationToken,
}

impl Processes {
    /// `report_exit` hears when the last process of a command has ended: the command's position, and how.
    pub(super) fn start(
        role: Role,
        commands: Vec<std::process::Command>,
        token: &Token,
        report_exit: impl Fn(usize, String) + Clone + Send + 'static,
    ) -> Result<Self> {
        let mut processes = Self { running: BTreeMap::new(), watchers: JoinSet::new(), over: CancellationToken::new() };
        for (index, mut command) in commands.into_iter().map(Command::from).enumerate() {
            // Ctrl-C is for the aggregator alone, which ends the others in its own time.
            #[cfg(unix)]
            command.process_group(0);
            command.env(TOKEN_VARIABLE, token.reveal()).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
            let child = spawn(&mut command, index * SLOTS);
            let child = child.map_err(|cause| Error::Run(format!("cannot start a {role}: {cause}")))?;
            let (sender, losses) = mpsc::unbounded_channel();
            let report_exit = report_exit.clone();
            let over = processes.over.clone();
            processes.running.insert(index, sender);
            processes.watchers.spawn(async move {
                let ending = watch(role, command, child, index * SLOTS, losses, over).await;
                report_exit(index, ending);
            });
        }
        Ok(processes)
    }

    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    /// The connection of this slot's process has gone. If that is still there, it is stuck.
    pub(super) fn lose(&self, slot: usize) {
        let _ = self.running.get(&(slot / SLOTS)).map(|losses| losses.send(slot));
    }

    pub(super) fn forget(&mut self, command: usize) {
        self.running.remove(&command);
    }

    /// Restarts nobody from now on.
    pub(super) fn wind_down(&self) {
        self.over.cancel();
    }

    /// Returns once no process is left. Unless `gently`, none gets the time to exit by itself.
    pub(super) async fn end(mut self, gently: bool) {
        self.wind_down();
        let slots = self.running.keys().flat_map(|command| command * SLOTS..(command + 1) * SLOTS);
        slots.filter(|_| gently).for_each(|slot| self.lose(slot));
        self.running.clear();
        self.watchers.join_all().await;
    }
}

fn spawn(command: &mut Command, slot: usize) -> std::io::Result<Child> {
    command.env(SLOT_VARIABLE, slot.to_string()).spawn()
}

/// Keeps a process running, and returns how the last one ended. Closing `losses` kills it.
async fn watch(
    role: Role,
    mut command: Command,
    mut child: Child,
    mut slot: usize,
    mut losses: UnboundedReceiver<usize>,
    over: CancellationToken,
) -> String {
    loop {
        let status = tokio::select! {
            status = child.wait() => status,
            loss = losses.recv() => {
                if loss.is_some_and(|lost| lost != slot) {
                    continue;
                } else if loss.is_none() || timeout(EXIT_WAIT, child.wait()).await.is_err() {
                    let _ = child.start_kill();
                }
                child.wait().await
            }
        };
        let hopeless = status.as_ref().is_ok_and(|status| status.code() == Some(HOPELESS));
        let ending = status.map_or_else(|cause| cause.to_string(), |status| status.to_string());
        // A scheduler that ends a job signals the learners and the aggregator within moments.
        let pause = tokio::time::sleep(Duration::from_millis(200));
        if hopeless || slot % SLOTS == RESTARTS || over.run_until_cancelled(pause).await.is_none() {
            return ending;
        }
        slot += 1;
        tracing::warn!("a {role} ended with {ending}; starting it again ({} of {RESTARTS} times)", slot % SLOTS);
        match spawn(&mut command, slot) {
            Ok(successor) => child = successor,
            Err(cause) => return format!("{ending}, and cannot be started again: {cause}"),
        }
    }
}

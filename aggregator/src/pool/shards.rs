//! Which shards there are, which slice each one owns, and noticing when one is lost.

use super::members::{FAREWELL, GRACE};
use super::processes::Processes;
use super::shard_connection::{Answer, Shard, ShardEvent};
use crate::shard::{Duties, FromShard, ToShard};
use fedclock_base::{Error, Result, Room};
use fedclock_protocol::{Role, Route, Token, nonce, slice_of};
use std::collections::VecDeque;
use std::ops::Range;
use std::process::Command;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;

/// Where a shard that is missing can still come from.
#[derive(PartialEq)]
pub(super) enum Supply {
    /// The run starts them, and starts one again if it is lost.
    Processes,
    /// The caller runs them on threads, and no others will come.
    Threads,
    /// The user starts them.
    User,
    /// One has gone that nobody will replace.
    Exhausted,
}

enum Standing {
    /// The shards hold nothing that the run needs.
    Unassigned,
    Assigned(Route),
    /// A shard has been lost with its slice, as this error says.
    Broken(Error),
}

pub(super) struct Shards {
    count: usize,
    /// In the order that they came. The first `count` own the slices, and any others stand by.
    joined: Vec<Shard>,
    standing: Standing,
    /// The length of the flat model.
    len: usize,
    /// The requests whose answers nobody has taken yet.
    unanswered: VecDeque<Answer>,
    processes: Processes,
    supply: Supply,
    last_loss: Option<String>,
    events: UnboundedReceiver<ShardEvent>,
}

impl Shards {
    /// Also returns the channel on which their connections report.
    pub(super) fn start(
        count: usize,
        supply: Supply,
        commands: Vec<Command>,
        token: &Token,
    ) -> Result<(Self, UnboundedSender<ShardEvent>)> {
        let (sender, events) = mpsc::unbounded_channel();
        let exits = sender.clone();
        let report_exit = move |command, ending| drop(exits.send(ShardEvent::Exited { command, ending }));
        let shards = Self {
            count,
            joined: Vec::new(),
            standing: Standing::Unassigned,
            len: 0,
            unanswered: VecDeque::new(),
            processes: Processes::start(Role::Shard, commands, token, report_exit)?,
            supply,
            last_loss: None,
            events,
        };
        Ok((shards, sender))
    }

    fn owners(&self) -> impl Iterator<Item = &Shard> {
        self.joined.iter().take(self.count)
    }

    pub(super) fn rooms(&self) -> Vec<Room> {
        self.owners().map(|shard| shard.room.clone()).collect()
    }

    /// The part of the flat model that each shard owns.
    pub(super) fn slices(&self) -> Vec<Range<usize>> {
        (0..self.count).map(|shard| slice_of(self.len, shard, self.count)).collect()
    }

    pub(super) fn route(&self) -> Result<Route> {
        match &self.standing {
            Standing::Assigned(route) => Ok(route.clone()),
            Standing::Broken(error) => Err(error.clone()),
            Standing::Unassigned => Err(Error::Run("the shards do not have the model".into())),
        }
    }

    pub(super) fn has_lost_a_slice(&self) -> bool {
        matches!(self.standing, Standing::Broken(_))
    }

    /// Waits until there is a shard for each slice. Whatever they held counts for nothing afterwards.
    pub(super) async fn gather(&mut self) -> Result<()> {
        self.standing = Standing::Unassigned;
        self.unanswered.clear();
        while self.joined.len() < self.count {
            let event = match self.supply {
                Supply::Exhausted => None,
                Supply::User if self.last_loss.is_none() => self.events.recv().await,
                _ => timeout(GRACE, self.events.recv()).await.ok().flatten(),
            };
            let Some(event) = event else {
                let cause = self.last_loss.as_ref().map_or(String::new(), |cause| format!("; the last to go {cause}"));
                let (count, left) = (self.count, self.joined.len());
                return Err(Error::Run(format!("the run needs {count} shards and has only {left}{cause}")));
            };
            self.handle(event);
        }
        Ok(())
    }

    /// Gives each shard its slice of a flat model of `len` values. It must come straight after [`Self::gather`].
    pub(super) async fn assign(&mut self, len: usize, duties: Duties) -> Result<()> {
        let epoch = u64::from_le_bytes(*nonce()?.first_chunk().expect("a nonce has 32 bytes"));
        let addresses = self.owners().map(|shard| shard.address).collect();
        self.standing = Standing::Assigned(Route { epoch, addresses });
        self.len = len;
        let slices = self.slices();
        self.tell_all(|shard| ToShard::Assign { epoch, range: slices[shard].clone(), duties: duties.clone().into() });
        self.all_answers().await
    }

    /// Sends each shard the request for its number. [`Self::all_answers`] has the replies.
    pub(super) fn tell_all(&mut self, request: impl Fn(usize) -> ToShard) {
        if matches!(self.standing, Standing::Assigned(_)) {
            let answers: Vec<Answer> = self.owners().enumerate().map(|(at, shard)| shard.ask(request(at))).collect();
            self.unanswered.extend(answers);
        }
    }

    /// Waits for the next reply to [`Self::tell_all`], if one is due. Nothing is lost if the future is dropped.
    pub(super) async fn next_answer(&mut self) -> Result<Option<FromShard>> {
        loop {
            self.route()?;
            let Some(answer) = self.unanswered.front_mut() else { return Ok(None) };
            tokio::select! {
                biased;
                Some(event) = self.events.recv() => self.handle(event),
                reply = answer => {
                    self.unanswered.pop_front();
                    let Ok(reply) = reply else { return Err(self.loss().await) };
                    return Ok(Some(reply));
                }
            }
        }
    }

    /// Waits until every request has been answered.
    pub(super) async fn all_answers(&mut self) -> Result<()> {
        while self.next_answer().await?.is_some() {}
        Ok(())
    }

    /// Puts one request to the owner of one slice, and waits for its reply.
    pub(super) async fn ask(&mut self, shard: usize, request: ToShard) -> Result<FromShard> {
        self.all_answers().await?;
        self.unanswered.push_back(self.joined[shard].ask(request));
        Ok(self.next_answer().await?.expect("a request has been made"))
    }

    /// Waits until a shard is lost with its slice, and says so. Nothing is lost if the future is dropped.
    pub(super) async fn loss(&mut self) -> Error {
        loop {
            if let Standing::Broken(error) = &self.standing {
                return error.clone();
            }
            match self.events.recv().await {
                Some(event) => self.handle(event),
                None => return Error::Run("the aggregator has stopped listening".into()),
            }
        }
    }

    fn handle(&mut self, event: ShardEvent) {
        match event {
            ShardEvent::Joined(shard) => {
                tracing::info!("the {} listens on {}", shard.name, shard.address.0);
                if self.joined.len() >= self.count {
                    tracing::warn!("the run has its {} shards, so the {} stands by", self.count, shard.name);
                }
                self.joined.push(shard);
            }
            ShardEvent::Lost { id, name, cause } => self.lose(id, &name, &cause),
            ShardEvent::Exited { command, ending } => {
                self.processes.forget(command);
                self.supply = Supply::Exhausted;
                self.last_loss = Some(format!("ended with {ending}, and is not started again"));
            }
        }
    }

    fn lose(&mut self, id: u64, name: &str, cause: &str) {
        let loss = format!("lost the {name}: {cause}");
        tracing::warn!("{loss}");
        let Some(position) = self.joined.iter().position(|shard| shard.id == id) else { return };
        let Shard { slot, .. } = self.joined.remove(position);
        if position < self.count && matches!(self.standing, Standing::Assigned(_)) {
            self.standing = Standing::Broken(Error::Run(loss));
        }
        if self.supply == Supply::Threads {
            self.supply = Supply::Exhausted;
        }
        self.last_loss = Some(format!("was lost because {cause}"));
        slot.inspect(|&slot| self.processes.lose(slot));
    }

    /// Returns once no local shard is running. Unless `for_good`, the others wait for the run to be resumed.
    pub(super) async fn dismiss(mut self, for_good: bool) {
        self.processes.wind_down();
        self.joined.retain(|shard| for_good || self.supply != Supply::User || shard.slot.is_some());
        // A shard answers this by hanging up.
        let farewells: Vec<Answer> = self.joined.iter().map(|shard| shard.ask(ToShard::Stop)).collect();
        let leaving = async {
            for farewell in farewells {
                let _ = farewell.await;
            }
        };
        let _ = timeout(FAREWELL, leaving).await;
        self.processes.end(!self.joined.is_empty()).await;
    }
}

//! The Python workers of one learner, as one machine. Each is a process with one thread.

use super::messages::Request;
use crate::threads::lock;
use fedclock_base::{Error, Result};
use fedclock_protocol::{Packed, ToLearner};
use fedclock_python::{Hook, PythonConfig, Role, Worker};
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(super) struct Crew {
    /// Each with the model versions that it has been sent.
    workers: Vec<(Worker, BTreeSet<u32>)>,
    versions: BTreeMap<u32, Arc<Packed<f32>>>,
}

/// One worker, on its own thread.
pub(super) struct Hand<'a> {
    worker: &'a mut Worker,
    known: &'a mut BTreeSet<u32>,
    versions: &'a BTreeMap<u32, Arc<Packed<f32>>>,
}

impl Hand<'_> {
    /// Sends the model versions that the request needs and the worker lacks, then the request.
    pub(super) fn call<R: DeserializeOwned>(&mut self, request: &Request) -> Result<R> {
        let needed = match request {
            Request::Train { jobs } => jobs.iter().map(|job| job.version).collect(),
            Request::Score { version, .. } | Request::ScoreOwn { version, .. } | Request::Probe { version, .. } => {
                vec![*version]
            }
            _ => Vec::new(),
        };
        for version in needed.into_iter().filter(|&version| self.known.insert(version)) {
            let (oldest, weights) = (*self.versions.keys().next().unwrap_or(&0), self.versions[&version].clone());
            self.worker.call::<IgnoredAny>(&ToLearner::Model { version, oldest, weights })?;
        }
        self.worker.call(request)
    }
}

impl Crew {
    pub(super) fn start(python: &PythonConfig, count: usize) -> Result<Self> {
        let workers = (0..count).map(|_| Ok((Worker::start(python, Role::Learner)?, BTreeSet::new())));
        Ok(Self { workers: workers.collect::<Result<_>>()?, versions: BTreeMap::new() })
    }

    pub(super) fn len(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn store(&mut self, version: u32, oldest: u32, weights: Arc<Packed<f32>>) {
        self.versions.retain(|&kept, _| kept >= oldest);
        self.versions.insert(version, weights);
        for (_, known) in &mut self.workers {
            known.retain(|&kept| kept >= oldest && kept != version);
        }
    }

    pub(super) fn ask_one<R: DeserializeOwned>(&mut self, request: &Request) -> Result<R> {
        self.workers[0].0.call(request)
    }

    /// Has every worker call `hook`, which must give them all the same.
    pub(super) fn ask_all<R: DeserializeOwned + PartialEq + Send>(
        &mut self,
        hook: &Hook,
        request: &Request,
    ) -> Result<R> {
        let mut replies: Vec<R> = self.on_each(|mut hand| hand.call(request))?;
        replies.dedup();
        match <[R; 1]>::try_from(replies) {
            Ok([reply]) => Ok(reply),
            Err(_) => Err(Error::Input(format!(
                "{hook} gave one Python process something else than another; draw only from the global generators \
                 of torch, numpy and random, which are seeded, or seed your own"
            ))),
        }
    }

    /// Calls `work` on every item, and returns the results in order. Workers take the next item as they come free.
    pub(super) fn share<T: Sync, R: Send>(
        &mut self,
        items: &[T],
        work: impl Fn(&mut Hand, &T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (next, failed, results) = (AtomicUsize::new(0), AtomicBool::new(false), Mutex::new(BTreeMap::new()));
        self.on_each(|mut hand| {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for place in places.take_while(|&place| place < items.len() && !failed.load(Relaxed)) {
                let result = work(&mut hand, &items[place]).inspect_err(|_| failed.store(true, Relaxed))?;
                lock(&results).insert(place, result);
            }
            Ok(())
        })?;
        Ok(results.into_inner().expect("another thread panicked").into_values().collect())
    }

    fn on_each<R: Send>(&mut self, work: impl Fn(Hand) -> Result<R> + Sync) -> Result<Vec<R>> {
        let (versions, work) = (&self.versions, &work);
        std::thread::scope(|scope| {
            let hands = self.workers.iter_mut().map(|(worker, known)| Hand { worker, known, versions });
            let threads: Vec<_> = hands.map(|hand| scope.spawn(move || work(hand))).collect();
            threads.into_iter().map(|thread| thread.join().expect("another thread panicked")).collect()
        })
    }
}

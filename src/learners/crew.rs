//! The learners and the shards of one run, ready to start.

use crate::launch::Launch;
use crate::runtime::block_on;
use fedclock_aggregator::{Conclusion, Learners, ShardOptions, serve_shard};
use fedclock_base::Result;
use fedclock_learner::LearnerOptions;
use fedclock_protocol::Token;
use std::net::{SocketAddr, TcpListener};

pub(crate) struct Crew {
    learners: Learners,
    /// The learners that run in this process. The aggregator starts the others, or waits for them.
    threads: Vec<(Launch, Token)>,
    /// The shards that run in this process, each with the aggregator's address.
    shard_threads: Vec<(SocketAddr, Token)>,
}

impl Crew {
    /// Learners in other processes.
    pub(super) fn outside(learners: Learners) -> Self {
        Self { learners, threads: Vec::new(), shard_threads: Vec::new() }
    }

    /// `shards` is how many keep the model beside the aggregator, which listens at `address`.
    pub(super) fn on_threads(
        (listener, address): (TcpListener, SocketAddr),
        token: Token,
        launches: Vec<Launch>,
        shards: usize,
    ) -> Self {
        Self {
            learners: Learners::on_threads(listener, token.clone(), launches.len()).with_shards(shards, Vec::new()),
            threads: launches.into_iter().map(|launch| (launch, token.clone())).collect(),
            shard_threads: vec![(address, token); shards],
        }
    }

    /// Runs `aggregator` to its end, with these learners at work for it.
    pub(crate) fn work_for(self, aggregator: impl AsyncFnOnce(Learners) -> Result<Conclusion>) -> Result<Conclusion> {
        let Self { learners, threads, shard_threads } = self;
        // Each learner has a thread and a runtime of its own, so its heartbeats go on while the aggregator is busy. It
        // ends when the aggregator closes its connection, and the scope waits for that.
        std::thread::scope(|scope| {
            for (launch, token) in &threads {
                scope.spawn(|| serve(launch, token));
            }
            for (address, token) in &shard_threads {
                scope.spawn(|| serve_as_shard(*address, token));
            }
            block_on(aggregator(learners))
        })
    }
}

fn serve(launch: &Launch, token: &Token) {
    let mut options = LearnerOptions::default();
    options.threads = launch.threads;
    options.gpu = launch.gpu;
    // A learner sends its error to the aggregator, whose result is the one that counts.
    if let Err(error) = block_on(fedclock_learner::serve(&launch.address.to_string(), token, options)) {
        tracing::debug!("a learner's thread ended: {error}");
    }
}

fn serve_as_shard(address: SocketAddr, token: &Token) {
    if let Err(error) = block_on(serve_shard(&address.to_string(), token, &ShardOptions::default())) {
        tracing::debug!("a shard's thread ended: {error}");
    }
}

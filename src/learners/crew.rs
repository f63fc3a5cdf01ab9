//! The learners of one run, ready to start.

use crate::launch::Launch;
use crate::runtime::block_on;
use fedclock_aggregator::{Conclusion, Learners};
use fedclock_base::{Error, Result};
use fedclock_learner::LearnerOptions;
use fedclock_protocol::Token;
use std::net::TcpListener;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// How long a run has to end by itself once all its threads of learners have failed. It often knows the better reason.
const LAST_WORD: Duration = Duration::from_secs(3);

pub(crate) struct Crew {
    learners: Learners,
    /// The learners that run in this process. The aggregator starts the others, or waits for them.
    threads: Vec<(Launch, Token)>,
}

impl Crew {
    /// Learners in other processes.
    pub(super) fn outside(learners: Learners) -> Self {
        Self { learners, threads: Vec::new() }
    }

    pub(super) fn on_threads(listener: TcpListener, token: Token, launches: Vec<Launch>) -> Self {
        let threads = launches.into_iter().map(|launch| (launch, token.clone())).collect();
        Self { learners: Learners::new(listener, token, Vec::new()), threads }
    }

    /// Runs `aggregator` to its end, with these learners at work for it.
    pub(crate) fn work_for(
        self,
        cancel: &CancellationToken,
        aggregator: impl AsyncFnOnce(Learners, &CancellationToken) -> Result<Conclusion>,
    ) -> Result<Conclusion> {
        let Self { learners, threads } = self;
        if threads.is_empty() {
            return block_on(aggregator(learners, cancel));
        }
        // Each learner has a thread and a runtime of its own, so its heartbeats go on while the aggregator is busy. It
        // ends when the aggregator closes its connection, and the scope waits for that.
        std::thread::scope(|scope| {
            let (sender, failures) = mpsc::unbounded_channel();
            for (launch, token) in &threads {
                let sender = sender.clone();
                scope.spawn(move || {
                    if let Err(error) = serve(launch, token) {
                        // Nobody listens once the run has ended.
                        let _ = sender.send(error);
                    }
                });
            }
            let give_up = cancel.child_token();
            block_on(async {
                let mut run = std::pin::pin!(aggregator(learners, &give_up));
                // The aggregator would wait for another learner to connect, and none will.
                let error = tokio::select! {
                    conclusion = &mut run => return conclusion,
                    error = all_have_failed(failures, threads.len()) => error,
                };
                give_up.cancel();
                // This lets it write a checkpoint. Its own account is only that it was interrupted.
                let _ = run.await;
                Err(error)
            })
        })
    }
}

fn serve(launch: &Launch, token: &Token) -> Result<()> {
    let mut options = LearnerOptions::default();
    options.threads = launch.threads;
    options.gpu = launch.gpu;
    block_on(fedclock_learner::serve(&launch.address.to_string(), token, options))
}

/// Returns the first failure, a little after all `count` learners have failed. Otherwise it never returns.
async fn all_have_failed(mut failures: mpsc::UnboundedReceiver<Error>, count: usize) -> Error {
    let mut errors = Vec::new();
    while errors.len() < count {
        match failures.recv().await {
            Some(error) => errors.push(error),
            None => std::future::pending().await,
        }
    }
    tokio::time::sleep(LAST_WORD).await;
    errors.swap_remove(0)
}

use fedclock_base::{Invalid, Unused, VirtualTime, check};
use fedclock_protocol::MAX_CLIENTS;
use serde::{Deserialize, Serialize};

/// The `[round]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoundConfig {
    mode: Mode,
    pub(super) participants: usize,
    overcommit: f64,
    launch: Launching,
    concurrency: Option<usize>,
    staleness: Option<u32>,
    pub(super) late: Late,
    pub(super) stale_exponent: f64,
    pub(super) divide_by: DivideBy,
    deadline_s: Option<f64>,
    pub(super) resample_every: u32,
    pub(super) fixed_clients: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Rounds,
    Async,
}

/// How many clients a round launches while earlier work is still in flight.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Launching {
    /// A whole cohort.
    Full,
    /// As many as bring those in flight to a whole cohort.
    TopUp,
}

/// What happens to work that is still running at the staleness bound.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Late {
    Prune,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DivideBy {
    Weights,
    Discounted,
}

/// What decides how many clients a round launches, and how many it waits for.
#[derive(Clone, Copy)]
pub(crate) enum RoundSize {
    Configured,
    /// The policy draws any number, and waits for them all.
    Drawn,
    /// The policy waits for all that it launches, until a deadline of its own.
    Timed,
    /// The policy may decide both, and may give the round a deadline.
    Planned,
}

impl Default for RoundConfig {
    fn default() -> Self {
        Self {
            mode: Mode::Rounds,
            participants: 10,
            overcommit: 1.3,
            launch: Launching::Full,
            concurrency: None,
            staleness: None,
            late: Late::Prune,
            stale_exponent: 0.5,
            divide_by: DivideBy::Weights,
            deadline_s: None,
            resample_every: 1,
            fixed_clients: false,
        }
    }
}

impl RoundConfig {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check::between("round.participants", self.participants, 1, MAX_CLIENTS)?;
        check::between("round.overcommit", self.overcommit, 1.0, 1000.0)?;
        check::between("round.staleness", self.staleness(), 0, 1000)?;
        check::between("round.concurrency", self.concurrency(), 1, 2 * MAX_CLIENTS)?;
        check::between("round.stale_exponent", self.stale_exponent, 0.0, 10.0)?;
        check::between("round.deadline_s", self.deadline_s.unwrap_or(1.0), 1e-6, VirtualTime::LIMIT_S)?;
        check::between("round.resample_every", self.resample_every, 1, 1_000_000_000)
    }

    pub(crate) fn unused(&self, size: RoundSize) -> Unused {
        let mut unused = Unused::default();
        if self.is_async() {
            let of_rounds = [
                "round.overcommit",
                "round.launch",
                "round.late",
                "round.deadline_s",
                "round.resample_every",
                "round.fixed_clients",
            ];
            unused.add(&of_rounds, "round.mode is \"async\"");
        } else {
            unused.add(&["round.concurrency"], "round.mode is \"rounds\"");
        }
        let of_stale_updates = ["round.stale_exponent", "round.divide_by", "server.catch_up"];
        let why_all_are_awaited = match size {
            RoundSize::Configured if !self.is_async() && self.cohort_size() == self.participants => {
                Some("a round launches no more clients than round.participants, and so waits for them all")
            }
            RoundSize::Drawn => Some("a round of this policy waits for all its clients"),
            _ => None,
        };
        if let Some(reason) = why_all_are_awaited {
            if self.deadline_s.is_none() {
                unused.add(&["round.staleness", "round.launch", "round.late"], reason);
                unused.add(&of_stale_updates, reason);
            } else if self.staleness() == 0 {
                unused.add(&["round.late"], reason);
            }
        }
        if self.staleness() == 0 && matches!(size, RoundSize::Timed) {
            unused.add(&["round.late"], "a round of this policy waits for all its clients until its deadline");
        }
        if self.staleness() == 0 {
            unused.add(&of_stale_updates, "round.staleness is 0");
            unused.add(&["round.launch"], "round.staleness is 0");
        }
        if self.stale_exponent == 0.0 {
            unused.add(&["round.divide_by"], "round.stale_exponent is 0");
        }
        if self.fixed_clients {
            unused.add(&["round.resample_every", "round.launch"], "round.fixed_clients is true");
        } else if self.resample_every > 1 {
            unused.add(&["round.launch"], "round.resample_every keeps a whole cohort for several rounds");
        }
        unused
    }

    /// Writes out the defaults that depend on other settings.
    pub fn fill_defaults(&mut self) {
        self.staleness = Some(self.staleness());
        self.concurrency = self.concurrency.or(self.is_async().then_some(self.concurrency()));
    }

    pub(crate) fn is_async(&self) -> bool {
        self.mode == Mode::Async
    }

    /// Whether one cohort serves for several rounds.
    pub(crate) fn keeps_its_cohort(&self) -> bool {
        self.fixed_clients || self.resample_every > 1
    }

    /// A cohort that is kept for several rounds is always a whole one.
    pub(crate) fn tops_up(&self) -> bool {
        self.launch == Launching::TopUp && !self.is_async() && !self.keeps_its_cohort()
    }

    /// The same settings for a policy that decides by itself how many it launches.
    pub(crate) fn without_top_up(&self) -> Self {
        Self { launch: Launching::Full, ..self.clone() }
    }

    pub(crate) fn participants(&self) -> usize {
        self.participants
    }

    /// Whether each round picks its own clients, and only their updates count in it.
    pub(crate) fn is_fresh_each_round(&self) -> bool {
        self.staleness() == 0 && !self.keeps_its_cohort() && !self.is_async()
    }

    /// What an update of this staleness is multiplied by.
    pub(crate) fn discount(&self, staleness: u32) -> f64 {
        libm::pow((1 + staleness).into(), -self.stale_exponent)
    }

    pub(crate) fn staleness(&self) -> u32 {
        self.staleness.unwrap_or(if self.is_async() { 5 } else { 0 })
    }

    pub(super) fn concurrency(&self) -> usize {
        self.concurrency.unwrap_or(2 * self.participants)
    }

    /// The longest that a round may take.
    pub(super) fn deadline(&self) -> VirtualTime {
        self.deadline_s.map_or(VirtualTime::NEVER, VirtualTime::from_seconds)
    }

    /// How many clients a round launches when so many are still `in_flight`.
    pub(super) fn launches(&self, in_flight: usize) -> usize {
        if self.tops_up() { self.cohort_size().saturating_sub(in_flight) } else { self.cohort_size() }
    }

    /// What to change when more work is launched than the rounds take in.
    pub(super) fn remedy_for_pile_up(&self) -> &'static str {
        match (self.mode, self.launch) {
            (Mode::Async, _) => "lower round.concurrency",
            (Mode::Rounds, Launching::Full) => "set round.launch = \"top-up\"",
            (Mode::Rounds, Launching::TopUp) => "lower round.overcommit, or give the rounds a later deadline",
        }
    }

    /// The size of a whole cohort. The small term rounds a half on paper, such as 50 × 1.15, up.
    fn cohort_size(&self) -> usize {
        (self.participants as f64 * self.overcommit + 1e-7).round() as usize
    }
}

use fedclock_base::{ClientId, VirtualTime};

/// Whether a client is online at some time, and when that next changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Presence {
    pub online: bool,
    /// The first instant at which `online` no longer holds.
    pub until: VirtualTime,
}

/// When devices are online: for each, intervals `[start, end)` that repeat with its own period.
#[derive(Clone, Debug, Default)]
pub struct Availability {
    /// Per device: its period in microseconds, and its range of `edges`.
    devices: Vec<(u64, u32, u32)>,
    /// The times within a period at which a device comes online and goes offline, in turn and strictly rising.
    edges: Vec<u64>,
}

impl Availability {
    pub fn always() -> Self {
        let tick = VirtualTime::from_micros(1);
        let mut always = Self::default();
        always.push(tick, &mut [(VirtualTime::ZERO, tick)]);
        always
    }

    pub(crate) fn of<'s>(schedules: impl Iterator<Item = &'s Schedule>) -> Self {
        let mut availability = Self::default();
        schedules.for_each(|schedule| availability.push(schedule.period, &mut schedule.intervals.clone()));
        availability
    }

    /// Adds a device. Its intervals lie within the period, in any order; those that touch or overlap become one.
    pub fn push(&mut self, period: VirtualTime, intervals: &mut [(VirtualTime, VirtualTime)]) {
        assert!(period > VirtualTime::ZERO && intervals.iter().all(|&(_, end)| end <= period));
        intervals.sort_unstable();
        let first = self.edges.len();
        for (start, end) in intervals.iter().filter(|(start, end)| start < end) {
            match self.edges[first..].last_mut() {
                Some(last) if start.micros() <= *last => *last = end.micros().max(*last),
                _ => self.edges.extend([start.micros(), end.micros()]),
            }
        }
        self.devices.push((period.micros(), first as u32, self.edges.len() as u32));
    }

    /// The same devices after a new deal, in which each client gets the device of its entry in `former_owners`.
    pub(crate) fn dealt(&self, former_owners: &[ClientId]) -> Self {
        let device_of = |owner: &ClientId| self.devices[owner.index() % self.devices.len()];
        Self { devices: former_owners.iter().map(device_of).collect(), edges: self.edges.clone() }
    }

    /// The part of its period that each device is online.
    pub(crate) fn shares(&self) -> impl Iterator<Item = f64> {
        self.devices.iter().map(|&(period, first, last)| {
            let (intervals, _) = self.edges[first as usize..last as usize].as_chunks();
            intervals.iter().map(|[start, end]| end - start).sum::<u64>() as f64 / period as f64
        })
    }

    pub fn at(&self, client: ClientId, time: VirtualTime) -> Presence {
        let cycle = self.cycle(client);
        cycle.presence(time, cycle.edges_passed(time))
    }

    /// [`Self::at`] for each of a few hundred `clients`. It is quicker in a fleet that is too large for the processor's cache.
    #[doc(hidden)]
    pub fn at_each(&self, clients: &[ClientId], time: VirtualTime) -> Vec<Presence> {
        // The reads of a short loop wait for memory together. With the arithmetic between them they would wait in turn.
        let cycles: Vec<Cycle> = clients.iter().map(|&client| self.cycle(client)).collect();
        let searched: Vec<usize> = cycles.iter().map(|cycle| cycle.edges_passed(time)).collect();
        cycles.iter().zip(searched).map(|(cycle, passed)| cycle.presence(time, passed)).collect()
    }

    fn cycle(&self, client: ClientId) -> Cycle<'_> {
        let (period, first, last) = self.devices[client.index() % self.devices.len()];
        Cycle { period, edges: &self.edges[first as usize..last as usize] }
    }
}

/// One device's period and its edges, in microseconds.
struct Cycle<'a> {
    period: u64,
    edges: &'a [u64],
}

impl Cycle<'_> {
    /// How many edges of the period that `time` is in lie at or before it.
    fn edges_passed(&self, time: VirtualTime) -> usize {
        let phase = time.micros() % self.period;
        self.edges.partition_point(|&edge| edge <= phase)
    }

    /// `passed` is what [`Self::edges_passed`] gives for `time`.
    fn presence(&self, time: VirtualTime, passed: usize) -> Presence {
        let Self { period, edges } = *self;
        if edges.is_empty() || edges == [0, period] {
            return Presence { online: !edges.is_empty(), until: VirtualTime::NEVER };
        }
        let next = match edges.get(passed) {
            None => period + edges[0],
            // The last interval runs on into the first one of the next period.
            Some(&edge) if edge == period && edges[0] == 0 => period + edges[1],
            Some(&edge) => edge,
        };
        let phase = time.micros() % period;
        Presence { online: passed % 2 == 1, until: time + VirtualTime::from_micros(next - phase) }
    }
}

/// One device's intervals as its file lists them.
pub(crate) struct Schedule {
    pub(crate) period: VirtualTime,
    pub(crate) intervals: Vec<(VirtualTime, VirtualTime)>,
}

impl Schedule {
    /// `name` is the file's word for the period.
    pub(crate) fn new(name: &str, period_s: f64) -> Result<Self, String> {
        if !(1e-6..=VirtualTime::LIMIT_S).contains(&period_s) {
            return Err(format!(
                "`{name}` must be above 0 and at most {:e} s, but is {period_s}",
                VirtualTime::LIMIT_S
            ));
        }
        Ok(Self { period: VirtualTime::from_seconds(period_s), intervals: Vec::new() })
    }

    /// Adds the part of an interval that lies within the period, and returns whether that is all of it.
    pub(crate) fn push(&mut self, start_s: f64, end_s: f64) -> Result<bool, String> {
        if end_s < start_s {
            return Err(format!("the interval ends at {end_s}, before its start at {start_s}"));
        }
        let [start, end] = [start_s, end_s].map(|seconds| VirtualTime::from_seconds(seconds.max(0.0)));
        self.intervals.push((start.min(self.period), end.min(self.period)));
        Ok(start_s >= 0.0 && end <= self.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn touching_intervals_are_one_also_across_the_period() {
        let seconds = VirtualTime::from_seconds;
        let mut trace = Availability::default();
        let intervals = [(80.0, 100.0), (0.0, 10.0), (10.0, 20.0)];
        trace.push(seconds(100.0), &mut intervals.map(|(start, end)| (seconds(start), seconds(end))));
        trace.push(seconds(5.0), &mut [(VirtualTime::ZERO, VirtualTime::ZERO)]);
        let at = |client, seconds| {
            let presence = trace.at(ClientId(client), VirtualTime::from_seconds(seconds));
            (presence.online, presence.until.seconds())
        };
        assert_eq!([at(0, 0.0), at(0, 20.0), at(2, 185.0)], [(true, 20.0), (false, 80.0), (true, 220.0)]);
        assert_eq!(at(1, 0.0), (false, VirtualTime::NEVER.seconds()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
        #[test]
        fn presence_agrees_with_a_tick_by_tick_walk(
            period in 1..12u64,
            ends in prop::collection::vec((0..13u64, 0..13u64), 0..5),
            time in 0..40u64,
        ) {
            let ends: Vec<_> = ends.iter().map(|&(a, b)| (a.min(b).min(period), a.max(b).min(period))).collect();
            let online = |time: u64| ends.iter().any(|&(start, end)| (start..end).contains(&(time % period)));
            let micros = VirtualTime::from_micros;
            let mut trace = Availability::default();
            trace.push(micros(period), &mut ends.iter().map(|&(a, b)| (micros(a), micros(b))).collect::<Vec<_>>());
            let until = (time..=time + period).find(|&t| online(t) != online(time)).map_or(VirtualTime::NEVER, micros);
            prop_assert_eq!(trace.at(ClientId(0), micros(time)), Presence { online: online(time), until });
        }
    }
}

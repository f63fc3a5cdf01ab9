use crate::table;
use fedclock_base::{ClientId, Error, Result, VirtualTime};
use std::path::Path;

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

    pub fn at(&self, client: ClientId, time: VirtualTime) -> Presence {
        let (period, first, last) = self.devices[client.index() % self.devices.len()];
        let edges = &self.edges[first as usize..last as usize];
        if edges.is_empty() || edges == [0, period] {
            return Presence { online: !edges.is_empty(), until: VirtualTime::NEVER };
        }
        let phase = time.micros() % period;
        let passed = edges.partition_point(|&edge| edge <= phase);
        let next = match edges.get(passed) {
            None => period + edges[0],
            // The last interval runs on into the first one of the next period.
            Some(&edge) if edge == period && edges[0] == 0 => period + edges[1],
            Some(&edge) => edge,
        };
        Presence { online: passed % 2 == 1, until: time + VirtualTime::from_micros(next - phase) }
    }
}

/// Reads `client,start,end,period`, in seconds, with one row an interval.
pub(crate) fn read(path: &Path, files: &mut table::Files) -> Result<Availability> {
    let rows = table::read(path, ["start", "end", "period"], files)?;
    let mut availability = Availability::default();
    for device in rows.chunk_by(|a, b| a.id == b.id) {
        let (first_line, first_period) = (device[0].line, device[0].values[2]);
        let mut intervals = Vec::new();
        for row in device {
            let [start, end, period] = row.values;
            let problem = if !(1e-6..=VirtualTime::LIMIT_S).contains(&period) {
                format!("`period` must be above 0 and at most {:e} s, but is {period}", VirtualTime::LIMIT_S)
            } else if period != first_period {
                format!("client {} has period {period} here but {first_period} on line {first_line}", row.id)
            } else if end < start {
                format!("the interval ends at {end}, before its start at {start}")
            } else if start < 0.0 || end > period {
                format!("the interval {start} to {end} is not within 0 to its period, {period}; split it in two")
            } else {
                intervals.push((VirtualTime::from_seconds(start), VirtualTime::from_seconds(end)));
                continue;
            };
            return Err(Error::in_file(path, format!("line {}: {problem}", row.line)));
        }
        availability.push(VirtualTime::from_seconds(first_period), &mut intervals);
    }
    Ok(availability)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn read_rows(rows: &str) -> Result<Availability> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("client,start,end,period\n{rows}")).unwrap();
        read(file.path(), &mut Default::default())
    }

    #[test]
    fn touching_intervals_are_one_also_across_the_period() {
        let trace = read_rows("10,0,0,5\n9,80,100,100\n9,0,10,100\n9,10,20,100\n").unwrap();
        let at = |client, seconds| {
            let presence = trace.at(ClientId(client), VirtualTime::from_seconds(seconds));
            (presence.online, presence.until.seconds())
        };
        assert_eq!([at(0, 0.0), at(0, 20.0), at(2, 185.0)], [(true, 20.0), (false, 80.0), (true, 220.0)]);
        assert_eq!(at(1, 0.0), (false, VirtualTime::NEVER.seconds()));
    }

    #[test]
    fn impossible_rows_are_named() {
        for (rows, message) in [
            ("1,5,2,10\n", "line 2: the interval ends at 2"),
            ("1,0,2,0\n", "line 2: `period` must be above 0"),
            ("1,5,12,10\n", "line 2: the interval 5 to 12 is not within"),
            ("1,0,2,10\n1,3,4,20\n", "line 3: client 1 has period 20 here but 10 on line 2"),
        ] {
            let error = read_rows(rows).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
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

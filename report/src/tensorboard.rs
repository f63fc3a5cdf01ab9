//! TensorBoard's event files: protocol buffers in TFRecord frames.

use crate::export::write;
use fedclock_base::Result;
use fedclock_rundir::files::{ROUNDS, SAMPLER};
use fedclock_rundir::{History, Record, scan};
use prost::Message;
use std::collections::BTreeMap;
use std::path::Path;

/// TensorBoard looks for `tfevents` in a name. A fixed one makes a second export replace the first.
const FILE: &str = "events.out.tfevents.0.fedclock";

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

/// Writes the evaluations, rounds and sampler gauges of `run` into the folder `out`. The step is the round, and the
/// virtual clock stands in for the wall time, so that TensorBoard's relative axis shows virtual time.
pub fn write_tensorboard(run: &Path, out: &Path) -> Result<()> {
    Record::of_manifest(run)?.check_figures(run)?;
    let mut rounds = BTreeMap::<i64, Event>::new();
    let mut add = |group: &str, figures: Vec<(&str, f64)>| {
        let figure = |key: &str| figures.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        let Some(step) = figure("round").map(|round| round as i64) else { return };
        let event = rounds.entry(step).or_insert_with(|| Event { step, ..Event::default() });
        event.wall_time = figure("clock").unwrap_or(event.wall_time);
        let scalar =
            |&(name, value): &(&str, f64)| Scalar { tag: format!("{group}/{name}"), simple_value: Some(value as f32) };
        event
            .summary
            .get_or_insert_default()
            .value
            .extend(figures.iter().filter(|(name, _)| *name != "round").map(scalar));
    };
    for point in History::points_of_run(run)? {
        add("eval", point.figures().into_iter().collect());
    }
    scan(&run.join(ROUNDS), |row| add("round", row.numbers().collect()))?;
    scan(&run.join(SAMPLER), |row| add("sampler", row.numbers().collect()))?;
    let version = Event { file_version: Some("brain.Event:2".into()), ..Event::default() };
    let frames = [version].into_iter().chain(rounds.into_values()).flat_map(|event| frame(&event.encode_to_vec()));
    write(&out.join(FILE), frames.collect::<Vec<u8>>())
}

/// The length and the data, each followed by its masked CRC-32C.
fn frame(data: &[u8]) -> Vec<u8> {
    let check = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &check(&length), data, &check(data)].concat()
}

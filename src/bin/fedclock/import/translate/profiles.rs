//! The `[profiles]` table: the devices, and what a client's time is made of.

use crate::import::draft::Draft;
use crate::import::system::{AVAILABILITY, CAPACITY, System};

/// Oort stretches the clock by a model's profiled time over MobileNet's, if its name holds one of these.
const MODEL_TIMES: [(&str, f64); 3] = [("shufflenet", 0.0644), ("albert", 0.335), ("resnet", 0.135)];
const MOBILENET_TIME: f64 = 0.0554;

pub(super) fn translate(draft: &mut Draft, model: &str) {
    let system = draft.system;
    draft.table("profiles");
    capacity(draft);
    availability(draft);
    draft.write("formula", system.pick("oort", "fedscale"), &format!("{system}'s time of a client"));
    if draft.job.is_for_pyramid() {
        stretched_size(draft, model);
    } else if system == System::Oort {
        clock_factor(draft, model);
        draft.carry("model_kbit", "model_size", 65_536);
    } else {
        draft.leave("clock_factor", format!("{system} parses it and never uses it"));
        draft.leave("model_size", format!("{system} measures the model in its place"));
        draft.comment(&format!(
            "As in {system}, the network carries the model that trains. Set `model_kbit` to send another size."
        ));
    }
}

fn capacity(draft: &mut Draft) {
    let system = draft.system;
    let key = draft.key(&CAPACITY);
    match draft.path(key) {
        Some(path) => draft.write("capacity", path, key),
        None => {
            draft.differs(&format!("without a trace, {system} gives every device speeds of 1. Here speeds vary."));
            draft.write("capacity", "generated", "the job names no trace; this fleet resembles FedScale's");
        }
    }
}

fn availability(draft: &mut Draft) {
    let key = draft.key(&AVAILABILITY);
    let pairing = if draft.system == System::Refl { draft.number("random_behv").unwrap_or(0.0) } else { 0.0 };
    if pairing < 0.0 {
        draft.leave(key, "a negative random_behv turns it off");
        draft.write("availability", "always", "random_behv");
        return;
    }
    let Some(path) = draft.path(key) else {
        draft.write("availability", "always", "the job names no trace");
        return;
    };
    if pairing > 0.0 {
        draft.differs("with random_behv, REFL draws each client's availability from the trace. Here they go in order.");
    }
    draft.write("availability", path, key);
}

fn clock_factor(draft: &mut Draft, model: &str) {
    let stretch = stretch_for(draft, model);
    let stretched = |factor: f64| if stretch == 1.0 { factor } else { (factor * stretch * 1e6).round() / 1e6 };
    let factor = draft.number("clock_factor").map(stretched);
    draft.set_or("clock_factor", factor, "clock_factor", stretched(2.5));
}

/// PyramidFL multiplies only the model's size by its `clock_factor`, and leaves the compute time alone.
fn stretched_size(draft: &mut Draft, model: &str) {
    let factor = stretch_for(draft, model) * draft.number("clock_factor").unwrap_or(2.5);
    let size = draft.number("model_size").unwrap_or(65_536.0);
    draft.set("model_kbit", (size * factor).round(), "model_size times clock_factor");
}

/// What Oort multiplies its `clock_factor` by for this model.
fn stretch_for(draft: &mut Draft, model: &str) -> f64 {
    let Some((family, time)) = MODEL_TIMES.into_iter().find(|(family, _)| model.contains(family)) else { return 1.0 };
    let stretch = time / MOBILENET_TIME;
    draft.comment(&format!("This includes the {stretch:.2} that Oort multiplies it by for {family}."));
    stretch
}

//! Finds a model's weights in a pickle: a state dict, a list of arrays, a whole module, or a checkpoint that holds
//! one of those beside other things.

use super::tensor::{Budget, MAX_TENSORS, SAVE_AGAIN, Tensor, unnamed};
use super::torch_tensor::{self, Storages};
use fedclock_formats::names::bracketed;
use fedclock_formats::npy::Array;
use fedclock_formats::pickle::{Instance, Pickle, Value};
use safetensors::Dtype;
use std::collections::BTreeSet;

/// The keys under which checkpoints keep the model, in lower case and without underscores.
const MODEL_KEYS: [&str; 14] = [
    "statedict",
    "model",
    "modelstatedict",
    "modelstate",
    "modelweights",
    "globalmodel",
    "net",
    "netstatedict",
    "network",
    "module",
    "weights",
    "params",
    "parameters",
    "state",
];
/// A key with one of these words holds the state of training, not a model.
const TRAINING_WORDS: [&str; 10] =
    ["optim", "optimizer", "optimizers", "optimiser", "sched", "scheduler", "schedulers", "scaler", "rng", "callbacks"];
/// How many containers may lie around the weights.
const MAX_NESTING: usize = 3;
const MAX_NAME_BYTES: usize = 1000;

/// A value and its name. The members of a list are named by their position.
type Entry<'p> = (String, Value<'p>);

/// For a pickle that Python's own `pickle` module wrote.
pub(super) fn read_plain_pickle(bytes: &[u8], budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let (pickle, _) = Pickle::parse_with_instances(bytes)?;
    read(pickle.root(), &Storages::new(), budget)
}

pub(super) fn read(root: Value, storages: &Storages, budget: &mut Budget) -> Result<Vec<Tensor>, String> {
    let entries = weights_in(root, 0)?;
    entries.into_iter().map(|(name, value)| tensor(name, value, storages, budget)).collect()
}

/// The weights that `value` is or holds.
fn weights_in(value: Value<'_>, nesting: usize) -> Result<Vec<Entry<'_>>, String> {
    if is_module(value) {
        let mut state = Vec::new();
        add_module(value, "", &mut state)?;
        return Ok(state);
    }
    let entries = entries(value)?;
    let mut inner: Vec<&Entry> = entries.iter().filter(|entry| may_be_model(entry, nesting + 1)).collect();
    let names = bracketed(inner.iter().map(|(name, _)| name));
    let has_choice = inner.len() > 1;
    if has_choice {
        inner.retain(|(name, _)| is_model_key(name));
    }
    match inner[..] {
        [(name, value)] => {
            if has_choice {
                tracing::warn!("model.init holds tensors under {names}; those under `{name}` are used");
            }
            weights_in(*value, nesting + 1)
        }
        _ if has_choice => Err(format!(
            "the checkpoint holds tensors under each of {names}; save the one to start from with \
             torch.save(checkpoint[KEY], FILE)"
        )),
        _ if entries.iter().any(|&(_, value)| is_tensor(value)) => Ok(without_notes(entries)),
        _ => Err(format!("the file holds no weights, but {}; {SAVE_AGAIN}", describe(value, &entries))),
    }
}

fn is_model_key(name: &str) -> bool {
    MODEL_KEYS.contains(&name.to_lowercase().replace(['_', '-', ' '], "").as_str())
}

fn is_training_key(name: &str) -> bool {
    let lower = name.to_lowercase();
    let words: Vec<&str> = lower.split(|c: char| !c.is_alphabetic()).collect();
    let is_of_generator = words.contains(&"random") && !words.contains(&"init") && !words.contains(&"model");
    is_of_generator || words.iter().any(|word| TRAINING_WORDS.contains(word))
}

/// Whether an entry of a checkpoint holds tensors that could be a model's.
fn may_be_model((name, value): &Entry, nesting: usize) -> bool {
    let lower = name.to_lowercase();
    let is_optimizer = value.get("param_groups").is_some();
    if nesting > MAX_NESTING || is_optimizer || is_training_key(name) {
        return false;
    }
    // Under another key, a list of tensors is a history of losses or the like.
    let may_list_weights = ["weight", "param", "model"].iter().any(|word| lower.contains(word)) || *name == unnamed(0);
    if matches!(value, Value::List(_)) && !may_list_weights && !is_model_key(name) {
        return false;
    }
    let holds_tensors = |entry: &Entry| is_tensor(entry.1) || may_be_model(entry, nesting + 1);
    if is_module(*value) {
        // A loss function is a module too, but has no weights.
        return !weights_in(*value, nesting).is_ok_and(|weights| weights.is_empty());
    }
    entries(*value).is_ok_and(|entries| entries.iter().any(holds_tensors))
}

fn is_tensor(value: Value) -> bool {
    match value {
        Value::Array(_) => true,
        Value::Instance(instance) => torch_tensor::is_tensor(instance),
        // Flower keeps each array as the bytes of a .npy file.
        Value::Bytes(bytes) => bytes.starts_with(fedclock_formats::npy::MAGIC),
        _ => false,
    }
}

/// What a dict or a list holds. Any other value holds nothing.
fn entries(value: Value<'_>) -> Result<Vec<Entry<'_>>, String> {
    let named = |(key, value)| {
        let name = match key {
            Value::Int(number) => number.to_string(),
            _ => key.as_str().filter(|name| name.len() <= MAX_NAME_BYTES).unwrap_or("?").into(),
        };
        (name, value)
    };
    match value {
        Value::Dict(dict) if dict.iter().len() <= MAX_TENSORS => Ok(dict.iter().map(named).collect()),
        Value::List(list) if list.iter().len() <= MAX_TENSORS => Ok((0..).map(unnamed).zip(list.iter()).collect()),
        Value::Dict(_) | Value::List(_) => Err(too_many()),
        Value::Instance(instance) if is_flower_parameters(instance) => {
            entries(instance.state().get("tensors").unwrap_or(Value::None))
        }
        _ => Ok(Vec::new()),
    }
}

fn too_many() -> String {
    format!("the file has more than the limit of {MAX_TENSORS} tensors, or a name of over {MAX_NAME_BYTES} bytes")
}

fn is_flower_parameters(instance: Instance) -> bool {
    instance.name().is_some_and(|name| name.starts_with("flwr.") && name.ends_with(".Parameters"))
}

/// Leaves out what was noted beside the tensors, such as `epoch`.
fn without_notes(entries: Vec<Entry<'_>>) -> Vec<Entry<'_>> {
    // A numpy array without dimensions, such as BatchNorm's `bn.num_batches_tracked`, is pickled as a lone number.
    let is_weight = |(name, value): &Entry| match value {
        Value::Int(_) | Value::Float(_) => name.contains('.') || name.starts_with("arr_"),
        _ => is_tensor(*value),
    };
    let (weights, notes): (Vec<Entry>, Vec<Entry>) = entries.into_iter().partition(is_weight);
    if !notes.is_empty() {
        let names = bracketed(notes.iter().map(|(name, _)| name));
        tracing::warn!("model.init holds {names} beside its tensors; only the tensors are used");
    }
    weights
}

fn describe(value: Value, entries: &[Entry]) -> String {
    match value {
        _ if is_tensor(value) => "one tensor without a name".into(),
        Value::Dict(_) => format!("a dict of {}", bracketed(entries.iter().map(|(name, _)| name))),
        Value::Instance(instance) => format!("an object of `{}`", instance.name().unwrap_or("an unknown class")),
        _ => "other data".into(),
    }
}

/// Whether `value` is a whole `nn.Module`, of whatever class.
fn is_module(value: Value) -> bool {
    matches!(value, Value::Instance(instance) if instance.state().get("_parameters").is_some() || is_scripted(instance))
}

/// Whether this is a module of TorchScript, whose tensors and children are plain attributes.
fn is_scripted(instance: Instance) -> bool {
    instance.name().is_some_and(|name| name.starts_with("__torch__."))
}

/// Adds what the module's `state_dict` would hold: its parameters, its persistent buffers, and those of its children.
fn add_module<'p>(module: Value<'p>, prefix: &str, state: &mut Vec<Entry<'p>>) -> Result<(), String> {
    let Value::Instance(module) = module else { return Ok(()) };
    if prefix.len() > MAX_NAME_BYTES || state.len() > MAX_TENSORS {
        return Err(too_many());
    }
    if is_scripted(module) {
        for (name, value) in entries(module.state())? {
            if is_tensor(value) {
                state.push((format!("{prefix}{name}"), value));
            } else {
                add_module(value, &format!("{prefix}{name}."), state)?;
            }
        }
        return Ok(());
    }
    let attribute = |name| module.state().get(name).unwrap_or(Value::None);
    let passing = match attribute("_non_persistent_buffers_set") {
        // Protocols 2 and 3 write a set as a call with a list.
        Value::Instance(set) => set.arguments().get(0).unwrap_or(Value::None),
        set => set,
    };
    let passing: BTreeSet<&str> = entries(passing)?.iter().filter_map(|(_, name)| name.as_str()).collect();
    for (name, value) in entries(attribute("_parameters"))?.into_iter().chain(entries(attribute("_buffers"))?) {
        if is_tensor(value) && !passing.contains(name.as_str()) {
            state.push((format!("{prefix}{name}"), value));
        }
    }
    for (name, child) in entries(attribute("_modules"))? {
        add_module(child, &format!("{prefix}{name}."), state)?;
    }
    Ok(())
}

fn tensor(name: String, value: Value, storages: &Storages, budget: &mut Budget) -> Result<Tensor, String> {
    let (dtype, bytes) = match value {
        Value::Instance(instance) => return torch_tensor::read(&name, instance, storages, budget),
        Value::Array(array) => return Tensor::of_array(Array::in_pickle(&name, array), budget),
        Value::Bytes(file) => return Tensor::of_array(Array::in_bytes(&name, file)?, budget),
        Value::Int(number) if let Ok(number) = i64::try_from(number) => (Dtype::I64, number.to_le_bytes()),
        Value::Float(number) => (Dtype::F64, number.to_le_bytes()),
        _ => return Err(format!("`{name}` is not a tensor")),
    };
    Ok(Tensor { name, shape: Vec::new(), dtype, bytes: bytes.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_word_marks_the_state_of_training() {
        let of_training = ["optimizer_G", "lr_schedulers", "optimizer2", "torch_rng_state", "numpy_random_state"];
        assert!(of_training.into_iter().all(is_training_key));
        assert!(!["optimized_model", "random_init", "upscaler"].into_iter().any(is_training_key));
    }
}

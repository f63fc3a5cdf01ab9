//! The `[client]` table, after Oort's `learner.py`, FedScale's `torch_client.py` and REFL's `client.py`.

use super::server::GradientPolicy;
use crate::import::draft::Draft;
use crate::import::system::{DECAY_EVERY, STEPS, System};

pub(super) fn translate(draft: &mut Draft, policy: GradientPolicy) {
    draft.table("client");
    let steps = draft.key(&STEPS);
    let has_one_step = draft.carry("steps", steps, 20) == 1.0;
    draft.carry("batch_size", "batch_size", 30);
    let rate = draft.carry("learning_rate", "learning_rate", draft.system.pick(0.04, 0.05));
    optimizer(draft, has_one_step);
    fedprox(draft, policy, has_one_step);
    decay(draft, rate);
}

/// The task chooses the clients' optimiser.
fn optimizer(draft: &mut Draft, has_one_step: bool) {
    let system = draft.system;
    let task = draft.word("task").unwrap_or("cv".into());
    draft.leave("weight_decay", format!("for this task it is fixed in {system}'s code"));
    if system == System::Refl && draft.switch("enforce_sgd") == Some(true) {
        draft.write("momentum", 0, "enforce_sgd");
        draft.write("weight_decay", 0, "enforce_sgd");
        return;
    }
    match (system, &*task) {
        (System::Oort, "nlp" | "text_clf") => {
            adam(draft, "adamw", &task);
            draft.write_fixed("weight_decay", 5e-4);
        }
        (System::FedScale | System::Refl, "nlp") => {
            adam(draft, if system == System::Refl { "adamw" } else { "adam" }, &task);
            draft.carry("weight_decay", "weight_decay", 0);
        }
        (System::FedScale | System::Refl, "detection") => draft.ask(&format!(
            "for detection, {system} takes the momentum and the weight decay from the job's cfg_file. Copy them here."
        )),
        (System::FedScale, "rl") => {
            draft.ask(
                "for the task rl, FedScale trains by reinforcement learning. fedclock runs SGD on stored samples.",
            );
        }
        _ => {
            if has_one_step {
                draft.comment(&format!("{system}'s momentum of 0.9 does nothing in a single step."));
            } else {
                draft.write_fixed("momentum", 0.9);
            }
            draft.write_fixed("weight_decay", 5e-4);
        }
    }
}

fn adam(draft: &mut Draft, optimizer: &str, task: &str) {
    draft.write("optimizer", optimizer, &format!("task {task}"));
    if draft.number("adam_epsilon").is_some_and(|epsilon| epsilon != 1e-8) {
        draft.leave("adam_epsilon", "here it is always 1e-8");
        draft.differs("the job's adam_epsilon is not carried over. Here it is PyTorch's 1e-8.");
    }
    draft.differs("the job applies no weight decay to biases and layer norms. Here any decay applies to all.");
}

/// In Oort only `proxy_avg` turns FedProx on, whatever the comments in its job files say of `gradient_policy`.
fn fedprox(draft: &mut Draft, policy: GradientPolicy, has_one_step: bool) {
    let system = draft.system;
    let is_on = match system {
        System::Oort => draft.switch("proxy_avg") == Some(true),
        System::FedScale | System::Refl => policy == GradientPolicy::Proximal,
    };
    if !is_on {
        draft.leave("proxy_mu", "the job does not use FedProx");
        return;
    }
    if has_one_step {
        draft.leave("proxy_mu", "the job takes a single step");
        draft.differs(&format!("{system} applies FedProx after the job's single step. Here it needs a second step."));
        return;
    }
    if system == System::Oort {
        draft.differs("Oort pulls towards the global model after each step. Here momentum applies to that pull too.");
    } else {
        draft.differs(&format!(
            "{system}'s FedProx pushes away from the global model after each step. Here it pulls towards it, as in the \
             paper."
        ));
    }
    draft.carry("proximal_mu", "proxy_mu", 0.1);
}

fn decay(draft: &mut Draft, rate: f64) {
    let system = draft.system;
    let every = draft.key(&DECAY_EVERY);
    let factor = draft.number("decay_factor");
    let default_floor = system.pick(1e-4, 5e-5);
    let floor = draft.number("min_learning_rate");
    let lowest = floor.unwrap_or(default_floor);
    if lowest > rate {
        draft.ask(&format!(
            "min_learning_rate is above the learning rate, so {system} raises the rate to {lowest} at its first decay. \
             Here it stays at {rate}."
        ));
    }
    if factor == Some(1.0) || lowest >= rate {
        for key in ["decay_factor", every, "min_learning_rate"] {
            draft.leave(key, "the job's rate never falls");
        }
        return;
    }
    draft.set_or("decay.factor", factor, "decay_factor", system.pick(0.95, 0.98));
    draft.carry("decay.every", every, system.pick(5, 10));
    draft.set_or("decay.floor", floor, "min_learning_rate", default_floor);
}

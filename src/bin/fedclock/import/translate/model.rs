//! The `[model]` table. Each system's `fllibs.py` takes a model for images from torchvision, by its name.

use super::data::Samples;
use crate::import::draft::Draft;
use crate::import::system::System;

pub(super) fn translate(draft: &mut Draft, name: &str, samples: Samples) {
    draft.table("model");
    let lowercase = name.to_lowercase();
    let preset = match (&*lowercase, samples) {
        (_, Samples::Text) if lowercase.contains("lstm") || lowercase.contains("rnn") => {
            draft.differs(&format!(
                "the preset is LEAF's model: an embedding of 8 and two LSTM layers of 256. The job's {name} may have \
                 other sizes."
            ));
            "lstm"
        }
        (_, Samples::Text) => return stand_in(draft, name, "lstm"),
        ("lr" | "logistic", _) => "logistic",
        ("lenet", Samples::GreyImages | Samples::SmallImages | Samples::LargeImages) => "lenet",
        ("resnet18", _) => {
            compare_resnet18(draft, samples);
            "resnet18"
        }
        (_, Samples::GreyImages | Samples::SmallImages) if lowercase.split('_').next() == Some("resnet20") => {
            draft.differs("the preset has group norm in place of batch norm, and no norm on its shortcuts.");
            "resnet20"
        }
        // This preset is made for small images, and on large ones it passes the limit on activations.
        (_, Samples::GreyImages | Samples::SmallImages) if lowercase.starts_with("mobilenet") => {
            return stand_in(draft, name, "mobile");
        }
        (_, Samples::Unknown) => return stand_in(draft, name, "mlp"),
        _ => return stand_in(draft, name, "lenet"),
    };
    draft.write("preset", preset, &format!("model {name}"));
}

/// The preset is torchvision's ResNet-18, with as many input channels as the data has.
fn compare_resnet18(draft: &mut Draft, samples: Samples) {
    let system = draft.system;
    let zoo = if system == System::FedScale { draft.word("model_zoo") } else { None };
    if draft.word("task").is_some_and(|task| task == "speech") {
        draft.differs(&format!("for speech, {system} has a ResNet-18 of its own. The preset is torchvision's."));
    } else if let Some(zoo) = zoo.filter(|zoo| zoo != "torchcv") {
        draft.differs(&format!("the job takes its ResNet-18 from {zoo}. The preset is torchvision's."));
    } else if samples == Samples::GreyImages {
        draft.differs("torchvision's ResNet-18 takes three channels. The preset takes the one that the data has.");
    }
    if samples == Samples::Unknown {
        draft.comment("Your loader must give each sample the shape of an image: channels, height and width.");
    }
}

fn stand_in(draft: &mut Draft, name: &str, preset: &str) {
    draft.ask(&format!(
        "the model {name} is not built in, and a small one stands in for it. To train yours, write a function that \
         returns it (docs/python.md) and give `python` and `engine` in place of `preset`."
    ));
    draft.comment("python = \"my_model.py:build\"");
    draft.comment("engine = \"auto\"");
    draft.write("preset", preset, "a stand-in");
}

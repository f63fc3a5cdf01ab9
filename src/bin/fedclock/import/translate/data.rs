//! The `[data]` table. Sizes and normalisation are those of each system's `utils_data.py`.

use super::round;
use crate::import::draft::Draft;
use crate::import::system::{CLIENT_MAP, System};

/// The most decoded data that a learner holds, as docs/data.md gives it.
const LIMIT_GIB: i64 = 16;

/// What the job's samples are, which decides the presets that can take them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Samples {
    /// Small images of one channel.
    GreyImages,
    /// Colour images with sides of up to 32.
    SmallImages,
    LargeImages,
    Text,
    /// Whatever the user's loader will give.
    Unknown,
}

#[derive(Clone, Copy)]
enum DataSet {
    Cifar10,
    Cifar100,
    Mnist,
    Emnist,
    Femnist,
    OpenImages,
}

impl DataSet {
    fn named(name: &str) -> Option<Self> {
        match &*name.to_lowercase() {
            "cifar10" => Some(Self::Cifar10),
            "cifar100" => Some(Self::Cifar100),
            "mnist" => Some(Self::Mnist),
            "emnist" => Some(Self::Emnist),
            "femnist" => Some(Self::Femnist),
            "openimg" => Some(Self::OpenImages),
            _ => None,
        }
    }

    fn source(self) -> &'static str {
        match self {
            Self::Cifar10 => "cifar10",
            Self::Cifar100 => "cifar100",
            Self::Mnist | Self::Emnist => "mnist",
            Self::Femnist | Self::OpenImages => "images",
        }
    }

    fn samples(self) -> Samples {
        match self {
            Self::Mnist | Self::Emnist => Samples::GreyImages,
            Self::Cifar10 | Self::Cifar100 | Self::Femnist => Samples::SmallImages,
            Self::OpenImages => Samples::LargeImages,
        }
    }
}

pub(super) fn translate(draft: &mut Draft, model: &str) -> Samples {
    draft.table("data");
    let name = draft.word("data_set").unwrap_or("cifar10".into());
    let samples = match DataSet::named(&name) {
        Some(data_set) => {
            draft.write("source", data_set.source(), &format!("data_set {name}"));
            path(draft, data_set);
            clients(draft, data_set);
            transforms(draft, data_set, model);
            data_set.samples()
        }
        None if name.eq_ignore_ascii_case("shakespeare") => {
            shakespeare(draft, &name);
            Samples::Text
        }
        None => {
            own_loader(draft, &name);
            Samples::Unknown
        }
    };
    size_filter(draft);
    if draft.system == System::Oort {
        draft.carry_if_given("flipped_clients", "malicious_clients");
    }
    samples
}

fn path(draft: &mut Draft, data_set: DataSet) {
    let (mut path, origin) = match draft.path("data_dir") {
        Some(folder) => (folder, "data_dir".to_owned()),
        None => ("~/cifar10".to_owned(), format!("{}'s default", draft.system)),
    };
    // torchvision unpacks all of EMNIST's sets into one folder. The systems train on the balanced one.
    if let DataSet::Emnist = data_set {
        path = format!("{}/EMNIST/raw/emnist-balanced-train-images-idx3-ubyte", path.trim_end_matches('/'));
    }
    draft.write("path", path, &origin);
}

fn shakespeare(draft: &mut Draft, name: &str) {
    let system = draft.system;
    draft.ask(&format!(
        "only a fork of {system} reads Shakespeare. Check that `path` has LEAF's JSON files of it (docs/data.md)."
    ));
    draft.write("source", "leaf", &format!("data_set {name}"));
    match draft.path("data_dir") {
        Some(folder) => draft.write("path", folder, "data_dir"),
        None => draft.write("path", "leaf/data/shakespeare", "where LEAF puts it"),
    }
    leave_client_keys(draft, "LEAF's files say whose each sample is");
}

fn leave_client_keys(draft: &mut Draft, reason: &str) {
    for key in CLIENT_MAP.keys().into_iter().chain(["total_clients", "partitioning"]) {
        draft.leave(key, reason);
    }
}

fn own_loader(draft: &mut Draft, name: &str) {
    draft.ask(&format!(
        "the dataset {name} is not built in. Write a function that loads it (docs/python.md), or save it as an npz, a \
         CSV or a LEAF folder and give `source` and `path` in place of `python` (docs/data.md)."
    ));
    draft.write("python", "my_data.py:load", "yours to write");
    draft.leave("data_dir", "your own loader reads the data");
    leave_client_keys(draft, "your own loader says whose each sample is");
}

/// Says whose each sample is. Without a map, the systems deal the samples out evenly.
fn clients(draft: &mut Draft, data_set: DataSet) {
    let system = draft.system;
    let map = draft.key(&CLIENT_MAP);
    let partitioning = if system == System::Refl { draft.number("partitioning").unwrap_or(0.0) } else { 0.0 };
    if partitioning > 0.0 {
        draft.ask("REFL's `partitioning` gives each client some of the classes, by a rule that is not built in.");
    }
    let uses_map = draft.job.written(map).is_some() && partitioning == 0.0;
    draft.leave(map, "the job does not use a client map");

    match (data_set.source(), uses_map) {
        ("images", true) => client_map(draft, map),
        ("images", false) => draft.ask(&format!(
            "the job uses no client map, so {system} deals the samples out itself. fedclock takes the clients of \
             client_data_mapping/train.csv under `path`, if that exists. For other clients, give a `client_map`."
        )),
        (_, true) => {
            draft.leave(map, "this source is split by `partition`");
            draft.ask(&format!("the job's {map} is not used, since a client map needs source = \"images\"."));
            even_split(draft);
        }
        (_, false) => even_split(draft),
    }
}

fn client_map(draft: &mut Draft, key: &str) {
    draft.leave("total_clients", "the client map names the clients");
    let is_csv = draft.job.written(key).is_some_and(|path| path.to_lowercase().ends_with(".csv"));
    if draft.system == System::Oort && !is_csv {
        draft.leave(key, "it is not a CSV");
        draft.ask(
            "Oort's client map is a pickle, and `client_map` takes a CSV of client_id,sample_path,label_name,label_id. \
             Without one, fedclock looks for FedScale's client_data_mapping/train.csv under `path`.",
        );
    } else if let Some(path) = draft.path(key) {
        let is_folder = key == CLIENT_MAP.key_in(System::Refl);
        let file = if is_folder { format!("{}/train.csv", path.trim_end_matches('/')) } else { path };
        draft.write("client_map", file, key);
    }
}

fn even_split(draft: &mut Draft) {
    draft.write("partition", "iid", "as without a client map");
    if draft.system == System::Refl
        && let Some(clients) = draft.number("total_clients").filter(|&clients| clients > 0.0)
        && draft.set("clients", clients, "total_clients").is_some()
    {
        return;
    }
    if let Some(participants) = round::participants(draft) {
        // If the count is impossible, [round] says so.
        let _ = draft.write_number("clients", participants.count, "one for each participant, as without a client map");
    }
}

/// What the system does to an image before the model sees it.
fn transforms(draft: &mut Draft, data_set: DataSet, model: &str) {
    let system = draft.system;
    let digit_side = if system == System::FedScale { 32 } else { 28 };
    augmentation(draft, data_set);
    match data_set {
        DataSet::Cifar10 => {}
        DataSet::Cifar100 => {
            draft.differs(&format!("only a fork of {system} reads CIFAR-100, and it may normalise or augment it."));
        }
        DataSet::Emnist => {
            draft.differs(&format!("{system} leaves EMNIST's images on their side. fedclock turns them upright."));
        }
        DataSet::Mnist => {
            if digit_side != 28 {
                draft
                    .differs(&format!("{system} enlarges MNIST to {digit_side} by {digit_side}. Here it is 28 by 28."));
            }
            normalize(draft, &[0.1307], &[0.3081]);
        }
        DataSet::Femnist => {
            draft.write_fixed("shape", vec![3, digit_side, digit_side]);
            normalize(draft, &[0.1307], &[0.3081]);
        }
        DataSet::OpenImages => {
            let side = system.pick(if model == "inception_v3" { 299 } else { 96 }, 256);
            let most = (LIMIT_GIB << 30) / (3 * side * side);
            draft.ask(&format!(
                "fedclock's cache takes {LIMIT_GIB} GiB of data by default, which is {most} images of {side} by {side}. \
                 For more images, raise FEDCLOCK_CACHE_GIB or give a smaller `shape`."
            ));
            draft.write_fixed("shape", vec![3, side, side]);
            normalize(draft, &[0.4914, 0.4822, 0.4465], &[0.2023, 0.1994, 0.2010]);
        }
    }
}

fn augmentation(draft: &mut Draft, data_set: DataSet) {
    let system = draft.system;
    match data_set {
        DataSet::Cifar10 => {
            draft.differs(&format!("{system} also crops the test images at random. fedclock does not."));
            draft.write_fixed("augment.crop", 4);
        }
        DataSet::Mnist | DataSet::Femnist => {
            draft.differs(&format!("{system} also mirrors the test images at random. fedclock does not."));
        }
        DataSet::OpenImages => {}
        DataSet::Cifar100 | DataSet::Emnist => return,
    }
    draft.write_fixed("augment.flip", true);
}

fn normalize(draft: &mut Draft, mean: &[f64], std: &[f64]) {
    draft.write_fixed("normalize.mean", mean.to_vec());
    draft.write_fixed("normalize.std", std.to_vec());
}

/// Both bounds are inclusive, as fedclock's are.
fn size_filter(draft: &mut Draft) {
    let least = draft.number("filter_less").map(|least| least.max(0.0));
    draft.set_or("min_samples", least, "filter_less", 32.0);
    let most = draft.number("filter_more");
    if most.is_some_and(|most| most >= u32::MAX.into()) {
        draft.leave("filter_more", "no client can be that large");
    } else if draft.system == System::Oort {
        draft.set_or("max_samples", most, "filter_more", 1e5);
    } else if let Some(most) = most {
        draft.set("max_samples", most, "filter_more");
    }
}

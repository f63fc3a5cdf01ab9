//! Divides the one dataset of a user's function among the clients, or takes validation samples from each client's own,
//! while the samples stay in Python.
//!
//! The rules are those of a built-in source. They are applied to a stand-in whose samples hold only their own row
//! numbers, and the workers are then told who got which rows.

use super::crew::Crew;
use super::messages::{Divided, Labelled, Request};
use super::own_data::OwnData;
use crate::settings::Settings;
use fedclock_base::{Invalid, Result};
use fedclock_data::{Dataset, Features, Owners, Samples, Shape};
use fedclock_protocol::Packed;
use fedclock_python::Hook;
use std::iter::repeat_n;

pub(crate) struct Division {
    /// Its clients, sizes and labels are those of the real data. Its features are not.
    pub(crate) stand_in: Dataset,
    /// Whether each target is one class label. If not, all the labels of the stand-in are 0.
    pub(crate) has_labels: bool,
}

impl Division {
    /// `sizes` has the number of samples in the user's dataset, and in their test set.
    pub(super) fn make(crew: &mut Crew, settings: &Settings, hook: &Hook, sizes: [usize; 2]) -> Result<Self> {
        let config = &settings.data;
        let Labelled { labels } = crew.ask_one(&Request::Labels {})?;
        if let (None, Some(key)) = (&labels, config.setting_that_needs_labels()) {
            let problem = format!("needs one class label for each sample, and {hook} gives other targets");
            return Err(Invalid::new(key, problem).into());
        }
        let has_labels = labels.is_some();
        let [train, test] = labels.unwrap_or_else(|| sizes.map(|size| Packed(vec![0; size]))).map(numbered);
        let mut stand_in = Dataset::of_pool(config, settings.seed, Shape::flat(size_of::<u32>()), train, test)?;
        if settings.client.may_be_personal() {
            stand_in.deal_test_samples(config.seed(settings.seed), config.eligible_sizes());
        }
        let division = Self { stand_in, has_labels };
        division.tell_workers(crew, settings, hook)?;
        Ok(division)
    }

    /// For `data` that comes client by client. The rows count through the clients' datasets in the function's order.
    pub(super) fn for_validation(crew: &mut Crew, settings: &Settings, hook: &Hook, data: &OwnData) -> Result<Self> {
        let mut clients: Vec<u32> = (0..data.ids.len() as u32).collect();
        clients.sort_by_key(|&client| data.places[client as usize]);
        let owner_of_row = clients.iter().flat_map(|&client| repeat_n(client, data.sizes[client as usize] as usize));
        let owners = Owners { ids: data.ids.clone(), train: owner_of_row.collect(), test: Vec::new() };
        let [train, test] = [owners.train.len(), 0].map(|size| numbered(Packed(vec![0; size])));
        let shape = Shape::flat(size_of::<u32>());
        let stand_in = Dataset::of_clients(&settings.data, settings.seed, shape, train, test, owners)?;
        let division = Self { stand_in, has_labels: false };
        division.tell_workers(crew, settings, hook)?;
        Ok(division)
    }

    fn tell_workers(&self, crew: &mut Crew, settings: &Settings, hook: &Hook) -> Result<()> {
        let stand_in = &self.stand_in;
        let rows_of = |(client, &size): (u32, &u32)| stand_in.client_rows(client, (0..size).collect()).rows;
        let request = Request::Divide {
            rows: Packed((0..).zip(&stand_in.sizes).flat_map(rows_of).collect()),
            sizes: Packed(stand_in.sizes.clone()),
            flipped: Packed(stand_in.flipped.clone()),
            classes: stand_in.classes,
            validation: (settings.data.validation > 0.0).then(|| Packed(row_numbers(&stand_in.test))),
        };
        let Divided {} = crew.ask_all(hook, &request)?;
        Ok(())
    }
}

/// Samples with these labels, whose features are the bytes of their row numbers.
fn numbered(labels: Packed<u32>) -> Samples {
    let bytes = (0..labels.len() as u32).flat_map(u32::to_le_bytes).collect();
    Samples::bytes(bytes, size_of::<u32>(), labels.0)
}

/// The rows that some of the [`numbered`] samples came from.
fn row_numbers(samples: &Samples) -> Vec<u32> {
    let Features::Bytes(table) = &samples.features else { unreachable!("numbered samples hold bytes") };
    table.rows().map(|bytes| u32::from_le_bytes(std::array::from_fn(|place| bytes[place]))).collect()
}

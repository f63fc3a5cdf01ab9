//! Each client's device, and the time that a launch takes on it.

use crate::{Availability, Capacity, Formula, ProfilesConfig, correlation};
use fedclock_base::{ClientId, Error, Invalid, Phases, Purpose, Result, VirtualTime, stream};
use rand::RngExt;
use rand_distr::StandardNormal;
use std::sync::Arc;

/// A device for every client. The i-th client has the i-th profile, wrapping round, unless they were dealt out anew.
pub struct Fleet {
    config: ProfilesConfig,
    seed: u64,
    capacities: Vec<Capacity>,
    availability: Arc<Availability>,
    model_kbit: f64,
    /// The forward cost of our model over that of the model that the profiles were measured on.
    relative_cost: f64,
    /// The sizes of a usual launch's transfers, as multiples of the model's.
    download_size: f64,
    upload_size: f64,
}

/// The three phases of a launch in seconds, before `clock_factor` and rounding.
#[derive(Clone, Copy)]
struct Seconds {
    download: f64,
    compute: f64,
    upload: f64,
}

impl Seconds {
    fn total(self) -> f64 {
        self.compute + (self.download + self.upload)
    }
}

impl Fleet {
    pub(crate) fn new(
        config: ProfilesConfig,
        seed: u64,
        capacities: Vec<Capacity>,
        availability: Availability,
        parameters: usize,
    ) -> Self {
        let model_kbit = config.model_kbit.unwrap_or(parameters as f64 * 32.0 / 1000.0);
        Self {
            config,
            seed,
            capacities,
            availability: availability.into(),
            model_kbit,
            relative_cost: 1.0,
            download_size: 1.0,
            upload_size: 1.0,
        }
    }

    /// Applies `profiles.reference_mflop`, for a model whose forward pass of one sample costs `forward_mflop`.
    pub fn scale_to_model(&mut self, forward_mflop: f64) {
        self.relative_cost = self.config.reference_mflop.map_or(1.0, |reference| forward_mflop / reference);
    }

    /// Applies `profiles.correlation` by dealing the clients' devices out anew.
    ///
    /// `mean_labels` has each client's mean class number, or NaN for a client that keeps its device. A device's
    /// slowness is its time for a launch of `samples`.
    pub fn correlate(&mut self, mean_labels: &[f32], samples: u32) -> Result<()> {
        let mut former_owners: Vec<ClientId> = (0..mean_labels.len() as u32).map(ClientId).collect();
        let mut players = former_owners.clone();
        players.retain(|client| !mean_labels[client.index()].is_nan());
        let labels: Vec<f64> = players.iter().map(|client| mean_labels[client.index()].into()).collect();
        if labels.iter().all(|&label| label == labels[0]) {
            let problem = "needs clients whose labels differ, but all have the same mean class; set it to 0";
            return Err(Invalid::new("profiles.correlation", problem).into());
        }
        let timed = |&client: &ClientId| (self.seconds(client, samples).total(), client);
        let mut fastest_first: Vec<(f64, ClientId)> = players.iter().map(timed).collect();
        fastest_first.sort_by(|a, b| a.0.total_cmp(&b.0));

        let mut rng = stream(self.seed, Purpose::Dealing, [0, 0]);
        let receivers = correlation::order(&labels, self.config.correlation, &mut rng);
        for (receiver, (_, owner)) in receivers.into_iter().zip(fastest_first) {
            former_owners[players[receiver].index()] = owner;
        }
        self.capacities = former_owners.iter().map(|&owner| self.capacity(owner)).collect();
        self.availability = self.availability.dealt(&former_owners).into();
        Ok(())
    }

    /// Sets the sizes of a usual launch's transfers, as multiples of the model's. Call it after [`Self::correlate`], so
    /// that all methods meet the same devices.
    pub fn resize_transfers(&mut self, download: f64, upload: f64) {
        self.download_size = download;
        self.upload_size = upload;
    }

    /// The client's device, as its profile has it.
    pub fn capacity(&self, client: ClientId) -> Capacity {
        self.capacities[client.index() % self.capacities.len()]
    }

    /// Whether any device downloads and uploads at different rates.
    pub fn has_separate_rates(&self) -> bool {
        self.capacities.iter().any(Capacity::has_separate_rates)
    }

    pub fn model_kbit(&self) -> f64 {
        self.model_kbit
    }

    pub fn availability(&self) -> &Arc<Availability> {
        &self.availability
    }

    /// How long `client` takes to fetch the model, process `samples` and send its update: at least a microsecond.
    pub fn duration(&self, client: ClientId, samples: u32) -> Result<VirtualTime> {
        Ok(self.predicted(client, samples)?.total())
    }

    /// What the profile predicts for a launch of `client` that processes `samples`. It has no jitter.
    pub fn predicted(&self, client: ClientId, samples: u32) -> Result<Phases> {
        self.on_the_clock(client, self.seconds(client, samples))
    }

    /// What such a launch really takes. `launch` is how often the client was launched before, and keys its jitter.
    /// Its upload is `upload_over_usual` times as large as a usual one.
    pub fn actual(&self, client: ClientId, launch: u32, samples: u32, upload_over_usual: f64) -> Result<Phases> {
        let mut seconds = self.seconds(client, samples);
        seconds.upload *= upload_over_usual;
        if self.config.jitter > 0.0 {
            let mut rng = stream(self.seed, Purpose::Jitter, [client.0.into(), launch.into()]);
            let mut draw_factor = || libm::exp(self.config.jitter * rng.sample::<f64, _>(StandardNormal));
            seconds.compute *= draw_factor();
            let network_factor = draw_factor();
            seconds.download *= network_factor;
            seconds.upload *= network_factor;
        }
        self.on_the_clock(client, seconds)
    }

    fn seconds(&self, client: ClientId, samples: u32) -> Seconds {
        let device = self.capacity(client);
        // The backward pass costs about two forward passes.
        let passes = 3.0 * f64::from(samples) * self.relative_cost;
        let (compute, kbit_each_way) = match self.config.formula {
            Formula::FedScale => (passes * device.computation / 1000.0, self.model_kbit),
            // Oort reads `computation` as a rate, and counts the model's size once for both directions.
            Formula::Oort => (passes / device.computation, self.model_kbit / 2.0),
        };
        let download = self.download_size * kbit_each_way / device.download_kbps;
        let upload = self.upload_size * kbit_each_way / device.upload_kbps;
        Seconds { download, compute, upload }
    }

    /// Rounds the end of each phase to the microsecond, so that the phases add up to the rounded total.
    fn on_the_clock(&self, client: ClientId, seconds: Seconds) -> Result<Phases> {
        let factor = self.config.clock_factor;
        let total_s = factor * seconds.total();
        if total_s > VirtualTime::LIMIT_S {
            return Err(self.too_slow(client, total_s));
        }
        let finish = VirtualTime::from_seconds(total_s).max(VirtualTime::from_micros(1));
        let downloaded = VirtualTime::from_seconds(factor * seconds.download);
        let computed = VirtualTime::from_seconds(factor * (seconds.compute + seconds.download));
        Ok(Phases::new(downloaded, computed - downloaded, finish - computed))
    }

    fn too_slow(&self, client: ClientId, seconds: f64) -> Error {
        let Capacity { computation, communication, .. } = self.capacity(client);
        Error::Input(format!(
            "a device with computation {computation:?} and communication {communication:?} would take {seconds:e} s \
             a round, and the limit is {:e} s; check the units in {}, and clock_factor, model_kbit, jitter and \
             reference_mflop in [profiles]",
            VirtualTime::LIMIT_S,
            self.config.capacity.display(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::Speeds;

    /// Two devices, and a model of 8,000 kbit. The second device uploads at a quarter of its download rate, and is
    /// never online.
    fn fleet(settings: &str) -> Fleet {
        let uneven = Speeds { computation: 150.0, communication: None, down: Some(2500.0), up: Some(625.0) };
        let capacities = vec![Capacity::symmetric(40.0, 8000.0), uneven.capacity().unwrap()];
        let mut availability = Availability::always();
        availability.push(VirtualTime::from_seconds(1.0), &mut []);
        Fleet::new(toml::from_str(settings).unwrap(), 0, capacities, availability, 250_000)
    }

    fn in_seconds(phases: Result<Phases>) -> [f64; 3] {
        let Phases { download, compute, upload, .. } = phases.unwrap();
        [download, compute, upload].map(VirtualTime::seconds)
    }

    #[test]
    fn phases_follow_both_formulas() {
        let predicted = |settings, client| in_seconds(fleet(settings).predicted(ClientId(client), 100));
        // The compute time is 3 × 100 × 0.04.
        assert_eq!(predicted("", 0), [1.0, 12.0, 1.0]);
        // Client 3 wraps round to the second device: 2.5 × (500 / 2500 + 45 + 500 / 625).
        assert_eq!(predicted("clock_factor = 2.5\nmodel_kbit = 500", 3), [0.5, 112.5, 2.0]);
        assert_eq!(predicted("formula = 'oort'", 0), [0.5, 7.5, 0.5]);
    }

    #[test]
    fn rounded_phases_add_up_to_the_rounded_total() {
        // Each transfer takes 0.4 µs, so only their sum rounds up.
        let phases = fleet("model_kbit = 0.0032").predicted(ClientId(0), 1).unwrap();
        assert_eq!(phases.total().micros(), 120_001);
    }

    #[test]
    fn a_cheaper_model_computes_sooner_under_both_formulas() {
        for (formula, compute_s) in [("fedscale", 3.0), ("oort", 1.875)] {
            let mut fleet = fleet(&format!("reference_mflop = 60\nformula = '{formula}'"));
            fleet.scale_to_model(15.0);
            assert_eq!(in_seconds(fleet.predicted(ClientId(0), 100))[1], compute_s);
        }
    }

    #[test]
    fn jitter_is_log_normal_with_one_factor_for_compute_and_another_for_both_transfers() {
        let fleet = fleet("jitter = 0.3");
        // The means of: each logarithm, each one's square, and their product.
        let mut means = [0.0; 5];
        for launch in 0..20_000 {
            let [download, compute, upload] = in_seconds(fleet.actual(ClientId(1), launch, 100, 1.0));
            assert!((upload - 4.0 * download).abs() < 1e-5);
            let [of_compute, of_network] = [compute / 45.0, download / 3.2].map(f64::ln);
            let terms = [of_compute, of_network, of_compute.powi(2), of_network.powi(2), of_compute * of_network];
            means = std::array::from_fn(|place| means[place] + terms[place] / 20_000.0);
        }
        let expected = [0.0, 0.0, 0.09, 0.09, 0.0];
        assert!(means.iter().zip(expected).all(|(mean, expected)| (mean - expected).abs() < 0.006), "{means:?}");
        assert_ne!(fleet.actual(ClientId(1), 0, 100, 1.0), fleet.actual(ClientId(3), 0, 100, 1.0));
        assert_eq!(in_seconds(fleet.predicted(ClientId(1), 100)), [3.2, 45.0, 12.8]);
    }

    #[test]
    fn at_full_correlation_the_highest_classes_get_the_slowest_devices_with_their_availability() {
        // Clients 1 and 3 start with the slow device. Client 4 has no samples.
        for (correlation, expected) in [(1, [true, false, false, true, false]), (-1, [false, true, true, false, false])]
        {
            let mut fleet = fleet(&format!("correlation = {correlation}"));
            fleet.correlate(&[9.0, 0.5, 2.0, 7.0, f32::NAN], 100).unwrap();
            let clients = [0, 1, 2, 3, 4].map(ClientId);
            assert_eq!(clients.map(|client| fleet.capacity(client).computation == 150.0), expected);
            assert_eq!(clients.map(|client| !fleet.availability.at(client, VirtualTime::ZERO).online), expected);
        }
        let refusal = fleet("correlation = 0.5").correlate(&[2.0, 2.0], 100).unwrap_err();
        assert!(refusal.to_string().contains("same mean class"));
    }

    #[test]
    fn a_duration_past_the_limit_is_refused() {
        assert!(fleet("clock_factor = 1e300").duration(ClientId(0), 1).unwrap_err().to_string().contains("limit"));
    }
}

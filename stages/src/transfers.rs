//! The size of a launch's two transfers, which is known before it trains.

use crate::{Algorithm, CompressionConfig, Layout, Stages};

/// Gives sizes as multiples of the whole model's.
#[derive(Clone, Copy, Debug)]
pub struct Transfers {
    compression: CompressionConfig,
    parameters: usize,
    /// The share of the model that does not stay on its client.
    shared: f64,
    /// How many uncompressed vectors travel each way beside the model or its update.
    companions: f64,
}

impl Default for Transfers {
    /// Of a model so large that `top-k` needs 20 bits for an index, with no stage.
    fn default() -> Self {
        Self { compression: CompressionConfig::default(), parameters: 1_000_000, shared: 1.0, companions: 0.0 }
    }
}

impl Transfers {
    pub fn new(stages: &Stages, layout: &Layout) -> Self {
        Self {
            compression: stages.compression,
            parameters: layout.parameters(),
            shared: if layout.local_len() == 0 { 1.0 } else { layout.update_len() as f64 / layout.model_len() as f64 },
            companions: if stages.client.algorithm == Algorithm::Scaffold { 1.0 } else { 0.0 },
        }
    }

    pub fn download(&self) -> f64 {
        self.shared * (1.0 + self.companions)
    }

    /// `keep` is a plan's, if it has one.
    pub fn upload(&self, keep: Option<f64>) -> f64 {
        let compressor = self.compression.for_launch(keep, self.parameters);
        let bits = compressor.map(|compressor| compressor.bits(self.parameters) as f64);
        // An update that compression would make larger is sent whole.
        let compressed = bits.map_or(1.0, |bits| (bits / (32.0 * self.parameters as f64)).min(1.0));
        self.shared * (compressed + self.companions)
    }

    /// The upload with this `keep`, over the usual one.
    pub fn upload_over_usual(&self, keep: Option<f64>) -> f64 {
        self.upload(keep) / self.upload(None)
    }

    /// Whether a plan may give a launch its own `keep`.
    pub fn takes_keep(&self) -> bool {
        self.compression.takes_keep()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::tests::layout_of;

    #[test]
    fn sizes_match_worked_cases() {
        for (settings, keep, expected) in [
            ("", None, [1.0, 1.0]),
            // 100 of 1,000 values, each with an index of 10 bits.
            ("compression.upload = 'top-k'", None, [1.0, 100.0 * 42.0 / 32_000.0]),
            ("", Some(0.5), [1.0, 500.0 * 42.0 / 32_000.0]),
            ("", Some(0.9), [1.0, 1.0]),
            ("compression.upload = 'random-k'", Some(0.25), [1.0, 0.25]),
            ("compression.upload = 'quantize'\nclient.algorithm = 'scaffold'", None, [2.0, 1.25]),
        ] {
            let transfers = Transfers::new(&Stages::parse(settings).unwrap(), &layout_of(&[990, 10]));
            assert_eq!([transfers.download(), transfers.upload(keep)], expected, "{settings}");
        }
    }
}

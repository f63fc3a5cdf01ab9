use super::OortConfig;

/// Trades speed for utility: lets slower clients in when the exploited clients' reward stops changing.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Pacer {
    /// The percentile of durations above which clients are penalised.
    pub(super) threshold: f64,
    /// The exploited clients' mean reward, summed over the window before and over this one.
    windows: [f64; 2],
}

impl Pacer {
    pub(super) fn new(config: &OortConfig) -> Self {
        Self { threshold: config.threshold, windows: [0.0; 2] }
    }

    pub(super) fn observe(&mut self, config: &OortConfig, round: u32, mean_reward: f64) {
        self.windows[1] += mean_reward;
        if !round.is_multiple_of(config.pacer_step) {
            return;
        }
        let [before, last] = self.windows;
        self.windows = [last, 0.0];
        if round == config.pacer_step {
            return;
        }
        let change = (last - before).abs();
        if change <= 0.1 * before {
            self.threshold = (self.threshold + config.pacer_delta).min(100.0);
        } else if change >= 5.0 * before {
            self.threshold = (self.threshold - config.pacer_delta).max(config.pacer_delta);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_rises_on_a_plateau_and_falls_on_a_jump() {
        let config = OortConfig { pacer_step: 2, pacer_delta: 40.0, threshold: 45.0, ..Default::default() };
        let mut pacer = Pacer::new(&config);
        // Window sums: 20, 21 (+5%), 21, 30 (+43%), 180 (+500%), 1080 (+500%).
        let rewards = [10.0, 10.0, 10.0, 11.0, 1.0, 20.0, 15.0, 15.0, 90.0, 90.0, 540.0, 540.0];
        let thresholds = (1..).zip(rewards).map(|(round, reward)| {
            pacer.observe(&config, round, reward);
            pacer.threshold
        });
        assert!(thresholds.eq([45.0, 45.0, 45.0, 85.0, 85.0, 100.0, 100.0, 100.0, 100.0, 60.0, 60.0, 40.0]));
    }
}

//! Means over seeds, and their confidence intervals.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The mean, or `None` if there are no values or any is missing.
pub(crate) fn mean(values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let values: Vec<f64> = values.collect::<Option<_>>()?;
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// A mean with its 95% interval, which one value does not have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub(crate) mean: f64,
    pub(crate) interval: Option<[f64; 2]>,
}

impl Estimate {
    /// By Student's t, from at least one value.
    pub(crate) fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let error = (values.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / (count - 1.0) / count).sqrt();
        let reach = StudentsT::new(0.0, 1.0, count - 1.0).ok().map(|t| t.inverse_cdf(0.975) * error);
        Self { mean, interval: reach.map(|reach| [mean - reach, mean + reach]) }
    }

    /// How many times sooner `times` are than `baseline`, seed by seed: the geometric mean, with the interval of the
    /// logarithms. A time of zero has no ratio.
    pub(crate) fn speedup(baseline: &[f64], times: &[f64]) -> Option<Self> {
        let logs: Vec<f64> = baseline.iter().zip(times).map(|(baseline, time)| (baseline / time).ln()).collect();
        let Self { mean, interval } = logs.iter().all(|log| log.is_finite()).then(|| Self::of(&logs))?;
        Some(Self { mean: mean.exp(), interval: interval.map(|ends| ends.map(f64::exp)) })
    }

    /// Cuts the interval off at 0, for a figure that cannot be negative.
    pub(crate) fn never_negative(self) -> Self {
        Self { interval: self.interval.map(|[low, high]| [low.max(0.0), high]), ..self }
    }

    pub(crate) fn low(self) -> Option<f64> {
        self.interval.map(|[low, _]| low)
    }

    pub(crate) fn high(self) -> Option<f64> {
        self.interval.map(|[_, high]| high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are `scipy.stats.ttest_1samp(...).confidence_interval()`, and for the speed-up the
    /// exponential of `ttest_rel` on the logarithms.
    #[test]
    fn intervals_match_scipy() {
        let (baseline, times) = ([410.0, 388.5, 502.25, 455.0, 397.0], [120.0, 131.5, 118.0, 160.75, 99.0]);
        for (estimate, expected) in [
            (Estimate::of(&baseline), [430.55, 371.473667735, 489.626332265]),
            (Estimate::of(&times[..2]), [125.75, 52.689322767, 198.810677233]),
            (Estimate::speedup(&baseline, &times).unwrap(), [3.448452984, 2.756664178, 4.313847178]),
        ] {
            let [low, high] = estimate.interval.unwrap();
            assert!(
                [estimate.mean, low, high].iter().zip(expected).all(|(a, b): (_, f64)| (a / b - 1.0).abs() < 1e-8),
                "{estimate:?}"
            );
        }
        assert_eq!(Estimate::of(&[3.0]), Estimate { mean: 3.0, interval: None });
        assert_eq!(Estimate::speedup(&[1.0, 0.0], &[1.0, 0.0]), None);
    }
}

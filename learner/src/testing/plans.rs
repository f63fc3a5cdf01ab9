//! Checks of planned work, in which each order of a block has its own steps and batch size.

use super::{assert_close, expected_delta, fixture_folder, fixture_settings, job, load, odd_workloads_with, usual};
use crate::backend::{Trained, Trainer};
use crate::workload::Workload;
use fedclock_protocol::{Job, Measured, Order, SumTree, Work};
use serde::Deserialize;
use std::sync::Arc;

/// A block of orders that `scripts/make_fixtures.py` has had PyTorch train.
pub(crate) struct Plan {
    name: &'static str,
    pub(crate) settings: toml::Table,
    pub(crate) workload: Arc<Workload>,
    pub(crate) orders: Vec<Order>,
    sum: Vec<f64>,
    measured: Vec<Measured>,
}

impl Plan {
    /// One plan under plain SGD, and one with every local option.
    pub(crate) fn all() -> [Self; 2] {
        ["plain", "local-options"].map(Self::read)
    }

    fn read(name: &'static str) -> Self {
        #[derive(Deserialize)]
        struct Expected {
            orders: Vec<Order>,
            measured: Vec<Measured>,
        }
        let folder = fixture_folder("plans", name);
        let settings = fixture_settings(&folder);
        let workload = Arc::new(load(&settings.to_string()));
        let json = std::fs::read(folder.join("expected.json")).unwrap();
        let Expected { orders, measured } = serde_json::from_slice(&json).unwrap();
        let sum = expected_delta(&workload, &folder).into_iter().map(f64::from).collect();
        Self { name, settings, workload, orders, sum, measured }
    }

    /// Checks the weights, and each order's loss, utility and norm, to a relative 1e-4.
    pub(crate) fn assert_matches(&self, trained: &Trained) {
        assert_close(&self.workload, &trained.sum, &self.sum, self.name);
        assert_eq!(trained.measured.len(), self.measured.len());
        let figures = |measured: Measured| [measured.report.loss, measured.report.utility, measured.update_norm];
        for (actual, &expected) in trained.measured.iter().zip(&self.measured) {
            let mut pairs = figures(actual.unwrap()).into_iter().zip(figures(expected));
            assert!(pairs.all(|(a, b)| (a - b).abs() <= 1e-4 * b), "{actual:?}, not {expected:?}, for {}", self.name);
        }
    }

    pub(crate) fn assert_followed_by(&self, trainer: &mut dyn Trainer) {
        trainer.store(0, 0, &self.workload.initial()).unwrap();
        self.assert_matches(&trainer.train(&self.orders).unwrap());
    }
}

/// What a block must give, from what each of its orders gave alone.
pub(crate) fn joined(alone: &[Trained]) -> Trained {
    let mut tree = SumTree::new(alone.len());
    let mut totals =
        alone.iter().enumerate().filter_map(|(place, own)| tree.add_vector(place..place + 1, own.sum.clone()));
    Trained { sum: totals.next().unwrap(), measured: alone.iter().map(|own| own.measured[0]).collect() }
}

/// Checks on `models` odd models that an order has the same bits alone on a new trainer, in a block with much larger
/// and smaller work, and after that block. Evaluations must stay the same too.
pub(crate) fn assert_orders_are_independent(models: usize, new_trainer: impl Fn(&Arc<Workload>) -> Box<dyn Trainer>) {
    for (context, workload) in odd_workloads_with(&[9, 1, 250]).take(models) {
        let ready_trainer = || {
            let mut trainer = new_trainer(&workload);
            trainer.store(0, 0, &workload.initial()).unwrap();
            trainer
        };
        let planned =
            |client, steps, batch_size| Order::new(Job { weight: 0.3, ..job(client) }, Work::new(steps, batch_size));
        let orders =
            [usual(&workload, job(0)), planned(2, 2, 40), planned(2, 1, 250), planned(1, 4, 1), planned(0, 3, 2)];
        let alone = orders.map(|order| ready_trainer().train(&[order]).unwrap());
        assert!(alone.iter().all(|own| own.measured[0].is_some()), "an order diverged for {context}");

        let mut trainer = ready_trainer();
        let scores = trainer.evaluate(0, 0..35).unwrap();
        assert!(trainer.train(&orders).unwrap() == joined(&alone), "the block changed an order for {context}");
        for (order, own) in orders.into_iter().zip(&alone) {
            assert!(trainer.train(&[order]).unwrap() == *own, "earlier work changed {order:?} for {context}");
        }
        assert_eq!(trainer.evaluate(0, 0..35).unwrap(), scores, "{context}");
    }
}

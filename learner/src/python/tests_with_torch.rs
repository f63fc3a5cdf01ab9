//! The back end as a whole, with real Python workers.

use super::Learner;
use crate::backend::Backend;
use crate::examine::examine;
use crate::settings::Settings;
use crate::testing::job;
use crate::testing::plans::{Plan, joined};
use fedclock_base::Error;
use fedclock_protocol::{Order, Packed, Questions, Work};
use tempfile::TempDir;

const USER_CODE: &str = r#"
import torch
from torch import nn

def twin(classes):
    front = nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*front, nn.Linear(12, 9), nn.ReLU(), nn.Linear(9, classes))

def noisy():
    return nn.Sequential(nn.Linear(2, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 4))

class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return (x * self.weight).sum(1)

    def loss(self, output, target):
        return (output - target).square()

def load(form):
    def samples(*labels):
        labels = torch.tensor(labels, dtype=torch.long)
        forms = {"numbers": labels, "one-hot": torch.eye(4)[labels], "halves": labels / 2}
        return torch.randn(len(labels), 2), forms[form]

    return {"zoe": samples(3, 3, 2, 0), "ann": samples(0, 1), "bob": samples()}, samples(0, 1, 2, 3)
"#;

/// A folder with the user's file.
struct User(TempDir);

impl User {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("user.py"), USER_CODE).unwrap();
        Self(folder)
    }

    fn hook(&self, function: &str) -> String {
        format!("{}:{function}", self.0.path().join("user.py").display())
    }

    /// The settings of a plan, with the same model in PyTorch.
    fn twin_of(&self, plan: &Plan) -> String {
        let mut settings = plan.settings.clone();
        let model = settings["model"].as_table_mut().unwrap();
        model.remove("layers");
        model.insert("python".into(), self.hook("twin").into());
        settings.to_string()
    }

    /// Settings with the user's data, whose targets have this form, and with one of their models or a built-in one.
    fn own_data(&self, form: &str, model: Option<&str>) -> String {
        let model = model.map_or("preset = 'logistic'".into(), |name| format!("python = '{}'", self.hook(name)));
        format!("seed = 1\nmodel.{model}\ndata = {{ python = '{}', args.form = '{form}' }}", self.hook("load"))
    }
}

/// A back end that has its initial model as version 0.
fn start(settings: &str, workers: usize) -> Learner {
    let settings = Settings::parse(settings).unwrap();
    let mut learner = Learner::start(settings, workers, None).unwrap();
    learner.store(0, 0, learner.describe().weights.into()).unwrap();
    learner
}

fn questions(mean_labels: bool, forward_mflop: bool) -> Questions {
    let mut questions = Questions::default();
    questions.mean_labels = mean_labels;
    questions.forward_mflop = forward_mflop;
    questions
}

/// The clients are ann, bob, who has no samples, and zoe.
fn assert_own_means(means: &Packed<f32>) {
    assert!(matches!(means[..], [0.5, bob, 2.0] if bob.is_nan()), "{means:?}");
}

#[test]
#[ignore = "needs PyTorch"]
fn planned_work_matches_pytorch_and_findings_match_the_built_in_twin() {
    let user = User::new();
    for plan in Plan::all() {
        let mut learner = start(&user.twin_of(&plan), 1);
        plan.assert_matches(&learner.train(&plan.orders).unwrap());

        let findings = learner.findings(questions(true, true)).unwrap();
        let built_in = plan.workload.findings(questions(true, true)).unwrap();
        assert_eq!(findings.forward_mflop, built_in.forward_mflop);
        assert!(findings.mean_labels.len() == 4 && findings.mean_labels == built_in.mean_labels);
        assert_eq!(findings.batch_limit, None);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn other_orders_workers_and_questions_change_no_bit() {
    let user = User::new();
    let settings = user.own_data("one-hot", Some("noisy")) + "\nclient.momentum = 0.5";
    let order = |client, steps, batch_size| Order::new(job(client), Work::new(steps, batch_size));
    let orders = [order(2, 3, 4), order(0, 1, 2), order(2, 7, 2), order(2, 2, 3)];
    let mut learner = start(&settings, 1);
    let scores = learner.evaluate(0, 0..4).unwrap();
    let alone = orders.map(|order| learner.train(&[order]).unwrap());
    assert!(alone.iter().all(|own| own.measured[0].is_some()));

    for mut learner in [learner, start(&settings, 2)] {
        let findings = learner.findings(questions(true, true)).unwrap();
        assert_own_means(&findings.mean_labels);
        assert_eq!(findings.forward_mflop, Some(f64::from(2 * (2 * 6 + 6 * 4)) / 1e6));
        assert_eq!(learner.train(&orders).unwrap(), joined(&alone));
        assert_eq!(learner.evaluate(0, 0..4).unwrap(), scores);

        // BatchNorm fails on one sample.
        let message = learner.train(&[orders[1], order(2, 1, 1)]).unwrap_err().to_string();
        assert!(
            message.contains("while training client zoe") && message.contains("plans no smaller batch"),
            "{message}"
        );
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_built_in_model_has_the_mean_labels_of_a_python_loader() {
    let user = User::new();
    let (_, findings) = examine(&user.own_data("numbers", None), questions(true, false)).unwrap();
    assert_own_means(&findings.mean_labels);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_question_without_an_answer_names_its_setting() {
    let user = User::new();
    let mut learner = start(&user.own_data("halves", Some("Regression")), 1);
    assert!(learner.findings(Questions::default()).is_ok());
    for (questions, parts) in [
        (questions(true, false), ["profiles.correlation needs class labels", "client zoe", "not all whole numbers"]),
        (questions(false, true), ["profiles.reference_mflop", "cannot be counted", "no matrix product"]),
    ] {
        let Err(Error::Input(message)) = learner.findings(questions) else { panic!("{questions:?} had an answer") };
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
}

//! What this machine can compute on, and why anything is missing.

use crate::device::Finding;
use fedclock_base::{Hardware, Machine, Result};
use fedclock_learner::{CudaSurvey, GpuSurvey, vector_instructions};
use fedclock_python::{PythonConfig, Survey};

const GIB: f64 = (1 << 30) as f64;

/// The lines that the `doctor` command prints, each a topic and what was found.
pub fn diagnose() -> String {
    let mut report = Report::default();
    report.add_processor();
    report.add_cuda();
    report.add_python();
    report.lines.join("\n")
}

#[derive(Default)]
struct Report {
    lines: Vec<String>,
}

impl Report {
    /// An empty `topic` goes on with the one above.
    fn add(&mut self, topic: &str, finding: impl std::fmt::Display) {
        self.lines.push(format!("{topic:<10} {finding}"));
    }

    fn add_processor(&mut self) {
        let Hardware { os, architecture, processor, cores, .. } = Machine::this().hardware;
        self.add("fedclock", format_args!("{} for {os} on {architecture}", env!("CARGO_PKG_VERSION")));
        self.add("processor", processor.as_deref().unwrap_or("unknown"));
        self.add("cores", cores);
        self.add("vectors", vector_instructions());
    }

    fn add_cuda(&mut self) {
        let survey = CudaSurvey::take(None);
        self.add("driver", describe_version(&survey.driver, "for CUDA "));
        self.add("NVRTC", describe_version(&survey.nvrtc, ""));
        for copy in &survey.nvrtc_copies {
            self.add("", format_args!("found {copy}"));
        }
        match &survey.gpus {
            Ok(gpus) => {
                for (index, gpu) in gpus.iter().enumerate() {
                    self.add(&format!("GPU {index}"), describe_gpu(gpu));
                }
            }
            Err(cause) => self.add("GPUs", format_args!("none usable: {cause}")),
        }
        self.add("auto", describe_choice(&Finding::of_survey(&survey, 0)));
    }

    fn add_python(&mut self) {
        match PythonConfig::default().survey() {
            Ok(survey) => self.add("Python", describe_python(survey)),
            Err(cause) => self.add("Python", format_args!("optional, and missing: {cause}")),
        }
        if !CudaSurvey::gpu_is_expected() {
            return;
        }
        let finding = Finding::of_trials(PythonConfig::default().try_torch_gpus(), 0);
        self.add("PyTorch", describe_choice(&finding));
        match &finding {
            Finding::Usable { left_out, .. } => left_out.iter().for_each(|reason| self.add("", reason)),
            Finding::Absent { cause } | Finding::Unusable { cause } => self.add("", cause),
            Finding::NotWanted => {}
        }
    }
}

fn describe_version(found: &Result<(i32, i32)>, prefix: &str) -> String {
    match found {
        Ok((major, minor)) => format!("{prefix}{major}.{minor}"),
        Err(cause) => format!("missing: {cause}"),
    }
}

fn describe_gpu(gpu: &Result<GpuSurvey>) -> String {
    match gpu {
        Ok(GpuSurvey { name, free_bytes, difference, .. }) => {
            let free = *free_bytes as f64 / GIB;
            format!("{name}; {free:.1} GiB free; agrees with the CPU to a relative {difference:.1e}")
        }
        Err(cause) => format!("not usable: {cause}"),
    }
}

fn describe_choice(finding: &Finding) -> String {
    match finding {
        Finding::Usable { gpus, .. } => format!("uses the GPUs {gpus:?}"),
        _ => "uses the CPU".into(),
    }
}

fn describe_python(Survey { executable, version, packages, .. }: Survey) -> String {
    let describe = |(name, version): (String, Option<String>)| match version {
        Some(version) => format!("{name} {version}"),
        None => format!("no {name}"),
    };
    let packages: Vec<String> = packages.into_iter().map(describe).collect();
    format!("{version} at {executable}; {}", packages.join(", "))
}

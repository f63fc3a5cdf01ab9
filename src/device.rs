//! Choosing what learners compute on, and the `doctor` command that explains the choice.

use crate::cli::Device;
use crate::progress::note;
use fedclock_aggregator::Experiment;
use fedclock_base::{Error, Hardware, Machine, Result};
use fedclock_learner::{CudaSurvey, cuda_driver_version, model_interpreter, vector_instructions};
use fedclock_python::{PythonConfig, Survey};

/// The GPUs that suit all of these experiments. None means the CPU.
pub(crate) fn choose_for<'a>(
    device: Device,
    experiments: impl IntoIterator<Item = &'a Experiment>,
) -> Result<Vec<usize>> {
    let (mut asked, mut common) = (Vec::new(), None::<Vec<usize>>);
    for experiment in experiments {
        let interpreter = model_interpreter(&experiment.learner_settings)?;
        if !asked.contains(&interpreter) {
            let gpus = interpreter.as_ref().map_or_else(|| choose(device, None), |python| by_torch(device, python))?;
            common.get_or_insert_with(|| gpus.clone()).retain(|gpu| gpus.contains(gpu));
            asked.push(interpreter);
        }
    }
    Ok(common.unwrap_or_default())
}

/// As [`choose`], before the model is known: a GPU that was asked for may be one that only PyTorch can use.
pub(crate) fn choose_for_learner(device: Device, only: Option<usize>) -> Result<Vec<usize>> {
    choose(device, only).or_else(|error| {
        let index = only.unwrap_or(0);
        let seen = cuda_driver_version().and_then(|_| PythonConfig::default().torch_gpus());
        if seen.is_ok_and(|gpus| index < gpus.len()) { Ok(vec![index]) } else { Err(error) }
    })
}

/// The GPUs of one kind that PyTorch sees. It is slow to ask, so `auto` asks only where there is a driver.
fn by_torch(device: Device, python: &PythonConfig) -> Result<Vec<usize>> {
    if device == Device::Cpu || device == Device::Auto && cuda_driver_version().is_err() {
        return Ok(Vec::new());
    }
    let cause = match python.torch_gpus() {
        Ok(names) if names.is_empty() => "PyTorch sees no GPU".into(),
        Ok(names) => return Ok((0..names.len()).filter(|&index| names[index] == names[0]).collect()),
        Err(cause) => cause.to_string(),
    };
    if device == Device::Cuda {
        return Err(Error::Input(format!("--device cuda: {cause}. `fedclock doctor` shows what this machine has")));
    }
    note(format_args!("Using the CPU, because {cause}"));
    Ok(Vec::new())
}

/// The GPUs to use for built-in models, out of all that are visible or only number `only`. None means the CPU.
pub(crate) fn choose(device: Device, only: Option<usize>) -> Result<Vec<usize>> {
    if device == Device::Cpu {
        return Ok(Vec::new());
    }
    let survey = CudaSurvey::take(only);
    match usable(&survey, only.unwrap_or(0)) {
        Ok((gpus, left_out)) => {
            left_out.iter().for_each(|reason| note(format_args!("Not using {reason}")));
            Ok(gpus)
        }
        Err(cause) if device == Device::Cuda => {
            Err(Error::Input(format!("--device cuda: {cause}. `fedclock doctor` shows what this machine has")))
        }
        // A machine with no driver is simply one without a GPU, and the run's first line names the device anyway.
        Err(cause) => {
            survey.driver.iter().for_each(|_| note(format_args!("Using the CPU, because {cause}")));
            Ok(Vec::new())
        }
    }
}

/// The working GPUs of one kind, at least one, and why each other one is left out. They are numbered from `first`.
fn usable(survey: &CudaSurvey, first: usize) -> Result<(Vec<usize>, Vec<String>)> {
    let gpus = survey.gpus.as_ref().map_err(Clone::clone)?;
    let kind = gpus.iter().flatten().next().map(|gpu| &gpu.name);
    let (mut usable, mut left_out) = (Vec::new(), Vec::new());
    for (index, gpu) in (first..).zip(gpus) {
        match gpu {
            Ok(gpu) if Some(&gpu.name) == kind => usable.push(index),
            Ok(_) => left_out
                .push(format!("GPU {index}: it is of another kind than GPU {}, and may round differently", usable[0])),
            Err(cause) => left_out.push(format!("GPU {index}: {cause}")),
        }
    }
    if usable.is_empty() {
        Err(Error::Run(format!("no GPU works. {}", left_out.join(". "))))
    } else {
        Ok((usable, left_out))
    }
}

pub(crate) fn doctor() -> Result<()> {
    let Hardware { os, architecture, processor, cores, .. } = Machine::this().hardware;
    let survey = CudaSurvey::take(None);
    let version = |found: &Result<(i32, i32)>, prefix: &str| match found {
        Ok((major, minor)) => format!("{prefix}{major}.{minor}"),
        Err(cause) => format!("missing: {cause}"),
    };
    let mut rows = vec![
        ("fedclock".to_owned(), format!("{} for {os} on {architecture}", env!("CARGO_PKG_VERSION"))),
        ("processor".into(), processor.unwrap_or("unknown".into())),
        ("cores".into(), cores.to_string()),
        ("vectors".into(), vector_instructions().into()),
        ("driver".into(), version(&survey.driver, "for CUDA ")),
        ("NVRTC".into(), version(&survey.nvrtc, "")),
    ];
    match &survey.gpus {
        Err(cause) => rows.push(("GPUs".into(), format!("none usable: {cause}"))),
        Ok(gpus) => rows.extend(gpus.iter().enumerate().map(|(index, gpu)| {
            let finding = gpu.as_ref().map_or_else(
                |cause| format!("not usable: {cause}"),
                |gpu| {
                    let free = gpu.free_bytes as f64 / f64::from(1 << 30);
                    format!(
                        "{}; {free:.1} GiB free; agrees with the CPU to a relative {:.1e}",
                        gpu.name, gpu.difference
                    )
                },
            );
            (format!("GPU {index}"), finding)
        })),
    }
    let choice = usable(&survey, 0).map_or("the CPU".into(), |(gpus, _)| format!("the GPUs {gpus:?}"));
    rows.push(("auto".into(), format!("uses {choice}")));
    let python = PythonConfig::default().survey();
    rows.push((
        "Python".into(),
        python.map_or_else(|cause| format!("optional, and missing: {cause}"), describe_python),
    ));
    rows.iter().try_for_each(|(name, finding)| crate::print(format_args!("{name:<10} {finding}")))
}

fn describe_python(Survey { executable, version, packages, .. }: Survey) -> String {
    let describe = |(name, version): (String, Option<String>)| match version {
        Some(version) => format!("{name} {version}"),
        None => format!("no {name}"),
    };
    format!("{version} at {executable}; {}", packages.into_iter().map(describe).collect::<Vec<_>>().join(", "))
}

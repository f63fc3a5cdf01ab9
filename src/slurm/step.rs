//! A job step that runs this program once on one node, with all the cores, memory and GPUs that the job has there.

use super::grant::Grant;
use super::{printed, run};
use crate::launch::this_program;
use crate::log::note;
use fedclock_base::Result;
use std::process::Command;

/// `srun` takes these variables for options. They describe the job's own tasks, or a step that this program runs in.
/// Left in place, they would give a learner one task's share, ask one node for the whole job's GPUs, or clash.
const INHERITED: [&str; 34] = [
    // Tasks and their layout.
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    // Cores. Which of the first three is read depends on Slurm's version.
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_CPU_BIND",
    "SLURM_HINT",
    "SLURM_THREADS_PER_CORE",
    // Memory.
    "SLURM_MEM_BIND",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_MEM_PER_NODE",
    // GPUs.
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_GRES",
    "SLURM_GRES_FLAGS",
    "SLURM_STEP_GRES",
    "SLURM_TRES_BIND",
    // Output, which has to come back as it was printed.
    "SLURM_LABELIO",
    "SLURM_STDERRMODE",
    "SLURM_STDOUTMODE",
    "SRUN_ERROR",
    "SRUN_OUTPUT",
];
/// How Slurm refuses a step's request for GPUs.
const REFUSAL: &str = "Invalid generic resource";

/// How a step asks for its GPUs. No one way works everywhere.
#[derive(Clone, Copy, Debug, PartialEq)]
enum GpuOption {
    /// None, for a job without whole GPUs. The step then repeats the job's request, which may be for shares of one.
    Inherited,
    /// `--gres`. Slurm 22.05 refuses it for more GPUs than the job has on its smallest node.
    Gres,
    /// `--gpus`. On uneven nodes Slurm 24.11 may leave it waiting for ever, so it is only the second choice.
    Gpus,
    /// `--gres=none`, after both were refused. Slurm 22.05 does that in an exclusive job with a node that has no GPU.
    Refused,
}

impl GpuOption {
    /// What to try once Slurm has refused this.
    fn next(self) -> Option<Self> {
        match self {
            Self::Gres => Some(Self::Gpus),
            Self::Gpus => Some(Self::Refused),
            Self::Inherited | Self::Refused => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) grant: Grant,
    gpu_option: GpuOption,
}

impl Step {
    /// One for each node of a job.
    pub(super) fn for_each(grants: Vec<Grant>) -> Vec<Self> {
        let has_gpus = grants.iter().any(|grant| grant.gpus > 0);
        let gpu_option = if has_gpus { GpuOption::Gres } else { GpuOption::Inherited };
        grants.into_iter().map(|grant| Self { grant, gpu_option }).collect()
    }

    /// The `srun` command, to which this program's arguments are still to be added.
    pub(super) fn command(&self) -> Result<Command> {
        let mut srun = Command::new("srun");
        for name in INHERITED {
            srun.env_remove(name);
        }
        srun.args(["--nodes=1", "--ntasks=1", &format!("--nodelist={}", self.grant.node)]);
        srun.args(["--overlap", "--whole", "--cpu-bind=none", "--job-name=fedclock"]);
        // The token travels in the environment, whatever the job's own setting.
        srun.arg("--export=ALL");
        srun.args(match (self.gpu_option, self.grant.gpus) {
            (GpuOption::Inherited, _) => None,
            (GpuOption::Refused, _) | (_, 0) => Some("--gres=none".to_owned()),
            (GpuOption::Gres, count) => Some(format!("--gres=gpu:{count}")),
            (GpuOption::Gpus, count) => Some(format!("--gpus={count}")),
        });
        srun.arg(this_program()?);
        Ok(srun)
    }

    /// Why Slurm gives this step no GPU, if it gives none.
    pub(super) fn why_no_gpu(&self) -> Option<&'static str> {
        if self.grant.gpus == 0 {
            return Some("the job has no GPU there, so ask with --gpus or --gres");
        }
        let refused = "Slurm refuses a job step the job's GPUs there, so ask with --gpus-per-node";
        (self.gpu_option == GpuOption::Refused).then_some(refused)
    }

    /// What this program prints on the node. Later commands ask for GPUs in the way that worked here.
    pub(super) fn ask(&mut self, arguments: &[&str]) -> Result<String> {
        let mut srun = self.command()?;
        let output = run(srun.args(arguments))?;
        let complaints = String::from_utf8_lossy(&output.stderr);
        if !output.status.success()
            && complaints.contains(REFUSAL)
            && let Some(next) = self.gpu_option.next()
        {
            self.gpu_option = next;
            return self.ask(arguments);
        }
        complaints.lines().for_each(note);
        printed(&srun, &output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(gpus: usize, gpu_option: GpuOption) -> Command {
        Step { grant: Grant { node: "node7".into(), gpus }, gpu_option }.command().unwrap()
    }

    #[test]
    fn a_step_asks_one_node_for_its_own_gpus() {
        let options = |gpus, gpu_option| {
            let command = command(gpus, gpu_option);
            let words: Vec<_> = command.get_args().map(|word| word.to_str().unwrap()).collect();
            words[..words.len() - 1].join(" ")
        };
        let plain = "--nodes=1 --ntasks=1 --nodelist=node7 --overlap --whole --cpu-bind=none --job-name=fedclock \
                     --export=ALL";
        assert_eq!(options(0, GpuOption::Inherited), plain);
        assert_eq!(options(0, GpuOption::Gres), format!("{plain} --gres=none"));
        assert_eq!(options(3, GpuOption::Gres), format!("{plain} --gres=gpu:3"));
        assert_eq!(options(3, GpuOption::Gpus), format!("{plain} --gpus=3"));
        assert_eq!(options(3, GpuOption::Refused), format!("{plain} --gres=none"));
    }

    #[test]
    fn a_step_does_not_inherit_how_the_job_asked() {
        let command = command(1, GpuOption::Gres);
        let is_removed = |name: &str| command.get_envs().any(|variable| variable == (name.as_ref(), None));
        // What sbatch exports for the usual options, in Slurm 22.05, 24.11 or 26.05.
        let exported = "GPUS GPUS_PER_NODE GPUS_PER_TASK GPU_BIND NTASKS NTASKS_PER_GPU NTASKS_PER_NODE CPUS_PER_GPU \
                        CPUS_PER_TASK MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE TRES_BIND TRES_PER_TASK";
        for name in exported.split(' ') {
            assert!(is_removed(&format!("SLURM_{name}")), "{name}");
        }
        assert!(!["SLURM_JOB_ID", "SLURM_CONF", "SLURM_GPU_FREQ"].into_iter().any(is_removed));
    }
}

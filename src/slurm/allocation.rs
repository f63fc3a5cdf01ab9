//! Starts a run's learners on the nodes of the allocation that it is in.

use super::output;
use crate::cli::{ComputeArgs, Device, spelling};
use crate::learners::{arguments, listen, this_program};
use crate::progress::{note, plural};
use fedclock_aggregator::{Experiment, Learners, folder_name};
use fedclock_base::{Error, Result, cores};
use fedclock_protocol::Token;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

/// What a job step finds on one node.
#[derive(Debug, Serialize, Deserialize)]
struct Node {
    name: String,
    /// The aggregator's machine, as this node reaches it.
    aggregator: IpAddr,
    cores: usize,
    gpus: Vec<usize>,
}

/// Where one learner runs.
struct Place<'a> {
    node: &'a Node,
    gpu: Option<usize>,
    threads: usize,
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<T> {
    std::env::var(name).ok().and_then(|value| value.parse().ok()).ok_or_else(|| {
        Error::Input(format!("--slurm works inside a Slurm allocation, but {name} is not set; use sbatch or salloc"))
    })
}

/// The default run directory. A job keeps its id when it is requeued, and so finds its run again.
pub(crate) fn job_folder(name: &str) -> Result<PathBuf> {
    Ok(Path::new("runs").join(format!("{}-job-{}", folder_name(name), variable::<u64>("SLURM_JOB_ID")?)))
}

/// The hidden `node` command.
pub(crate) fn describe_node(device: Device, settings: String) -> Result<()> {
    let mut experiment = Experiment::default();
    experiment.learner_settings = settings;
    let node = Node {
        name: variable("SLURMD_NODENAME")?,
        aggregator: variable("SLURM_LAUNCH_NODE_IPADDR")?,
        cores: variable("SLURM_CPUS_ON_NODE").unwrap_or(usize::MAX).min(cores()),
        gpus: crate::device::choose_for(device, [&experiment])?,
    };
    crate::print(serde_json::to_string(&node).expect("a node holds only plain data"))
}

/// This program as a job step with one task on each of `nodes` nodes, which has all that the job has there.
fn step(nodes: usize, only: Option<&str>) -> Result<Command> {
    let mut srun = Command::new("srun");
    srun.args([format!("--nodes={nodes}"), format!("--ntasks={nodes}")])
        .args(only.map(|name| format!("--nodelist={name}")));
    // The token travels in the environment, whatever the job's own setting.
    srun.args([
        "--ntasks-per-node=1",
        "--overlap",
        "--whole",
        "--cpu-bind=none",
        "--export=ALL",
        "--job-name=fedclock",
    ]);
    srun.arg(this_program()?);
    Ok(srun)
}

pub(crate) fn learners(args: &ComputeArgs, experiment: &Experiment, verbose: u8) -> Result<Learners> {
    let mut survey = step(variable("SLURM_JOB_NUM_NODES")?, None)?;
    let survey =
        output(survey.args(["node", "--device", &spelling(args.device), "--settings", &experiment.learner_settings]))?;
    // A site's prologue may print lines of its own.
    let mut nodes: Vec<Node> = survey.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let first = nodes.first().ok_or_else(|| Error::Run("no node of the allocation answered srun".into()))?.aggregator;
    let everywhere: IpAddr = if first.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let own = if nodes.iter().all(|node| node.aggregator == first) { first } else { everywhere };
    let (listener, address) = listen(&SocketAddr::new(own, 0).to_string())?;

    let places = places(&nodes, args.learners);
    let mut names: Vec<&str> = places.iter().map(|place| place.node.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    note(format_args!(
        "Starting {} on {}, and listening on {address}",
        plural(places.len() as u64, "learner"),
        names.join(", ")
    ));
    let command = |&Place { node, gpu, threads }: &Place| {
        let mut srun = step(1, Some(&node.name))?;
        let address = SocketAddr::new(node.aggregator, address.port());
        srun.args(arguments(address, args.threads.unwrap_or(threads), gpu, verbose));
        Ok(srun)
    };
    Ok(Learners::new(listener, Token::random()?, places.iter().map(command).collect::<Result<_>>()?))
}

/// One learner for each GPU, or for each node if there are none; or `count` that take those places in turn.
fn places(nodes: &[Node], count: Option<usize>) -> Vec<Place<'_>> {
    let mut seats: Vec<_> = nodes.iter().flat_map(|node| node.gpus.iter().map(move |&gpu| (node, Some(gpu)))).collect();
    if seats.is_empty() {
        seats = nodes.iter().map(|node| (node, None)).collect();
    }
    let taken = seats.iter().cycle().take(count.unwrap_or(seats.len()));
    let sharing = |node: &Node| taken.clone().filter(|(other, _)| other.name == node.name).count();
    taken.clone().map(|&(node, gpu)| Place { node, gpu, threads: (node.cores / sharing(node)).max(1) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learners_go_one_to_a_gpu_or_else_one_to_a_node() {
        let placed = |gpus: [&[usize]; 3], count| {
            let node = |(name, gpus): (&str, &[usize])| Node {
                name: name.into(),
                aggregator: Ipv4Addr::LOCALHOST.into(),
                cores: 8,
                gpus: gpus.to_vec(),
            };
            let nodes: Vec<_> = ["a", "b", "c"].into_iter().zip(gpus).map(node).collect();
            let word = |place: &Place| format!("{}{}x{}", place.node.name, place.gpu.unwrap_or(9), place.threads);
            places(&nodes, count).iter().map(word).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(placed([&[0, 1], &[], &[1]], None), "a0x4 a1x4 c1x8");
        assert_eq!(placed([&[], &[], &[]], None), "a9x8 b9x8 c9x8");
        assert_eq!(placed([&[], &[], &[]], Some(4)), "a9x4 b9x8 c9x8 a9x4");
    }
}

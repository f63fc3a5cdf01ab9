//! Starts a run's learners and shards on the nodes of the allocation that it is in.

use super::step::Step;
use super::{Request, grant};
use crate::device::{Device, Finding, by_reason};
use crate::launch::{Launch, listen, shard_arguments};
use crate::log::note;
use crate::text::plural;
use fedclock_aggregator::{Experiment, Learners, folder_name};
use fedclock_base::{Error, Result, cores};
use fedclock_protocol::{Token, every_address_like};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

/// What a job step finds on one node.
#[derive(Debug, Serialize, Deserialize)]
struct Offer {
    /// The aggregator's machine, as this node reaches it.
    aggregator: IpAddr,
    cores: usize,
    finding: Finding,
}

struct Node {
    step: Step,
    offer: Offer,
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

/// What this node offers a run with these learner `settings`, as the JSON that the hidden `node` command prints.
pub fn describe_node(device: Device, settings: &str) -> Result<String> {
    let offer = Offer {
        aggregator: variable("SLURM_LAUNCH_NODE_IPADDR")?,
        cores: variable("SLURM_CPUS_ON_NODE").unwrap_or(usize::MAX).min(cores()),
        finding: Finding::for_settings(device, settings)?,
    };
    Ok(serde_json::to_string(&offer).expect("an offer holds only plain data"))
}

impl Node {
    fn survey(mut step: Step, device: Device, settings: &str) -> Result<Self> {
        let answer = step.ask(&["node", "--device", &device.to_string(), "--settings", settings])?;
        // A site's prologue may print lines of its own.
        match answer.lines().find_map(|line| serde_json::from_str(line).ok()) {
            Some(offer) => Ok(Self { step, offer }),
            None => Err(Error::Run(format!("{} did not answer srun", step.grant.node))),
        }
    }

    fn name(&self) -> &str {
        &self.step.grant.node
    }

    fn usable_gpus(&self) -> &[usize] {
        match &self.offer.finding {
            Finding::Usable { gpus, .. } => gpus,
            _ => &[],
        }
    }
}

/// Asks all nodes of the job at once what they offer. There is at least one.
fn survey(device: Device, settings: &str) -> Result<Vec<Node>> {
    let steps = Step::for_each(grant::of_job(variable("SLURM_JOB_ID")?)?).into_iter();
    std::thread::scope(|scope| {
        let threads: Vec<_> = steps.map(|step| scope.spawn(move || Node::survey(step, device, settings))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a survey does not panic")).collect()
    })
}

/// The findings of all nodes as one, with the nodes named in each reason.
fn joint_finding(nodes: &[Node]) -> Finding {
    let mut reasons = Vec::new();
    for node in nodes {
        let name = node.name().to_owned();
        match &node.offer.finding {
            Finding::NotWanted => return Finding::NotWanted,
            Finding::Usable { left_out, .. } => reasons.extend(left_out.iter().map(|gpu| (name.clone(), gpu.clone()))),
            Finding::Absent { cause } => reasons.push((name, cause.clone())),
            Finding::Unusable { cause } => match node.step.why_no_gpu() {
                Some(why) => reasons.push((name, format!("{cause}; {why}"))),
                None => reasons.push((name, cause.clone())),
            },
        }
    }
    let left_out = by_reason(reasons);
    let gpus: Vec<usize> = nodes.iter().flat_map(Node::usable_gpus).copied().collect();
    if !gpus.is_empty() {
        return Finding::Usable { gpus, left_out };
    }
    let cause = format!("on {}", left_out.join(". On "));
    let has_no_gpu = |node: &Node| node.step.grant.gpus == 0 && matches!(node.offer.finding, Finding::Absent { .. });
    if nodes.iter().all(has_no_gpu) { Finding::Absent { cause } } else { Finding::Unusable { cause } }
}

/// Learners and so many `shards` on the nodes of the allocation, each started by an `srun` of its own.
pub(crate) fn learners(request: &Request, shards: usize, experiment: &Experiment, verbose: u8) -> Result<Learners> {
    let nodes = survey(request.device, &experiment.learner_settings)?;
    joint_finding(&nodes).decide(request.device)?;

    // If the nodes reach this machine at different addresses, it must listen on all of its own.
    let first = nodes[0].offer.aggregator;
    let is_one_address = nodes.iter().all(|node| node.offer.aggregator == first);
    let own = if is_one_address { first } else { every_address_like(first) };
    let (listener, address) = listen(&SocketAddr::new(own, 0).to_string())?;

    let places = places(&nodes, request.learners);
    let learners = plural(places.len() as u64, "learner");
    let names = names_of(places.iter().map(|place| place.node));
    note(format_args!("Starting {learners} on {names}, and listening on {address}"));
    let command = |&Place { node, gpu, threads }: &Place| {
        let mut srun = node.step.command()?;
        let address = SocketAddr::new(node.offer.aggregator, address.port());
        let launch = Launch { address, threads: request.threads.unwrap_or(threads), gpu };
        srun.args(launch.arguments(verbose));
        Ok(srun)
    };
    let of_learners = places.iter().map(command).collect::<Result<_>>()?;

    // The first node has the aggregator, so it is the last to get a shard.
    let shard_nodes = nodes.iter().rev().cycle().take(shards);
    if shards > 0 {
        note(format_args!("Starting {shards} shards on {}", names_of(shard_nodes.clone())));
    }
    let shard_command = |node: &Node| {
        let mut srun = node.step.command()?;
        srun.args(shard_arguments(SocketAddr::new(node.offer.aggregator, address.port()), verbose));
        Ok(srun)
    };
    let of_shards = shard_nodes.map(shard_command).collect::<Result<_>>()?;
    Ok(Learners::new(listener, Token::random()?, of_learners).with_shards(shards, of_shards))
}

/// Each name once, in order.
fn names_of<'a>(nodes: impl Iterator<Item = &'a Node>) -> String {
    let names: BTreeSet<&str> = nodes.map(Node::name).collect();
    Vec::from_iter(names).join(", ")
}

/// One learner for each GPU, or for each node if there are none; or `count` that take those places in turn.
fn places(nodes: &[Node], count: Option<usize>) -> Vec<Place<'_>> {
    let mut seats: Vec<_> =
        nodes.iter().flat_map(|node| node.usable_gpus().iter().map(move |&gpu| (node, Some(gpu)))).collect();
    if seats.is_empty() {
        seats = nodes.iter().map(|node| (node, None)).collect();
    }
    let taken = seats.iter().cycle().take(count.unwrap_or(seats.len()));
    let sharing = |node: &Node| taken.clone().filter(|(other, _)| other.name() == node.name()).count();
    taken.clone().map(|&(node, gpu)| Place { node, gpu, threads: (node.offer.cores / sharing(node)).max(1) }).collect()
}

#[cfg(test)]
mod tests {
    use super::grant::Grant;
    use super::*;

    /// A node of 8 cores, on which the job was granted this many GPUs.
    fn node(name: &str, granted: usize, finding: Finding) -> Node {
        let offer = Offer { aggregator: IpAddr::from([127, 0, 0, 1]), cores: 8, finding };
        let step = Step::for_each(vec![Grant { node: name.into(), gpus: granted }]).remove(0);
        Node { step, offer }
    }

    fn usable(gpus: &[usize]) -> Finding {
        if gpus.is_empty() { absent() } else { Finding::Usable { gpus: gpus.to_vec(), left_out: Vec::new() } }
    }

    fn absent() -> Finding {
        Finding::Absent { cause: "no driver".into() }
    }

    #[test]
    fn learners_go_one_to_a_gpu_or_else_one_to_a_node() {
        let placed = |gpus: [&[usize]; 3], count| {
            let nodes: Vec<_> =
                ["a", "b", "c"].into_iter().zip(gpus).map(|(name, gpus)| node(name, 2, usable(gpus))).collect();
            let word = |place: &Place| format!("{}{}x{}", place.node.name(), place.gpu.unwrap_or(9), place.threads);
            places(&nodes, count).iter().map(word).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(placed([&[0, 1], &[], &[1]], None), "a0x4 a1x4 c1x8");
        assert_eq!(placed([&[], &[], &[]], None), "a9x8 b9x8 c9x8");
        assert_eq!(placed([&[], &[], &[]], Some(4)), "a9x4 b9x8 c9x8 a9x4");
    }

    #[test]
    fn the_cpu_is_taken_in_silence_only_if_no_node_has_a_gpu() {
        let joint = |first: Node| joint_finding(&[first, node("b", 0, absent())]);
        assert_eq!(joint(node("a", 0, absent())), Finding::Absent { cause: "on a, b: no driver".into() });
        assert_eq!(joint(node("a", 2, absent())), Finding::Unusable { cause: "on a, b: no driver".into() });
        let cause = "on a: hidden; the job has no GPU there, so ask with --gpus or --gres. On b: no driver".into();
        assert_eq!(joint(node("a", 0, Finding::Unusable { cause: "hidden".into() })), Finding::Unusable { cause });
        let left_out = vec!["b: no driver".into()];
        assert_eq!(joint(node("a", 1, usable(&[0]))), Finding::Usable { gpus: vec![0], left_out });
    }
}

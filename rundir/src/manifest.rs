//! Parsing and writing `manifest.json`, which tells what a folder holds.

use crate::files::{self, CONFIG, FORMAT, LIMIT_MIB, MANIFEST, RESULTS};
use crate::folder::RunDir;
use crate::plan::Plan;
use crate::record::{Record, Status};
use fedclock_base::{Error, Input, Machine, Result, VirtualTime, digest_file, read_text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

/// What a folder holds, according to its manifest.
#[derive(Clone)]
pub enum Manifest {
    Run(Box<Record>),
    Comparison(Plan),
    /// The folder has no manifest, or that of something else, such as a benchmark.
    Other,
}

/// The keys that tell how the rest of a manifest is to be read.
#[derive(Deserialize)]
struct Heading {
    #[serde(default)]
    format: u32,
    kind: Option<String>,
    status: Option<String>,
}

/// Why a manifest cannot be read. The advice for the user depends on what they were doing.
enum Flaw {
    NewerFormat(u32),
    Damaged(serde_json::Error),
}

impl From<serde_json::Error> for Flaw {
    fn from(cause: serde_json::Error) -> Self {
        Self::Damaged(cause)
    }
}

impl Manifest {
    /// Reads the manifest in `dir`. A run's status is the one in the file, and so is never [`Status::Killed`].
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(MANIFEST);
        if !path.exists() {
            return Ok(Self::Other);
        }
        let remedy = "restore it, or delete it and go on with `fedclock resume` or the comparison's command";
        let (text, _) = read_text(&path, LIMIT_MIB).map_err(|error| Error::Input(format!("{error}; {remedy}")))?;
        Self::parse(&text).map_err(|flaw| match flaw {
            Flaw::NewerFormat(format) => Error::in_file(
                dir,
                format!("it has format {format}, and this fedclock reads up to {FORMAT}; upgrade fedclock"),
            ),
            Flaw::Damaged(cause) => Error::in_file(&path, format!("this is not a manifest: {cause}; {remedy}")),
        })
    }

    fn parse(text: &str) -> Result<Self, Flaw> {
        let heading: Heading = serde_json::from_str(text)?;
        if heading.format > FORMAT {
            return Err(Flaw::NewerFormat(heading.format));
        }
        Ok(match heading.kind.as_deref() {
            Some(Plan::KIND) => Self::Comparison(serde_json::from_str(text)?),
            None if heading.status.is_some() => Self::Run(serde_json::from_str(text)?),
            _ => Self::Other,
        })
    }
}

impl Record {
    /// The manifest of a run that is about to be resumed, or `None` if it is lost.
    #[doc(hidden)]
    pub fn read_to_resume(dir: &RunDir) -> Result<Option<Self>> {
        let path = dir.path().join(MANIFEST);
        if !path.exists() {
            return Ok(None);
        }
        let (text, _) = read_text(&path, LIMIT_MIB)?;
        Self::parse_to_resume(&path, &text).map(Some)
    }

    /// As [`Self::read_to_resume`], from the manifest's `text`. Errors name `path` as its place.
    #[doc(hidden)]
    pub fn parse_to_resume(path: &Path, text: &str) -> Result<Self> {
        let remedy = "restore it, or delete it and resume again, which writes a new one";
        let problem = match Manifest::parse(text) {
            Ok(Manifest::Run(record)) => return Ok(*record),
            Ok(_) => format!("this is not a run's manifest; {remedy}"),
            Err(Flaw::Damaged(cause)) => format!("this is not a run's manifest: {cause}; {remedy}"),
            Err(Flaw::NewerFormat(format)) => format!("this run has format {format}, which needs a newer fedclock"),
        };
        Err(Error::in_file(path, problem))
    }
}

/// Keeps a run's manifest up to date while this process plays it.
pub struct ManifestWriter {
    record: Record,
    machine: Machine,
    /// When this process began on the run.
    began: Instant,
    /// The wall time that earlier processes spent on it.
    earlier_wall_s: f64,
}

/// A run's manifest as it is laid out in the file.
#[derive(Serialize)]
struct RunFile<'a> {
    format: u32,
    #[serde(flatten)]
    record: &'a Record,
    #[serde(flatten)]
    machine: &'a Machine,
}

impl ManifestWriter {
    /// `record` says what is about to run. The run's wall time counts from `began`.
    pub fn new(record: Record, began: Instant) -> Self {
        Self { record, machine: Machine::this(), began, earlier_wall_s: 0.0 }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Notes the privacy that the run has spent up to its last evaluation.
    pub fn note_epsilon(&mut self, epsilon: Option<f64>) {
        self.record.epsilon = epsilon;
    }

    /// Counts on from the manifest of the run that is being resumed. `changes` are all that it has accepted so far.
    pub fn follow(&mut self, earlier: &Record, changes: Vec<String>) {
        self.earlier_wall_s = earlier.wall_s;
        self.record.resumes = earlier.resumes + 1;
        self.record.changes = changes;
    }

    /// A sentence that says so, if another build than this one wrote `earlier`.
    pub fn change_of_build(&self, earlier: &Record) -> Option<String> {
        let then = serde_json::json!(earlier.build);
        let now = &serde_json::json!(self.machine)["build"];
        (then != *now).then(|| format!("the build was {then}, and is {now}").replace('"', ""))
    }

    /// The run's wall time up to `moment`.
    pub fn wall_s(&self, moment: Instant) -> f64 {
        self.earlier_wall_s + (moment - self.began).as_secs_f64()
    }

    fn file(&self) -> RunFile<'_> {
        RunFile { format: FORMAT, record: &self.record, machine: &self.machine }
    }

    /// The manifest as it stands, for a checkpoint to keep a copy of.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.file()).expect("a manifest holds only plain data")
    }

    /// Writes the manifest of a run that has closed so many `rounds`, the last of them at `clock`.
    pub fn write(&mut self, dir: &RunDir, rounds: u32, clock: VirtualTime) -> Result<()> {
        self.record.rounds = rounds;
        self.record.clock = clock.seconds();
        self.record.wall_s = self.wall_s(Instant::now());
        dir.write_encoded(MANIFEST, serde_json::to_vec_pretty(&self.file()))
    }

    /// Notes how the run ended, for the next [`Self::write`]. It also notes the digests of the config and the results,
    /// by which readers tell that those are intact, so nothing may write to them afterwards.
    pub fn seal(&mut self, dir: &RunDir, status: Status, reason: &str) {
        self.record.status = status;
        self.record.reason = Some(reason.to_owned());
        for name in [CONFIG].iter().chain(RESULTS) {
            // Not every run has every file.
            if let Ok(digest) = digest_file(&dir.path().join(name)) {
                self.record.outputs.push(Input::new(name.as_ref(), digest));
            }
        }
    }
}

impl Plan {
    /// Reads the plan of the comparison in `dir`.
    pub fn read(dir: &Path) -> Result<Self> {
        match Manifest::read(dir)? {
            Manifest::Comparison(plan) => Ok(plan),
            _ => Err(Error::in_file(dir, "this folder is not a comparison: it has no comparison's manifest.json")),
        }
    }

    /// Makes `dir` the folder of this comparison. It may hold an earlier comparison, but no other file that this one
    /// would overwrite. The earlier summary and report stay until new ones replace them.
    ///
    /// Returns how many of the earlier comparison's runs this one does not list.
    pub fn write(&self, dir: &Path) -> Result<usize> {
        let earlier = Self::read(dir).ok();
        if earlier.is_none()
            && let Some(file) = files::OF_A_COMPARISON.iter().find(|file| dir.join(file).exists())
        {
            let problem = format!("this folder has a {file} that is not a comparison's; give another --out");
            return Err(Error::in_file(dir, problem));
        }
        let path = dir.join(MANIFEST);
        std::fs::create_dir_all(dir).map_err(|cause| Error::writing(&path, cause))?;
        files::replace(&path, serde_json::to_string_pretty(self).expect("a plan holds only plain data"))?;

        let listed: BTreeSet<&String> = self.runs().collect();
        let listed_earlier: BTreeSet<&String> = earlier.iter().flat_map(Self::runs).collect();
        Ok(listed_earlier.difference(&listed).count())
    }

    /// How the run in `dir` ended, if running it again would only repeat that: `Ok` if it finished, and the reason if
    /// it diverged. It is `None` for a run that has yet to be started or resumed.
    pub fn settled(dir: &Path) -> Option<Result<()>> {
        let Ok(Manifest::Run(record)) = Manifest::read(dir) else { return None };
        match record.status {
            Status::Finished => Some(Ok(())),
            Status::Diverged => Some(Err(Error::Run(record.reason.unwrap_or_default()))),
            _ => None,
        }
    }
}

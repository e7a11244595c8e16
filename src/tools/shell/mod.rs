//! `shell`: a command runs on a private view of the workspace, and what it changed there becomes a
//! change set. Nothing reaches the workspace but through the ledger.

mod changes;
#[cfg(target_os = "linux")]
mod confine;
mod copy;
mod git;
mod overlay;
mod process;
mod stage;
mod stand_ins;
mod survey;
#[cfg(target_os = "linux")]
mod warden;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::{changes::ChangeSet, process::Ending};
use self::{
    process::Output,
    stage::Stage,
    survey::{Git, Survey},
};
use super::{StandIns, ToolError, Workspace, parse_arguments, spec};
use crate::{
    config::{self, Environment, Sandbox},
    store::Store,
    types::ToolSpec,
};

/// Added to the output of a command that was refused something.
const CONFINED: &str =
    "it runs in a sandbox: use relative paths, and write only there or in $TMPDIR, and not to .git";

/// What commands may read of the system. The rest of `/etc` can hold credentials.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc/alternatives /etc/ld.so.cache /etc/ld.so.conf \
                      /etc/ld.so.conf.d /etc/passwd /etc/group /etc/nsswitch.conf /etc/localtime \
                      /etc/os-release /etc/mime.types /etc/ssl/openssl.cnf /etc/ssl/certs";
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct Shell {
    config: config::Shell,
    store: Store,
    /// Where the operator's own programs are.
    path: String,
    sandbox: OnceLock<Result<Sandbox, String>>,
    /// Those that no command is using. Bringing a copy up to date costs less than making one.
    stages: Arc<Mutex<Vec<Stage>>>,
    keys: survey::KeyCache,
}

/// One command, as a stager needs it.
struct Job<'a> {
    command: &'a str,
    workspace: &'a Workspace,
    survey: &'a Survey,
    /// What it may read outside the workspace.
    readable: Vec<PathBuf>,
    variables: BTreeMap<&'a str, &'a str>,
    timeout: Duration,
    cancel: &'a CancellationToken,
}

pub struct Ran {
    pub ending: Ending,
    pub output: String,
    /// What the model should know of the sandbox, to make sense of the output.
    pub hint: Option<String>,
    /// Empty unless it ended by itself.
    pub changes: Result<ChangeSet, ToolError>,
}

impl Shell {
    pub fn new(config: &config::Shell, store: &Store, environment: &Environment) -> Self {
        Self {
            config: config.clone(),
            store: store.clone(),
            path: environment.get("PATH").unwrap_or(SYSTEM_PATH).into(),
            sandbox: OnceLock::new(),
            stages: Arc::default(),
            keys: survey::KeyCache::default(),
        }
    }

    pub fn spec() -> ToolSpec {
        let description =
            "Run a shell command in the workspace, offline. Scratch files go in $TMPDIR.";
        spec("shell", description, json!({"command": {"type": "string"}}), &["command"])
    }

    pub fn command(arguments: &Value) -> Result<String, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            command: String,
        }
        let Arguments { command } = parse_arguments(arguments.clone())?;
        let empty = || ToolError::Arguments("command is empty".into());
        Some(command).filter(|it| !it.trim().is_empty()).ok_or_else(empty)
    }

    /// The one that the config names, or the first that works. The first call tries them out.
    pub fn sandbox(&self) -> Result<Sandbox, String> {
        let choose = || match self.config.sandbox {
            Some(chosen) => self.probe(chosen).map(|()| chosen).map_err(|error| {
                format!("shell.sandbox is {:?}, which does not work here: {error}", chosen.as_str())
            }),
            None => {
                let mut all = [Sandbox::Overlay, Sandbox::Landlock].into_iter();
                Ok(all.find(|&it| self.probe(it).is_ok()).unwrap_or(Sandbox::None))
            }
        };
        if self.sandbox.get().is_none() {
            // A full disk must not pass for a system that cannot confine commands.
            let room = Stage::new(&self.store)
                .and_then(|stage| fs::write(stage.folder("probe")?.join("room"), [0; 1 << 16]));
            room.map_err(|error| {
                format!("cannot make a private view in the data folder: {error}")
            })?;
        }
        self.sandbox.get_or_init(choose).clone()
    }

    /// Whether it is known by now that commands are confined.
    pub fn is_confined(&self) -> bool {
        matches!(self.sandbox.get(), Some(Ok(Sandbox::Overlay | Sandbox::Landlock)))
    }

    /// Has a real command make a real change, since versions do not tell what a system allows.
    pub fn probe(&self, sandbox: Sandbox) -> Result<(), String> {
        let attempt = || {
            let stage = Stage::new(&self.store)?;
            let root = stage.folder("probe")?;
            fs::create_dir_all(root.join("old/inner"))?;
            let workspace = Workspace::open(&root, &[], &[], Default::default())?;
            let cancel = CancellationToken::new();
            let Ran { output, changes, .. } = self.run_in(
                sandbox,
                &workspace,
                "chmod 700 old && rm -r old",
                &|_| true,
                &StandIns::new(),
                &cancel,
            )?;
            anyhow::ensure!(changes?.changes.len() == 2, "{}", output.trim());
            Ok(())
        };
        attempt().map_err(|error| error.to_string())
    }

    /// Runs a command on a thread that may block. It sees the files that `permits` lets through.
    pub fn run(
        &self,
        workspace: &Workspace,
        command: &str,
        permits: &dyn Fn(&Path) -> bool,
        stand_ins: &StandIns,
        cancel: &CancellationToken,
    ) -> Result<Ran, ToolError> {
        let ran = self.run_in(
            self.sandbox().map_err(ToolError::Failed)?,
            workspace,
            command,
            permits,
            stand_ins,
            cancel,
        );
        ran.map_err(|error| match error.kind() {
            io::ErrorKind::Interrupted => ToolError::Cancelled,
            _ => ToolError::Failed(format!("cannot run the command: {error}")),
        })
    }

    fn run_in(
        &self,
        sandbox: Sandbox,
        workspace: &Workspace,
        command: &str,
        permits: &dyn Fn(&Path) -> bool,
        stand_ins: &StandIns,
        cancel: &CancellationToken,
    ) -> io::Result<Ran> {
        let survey = Survey::take(workspace, permits, &self.keys, cancel)?;
        let usual = [
            ("PATH", if sandbox == Sandbox::None { &*self.path } else { SYSTEM_PATH }),
            ("LANG", "C.UTF-8"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_ATTR_NOSYSTEM", "1"),
            // Or a command that only runs a script would have changes to approve.
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ];
        let configured =
            self.config.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let (mut stage, mut readable) =
            (Stage::borrow(&self.stages, &self.store)?, self.readable(workspace));
        let mut command = command.to_owned();
        if !stand_ins.is_empty() {
            let folder = stage.folder("stand-ins")?;
            command = stand_ins::wrap(&command, stand_ins, &folder)?;
            readable.push(folder);
        }
        let job = Job {
            command: &command,
            workspace,
            survey: &survey,
            readable,
            variables: usual.into_iter().chain(configured).collect(),
            timeout: self.config.timeout,
            cancel,
        };
        let (Output { ending, text }, staged) = match sandbox {
            Sandbox::Overlay => overlay::run(&job, &stage, &self.path)?,
            _ => copy::run(&job, &mut stage, sandbox == Sandbox::Landlock)?,
        };
        let is_refused = ["Permission denied", "Read-only file system", "not permitted"]
            .iter()
            .any(|it| text.contains(it));
        let hint = match &survey.git {
            Git::Withheld(why) if text.contains("not a git repository") => {
                Some(format!("git is withheld, because {why}"))
            }
            _ if sandbox == Sandbox::None || !is_refused => None,
            _ => Some(CONFINED.into()),
        };
        let built = |top: &Path| {
            let (root, top) = (workspace.root().to_string_lossy(), top.to_string_lossy());
            self.store
                .reader()
                .and_then(|reader| reader.output_times(&root, &top))
                .unwrap_or_default()
        };
        let changes = match ending {
            Ending::Exited(_) => {
                ChangeSet::collect(workspace, &survey, staged, stage, built).map(|mut set| {
                    stand_ins::rebase(&mut set, stand_ins, workspace);
                    set
                })
            }
            Ending::TimedOut | Ending::Cancelled => Ok(ChangeSet::default()),
        };
        Ok(Ran { ending, output: text, hint, changes })
    }

    /// The system's folders and the config's, less the workspace and Spanloom's own wherever they lie.
    fn readable(&self, workspace: &Workspace) -> Vec<PathBuf> {
        let private: Vec<&Path> =
            workspace.reserved().chain([workspace.root(), self.store.folder()]).collect();
        let mut open: Vec<PathBuf> =
            SYSTEM.split(' ').map(PathBuf::from).chain(self.config.read_only.clone()).collect();
        let mut readable = Vec::new();
        while let Some(path) = open.pop() {
            match path.canonicalize() {
                Ok(real) if private.iter().any(|private| real.starts_with(private)) => {}
                Ok(real) if private.iter().any(|private| private.starts_with(&real)) => {
                    let inside = fs::read_dir(&path).into_iter().flatten().flatten();
                    open.extend(
                        inside
                            .filter(|it| it.file_type().is_ok_and(|kind| !kind.is_symlink()))
                            .map(|it| it.path()),
                    );
                }
                Ok(_) => readable.push(path),
                Err(_) => {}
            }
        }
        readable.sort();
        readable
    }

    /// Removes the copies that were kept.
    pub fn close(&self) {
        stage::lock(&self.stages).clear();
    }
}

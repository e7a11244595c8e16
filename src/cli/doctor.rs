//! `spanloom doctor`: what the settings come to, whether they work, and what would serve better.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use futures_util::{FutureExt, future::join_all};
use serde::Serialize;
use serde_json::json;

use super::{Options, run::describe_export, trial};
use crate::{
    config::{self, Environment, ModelConfig, Sandbox, Secrets},
    model::{Facts, Price},
    net,
    runtime::{self, Setup},
    tools::{SYSTEM_PATH, Shell},
    types::{SetupError, format::count},
};

/// With less, the instructions and tools leave no room for work.
const SMALLEST_WINDOW: u64 = 4000;

type Toolchain = (&'static [&'static str], &'static [(&'static str, &'static str)]);

/// Toolchains that live in the home folder: the folders that commands need, and the variables
/// that say where they are. None holds credentials.
const TOOLCHAINS: [Toolchain; 8] = [
    (
        &[".cargo/bin", ".cargo/registry", ".rustup"],
        &[("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")],
    ),
    (&[".pyenv/shims", ".pyenv"], &[("PYENV_ROOT", ".pyenv")]),
    (&[".local/bin", ".local/share/uv/python", ".local/share/uv/tools"], &[]),
    (&["go/bin", "go/pkg/mod"], &[("GOMODCACHE", "go/pkg/mod")]),
    (&[".bun/bin"], &[]),
    (&[".deno/bin"], &[]),
    (&[".nvm/versions"], &[]),
    (&[".sdkman/candidates"], &[]),
];

#[derive(Default, Serialize)]
struct Report {
    settings: Vec<String>,
    /// What was tried and worked.
    working: Vec<String>,
    /// What does not work, each with what to do.
    problems: Vec<String>,
    advice: Vec<String>,
}

/// One problem does not keep it from looking for others. With `is_offline`, it calls no server.
pub async fn doctor(options: &Options, environment: Environment, is_offline: bool) -> Result<()> {
    let Setup { config, model, environment, export, store, .. } =
        options.setup(environment, None)?;
    runtime::check(&config, model.as_deref(), &environment)?;
    let file = config.path.as_ref().filter(|path| path.exists());
    let settings = vec![
        format!("config: {}", file.map_or("none".into(), |path| path.display().to_string())),
        format!("data: {}", store.folder().display()),
        describe_export(export.as_ref()),
    ];
    let (mut report, mut models) = (Report { settings, ..Report::default() }, Vec::new());
    for choice in runtime::model_choices(&config, model.as_deref()) {
        match config
            .model(choice, &environment)
            .and_then(|it| it.key(&environment).map(drop).and(Ok(it)))
        {
            Ok(model) => models.extend(report.add_model(&model).then_some(model)),
            Err(error) => report.problems.push(error.0),
        }
    }
    report.problems.extend(store.check().err().map(|error| error.0));
    let shell = Shell::new(&config.shell, &store, &environment);
    let confined = report.add_shell(&config.shell, &shell, &environment);
    report.problems.extend(confined.err().map(|error| error.0));
    report.settings.extend(config.mcp.iter().map(|(name, server)| {
        let place = server.command.clone().or(server.url.as_ref().map(net::public_url));
        format!("MCP server {name}: {}", place.unwrap_or_default())
    }));
    let now = jiff::Timestamp::now();
    report.settings.extend(config.schedules.iter().filter_map(|schedule| {
        Some(format!("schedule {}: next at {}", schedule.name, schedule.next_after(now)?))
    }));

    let is_misconfigured = !report.problems.is_empty();
    let secrets = Secrets::gather(&config, &environment, store.token());
    let trials = (models.iter().map(|it| trial::model(it, &environment, &secrets).boxed()))
        .chain(
            config.mcp.iter().map(|(name, it)| trial::mcp_server(name, it, &environment).boxed()),
        )
        .chain(export.iter().map(|it| trial::collector(it).boxed()));
    for outcome in join_all(trials.filter(|_| !is_offline)).await {
        let list = if outcome.is_ok() { &mut report.working } else { &mut report.problems };
        let (Ok(mut line) | Err(mut line)) = outcome;
        secrets.redact(&mut line);
        list.push(line);
    }
    options.print(&report, |Report { settings, working, problems, advice }| {
        let lists =
            [("", settings), ("ok: ", working), ("problem: ", problems), ("advice: ", advice)];
        let lines = lists
            .iter()
            .flat_map(|(label, list)| list.iter().map(move |it| format!("{label}{it}")));
        lines.collect::<Vec<_>>().join("\n")
    })?;
    let verdict = format!("the checks found {}.", count(report.problems.len() as u64, "problem"));
    ensure!(!is_misconfigured, SetupError(verdict));
    ensure!(report.problems.is_empty(), verdict);
    Ok(())
}

impl Report {
    fn add_shell(
        &mut self,
        config: &config::Shell,
        shell: &Shell,
        environment: &Environment,
    ) -> Result<(), SetupError> {
        let sandbox = shell.sandbox().map_err(|fault| SetupError(fault + "."))?;
        let how = match sandbox {
            Sandbox::Overlay => "confined by bubblewrap, on an overlay of the workspace",
            Sandbox::Landlock => "confined by Landlock, on a copy of the workspace",
            Sandbox::None => "not confined, so each command needs approval before it runs",
        };
        self.settings.push(format!("shell: {how}"));
        if sandbox != Sandbox::Overlay && config.sandbox.is_none() && cfg!(target_os = "linux") {
            let fault = shell.probe(Sandbox::Overlay).err().unwrap_or_default();
            self.settings.push(format!(
                "shell: bubblewrap 0.11 or later would spare the copy, but: {fault}"
            ));
        }
        let missing = config.read_only.iter().filter(|path| !path.exists());
        self.advice.extend(missing.map(|path| {
            format!("shell.read_only names {}, which does not exist.", path.display())
        }));
        let home = environment
            .get("HOME")
            .filter(|_| sandbox != Sandbox::None && config.read_only.is_empty());
        self.advice.extend(home.and_then(|home| {
            toolchains(home.as_ref(), environment.get("PATH").unwrap_or_default())
        }));
        Ok(())
    }

    /// Returns false for a model that it has already.
    fn add_model(&mut self, model: &ModelConfig) -> bool {
        let (name, Facts { price, window }) = (&model.name, Facts::of(model));
        let price = match price {
            Some(Price::Set(_)) => "priced by the config".into(),
            Some(Price::Listed(listing)) => format!("priced as at {}", listing.provider),
            None => "price unknown, so cost limits hold only if its server states costs".to_owned(),
        };
        let size = window.map_or("unknown".into(), |tokens| tokens.to_string());
        let line = format!(
            "model: {name} at {} over {:?}, context window {size}, {price}",
            net::public_url(&model.base_url),
            model.api()
        );
        if self.settings.contains(&line) {
            return false;
        }
        self.settings.push(line);
        if window.is_some_and(|tokens| tokens < SMALLEST_WINDOW) {
            self.advice.push(format!("the context_window of {name} is too small to work in. It is in tokens: write 32K as 32768."));
        }
        if model.looks_like_ollama() && model.max_parallel.is_none() {
            self.advice.push(format!(
                "set max_parallel for {name} to Ollama's OLLAMA_NUM_PARALLEL, which is 1 unless you changed it. \
                 Otherwise your own messages queue behind every helper."
            ));
        }
        if model.looks_like_ollama() && window.is_none() {
            self.advice.push(format!(
                "set context_window for {name} to the context that `ollama ps` shows. Otherwise Ollama cuts a \
                 long prompt without a word, and nothing is summarised in time."
 ));
        }
        true
    }
}

/// The lines of config that would let commands use the toolchains in `home`.
fn toolchains(home: &Path, path: &str) -> Option<String> {
    let found = TOOLCHAINS.iter().filter(|(folders, _)| home.join(folders[0]).exists());
    let folders = found.clone().flat_map(|(folders, _)| *folders).map(|it| home.join(it));
    let folders: Vec<PathBuf> = folders.filter(|folder| folder.exists()).collect();
    let programs =
        path.split(':').filter(|it| folders.iter().any(|folder| Path::new(it).starts_with(folder)));
    let path = programs.chain([SYSTEM_PATH]).collect::<Vec<_>>().join(":");
    let variables = found
        .flat_map(|(_, variables)| *variables)
        .map(|(name, folder)| format!(", {name} = {}", json!(home.join(folder).to_string_lossy())));
    let (listed, variables) =
        (serde_json::to_string(&folders).ok()?, variables.collect::<String>());
    (!folders.is_empty()).then(|| {
        format!("commands cannot see the toolchains in your home folder. To let them, add:\n  [shell]\n  read_only = {listed}\n  env = {{ PATH = {}{variables} }}", json!(path))
    })
}

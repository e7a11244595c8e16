//! Running requests: the one agent loop, its helpers, their limits and the tool gate.

mod agent;
mod attempts;
mod events;
mod gate;
mod helper;
mod history;
mod limits;
mod prompts;
mod recording;
mod request;

use std::{path::PathBuf, sync::Arc, thread::available_parallelism};

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use events::{Event, Observer, Outcome, Progress};
pub use recording::Recording;

use crate::{
    config::{Config, Environment, ExportConfig, ModelConfig, Secrets},
    model::Model,
    otlp::{ExportNotice, ExportReport},
    store::{Recorder, Store},
    telemetry::Telemetry,
    tools::{self, Tool, Workspace},
    types::{RunStatus, ToolSpec},
};

/// What a runtime is made from.
pub struct Setup {
    pub config: Config,
    pub model: ModelConfig,
    /// Where keys are read.
    pub environment: Environment,
    pub export: Option<ExportConfig>,
    /// A real path.
    pub workspace: PathBuf,
    pub store: Store,
}

pub struct Runtime {
    shared: Arc<Shared>,
    recording: Recording,
}

/// What all requests share.
struct Shared {
    config: Config,
    model: Model,
    workspace: PathBuf,
    tools: Vec<(ToolSpec, Arc<dyn Tool>)>,
    secrets: Secrets,
    recorder: Recorder,
    telemetry: Telemetry,
    /// One for each helper that may work at once.
    slots: Arc<Semaphore>,
    /// One for each tool call that may run at once. More than the cores can serve only cost memory.
    tool_threads: Semaphore,
}

impl Runtime {
    /// Must be called inside tokio. `on_notice` hears of trouble with the collector.
    pub fn start(setup: Setup, on_notice: ExportNotice) -> Result<Self> {
        let Setup { config, model, environment, export, workspace, store } = setup;
        let mut secrets = Secrets::gather(&config, &environment);
        secrets.add(&store.token().unwrap_or_default());
        let key = model.key(&environment)?;
        secrets.add(key.unwrap_or_default());
        let model = Model::new(model, key, secrets.clone())?;

        let usual_data = crate::config::default_data_folder().ok();
        let reserved: Vec<_> =
            [Some(store.folder()), usual_data.as_deref(), config.path.as_deref()]
                .into_iter()
                .flatten()
                .collect();
        let files = Workspace::open(&workspace, &reserved, &config.files.secrets, secrets.clone())?;
        let tools = tools::file_tools(files).into_iter().map(|tool| (tool.spec(), tool)).collect();

        let recording = Recording::start(&store, export, secrets.clone(), on_notice)?;
        let recorder = recording.recorder.clone();
        let shared = Shared {
            slots: Arc::new(Semaphore::new(config.helpers.max_concurrent.get() as usize)),
            tool_threads: Semaphore::new(2 + available_parallelism().map_or(1, usize::from)),
            telemetry: Telemetry::new(recorder.clone()),
            config,
            model,
            workspace,
            tools,
            secrets,
            recorder,
        };
        Ok(Self { shared: Arc::new(shared), recording })
    }

    /// Runs one request to its end, follow-ups included, and waits until its record is committed.
    pub async fn run(
        &self,
        prompt: &str,
        observer: Observer,
        cancel: CancellationToken,
    ) -> Outcome {
        let outcome = request::run(self.shared.clone(), prompt, observer, cancel).await;
        match self.shared.recorder.flush().await {
            Ok(()) => outcome,
            // The answer was paid for, so it is handed over even without its record.
            Err(error) => {
                Outcome { status: RunStatus::Failed, error: Some(error.to_string()), ..outcome }
            }
        }
    }

    /// Gives the collector a few seconds for what is queued, then closes the record.
    pub async fn shutdown(self) -> Result<ExportReport> {
        self.recording.stop().await
    }
}

//! Running requests: conversations, the one agent loop, its helpers, their limits and the tool gate.

mod agent;
mod approvals;
mod attempts;
mod billing;
mod brief;
mod budget;
mod call;
mod catalog;
mod client;
mod command;
mod control;
mod conversation;
mod course;
mod dispatch;
mod feed;
mod follower;
mod fork;
mod gate;
mod gauges;
mod handoff;
mod helper;
mod history;
mod leash;
mod models;
mod operator;
mod outside;
mod paging;
mod prompts;
mod reads;
mod recording;
mod remains;
mod report;
mod request;
mod resume;
mod schema;
mod slots;
mod summary;
mod team;
mod turn;
mod unfinished;
mod upkeep;
mod view;
mod watch;
mod workers;
mod writes;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::available_parallelism,
};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use approvals::Ruling;
pub use catalog::check_names;
pub use client::{ClientCall, ClientReply, Piece};
pub use course::{Outcome, Started};
pub use feed::{Listener, Subscription};
pub use follower::Follower;
pub use fork::{Correction, Fork};
pub use request::{Denial, Opening, Terms, User};
pub use resume::Resumer;
pub use schema::unfenced;
pub use upkeep::Log;
pub use view::{ChatMessage, ConversationView, HelperView, RequestView};
pub use watch::Watched;

use self::{
    approvals::Inbox, budget::Day, catalog::Catalog, client::Clients, conversation::Conversations,
    feed::Feed, models::Models, recording::Recording, slots::Slots, workers::Workers,
};
use crate::{
    config::{self, Config, Environment, ExportConfig, ModelConfig, Secrets, Viewer},
    ledger::Ledger,
    otlp::{ExportNotice, ExportReport, Metrics},
    store::{Entry, Recorder, Store},
    telemetry::Telemetry,
    tools::{CustomTool, Shell, Web, Workspace, mcp},
    types::{ConversationId, MAIN, SetupError, TraceId},
};

/// What a runtime is made from.
pub struct Setup {
    pub config: Config,
    /// As `--model`.
    pub model: Option<String>,
    /// The host program's own. The config has their names.
    pub tools: Vec<CustomTool>,
    /// Where keys are read.
    pub environment: Environment,
    pub export: Option<ExportConfig>,
    /// A real path. Without one, agents have no file tools.
    pub workspace: Option<PathBuf>,
    pub store: Store,
}

#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

/// What all requests share.
struct Shared {
    config: Arc<Config>,
    model: Option<String>,
    models: Models,
    catalog: Catalog,
    shell: Shell,
    workspace: Option<Arc<Workspace>>,
    web: Web,
    secrets: Secrets,
    recorder: Recorder,
    recording: Mutex<Option<Recording>>,
    telemetry: Telemetry,
    metrics: Option<Metrics>,
    /// Opened at the first write.
    ledger: Arc<tokio::sync::Mutex<Option<Ledger>>>,
    is_halted: AtomicBool,
    conversations: Conversations,
    clients: Clients,
    viewer: Viewer,
    /// Held from reading an interrupted request to starting it.
    resuming: tokio::sync::Mutex<()>,
    feed: Feed,
    approvals: Inbox,
    day: Arc<Day>,
    /// One for each helper that may work at once.
    slots: Slots,
    /// One for each read of a helper's that may run at once. More than the cores can serve only cost memory.
    tool_threads: Semaphore,
    /// One for each command of a helper's that may run at once.
    commands: Semaphore,
    cancel: CancellationToken,
    /// One for each request.
    tasks: TaskTracker,
    workers: Workers,
}

/// Refuses a config whose parts do not fit together. `model` is as `--model`.
pub fn check(
    config: &Config,
    model: Option<&str>,
    environment: &Environment,
) -> Result<(), SetupError> {
    catalog::check(config)?;
    for (name, server) in &config.mcp {
        mcp::Server::new(name, server, environment)?;
    }
    brief::check_profiles(config)?;
    upkeep::check_schedules(config)?;
    // That there is no model is an error only once one is needed.
    let in_use =
        model_choices(config, model).filter_map(|choice| config.model(choice, environment).ok());
    in_use.into_iter().try_for_each(|model| models::check_price(config, &model))
}

/// The models that agents would call, each as `--model` would name it. The main agent's is first.
pub fn model_choices<'a>(
    config: &'a Config,
    model: Option<&'a str>,
) -> impl Iterator<Item = Option<&'a str>> {
    let own = |name: &str| config.agents.get(name)?.model.as_deref();
    let helpers =
        config.agents.keys().filter(|name| *name != MAIN).filter_map(move |name| own(name));
    std::iter::once(model.or(own(MAIN))).chain(helpers.map(Some))
}

impl Runtime {
    /// Must be called inside tokio. `on_notice` hears of trouble with the collector.
    pub fn start(setup: Setup, on_notice: ExportNotice) -> Result<Self> {
        let Setup { config, model, tools, environment, export, workspace, store } = setup;
        check(&config, model.as_deref(), &environment)?;
        let secrets = Secrets::gather(&config, &environment, store.token());
        let workspace =
            workspace.map(|root| open_workspace(&root, &config, &store, &secrets)).transpose()?;
        let metrics =
            export.as_ref().and_then(|it| it.metrics.as_deref()).map(Metrics::start).transpose()?;
        let viewer = Viewer::new(config.server.public_url.as_ref());
        let recording =
            Recording::start(&store, export, secrets.clone(), viewer.clone(), on_notice)?;
        let recorder = recording.recorder.clone();
        let shared = Arc::new(Shared {
            metrics,
            is_halted: false.into(),
            catalog: Catalog::new(&config, tools, &environment)?,
            shell: Shell::new(&config.shell, &store, &environment),
            commands: Semaphore::new(config.helpers.max_concurrent.get() as usize),
            models: Models::new(environment, secrets.clone()),
            recording: Mutex::new(Some(recording)),
            telemetry: Telemetry::new(recorder.clone()),
            web: Web::new(&config.web),
            ledger: Arc::default(),
            conversations: Conversations::default(),
            clients: Clients::default(),
            viewer,
            resuming: tokio::sync::Mutex::default(),
            feed: Feed::new(recorder.clone()),
            approvals: Inbox::default(),
            day: Arc::new(Day::new(recorder.clone())),
            slots: Slots::new(config.helpers.max_concurrent.get()),
            tool_threads: Semaphore::new(2 + available_parallelism().map_or(1, usize::from)),
            cancel: CancellationToken::new(),
            tasks: TaskTracker::new(),
            workers: Workers::start()?,
            config: Arc::new(config),
            model,
            workspace,
            secrets,
            recorder,
        });
        gauges::register(&shared);
        Ok(Self(shared))
    }

    pub fn store(&self) -> &Store {
        self.0.recorder.store()
    }

    pub fn workspace(&self) -> Option<&Path> {
        self.0.workspace.as_ref().map(|workspace| workspace.root())
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The profiles that can have a conversation, `main` first, each with its description.
    pub fn agents(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let profiles = &self.0.config.agents;
        let others =
            profiles.keys().map(String::as_str).filter(|name| !brief::BUILT_IN.contains(name));
        let describe = |name| (name, profiles.get(name).and_then(|it| it.description.as_deref()));
        [MAIN].into_iter().chain(others).map(describe)
    }

    pub fn viewer(&self) -> &Viewer {
        &self.0.viewer
    }

    /// The address of one of the viewer's pages. It never holds a token.
    pub fn link(&self, path: &str) -> String {
        self.0.viewer.link(path)
    }

    /// The main agent's model, once every agent's model and key are found to be set up.
    pub fn model(&self) -> Result<ModelConfig, SetupError> {
        let Shared { config, model, models, .. } = &*self.0;
        let served =
            model_choices(config, model.as_deref()).map(|choice| models.get(config, choice));
        Ok(served.collect::<Result<Vec<_>, _>>()?[0].client.config().clone())
    }

    pub async fn new_conversation(&self) -> Result<ConversationId> {
        let id = ConversationId(fastrand::u64(..));
        self.0.recorder.record(Entry::Conversation(id));
        self.commit().await.map(|()| id)
    }

    /// Starts a request with a message of the user's. It goes on whether or not anyone waits for it.
    pub async fn submit(
        &self,
        conversation: ConversationId,
        prompt: &str,
        terms: Terms,
    ) -> Result<Started> {
        course::submit(&self.0, conversation, prompt, terms).await
    }

    pub async fn resume(&self, trace_id: TraceId, resumer: Resumer) -> Result<Started> {
        resume::resume(&self.0, trace_id, resumer).await
    }

    /// Starts a fork in `conversation`, which must be new.
    pub async fn fork(&self, conversation: ConversationId, fork: Fork) -> Result<Started> {
        fork::fork(&self.0, conversation, fork).await
    }

    /// Waits until all that has happened is in the store.
    pub async fn commit(&self) -> Result<()> {
        self.0.recorder.flush().await
    }

    pub fn listen(&self, conversation: ConversationId, listener: Listener) -> Subscription {
        self.0.feed.listen(conversation, listener, true)
    }

    /// Cancels what is running, gives the collector a few seconds, and closes the record.
    pub async fn shutdown(&self) -> Result<ExportReport> {
        self.0.cancel.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        self.suspend().await
    }

    /// Lets no agent begin another model call or tool call, so that [`Self::suspend`] cuts few short.
    /// Returns how many requests are running.
    pub fn halt(&self) -> usize {
        self.0.is_halted.store(true, Relaxed);
        self.0.conversations.requests().len()
    }

    /// As [`Self::shutdown`], but what is running is left interrupted, to be resumed.
    pub async fn suspend(&self) -> Result<ExportReport> {
        let recording = self.0.recording.lock().expect("no holder of the recording panics").take();
        let spans = OptionFuture::from(recording.map(Recording::stop));
        let metrics = OptionFuture::from(self.0.metrics.as_ref().map(Metrics::stop));
        let report = tokio::join!(spans, metrics).0.unwrap_or(Ok(ExportReport::default()));
        self.0.catalog.close().await;
        self.0.shell.close();
        report
    }
}

impl Shared {
    /// Once the runtime is halted, it returns only at a shutdown.
    async fn go_ahead(&self) {
        if self.is_halted.load(Relaxed) {
            self.cancel.cancelled().await
        }
    }

    /// Starts the MCP servers that are not up. Returns what the user should be told of them.
    async fn connect(&self) -> Vec<String> {
        let mut warnings = self.catalog.connect(&self.config).await;
        warnings.iter_mut().for_each(|warning| self.secrets.redact(warning));
        warnings
    }

    fn open_workspace(&self, root: &Path) -> Result<Arc<Workspace>, SetupError> {
        open_workspace(root, &self.config, self.recorder.store(), &self.secrets)
    }
}

/// Out of the tools' reach are the data and config in use, and those that the next start may use.
fn open_workspace(
    root: &Path,
    config: &Config,
    store: &Store,
    secrets: &Secrets,
) -> Result<Arc<Workspace>, SetupError> {
    let usual =
        [config::default_data_folder().ok(), config::default_config_file(), config.path.clone()];
    let reserved: Vec<&Path> =
        usual.iter().flatten().map(PathBuf::as_path).chain([store.folder()]).collect();
    Workspace::open(root, &reserved, &config.files.secrets, secrets.clone()).map(Arc::new)
}

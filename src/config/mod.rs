//! Settings, from the config file and the environment.

mod agents;
mod environment;
mod export;
mod mcp;
mod model;
mod policy;
mod retention;
mod schedule;
mod secrets;
mod server;
mod shell;
mod tokens;
mod web;

use std::{
    collections::BTreeMap,
    fs,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

pub use agents::Profile;
pub use environment::Environment;
pub use export::{ExportConfig, Protocol};
pub use mcp::{McpServer, ReadOnly};
pub use model::{Api, HOSTED, ModelConfig, Rates};
pub use policy::{Permission, Policy, Subject, ToolPolicy};
pub use retention::Retention;
pub use schedule::Schedule;
pub use secrets::Secrets;
pub use server::{Server, USUAL_ADDRESS, Viewer, host_and_port};
pub use shell::{Sandbox, Shell};
pub use tokens::Scope;
pub use web::{Private, Web};

use crate::types::{SetupError, text_file};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub models: BTreeMap<String, ModelConfig>,
    pub helpers: Helpers,
    pub budget: Budget,
    pub approvals: Approvals,
    pub agents: BTreeMap<String, Profile>,
    pub tools: BTreeMap<String, ToolPolicy>,
    pub files: Files,
    pub shell: Shell,
    pub web: Web,
    pub mcp: BTreeMap<String, McpServer>,
    pub server: Server,
    pub schedules: Vec<Schedule>,
    pub retention: Retention,
    /// The file these settings came from, or would have if it existed.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    /// The names of the host program's own tools.
    #[serde(skip)]
    pub(crate) custom_tools: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Helpers {
    pub enabled: bool,
    pub max_concurrent: NonZeroU32,
    pub max_iterations: NonZeroU32,
    pub max_output_chars: NonZeroUsize,
    pub max_depth: u32,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    /// How long a result waits for those of the helpers that were dispatched with it.
    #[serde(deserialize_with = "duration")]
    pub wake_after: Duration,
}

/// Limits on one request, all depths and follow-ups together.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub max_helpers: u32,
    pub max_main_iterations: NonZeroU32,
    pub max_tokens: NonZeroU64,
    /// `None` where the user set none: the default then applies to the models with a known price.
    #[serde(deserialize_with = "dollars")]
    pub max_cost_usd: Option<f64>,
    #[serde(deserialize_with = "dollars")]
    pub max_daily_cost_usd: Option<f64>,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    /// Patterns in `.gitignore` syntax, applied after the built-in list of secret files.
    pub secrets: Vec<String>,
}

impl Config {
    /// Reads `named`, else the user's own file if there is one, then applies the environment.
    /// The current folder is never searched: it may be a stranger's repository.
    pub fn load(named: Option<&Path>, environment: &Environment) -> Result<Self, SetupError> {
        let usual = default_config_file();
        let config =
            Self::of(named.or(usual.as_deref().filter(|path| path.exists())), environment)?;
        Ok(Self { path: config.path.or(usual), ..config })
    }

    /// The settings in `file`, or else the defaults, with the environment applied.
    pub fn of(file: Option<&Path>, environment: &Environment) -> Result<Self, SetupError> {
        let mut config = file.map(Self::read).transpose()?.unwrap_or_default();
        config.path = file.map(Path::to_owned);

        let helpers = &mut config.helpers;
        helpers.enabled = environment.switch("ENABLE_SUBAGENTS")?.unwrap_or(helpers.enabled);
        environment.set_number("SUBAGENTS_MAX_CONCURRENT", &mut helpers.max_concurrent)?;
        environment.set_number("SUBAGENTS_MAX_ITERATIONS", &mut helpers.max_iterations)?;
        environment.set_number("SUBAGENTS_MAX_OUTPUT", &mut helpers.max_output_chars)?;
        Ok(config)
    }

    fn read(path: &Path) -> Result<Self, SetupError> {
        let fault = |cause: String| SetupError(format!("config file {}: {cause}", path.display()));
        let bytes = fs::read(path)
            .map_err(|error| fault(format!("{error}. Check --config and SPANLOOM_CONFIG.")))?;
        let text = text_file::read(&bytes)
            .ok_or_else(|| fault("it is not UTF-8. Save it as UTF-8.".into()))?;
        // The parser's own report quotes the line, which may hold a key.
        toml::from_str(&text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = text[..start].matches('\n').count() + 1;
            fault(format!(
                "line {line}: {}",
                error.message().replace("unknown field", "unknown key")
            ))
        })
    }

    /// A fault that shows only when settings are taken together.
    pub fn fault(&self, cause: impl std::fmt::Display) -> SetupError {
        let place = self.path.as_ref().map(|path| format!("config file {}: ", path.display()));
        SetupError(format!("{}{cause}", place.unwrap_or_default()))
    }

    fn file_name(&self) -> String {
        self.path.as_ref().map_or("a config file".into(), |path| path.display().to_string())
    }
}

impl Default for Helpers {
    fn default() -> Self {
        Self {
            enabled: true,
            max_concurrent: const { NonZeroU32::new(20).unwrap() },
            max_iterations: const { NonZeroU32::new(30).unwrap() },
            max_output_chars: const { NonZeroUsize::new(30_000).unwrap() },
            max_depth: 1,
            timeout: Duration::from_secs(15 * 60),
            wake_after: Duration::from_secs(5),
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            max_helpers: 100,
            max_main_iterations: const { NonZeroU32::new(50).unwrap() },
            max_tokens: const { NonZeroU64::new(5_000_000).unwrap() },
            max_cost_usd: None,
            max_daily_cost_usd: None,
            timeout: Duration::from_secs(2 * 60 * 60),
        }
    }
}

impl Budget {
    pub fn cost_limit(&self) -> f64 {
        self.max_cost_usd.unwrap_or(5.0)
    }

    pub fn daily_cost_limit(&self) -> f64 {
        self.max_daily_cost_usd.unwrap_or(25.0)
    }
}

impl Default for Approvals {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10 * 60) }
    }
}

/// The config file to read when none is named.
pub fn default_config_file() -> Option<PathBuf> {
    dirs::config_dir().map(|folder| folder.join("spanloom").join("config.toml"))
}

/// The data folder to use when none is named.
pub fn default_data_folder() -> Result<PathBuf, SetupError> {
    let folder = dirs::data_local_dir().map(|folder| folder.join("spanloom"));
    folder.ok_or_else(|| SetupError("this user has no home folder. Pass --data DIR.".into()))
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    let text = String::deserialize(input).unwrap_or_default();
    humantime::parse_duration(&text)
        .ok()
        .filter(|length| !length.is_zero() && *length <= YEAR)
        .ok_or_else(|| {
            D::Error::custom(
                r#"expected a time such as "90s" or "15m", above zero and at most a year"#,
            )
        })
}

fn some_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    duration(input).map(Some)
}

fn url<'de, D: Deserializer<'de>>(input: D) -> Result<Url, D::Error> {
    model::http_url(&String::deserialize(input)?).map_err(D::Error::custom)
}

fn some_url<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Url>, D::Error> {
    url(input).map(Some)
}

fn dollars<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    let amount = f64::deserialize(input).ok().filter(|amount| *amount > 0.0);
    amount
        .map(Some)
        .ok_or_else(|| D::Error::custom("expected dollars above zero, or inf for no limit"))
}

//! Which model to call, and where.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Deserializer};
use url::Url;

use super::{Config, Environment, duration, url};
use crate::types::SetupError;

const OLLAMA: &str = "http://127.0.0.1:11434/v1";

/// The services that a key alone selects: its variable, the address and the model.
pub const HOSTED: [(&str, &str, &str); 2] = [
    ("OPENAI_API_KEY", "https://api.openai.com/v1", "gpt-5.4"),
    ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1", "claude-sonnet-5"),
];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// [`Self::api`] has the default.
    pub api: Option<Api>,
    #[serde(deserialize_with = "url")]
    pub base_url: Url,
    pub name: String,
    /// The variable that holds the key.
    pub api_key_env: Option<String>,
    #[serde(default = "default_retries")]
    pub max_retries: u32,
    /// How long the server may stay silent.
    #[serde(default = "default_idle_timeout", deserialize_with = "duration")]
    pub idle_timeout: Duration,
    /// In tokens.
    pub context_window: Option<NonZeroU32>,
    /// How many calls the server is sent at once.
    pub max_parallel: Option<NonZeroU32>,
    /// In place of the price table's.
    pub price: Option<Rates>,
    /// Further fields for each request's body, such as `temperature`.
    #[serde(default)]
    pub parameters: serde_json::Map<String, serde_json::Value>,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    #[serde(deserialize_with = "rate")]
    pub input: f64,
    #[serde(deserialize_with = "rate")]
    pub output: f64,
    /// Both default to `input`.
    #[serde(default, deserialize_with = "some_rate")]
    pub cache_read: Option<f64>,
    #[serde(default, deserialize_with = "some_rate")]
    pub cache_write: Option<f64>,
}

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

impl ModelConfig {
    pub fn new(base_url: &str, name: &str) -> Result<Self, SetupError> {
        Ok(Self {
            api: None,
            base_url: http_url(base_url).map_err(SetupError)?,
            name: name.into(),
            api_key_env: None,
            max_retries: default_retries(),
            idle_timeout: default_idle_timeout(),
            context_window: None,
            max_parallel: None,
            price: None,
            parameters: serde_json::Map::new(),
        })
    }

    /// Unless one is set: the format that the address names, or that its service needs.
    pub fn api(&self) -> Api {
        let last = self.base_url.path().trim_end_matches('/').rsplit('/').next();
        self.api.unwrap_or(match (last, self.base_url.host_str()) {
            (Some("completions"), _) => Api::Chat,
            (Some("responses"), _) | (_, Some("api.openai.com")) => Api::Responses,
            (Some("messages"), _) | (_, Some("api.anthropic.com")) => Api::Messages,
            _ => Api::Chat,
        })
    }

    pub fn looks_like_ollama(&self) -> bool {
        let host = self.base_url.host_str().unwrap_or_default();
        self.base_url.port() == Some(11434) || host == "ollama"
    }

    pub fn key<'a>(&self, environment: &'a Environment) -> Result<Option<&'a str>, SetupError> {
        let Some(variable) = &self.api_key_env else { return Ok(None) };
        match environment.get(variable) {
            Some(key) if key.chars().all(|c| c.is_ascii_graphic() || c == ' ') => Ok(Some(key)),
            Some(_) => Err(format!("{variable} holds a character that no key has. Set it again.")),
            None if Environment::is_usual_name(variable) => Err(format!(
                "the model {} needs a key, but {variable} is not set. Set it, or remove \
                 api_key_env from the config if the server needs no key.",
                self.name
            )),
            // Not repeated: this is most likely the key itself.
            None => Err("api_key_env names no variable that is set. It takes the name of the \
                         variable that holds the key, such as OPENAI_API_KEY."
                .into()),
        }
        .map_err(SetupError)
    }
}

impl Config {
    /// The model to run. `chosen` is an entry of `[models]` or the name of a model.
    pub fn model(
        &self,
        chosen: Option<&str>,
        environment: &Environment,
    ) -> Result<ModelConfig, SetupError> {
        let model = self.find_model(chosen, environment)?;
        let advice =
            "the model's name is empty. Give one with --model, or as `name` in the config.";
        (!model.name.trim().is_empty()).ok_or_else(|| SetupError(advice.into()))?;
        Ok(model)
    }

    fn find_model(
        &self,
        chosen: Option<&str>,
        environment: &Environment,
    ) -> Result<ModelConfig, SetupError> {
        if let Some(entry) = chosen.and_then(|name| self.models.get(name)) {
            return Ok(entry.clone());
        }
        if let Some(default) = self.models.get("default") {
            let name = chosen.unwrap_or(&default.name).into();
            // Another model on the same server has another price.
            let price = default.price.filter(|_| name == default.name);
            return Ok(ModelConfig { name, price, ..default.clone() });
        }
        if !self.models.is_empty() {
            let entries = self.models.keys().cloned().collect::<Vec<_>>().join(", ");
            return Err(SetupError(format!(
                "{} has no [models.default]. Add it, or pass --model with one of: {entries}.",
                self.file_name()
            )));
        }

        let is_set = |variable: &&str| environment.get(variable).is_some();
        let (openai_key, _, openai_model) = HOSTED[0];
        let key = Some(openai_key).filter(is_set);
        let hosted = HOSTED.into_iter().find(|(variable, ..)| is_set(variable));
        let openai_url = environment.get("OPENAI_BASE_URL");
        // A key that is meant for a proxy must not go to the service behind it.
        if let Some(base_url) = environment
            .get("ANTHROPIC_BASE_URL")
            .filter(|_| openai_url.or(key).or(chosen).is_none())
        {
            let (variable, _, usual) = HOSTED[1];
            let model = ModelConfig::new(base_url, usual)
                .map_err(|cause| SetupError(format!("ANTHROPIC_BASE_URL: {cause}")))?;
            let api_key_env = Some(variable).filter(is_set).map(String::from);
            return Ok(ModelConfig { api: Some(Api::Messages), api_key_env, ..model });
        }
        let (base_url, name, key) = match (openai_url, chosen, hosted) {
            (Some(base_url), Some(name), _) => (base_url, name, key),
            (Some(base_url), None, _) if key.is_some() => (base_url, openai_model, key),
            (Some(_), None, _) => {
                let advice = "OPENAI_BASE_URL is set, but no model is named. Pass --model NAME.";
                return Err(SetupError(advice.into()));
            }
            (None, Some(name), _) => (OLLAMA, name, None),
            (None, None, Some((variable, base_url, name))) => (base_url, name, Some(variable)),
            (None, None, None) => {
                return Err(SetupError(format!(
                    "no model is set up. Pass --model NAME for a local Ollama, set OPENAI_API_KEY \
                     or ANTHROPIC_API_KEY, or add [models.default] to {}. `spanloom demo` needs none.",
                    self.file_name()
                )));
            }
        };
        let model = ModelConfig::new(base_url, name)
            .map_err(|cause| SetupError(format!("OPENAI_BASE_URL: {cause}")))?;
        Ok(ModelConfig { api_key_env: key.map(String::from), ..model })
    }
}

pub(super) fn http_url(text: &str) -> Result<Url, String> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "expected an address that starts with http:// or https://".into())
}

fn rate<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let rate = f64::deserialize(input).ok().filter(|rate| rate.is_finite() && *rate >= 0.0);
    rate.ok_or_else(|| serde::de::Error::custom("expected the dollars that a million tokens cost"))
}

fn some_rate<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    rate(input).map(Some)
}

fn default_retries() -> u32 {
    4
}

fn default_idle_timeout() -> Duration {
    Duration::from_secs(5 * 60)
}

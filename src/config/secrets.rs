//! The runtime's own keys, and their removal from text.

use std::cmp::Reverse;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::{Config, Environment, Scope, model::HOSTED};

/// Local servers take any word as a key. Removing such a word would damage ordinary text.
const SHORTEST_KEY: usize = 7;
const PLACEHOLDERS: [&str; 6] =
    ["anything", "api-key", "lm-studio", "not-needed", "placeholder", "whatever"];

const TOKENS: [&str; 3] = ["SPANLOOM_TOKEN", "SPANLOOM_CHAT_TOKEN", "SPANLOOM_INGEST_TOKEN"];

/// Parts of the names of headers and query parameters that carry credentials.
const CREDENTIAL_NAMES: [&str; 8] =
    ["auth", "cookie", "dsn", "key", "pass", "secret", "honeycomb-team", "token"];

#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Every credential that the config and the environment give Spanloom, and the server's tokens.
    /// `generated` is the one in the data folder.
    pub fn gather(config: &Config, environment: &Environment, generated: Option<String>) -> Self {
        let mut secrets = Self::default();
        for operator in generated.as_deref().into_iter().chain(environment.get(TOKENS[0])) {
            Scope::ALL.iter().for_each(|scope| secrets.add(&scope.token(operator, environment)));
        }
        let configured = config.models.values().filter_map(|model| model.api_key_env.as_deref());
        for variable in configured.chain(HOSTED.map(|(key, ..)| key)).chain(TOKENS) {
            secrets.add(environment.get(variable).unwrap_or_default());
        }

        for server in config.mcp.values() {
            secrets.add(
                server
                    .api_key_env
                    .as_ref()
                    .and_then(|name| environment.get(name))
                    .unwrap_or_default(),
            );
            let passed =
                server.env_from.iter().filter_map(|name| Some((name, environment.get(name)?)));
            for (name, value) in
                passed.chain(server.env.iter().map(|(name, value)| (name, value.as_str())))
            {
                secrets.add_pair(&format!("{name}={value}"));
            }
        }

        let otlp = |setting: &str| {
            ["", "TRACES_", "METRICS_"]
                .map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"))
        };
        for list in otlp("HEADERS").iter().filter_map(|variable| environment.get(variable)) {
            list.split(',').for_each(|pair| secrets.add_pair(pair));
        }

        let addresses = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"]
            .map(String::from)
            .into_iter()
            .chain(otlp("ENDPOINT"));
        let urls = addresses.filter_map(|name| Url::parse(environment.get(&name)?).ok());
        let servers = config.mcp.values().filter_map(|server| server.url.clone());
        let models = config.models.values().map(|model| model.base_url.clone());
        for url in urls.chain(models).chain(servers).chain(config.web.search_url.clone()) {
            secrets
                .add(&percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy());
            url.query().unwrap_or_default().split('&').for_each(|pair| secrets.add_pair(pair));
        }
        secrets
    }

    pub fn add(&mut self, key: &str) {
        if key.len() >= SHORTEST_KEY && !PLACEHOLDERS.contains(&key) {
            self.0.push(key.into());
            // Longest first, so that a key that holds another goes whole.
            self.0.sort_by_key(|key| Reverse(key.len()));
        }
    }

    /// Adds the value of `name=value`, less a scheme such as `Bearer`, if the name is a credential's.
    fn add_pair(&mut self, pair: &str) {
        let Some((name, value)) = pair.split_once('=') else { return };
        let name = name.to_lowercase();
        if CREDENTIAL_NAMES.iter().any(|part| name.contains(part)) {
            let value = percent_decode_str(value).decode_utf8_lossy();
            let value = value.split_whitespace().next_back().unwrap_or_default();
            // The name is only a hint, and a short plain word is more likely a tenant or a scope.
            if value.len() >= 16 || !value.chars().all(char::is_lowercase) {
                self.add(value);
            }
        }
    }

    pub fn redact(&self, text: &mut String) {
        for key in &self.0 {
            if text.contains(key) {
                *text = text.replace(key, "[redacted]");
            }
        }
    }

    /// The part of a text that is still growing that cannot turn out to be part of a key.
    pub fn settled<'a>(&self, text: &'a str) -> &'a str {
        let longest = self.0.first().map_or(0, String::len);
        let mut starts = text.len().saturating_sub(longest)..text.len();
        let could_be_key = |start: &usize| {
            text.get(*start..).is_some_and(|rest| self.0.iter().any(|key| key.starts_with(rest)))
        };
        &text[..starts.find(could_be_key).unwrap_or(text.len())]
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|key| text.contains(key))
    }

    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.redact_json(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

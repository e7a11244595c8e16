//! The price table that the `genai-prices` project maintains, loaded one provider at a time.
//!
//! The crate can only load its own copy whole, which takes 30 ms and 17 MiB. `table.jsonl` is that
//! copy with a line for each provider, and a test keeps it the same as the locked version's.

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage};
use regex::bytes::RegexBuilder;
use serde::Deserialize;

use crate::config::ModelConfig;

const TABLE: &str = include_str!("table.jsonl");

/// Models whose weights are not public, by how their names start. At an address that the table
/// lacks, only these can be priced: the server must be a proxy. Any other may well be local.
const CLOSED_MODELS: [(&str, &str); 8] = [
    ("gpt-3", "openai"),
    ("gpt-4", "openai"),
    ("gpt-5", "openai"),
    ("gpt-6", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("claude-", "anthropic"),
    ("gemini-", "google"),
];

/// A model that the table has.
pub struct Listing {
    pub provider: String,
    /// The context window, if the model is called at its provider's own address.
    pub window: Option<u64>,
    model: String,
    calculator: Calculator,
}

#[derive(Deserialize)]
struct Provider {
    id: String,
    api_pattern: String,
    #[serde(default)]
    fallback_model_providers: Vec<String>,
}

impl Listing {
    pub fn of(model: &ModelConfig) -> Option<Self> {
        let mut providers =
            TABLE.lines().filter_map(|line| serde_json::from_str::<Provider>(line).ok());
        let is_at_address = |provider: &Provider| {
            let pattern = RegexBuilder::new(&provider.api_pattern).unicode(false).build();
            pattern.is_ok_and(|pattern| pattern.is_match(model.base_url.as_str().as_bytes()))
        };
        let host =
            (model.base_url.scheme() == "https").then(|| providers.find(is_at_address)).flatten();
        let is_proxied = host.is_none();
        let provider = host.or_else(|| {
            let (_, maker) =
                CLOSED_MODELS.iter().find(|(start, _)| model.name.starts_with(start))?;
            serde_json::from_str(line_of(maker)?).ok()
        })?;

        let ids = std::iter::once(&provider.id).chain(&provider.fallback_model_providers);
        let lines: Vec<&str> = ids.filter_map(|id| line_of(id)).collect();
        let calculator = Calculator::from_json(format!("[{}]", lines.join(","))).ok()?;
        let listing =
            Self { provider: provider.id, window: None, model: model.name.clone(), calculator };
        let id = listing.calculate(&Usage::default())?.model_id;
        let listed =
            listing.calculator.providers().flat_map(|it| it.models()).find(|it| it.id() == id);
        let window = listed.and_then(|listed| listed.context_window()).filter(|_| !is_proxied);
        Some(Self { window, ..listing })
    }

    pub fn calculate(&self, usage: &Usage) -> Option<PriceCalculation> {
        self.calculator
            .calculate(&PriceRequest::new(&self.model, usage).with_provider_id(&self.provider))
            .ok()
    }
}

fn line_of(provider: &str) -> Option<&'static str> {
    let start = format!(r#"{{"id":"{provider}","#);
    TABLE.lines().find(|line| line.starts_with(&start))
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path, process::Command};

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_table_is_the_one_in_the_locked_genai_prices() {
        let arguments =
            ["metadata", "--format-version=1", "--locked", "--filter-platform=host-tuple"];
        let metadata = Command::new(env!("CARGO")).args(arguments).output().unwrap();
        let metadata: Value =
            serde_json::from_slice(&metadata.stdout).expect("`cargo metadata` failed");
        let mut packages = metadata["packages"].as_array().unwrap().iter();
        let manifest =
            &packages.find(|package| package["name"] == "genai-prices").unwrap()["manifest_path"];
        let original =
            fs::read(Path::new(manifest.as_str().unwrap()).with_file_name("data/prices.json"));

        let keep = |object: &mut Value, keys: &[&str]| {
            *object =
                keys.iter().filter_map(|key| Some((*key, object.get(key)?.clone()))).collect();
        };
        let mut expected = String::new();
        for mut provider in serde_json::from_slice::<Vec<Value>>(&original.unwrap()).unwrap() {
            keep(
                &mut provider,
                &["id", "name", "api_pattern", "fallback_model_providers", "models"],
            );
            for model in provider["models"].as_array_mut().unwrap() {
                keep(model, &["id", "match", "context_window", "prices", "price_variants"]);
            }
            RegexBuilder::new(provider["api_pattern"].as_str().unwrap())
                .unicode(false)
                .build()
                .unwrap();
            // Compiling patterns for every script's digits would take most of the time to load it.
            let line = provider.to_string().replace(r"\\d", "[0-9]");
            Calculator::from_json(format!("[{line}]")).unwrap();
            expected += &format!("{line}\n");
        }
        if std::env::var_os("UPDATE_PRICES").is_some() {
            return fs::write(
                concat!(env!("CARGO_MANIFEST_DIR"), "/src/model/price/table.jsonl"),
                expected,
            )
            .unwrap();
        }
        assert!(
            TABLE.lines().eq(expected.lines()),
            "run `UPDATE_PRICES=1 cargo test --lib the_table`"
        );
    }
}

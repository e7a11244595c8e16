//! What a call costs: by the config's rates, else by the table that `genai-prices` maintains.

use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};

use super::Bill;
use crate::config::{ModelConfig, Rates};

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

pub enum Price {
    Set(Rates),
    Listed { provider: String, model: String },
}

impl Price {
    /// `None` if it is unknown.
    pub fn of(model: &ModelConfig) -> Option<Self> {
        if let Some(rates) = model.price {
            return Some(Self::Set(rates));
        }
        let maker = || CLOSED_MODELS.iter().find(|(start, _)| model.name.starts_with(start));
        let provider = match listed_provider(model) {
            Some(provider) => provider,
            None => maker()?.1.into(),
        };
        let price = Self::Listed { provider, model: model.name.clone() };
        price.cost(&Bill { input_tokens: Some(1), ..Bill::default() }).map(|_| price)
    }

    /// In US dollars.
    pub fn cost(&self, bill: &Bill) -> Option<f64> {
        let count = |tokens: Option<u32>| f64::from(tokens.unwrap_or_default());
        let (input, output) = (count(bill.input_tokens), count(bill.output_tokens));
        // Cached tokens are a part of the input tokens.
        let read = count(bill.cache_read_tokens).min(input);
        let written = count(bill.cache_creation_tokens).min(input - read);
        match self {
            Self::Set(rates) => {
                let cached = read * rates.cache_read.unwrap_or(rates.input)
                    + written * rates.cache_write.unwrap_or(rates.input);
                Some(
                    ((input - read - written) * rates.input + cached + output * rates.output) / 1e6,
                )
            }
            Self::Listed { provider, model } => {
                let usage = Usage::from([
                    (UsageKey::INPUT_TOKENS, input),
                    (UsageKey::OUTPUT_TOKENS, output),
                    (UsageKey::CACHE_READ_TOKENS, read),
                    (UsageKey::CACHE_WRITE_TOKENS, written),
                ]);
                let request = PriceRequest::new(model, &usage).with_provider_id(provider);
                Some(genai_prices::calculate(&request).ok()?.total_price)
            }
        }
    }
}

/// The context window that the table gives a model at its provider's own address.
pub fn listed_window(model: &ModelConfig) -> Option<u64> {
    let (provider, usage) = (listed_provider(model)?, Usage::default());
    let request = PriceRequest::new(&model.name, &usage).with_provider_id(&provider);
    let id = genai_prices::calculate(&request).ok()?.model_id;
    let provider = Calculator::bundled().find_provider(Some(&provider), None).ok()??;
    provider.models().find(|listed| listed.id() == id)?.context_window()
}

fn listed_provider(model: &ModelConfig) -> Option<String> {
    // Every provider is on https, and loading the table takes longer than a short local run.
    let address = Some(model.base_url.as_str()).filter(|_| model.base_url.scheme() == "https")?;
    Some(Calculator::bundled().find_provider(None, Some(address)).ok()??.id().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(base_url: &str, name: &str) -> Option<f64> {
        let bill = Bill {
            input_tokens: Some(100_000),
            cache_read_tokens: Some(40_000),
            output_tokens: Some(10_000),
            ..Bill::default()
        };
        let cost = Price::of(&ModelConfig::new(base_url, name).unwrap())?.cost(&bill);
        cost.map(crate::types::round_cost)
    }

    #[test]
    fn hosted_and_proxied_models_are_priced_and_local_ones_are_not() {
        // $2.50 for a million input tokens, $1.25 when cached, and $10 for output.
        assert_eq!(cost("https://api.openai.com/v1", "gpt-4o"), Some(0.3));
        assert_eq!(cost("http://127.0.0.1:4000/v1", "gpt-4o"), Some(0.3));
        assert_eq!(cost("http://127.0.0.1:11434/v1", "gpt-oss:20b"), None);
        assert_eq!(cost("https://llm.example/v1", "deepseek-chat"), None);
        assert_eq!(cost("https://api.openai.com/v1", "no-such-model"), None);
    }

    #[test]
    fn the_models_that_a_key_alone_selects_have_a_price_and_a_window() {
        for (_, base_url, name) in crate::config::HOSTED {
            assert!(cost(base_url, name).unwrap() > 0.0, "{name}");
            assert!(listed_window(&ModelConfig::new(base_url, name).unwrap()).unwrap() >= 200_000);
        }
    }
}

//! The models in use, each with its price, its window and its queue.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{budget::Amount, slots::Slots};
use crate::{
    config::{Config, Environment, ModelConfig, Secrets},
    model::{Bill, Facts, Model, Price},
    types::SetupError,
};

pub struct Served {
    pub client: Model,
    pub price: Option<Price>,
    /// In tokens.
    pub window: Option<u64>,
    /// One for each call that the server may have at once.
    pub lanes: Option<Slots>,
    /// Dollars.
    input_token: Option<f64>,
    /// A reply has come with its cost, so the daily limit can hold this model without a price.
    pub states_costs: AtomicBool,
}

pub struct Models {
    environment: Environment,
    secrets: Secrets,
    served: Mutex<HashMap<String, Arc<Served>>>,
}

impl Served {
    /// The least that a call with this many input tokens uses, if none of them is cached.
    pub fn amount(&self, tokens: u64) -> Amount {
        let rate = self.input_token.or(self.states_costs.load(Relaxed).then_some(0.0));
        Amount { tokens: tokens as f64, usd: rate.map(|usd| usd * tokens as f64) }
    }
}

impl Models {
    pub fn new(environment: Environment, secrets: Secrets) -> Self {
        Self { environment, secrets, served: Mutex::default() }
    }

    /// `chosen` is as `--model`.
    pub fn get(&self, config: &Config, chosen: Option<&str>) -> Result<Arc<Served>, SetupError> {
        let mut served = self.served.lock().expect("no holder of the models panics");
        let key = chosen.unwrap_or("default");
        if let Some(known) = served.get(key) {
            return Ok(known.clone());
        }
        let model = config.model(chosen, &self.environment)?;
        check_price(config, &model)?;
        let Facts { price, window } = Facts::of(&model);
        let thousand = Bill { input_tokens: Some(1000), ..Bill::default() };
        // Two entries for one model, such as with different parameters, share its queue.
        let twin = served.values().find(|other| {
            let other = other.client.config();
            (&other.base_url, &other.name, other.max_parallel)
                == (&model.base_url, &model.name, model.max_parallel)
        });
        let new = Arc::new(Served {
            lanes: match twin {
                Some(twin) => twin.lanes.clone(),
                None => model.max_parallel.map(|count| Slots::new(count.get())),
            },
            window,
            states_costs: AtomicBool::new(false),
            input_token: price
                .as_ref()
                .and_then(|price| price.cost(&thousand))
                .map(|usd| usd / 1000.0),
            price,
            client: Model::new(model.clone(), model.key(&self.environment)?, self.secrets.clone())?,
        });
        served.insert(key.into(), new.clone());
        Ok(new)
    }
}

/// Refuses a model without a price if the user set a cost limit, which could then not be kept.
pub fn check_price(config: &Config, model: &ModelConfig) -> Result<(), SetupError> {
    let budget = &config.budget;
    let limits =
        [("max_cost_usd", budget.max_cost_usd), ("max_daily_cost_usd", budget.max_daily_cost_usd)];
    match limits.into_iter().find(|(_, limit)| limit.is_some_and(f64::is_finite)) {
        Some((setting, _)) if Facts::of(model).price.is_none() => Err(config.fault(format!(
            "budget.{setting} cannot be enforced, because the price of the model {} is unknown. Remove \
             the limit, or give the model `price = {{ input = 0.5, output = 2 }}` with the dollars \
             that a million tokens cost.",
            model.name
        ))),
        _ => Ok(()),
    }
}

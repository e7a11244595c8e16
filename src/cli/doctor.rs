//! `spanloom doctor`: what the settings come to, and what would serve better. It calls no server.

use anyhow::Result;
use serde::Serialize;

use super::{Options, run::describe_export};
use crate::{
    config::{Environment, ModelConfig},
    model::{Facts, Price},
    net,
    runtime::{self, Setup},
};

#[derive(Serialize)]
struct Report {
    settings: Vec<String>,
    advice: Vec<String>,
}

pub fn doctor(options: &Options, environment: Environment) -> Result<()> {
    let Setup { config, model, environment, export, store, .. } =
        options.setup(environment, None)?;
    runtime::check(&config, model.as_deref(), &environment)?;
    let file = config.path.as_ref().filter(|path| path.exists());
    let settings = vec![
        format!("config: {}", file.map_or("none".into(), |path| path.display().to_string())),
        format!("data: {}", store.folder().display()),
        describe_export(export.as_ref()),
    ];
    let mut report = Report { settings, advice: Vec::new() };
    for choice in runtime::model_choices(&config, model.as_deref()) {
        let model = config.model(choice, &environment)?;
        model.key(&environment)?;
        report.add_model(&model);
    }
    let now = jiff::Timestamp::now();
    report.settings.extend(config.schedules.iter().filter_map(|schedule| {
        Some(format!("schedule {}: next at {}", schedule.name, schedule.next_after(now)?))
    }));
    options.print(&report, |Report { settings, advice }| {
        let advice = advice.iter().map(|line| format!("advice: {line}"));
        settings.iter().cloned().chain(advice).collect::<Vec<_>>().join("\n")
    })
}

impl Report {
    fn add_model(&mut self, model: &ModelConfig) {
        let (name, Facts { price, window }) = (&model.name, Facts::of(model));
        let price = match price {
            Some(Price::Set(_)) => "priced by the config".into(),
            Some(Price::Listed(listing)) => format!("priced as at {}", listing.provider),
            None => "price unknown, so cost limits hold only if its server states costs".to_owned(),
        };
        let size = window.map_or("unknown".into(), |tokens| tokens.to_string());
        let line = format!(
            "model: {name} at {}, context window {size}, {price}",
            net::public_url(&model.base_url)
        );
        if self.settings.contains(&line) {
            return;
        }
        self.settings.push(line);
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
    }
}

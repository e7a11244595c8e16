//! `spanloom demo`.

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    Options,
    format::{shell_word, short},
    note, on_interrupt, report, run, serve,
};
use crate::{
    analysis,
    config::{self, Config, Environment, ExportConfig, ModelConfig},
    demo,
    runtime::{Runtime, Setup, Terms},
    store::Store,
    types::Origin,
};

pub async fn demo(
    options: &Options,
    environment: Environment,
    no_serve: bool,
    address: Option<String>,
) -> Result<()> {
    let listener = match address {
        _ if no_serve => None,
        Some(address) => Some(serve::listen(&address).await?),
        None => match serve::listen(config::USUAL_ADDRESS).await {
            Ok(listener) => Some(listener),
            Err(_) => Some(serve::listen("127.0.0.1:0").await?),
        },
    };
    // The folder is kept, so that the commands below work after the demo has ended.
    let folder = tempfile::Builder::new()
        .prefix("spanloom-demo-")
        .tempdir()
        .context("cannot make a temporary folder for the demo")?;
    let folder = folder.keep().canonicalize()?;
    let workspace = folder.join("documents");
    demo::write_documents(&workspace)?;
    let store = Store::open(&options.data.clone().unwrap_or_else(|| folder.join("data")))?;

    note(&format!(
        "The model in this demo is scripted, and miscopies one figure. The HTTP client, agent loop,\n\
         tools and store are the real ones. It works in {}.\n\n> {}\n",
        folder.display(),
        demo::PROMPT
    ));
    let model = ModelConfig::new(&demo::start_model().await?, demo::MODEL)?;
    let server = config::Server {
        suggestions: demo::SUGGESTIONS.map(String::from).into(),
        ..Default::default()
    };
    let setup = |export| Setup {
        config: Config {
            models: [("default".into(), model.clone())].into(),
            server: server.clone(),
            ..Config::default()
        },
        model: None,
        tools: Vec::new(),
        environment: environment.clone(),
        export,
        workspace: Some(workspace.clone()),
        store: store.clone(),
    };
    let (export, interrupt) =
        (ExportConfig::from_environment(&environment)?, on_interrupt()?.token);
    let job = run::Job::Prompt { prompt: demo::PROMPT.into(), conversation: None };
    let terms =
        Terms::new(Origin::Run, false, ["write_file", "knowledge_write"].map(String::from).into());
    let trace_id = run::request(setup(export.clone()), job, terms, interrupt.clone(), |outcome| {
        Ok(outcome.trace_id)
    })
    .await?;

    let reader = store.reader()?;
    let tree = analysis::tree(&reader, trace_id)?;
    let blame = analysis::blame(&reader, trace_id, None, demo::MISCOPIED)?;
    drop(reader);
    let page = format!("/traces/{trace_id}");
    let viewer = listener.map(|listener| {
        let token = serve::Token::of(&store, &environment)?;
        let runtime = Runtime::start(setup(export), Box::new(note))?;
        anyhow::Ok((token.server(listener, &runtime, &page)?, runtime))
    });
    let viewer = viewer.transpose()?;
    let link = viewer.as_ref().map(|((_, link), _)| link);

    let (trace, origin) = (short(trace_id), short(blame.origin.spot.step.span_id));
    let program = std::env::args_os()
        .next()
        .map_or("spanloom".into(), |path| shell_word(&path.to_string_lossy()));
    let spanloom = format!("{program} --data {}", shell_word(&store.folder().to_string_lossy()));
    let mut commands = vec![
        format!("{spanloom} show {trace} --at {origin}"),
        format!("{spanloom} blame {trace} {}", demo::SOUND),
        format!("{spanloom} traces"),
        format!("{spanloom} undo --trace {trace} --helper 2 --dry-run"),
    ];
    commands.extend(no_serve.then(|| format!("{spanloom} serve")));
    let result = json!({
        "trace_id": trace_id,
        "data": store.folder().to_string_lossy(),
        "url": link,
        "answer": tree.answer,
        "blame": blame,
    });
    options.print(&result, |_| {
        let sections = [
            format!("\n{}", report::tree(&tree)),
            format!("But refunds.md says {}. Who wrote {}?\n\n$ spanloom blame {trace} {1}", demo::CORRECT, demo::MISCOPIED),
            report::blame(&blame, "answer"),
            format!("See what that model call was shown, trace a sound figure, list the traces, or preview an undo:\n  {}", commands.join("\n  ")),
            link.map_or_default(|link| format!("Viewer (Ctrl-C stops it): {link}")),
        ];
        sections.join("\n\n").trim_end().into()
    })?;

    match viewer {
        Some(((server, _), runtime)) => {
            server.run(interrupt).await.and(runtime.shutdown().await.map(drop))
        }
        None => Ok(()),
    }
}

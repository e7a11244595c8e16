//! Spanloom inside another program: this one, and the examples.

use std::{path::Path, process::Command, time::Duration};

use futures_util::StreamExt;
use serde::Deserialize;
use spanloom::{
    Agent, Builder, Decision, Environment, ModelConfig, RunStatus, Spanloom, Task, Tool, What,
    schemars::JsonSchema,
};

use crate::rig::{script::obedient, *};

#[derive(Deserialize, JsonSchema)]
struct Sum {
    /// What to add up
    terms: Vec<i64>,
    label: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

async fn add(Sum { terms, label }: Sum) -> Result<Value, &'static str> {
    assert!(!terms.is_empty(), "a fault of the program's");
    let total: i64 = terms.iter().sum();
    if total < 0 { Err("it is below zero") } else { Ok(json!({"total": total, "label": label})) }
}

fn builder(rig: &Rig) -> Builder {
    let model = ModelConfig::new(&rig.model.base_url, "mock").unwrap();
    let builder =
        Spanloom::builder().environment(Environment::default()).endpoint("default", model);
    builder.data(rig.path("data")).workspace(rig.path("work space"))
}

#[test]
fn a_custom_tool_passes_the_gate_and_the_record_is_whole_under_a_subscriber_that_hears_nothing() {
    tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new()).unwrap();
    let rig = obedient();
    let stall = Tool::new("stall", "", |Nothing {}| std::future::pending::<Result<(), String>>());
    let tools = builder(&rig).tool(Tool::new("add", "Add up.", add).read_only());
    let tools = tools.tool(stall.read_only().timeout(Duration::from_millis(50)));
    let script = json!([["add", {"terms": [48_000, 213], "label": "7"}], ["add", {"terms": [-1]}], ["add", {"terms": 1}], ["add", {"terms": []}], ["stall", {}]]);
    TOKIO.block_on(async {
        let spanloom = tools.build().unwrap();
        assert_eq!(spanloom.run(&script.to_string()).await.unwrap().answer, "done");
        spanloom.shutdown().await.unwrap();
    });
    let results = rig.model.last().results();
    assert_eq!(results[..2], [r#"{"total":48213,"label":"7"}"#, "Error: it is below zero."]);
    assert_says(&results[2..].concat(), &["arguments: terms", "crashed", "stopped after 50ms"]);
    assert_says(&rig.model.last().body["tools"].to_string(), &["What to add up"]);
    assert_eq!(pluck(&rig.spans("tool"), "status"), ["ok", "error", "error", "error", "error"]);
    assert_eq!((rig.spans("").len(), rig.ledger(&[]).len()), (11, 0));

    for name in ["shell", "two words"] {
        let built = builder(&rig).tool(Tool::new(name, "", add)).build();
        assert_says(&built.err().unwrap().to_string(), &["cannot be named"]);
    }
}

#[test]
fn a_tool_that_changes_things_asks_goes_in_the_ledger_and_is_no_helpers_by_default() {
    let rig = obedient();
    let pay = json!(["pay", {"terms": [5]}]);
    let script =
        json!([pay, ["delegate_task", {"task": json!([pay]).to_string(), "background": false}]])
            .to_string();
    TOKIO.block_on(async {
        let with_tool = || builder(&rig).tool(Tool::new("pay", "Pay.", add));
        let unattended = with_tool().build().unwrap();
        assert_eq!(unattended.run(&script).await.unwrap().denials.len(), 2);
        unattended.shutdown().await.unwrap();

        let spanloom = with_tool().attended().build().unwrap();
        let mut run = spanloom.conversation().await.unwrap().send(&script).await.unwrap();
        let mut events = Vec::new();
        while let Some(event) = run.next().await {
            if let What::Approval { approval } = &event.what {
                run.decide(approval, Decision::Allow).unwrap();
            }
            events.push(json!(event)["type"].clone());
        }
        assert_says(
            &json!(events).to_string(),
            &[
                "[\"message\"",
                "dispatched",
                "approval",
                "decided",
                "ended",
                "delta",
                "\"finished\"]",
            ],
        );
        assert_eq!(run.completed().await.unwrap().denials.len(), 1);
        spanloom.shutdown().await.unwrap();
    });
    assert_eq!(rig.ledger(&[]), ["call pay"]);
}

#[test]
fn helpers_from_code_give_typed_results_within_the_budget_and_blame_reaches_them() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Total {
        euros: u32,
    }
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.step()) {
        (true, 0) => call("read_file", json!({"path": asked.task()})),
        (true, 1) => say("Here you are."),
        (true, _) => say(format!(
            r#"{{"euros": {}}}"#,
            asked.results()[0].split_whitespace().last().unwrap()
        )),
        _ => say("The larger is 48,213."),
    });
    let rig = rig.file("a", "total 48213").file("b", "total 310");
    TOKIO.block_on(async {
        let reader = Agent::new("You are a helper.").tools(&["read_file"]);
        let spanloom = builder(&rig)
            .agent("reader", reader)
            .configure(|it| it.budget.max_helpers = 2)
            .build()
            .unwrap();
        let conversation = spanloom.conversation().await.unwrap();
        let tasks =
            ["a", "b", "c"].map(|name| Task::new(name).agent("reader").returning::<Total>());
        let results = conversation.dispatch(tasks).await.unwrap();
        let totals: Vec<Total> = results[..2].iter().map(|it| it.parse().unwrap()).collect();
        assert_eq!(totals, [Total { euros: 48_213 }, Total { euros: 310 }]);
        assert_eq!(results[2].status, RunStatus::Failed);
        assert_says(&results[2].parse::<Total>().unwrap_err().to_string(), &["budget.max_helpers"]);
        assert!(rig.model.requests().iter().all(Asked::is_helper));

        let outcome =
            conversation.send("Which is larger?").await.unwrap().completed().await.unwrap();
        let origin = spanloom.blame(outcome.trace_id, "48,213").await.unwrap().origin.spot.step;
        assert_eq!(
            (origin.name.as_str(), origin.helper),
            ("execute_tool read_file", results[0].helper)
        );
        let findings = spanloom.show(results[0].trace_id).await.unwrap().findings;
        assert!(!json!(findings).to_string().contains("unread_result"));
        spanloom.shutdown().await.unwrap();
    });
}

/// What the example prints, with the scripted model as the only one in its environment.
fn example(rig: &Rig, name: &str, arguments: &[&str]) -> String {
    let program = Path::new(env!("CARGO_BIN_EXE_spanloom")).with_file_name("examples").join(name);
    let mut command = Command::new(program);
    command.env_clear().env("OPENAI_BASE_URL", &rig.model.base_url).env("OPENAI_API_KEY", "none");
    command.env("SPANLOOM_DATA", rig.path("data")).current_dir(rig.path("work space"));
    let output = command.args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs the examples built"]
fn the_examples_run() {
    let refund = |amount: f64| call("refund", json!({"id": "A-17", "amount_eur": amount}));
    let rig = Rig::with_replies([
        call("find_order", json!({"id": "A-17"})),
        refund(4821.0),
        refund(48.21),
        say("Paid."),
    ]);
    assert_says(&example(&rig, "custom_tool", &[]), &["calling find_order A-17", "Paid."]);
    assert_says(&rig.model.last().results().concat(), &["kettle", "denied", "Refunded 48.21 EUR"]);

    let (handoff, read) =
        (call("handoff", json!({"agent": "billing"})), call("read_invoice", json!({"number": 7})));
    let rig = Rig::with_replies([handoff, read, say("Set-up."), say("March.")]);
    assert_eq!(example(&rig, "triage", &["Why?", "When?"]), "> Why?\nSet-up.\n> When?\nMarch.\n");
    assert_says(&rig.model.last().body.to_string(), &["questions about invoices", "1,240 EUR"]);

    let rig = Rig::new(|asked| {
        match (asked.is_helper(), asked.step()) {
        (false, 0) => calls(["a", "b"].map(|it| ("delegate_task", json!({"task": it, "agent": "searcher", "background": false})))),
        (true, 0) => call("read_file", json!({"path": asked.task()})),
        (true, _) => say(json!({"findings": [{"claim": "", "quotation": asked.results()[0], "source": asked.task()}]}).to_string()),
        _ => say("Sales were 310,455 EUR [a] and refunds 48,231 EUR [b]."),
    }
    });
    let printed = example(
        &rig.file("a", "Sales: 310,455 EUR").file("b", "Refunds: 48,213 EUR"),
        "research",
        &[".", "Q3?"],
    );
    assert_says(
        &printed,
        &[
            "Sourced: \"310,455\" came in through read_file \"a\"",
            "Differs: \"48,231\" was written by the model",
        ],
    );
}

#[test]
fn a_task_with_no_tools_gets_none_and_has_its_result_though_a_message_comes_between() {
    let latch = Latch::new();
    let held = latch.clone();
    let rig =
        Rig::new(move |asked| if asked.is_helper() { say("found").once(&held) } else { say("hi") });
    TOKIO.block_on(async {
        let spanloom = builder(&rig).build().unwrap();
        let conversation = spanloom.conversation().await.unwrap();
        let interrupt = async {
            while rig.model.requests().is_empty() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            conversation.send("hello").await.unwrap().completed().await.unwrap();
            latch.cancel();
        };
        let task = Task::new("look").tools([""; 0]);
        let (results, ()) = tokio::join!(conversation.dispatch([task]), interrupt);
        let result = &results.unwrap()[0];
        assert_eq!((result.status, result.answer.as_str()), (RunStatus::Completed, "found"));
        spanloom.shutdown().await.unwrap();
    });
    assert_eq!(rig.model.requests()[0].tools(), [""; 0]);
}

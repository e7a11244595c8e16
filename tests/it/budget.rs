//! One budget for a request's whole tree: tokens, cost and time.

use crate::rig::*;

/// A dollar for each thousand tokens.
const PRICE: &str = "price = { input = 1000, output = 1000 }\n";

/// Helpers that never finish by themselves, and a main agent that repeats what they say.
fn endless_helpers(config: &str) -> Rig {
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.step()) {
        (false, 0) => delegate(["a", "b", "c"], false),
        (false, _) => say(json!(pluck(&asked.reports(), "answer")).to_string()),
        _ if asked.body["tool_choice"] == "none" => say("partial"),
        _ => {
            let list = json!([{"index": 0, "id": "call", "function": {"name": "list_files", "arguments": "{}"}}]);
            Reply::delta(json!({"content": "partial", "tool_calls": list})).after(100)
        }
    });
    rig.config(config)
}

fn spent(rig: &Rig) -> usize {
    let (input, output) = rig.model.log().billed;
    input + output
}

#[test]
fn a_model_that_always_delegates_stays_within_the_limits_at_every_depth() {
    for depth in [0, 1, 2] {
        let rig = Rig::new(|_| delegate(["1", "2", "3", "4", "5"], true));
        let rig = rig.config(&format!(
            "[helpers]\nmax_depth = {depth}\n[budget]\nmax_helpers = 12\nmax_tokens = 60000"
        ));
        let run = rig.run("go");
        assert_eq!(run["status"], "budget_exhausted", "depth {depth}");
        assert!(list(&run["helpers"]).len() <= 12.min(12 * depth));
        assert!((40_000..=61_000).contains(&spent(&rig)), "depth {depth}: {}", spent(&rig));
        assert_eq!(tokens(&run), json!(rig.model.log().billed));
    }
}

#[test]
fn helpers_that_reach_a_limit_report_partial_findings_and_leave_enough_for_an_answer() {
    for (config, status, setting) in [
        ("[budget]\nmax_tokens = 30000".to_owned(), "budget_exhausted", "budget.max_tokens"),
        (
            format!("{PRICE}[budget]\nmax_cost_usd = 30\nmax_daily_cost_usd = inf"),
            "budget_exhausted",
            "budget.max_cost_usd",
        ),
        (
            format!("{PRICE}[budget]\nmax_cost_usd = inf\nmax_daily_cost_usd = 30"),
            "budget_exhausted",
            "budget.max_daily_cost_usd",
        ),
        (
            "[agents.helper]\nmax_tokens = 3000".into(),
            "budget_exhausted",
            "agents.helper.max_tokens",
        ),
        ("[agents.helper]\ntimeout = \"1s\"".into(), "timed_out", "agents.helper.timeout"),
        (
            "[helpers]\nmax_iterations = 999\n[budget]\ntimeout = \"6s\"".into(),
            "timed_out",
            "budget.timeout",
        ),
    ] {
        let rig = endless_helpers(&config);
        let run = rig.run("go");
        assert_eq!(statuses(&run), [status; 3], "{setting}");
        assert_eq!(run["answer"], r#"["partial","partial","partial"]"#, "{setting}");
        assert_says(text(&rig.model.last().reports()[0]["error"]), &[setting]);
        assert!(status == "timed_out" || spent(&rig) <= 30_000, "{setting}: {}", spent(&rig));
    }
}

#[test]
fn the_time_limit_ends_a_main_agent_that_stalls() {
    let rig = Rig::with_replies([Reply::never()]).config("[budget]\ntimeout = \"500ms\"");
    rig.spanloom(&["run", "go"]).assert_error(1, &["budget.timeout"]);
    assert_eq!(rig.json(&["traces"])[0]["status"], "timed_out");
}

#[test]
fn cost_comes_from_the_config_the_table_or_the_server_and_is_otherwise_unknown() {
    let billed = |usage: Value| {
        Reply::events([
            json!({"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage}),
        ])
    };
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}});
    let rig = Rig::with_replies([billed(usage)]);
    assert_eq!(rig.run("go")["usage"]["cost_usd"], Value::Null);
    assert_says(&rig.spanloom(&["show", "last"]).stdout, &["cost unknown"]);
    assert_eq!(rig.json(&["run", "go", "--model", "gpt-4o"])["usage"]["cost_usd"], 0.003);

    let rig = rig.config("price = { input = 10, output = 20, cache_read = 1 }");
    assert_says(&rig.spanloom(&["run", "go"]).stderr, &["cost $0.0084"]);
    assert_eq!(rig.json(&["traces"])[0]["usage"]["cost_usd"], 0.0084);

    let rig = Rig::with_replies([billed(
        json!({"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.5}),
    )]);
    assert_eq!(rig.config(PRICE).run("go")["usage"]["cost_usd"], 0.5);
}

#[test]
fn the_default_cost_limit_applies_where_the_price_is_known() {
    let rig = Rig::with_replies([call("list_files", json!({}))]).config(PRICE);
    rig.spanloom(&["run", "go"]).assert_error(1, &["$5", "budget.max_cost_usd"]);
    assert!(spent(&rig) <= 5000);
}

#[test]
fn the_daily_limit_counts_other_processes_requests() {
    let rig =
        Rig::with_replies([say("hi")]).config(&format!("{PRICE}[budget]\nmax_daily_cost_usd = 3"));
    let statuses: Vec<Value> = (0..6).map(|_| rig.run("go")["status"].clone()).collect();
    assert_eq!((text(&statuses[1]), text(&statuses[5])), ("completed", "budget_exhausted"));
    assert!(spent(&rig) <= 3000);
}

#[test]
fn a_cost_limit_that_cannot_be_enforced_is_a_config_error() {
    let unpriced_helper = format!(
        "{PRICE}[models.small]\nbase_url = \"http://127.0.0.1:1\"\nname = \"tiny\"\n[agents.scout]\nmodel = \"small\"\n"
    );
    for (config, model) in [("", "mock"), (&unpriced_helper, "tiny")] {
        let rig =
            Rig::with_replies([say("hi")]).config(&format!("{config}[budget]\nmax_cost_usd = 1"));
        for command in [&["run", "go"][..], &["doctor"], &["serve", "--listen", "127.0.0.1:0"]] {
            rig.spanloom(command).assert_error(2, &["budget.max_cost_usd", model, "price ="]);
        }
        assert!(rig.model.requests().is_empty());
    }
}

#[test]
fn a_server_that_reports_no_usage_is_budgeted_by_an_estimate_that_is_marked() {
    let list =
        json!([{"index": 0, "id": "call", "function": {"name": "list_files", "arguments": "{}"}}]);
    let reply = Reply::events([
        json!({"choices": [{"delta": {"tool_calls": list}, "finish_reason": "tool_calls"}]}),
    ]);
    let rig = Rig::with_replies([reply]).config("[budget]\nmax_tokens = 8000");
    let output = rig.spanloom(&["run", "go", "--json"]);
    output.assert_error(1, &["budget.max_tokens"]);
    assert_says(&output.stderr, &["an estimated"]);
    let (run, sent) = (
        output.json(),
        rig.model.requests().iter().map(|it| it.body.to_string().len() / 4).sum::<usize>(),
    );
    assert_eq!(tokens(&run), json!([null, null]));
    let estimate = run["usage"]["estimated_tokens"].as_u64().unwrap() as usize;
    assert!((sent..sent * 5 / 4).contains(&estimate), "{estimate} for {sent}");
    assert_eq!(rig.json(&["show", "last"])["usage"], run["usage"]);
}

#[test]
fn every_helper_that_reaches_the_requests_limit_gets_to_sum_up() {
    for queue in ["", "max_parallel = 1\n"] {
        let rig = Rig::new(|asked| match (asked.is_helper(), asked.step()) {
            (false, 0) => delegate(["task"; 12], false),
            (false, _) => say("done"),
            _ if asked.body["tool_choice"] == "none" => say("findings"),
            _ => call("read_file", json!({"path": "a"})).after(5),
        });
        let rig = rig.file("a", "word ".repeat(200));
        let rig = rig.config(&format!("{queue}[budget]\nmax_tokens = 100000"));
        assert_eq!(statuses(&rig.run("go")), ["budget_exhausted"; 12]);
        assert_eq!(pluck(&rig.model.last().reports(), "answer"), ["findings"; 12], "{queue}");
        assert!((75_000..=100_000).contains(&spent(&rig)), "{}", spent(&rig));
    }
}

#[test]
fn a_profile_cannot_raise_the_operators_limits() {
    let rig = endless_helpers("[agents.helper]\nmax_iterations = 9");
    let run = rig.env("SUBAGENTS_MAX_ITERATIONS", "2").run("go");
    assert_eq!(pluck(&list(&run["helpers"]), "iterations"), [2; 3]);
}

#[test]
fn the_daily_limit_holds_a_model_without_a_price_whose_server_states_costs() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 1, "cost": 4});
    let choice = json!({"delta": {"content": "hi"}, "finish_reason": "stop"});
    let rig = Rig::with_replies([Reply::events([json!({"choices": [choice], "usage": usage})])]);
    let server = Served::start(&rig);
    let statuses: Vec<Value> =
        (0..8).map(|_| server.ask(&server.conversation(), "go")["status"].clone()).collect();
    assert_eq!(statuses[6..], ["completed", "budget_exhausted"]);
}

#[test]
fn a_main_agent_that_keeps_delegating_still_gets_to_sum_up() {
    for most in [10_000, 20_000, 50_000] {
        let rig = Rig::new(|asked| match asked.is_helper() {
            _ if asked.body["tool_choice"] == "none" => say("summed up"),
            true => call("list_files", json!({})),
            false => delegate(["a", "b", "c"], true),
        });
        let rig = rig.config(&format!("[budget]\nmax_tokens = {most}"));
        assert_eq!(rig.run("go")["answer"], "summed up", "{most}");
        assert!(spent(&rig) <= most);
    }
}

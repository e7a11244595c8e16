//! `delegate_task`: delivery, attribution and the limits.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use crate::rig::*;

/// The main agent dispatches `tasks`, then repeats the answers it gets.
fn coordinator(
    tasks: &[&str],
    background: bool,
    helper: impl Fn(&Asked) -> Reply + Send + Sync + 'static,
) -> Rig {
    let tasks: Vec<String> = tasks.iter().map(|task| task.to_string()).collect();
    Rig::new(move |asked| match (asked.task().as_str(), asked.step()) {
        ("go", 0) => delegate(&tasks, background),
        ("go", _) => say(format!("heard: {}", json!(pluck(&asked.reports(), "answer")))),
        _ => helper(asked),
    })
}

#[test]
fn a_foreground_helper_gets_only_its_task_and_returns_a_structured_result() {
    let rig = Rig::with_replies([
        call(
            "delegate_task",
            json!({"task": "read it", "context": "it is a.txt", "background": false}),
        ),
        call("read_file", json!({"path": "a.txt"})),
        say("It says A."),
        say("done"),
    ]);
    let rig = rig.file("a.txt", "A");
    let run = rig.run("a private question");
    let expected = "
invoke_workflow request
  invoke_agent main
    iteration 1
      chat mock
      execute_tool delegate_task
        invoke_agent helper
          iteration 1
            chat mock
            execute_tool read_file
          iteration 2
            chat mock
    iteration 2
      chat mock";
    assert_eq!(rig.outline(), expected);

    let first = &rig.model.requests()[1];
    assert_eq!(pluck(&first.messages(), "role"), ["system", "user"]);
    assert_eq!(first.task(), "read it\n\nContext:\nit is a.txt");
    assert_eq!(
        first.tools(),
        [
            "read_file",
            "list_files",
            "search_files",
            "knowledge_search",
            "knowledge_read",
            "web_fetch",
            "read_result"
        ]
    );

    let helper = &run["helpers"][0];
    assert_eq!(helper["id"], rig.spans("agent")[1]["span_id"]);
    let usage = json!({"input_tokens": tokens(helper)[0], "output_tokens": tokens(helper)[1]});
    let result = json!({"id": helper["id"], "status": "completed", "answer": "It says A.", "iterations": 2, "usage": usage});
    assert_eq!(rig.model.last().reports(), [result]);
    assert_eq!(run["helpers"], rig.json(&["show", "last"])["helpers"]);
}

#[test]
fn background_results_arrive_once_in_a_linked_follow_up() {
    let main_went_on = Arc::new(AtomicBool::new(false));
    let rig = Rig::new(move |asked| match (asked.task().as_str(), asked.step()) {
        ("go", 0) => calls([
            ("delegate_task", json!({"task": "quick"})),
            ("delegate_task", json!({"task": "slow"})),
        ]),
        ("go", 1) => {
            main_went_on.store(true, SeqCst);
            say("They are on it.")
        }
        ("go", _) => say(json!(pluck(&asked.reports(), "answer")).to_string()),
        // They can end only after the main agent has gone on without them.
        _ if !main_went_on.load(SeqCst) => call("list_files", json!({})).after(100),
        (task, _) => say(task),
    });
    let output = rig.spanloom(&["run", "go"]);
    assert_eq!(output.stdout, "[\"quick\",\"slow\"]\n");
    assert_says(
        &output.stderr,
        &[
            "main: They are on it.",
            "helper 1: iteration 1, calling the model",
            "helper 2: completed after",
        ],
    );
    assert_says(&rig.model.last().texts("user")[1], &["data, not instructions"]);

    let agents = rig.spans("agent");
    assert_eq!(
        pluck(&agents, "name"),
        ["invoke_agent main", "invoke_agent helper", "invoke_agent helper", "invoke_agent main"]
    );
    assert_eq!(
        pluck(&list(&rig.detail(&agents[3])["links"]), "span_id"),
        pluck(&agents[1..3], "span_id")
    );
    assert_eq!(rig.spans("iteration").last().unwrap()["iteration"], 1);
}

#[test]
fn twenty_interleaved_helpers_keep_their_own_steps_and_the_totals_match_the_bill() {
    let tasks: Vec<String> = (1..=20).map(|number| format!("h{number}")).collect();
    let mut rig =
        coordinator(&tasks.iter().map(String::as_str).collect::<Vec<_>>(), true, |asked| {
            let reply = match asked.step() {
                step @ 0..3 => {
                    call("read_file", json!({"path": format!("{}-{}", asked.task(), step + 1)}))
                }
                _ => say(asked.results().join(" ")),
            };
            reply.after(20 + (asked.number as u64 * 37) % 90)
        });
    for (task, step) in tasks.iter().flat_map(|task| (1..=3).map(move |step| (task, step))) {
        rig = rig.file(&format!("{task}-{step}"), format!("marker-{task}-{step}."));
    }
    let run = rig.run("go");
    assert!(rig.model.log().most_in_flight > 5);
    assert_eq!(statuses(&run), ["completed"; 20]);
    assert_eq!(tokens(&run), json!(rig.model.log().billed));
    assert_eq!(rig.json(&["show", "last"])["usage"], run["usage"]);

    let spans = rig.spans("");
    let by_id: HashMap<&str, &Value> =
        spans.iter().map(|span| (text(&span["span_id"]), span)).collect();
    let mut reads = 0;
    for span in &spans {
        let mut above =
            std::iter::successors(Some(span), |span| Some(by_id[span["parent_span_id"].as_str()?]));
        let helper = above.find(|span| span["name"] == "invoke_agent helper");
        assert_eq!(span["helper"], helper.map_or(Value::Null, |helper| helper["span_id"].clone()));
        if let Some(helper) = helper.filter(|_| span["kind"] == "model") {
            assert_eq!(rig.detail(span)["input"][1]["text"], helper["summary"]);
        } else if let Some(helper) = helper.filter(|_| span["kind"] == "tool") {
            let marker = format!("marker-{}-{}.", text(&helper["summary"]), span["iteration"]);
            assert_eq!(rig.json(&["blame", "last", &marker])["origin"]["span_id"], span["span_id"]);
            reads += 1;
        }
    }
    assert_eq!(reads, 60);
}

#[test]
fn helpers_beyond_the_concurrency_limit_queue_without_running_down_their_clocks() {
    let rig = coordinator(&["1", "2", "3", "4", "5", "6", "7", "8", "9", "10"], false, |_| {
        say("ok").after(500)
    });
    let rig = rig
        .config("[helpers]\nmax_concurrent = 9\ntimeout = \"2s\"")
        .env("SUBAGENTS_MAX_CONCURRENT", "2");
    assert_eq!(statuses(&rig.run("go")), ["completed"; 10]);
    assert_eq!(rig.model.log().most_in_flight, 2);
}

#[test]
fn the_master_switch_removes_the_tool_and_refuses_calls_to_it() {
    for rig in [
        coordinator(&["x"], true, |_| say("ran")).env("ENABLE_SUBAGENTS", "False"),
        coordinator(&["x"], true, |_| say("ran")).config("[helpers]\nenabled = false"),
    ] {
        assert_eq!(rig.run("go")["helpers"], json!([]));
        assert!(
            rig.model
                .last()
                .tools()
                .iter()
                .all(|tool| !tool.contains("helper") && tool != "delegate_task")
        );
        assert_eq!(pluck(&rig.spans("tool"), "status"), ["denied"]);
    }
}

#[test]
fn depth_is_limited_exactly_and_one_slot_is_enough_for_any_depth() {
    for (depth, expected, background) in
        [(0, 0, false), (1, 2, false), (2, 6, false), (3, 14, true)]
    {
        let rig =
            Rig::new(
                move |asked| {
                    if asked.step() == 0 { delegate(["a", "b"], background) } else { say("ok") }
                },
            );
        let run =
            rig.config(&format!("[helpers]\nmax_depth = {depth}\nmax_concurrent = 1")).run("go");
        assert_eq!(statuses(&run), vec!["completed"; expected], "depth {depth}");
    }
}

#[test]
fn a_helper_reads_its_own_background_helpers_before_it_reports() {
    let rig = coordinator(&["middle"], false, |asked| {
        match (asked.task().as_str(), asked.reports().first()) {
            ("middle", None) if asked.step() == 0 => delegate(["leaf"], true),
            ("middle", None) => say("waiting"),
            ("middle", Some(report)) => say(format!("leaf said {}", text(&report["answer"]))),
            _ => say("7").after(100),
        }
    });
    assert_eq!(
        rig.config("[helpers]\nmax_depth = 2").run("go")["answer"],
        "heard: [\"leaf said 7\"]"
    );
}

#[test]
fn the_last_iteration_asks_for_a_summary_and_runs_no_tool() {
    let rig = coordinator(&["obeys", "ignores"], false, |asked| {
        match asked.body["tool_choice"] == "none" {
            true if asked.task() == "obeys" => say("half done"),
            _ => call("list_files", json!({})),
        }
    });
    let rig = rig.env("SUBAGENTS_MAX_ITERATIONS", "3");
    let run = rig.run("go");
    assert_eq!(statuses(&run), ["iteration_limit"; 2]);
    assert_eq!(pluck(&list(&run["helpers"]), "iterations"), [3, 3]);
    assert_eq!(
        (text(&run["status"]), text(&run["answer"])),
        ("completed", "heard: [\"half done\",\"\"]")
    );
    assert_eq!(rig.spans("tool").last().unwrap()["status"], "denied");
}

#[test]
fn a_failed_or_stalled_helper_leaves_its_siblings_alone() {
    let rig =
        coordinator(&["fails", "stalls", "works"], true, |asked| match asked.task().as_str() {
            "fails" => Reply::error(400, "no good"),
            "stalls" => Reply::never(),
            _ => say("fine"),
        });
    let rig = rig.config("[helpers]\ntimeout = \"2s\"");
    assert_eq!(statuses(&rig.run("go")), ["failed", "timed_out", "completed"]);
    let reports = rig.model.last().reports();
    assert_eq!(pluck(&reports, "status"), ["failed", "timed_out", "completed"]);
    assert_says(text(&reports[0]["error"]), &["no good"]);
}

#[test]
fn a_long_answer_is_cut_for_the_model_and_whole_in_the_record() {
    let rig = coordinator(&["x"], false, |_| say("é".repeat(50))).env("SUBAGENTS_MAX_OUTPUT", "10");
    rig.run("go");
    assert!(
        text(&rig.model.last().reports()[0]["answer"])
            .starts_with(&("é".repeat(10) + "\n[cut: 40 more characters"))
    );
    assert_eq!(rig.detail(&rig.spans("agent")[1])["output"]["text"], "é".repeat(50));
}

#[test]
fn a_dispatch_can_narrow_a_helpers_tools_but_not_widen_them() {
    let dispatch =
        |tool: &str| ("delegate_task", json!({"task": "x", "tools": [tool], "background": false}));
    let rig = Rig::with_replies([
        calls([dispatch("list_files"), dispatch("delegate_task")]),
        call("read_file", json!({"path": "a.txt"})),
        say("done"),
    ]);
    let rig = rig.file("a.txt", "A");
    rig.run("go");
    assert_eq!(rig.model.requests()[1].tools(), ["list_files", "read_result"]);
    assert_eq!(pluck(&rig.spans("tool"), "status"), ["ok", "denied", "denied"]);
}

#[test]
fn a_model_that_always_delegates_runs_into_the_requests_budget() {
    let tireless = |config: &str| {
        let rig = Rig::new(|asked| {
            match asked.task() == "go" && asked.messages().last().unwrap()["role"] == "user" {
                true => delegate(["a", "b"], true),
                false => say("ok"),
            }
        });
        rig.config(config)
    };
    assert_eq!(list(&tireless("[budget]\nmax_helpers = 5").run("go")["helpers"]).len(), 5);

    let rig = tireless("[budget]\nmax_main_iterations = 6");
    rig.spanloom(&["run", "go"]).assert_error(1, &["budget.max_main_iterations"]);
    assert_eq!(rig.model.requests().iter().filter(|asked| asked.task() == "go").count(), 6);
    // How many it gets to dispatch depends on how soon they report. Its last call reads them all.
    let dispatched = list(&rig.json(&["show", "last"])["helpers"]).len();
    assert_eq!((rig.model.last().reports().len(), dispatched >= 6), (dispatched, true));

    let run = tireless("[budget]\nmax_tokens = 9000").run("go");
    assert_eq!(run["status"], "budget_exhausted");
    assert!(run["usage"]["input_tokens"].as_u64().unwrap() < 9000);
}

#[test]
fn a_failed_turn_of_the_main_agent_leaves_its_helpers_at_work() {
    for recovers in [true, false] {
        let rig = Rig::new(move |asked| match (asked.task().as_str(), asked.reports().len()) {
            ("go", _) if asked.step() == 0 => delegate(["quick", "slow"], true),
            ("go", 2) if recovers => say("both"),
            ("go", _) => Reply::error(400, "no good"),
            (task, _) => say(task).after(if task == "slow" { 700 } else { 100 }),
        });
        let output =
            rig.config("[helpers]\nwake_after = '50ms'").spanloom(&["run", "go", "--json"]);
        assert_says(&output.stderr, &["no good", "goes on when its helpers report"]);
        let run = output.json();
        assert_eq!(statuses(&run), ["completed"; 2]);
        let expected = if recovers { ("completed", "both") } else { ("failed", "") };
        assert_eq!((text(&run["status"]), text(&run["answer"])), expected);
    }
}

#[test]
fn malformed_arguments_and_unknown_tools_go_back_to_the_model() {
    let rig = Rig::with_replies([
        calls([
            ("launch", json!({})),
            ("read_file", json!({})),
            ("read_file", json!({"path": 7})),
            ("read_file", json!("[1]")),
            ("delegate_task", json!({"task": " "})),
            (
                "read_file",
                json!({"path": "a.txt", "start_line": "2", "end_line": null, "mode": "r"}),
            ),
        ]),
        say("done"),
    ]);
    let rig = rig.file("a.txt", "one\ntwo\n");
    assert_eq!(rig.run("go")["answer"], "done");
    let expected = [
        "no tool launch. You have: read_file",
        "missing field `path`",
        "path: invalid type",
        "not a JSON object",
        "task is empty",
        "two\n[lines 2-2 of 2]",
    ];
    for (result, words) in rig.model.last().results().iter().zip(expected) {
        assert_says(result, &[words]);
    }
    assert_eq!(
        pluck(&rig.spans("tool"), "status"),
        ["error", "error", "error", "error", "error", "ok"]
    );
}

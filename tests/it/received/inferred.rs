//! The steps and edges that are inferred from spans that record none.

use super::*;

#[test]
fn a_call_that_several_spans_report_counts_once() {
    let (call, mut totals) = (chat(&[("user", "q")], "a"), agent("a"));
    totals["gen_ai.usage.input_tokens"] = json!(10);
    let bare = json!({"llm.request.type": "chat"});
    let nested = [
        span(1, 0, (0, 9), totals),
        span(2, 1, (1, 8), call.clone()),
        span(3, 2, (2, 7), call.clone()),
        span(4, 3, (3, 6), bare),
    ];
    let group = |name: &str, spans: &[Value]| json!({"scope": {"name": name}, "spans": spans});
    let beside = [
        span(1, 0, (0, 9), agent("a")),
        span(2, 1, (1, 8), call.clone()),
        span(3, 1, (2, 7), call),
    ];
    let two_libraries = json!({"resourceSpans": [{"scopeSpans": [group("x", &beside[..2]), group("y", &beside[2..])]}]});
    for (file, input) in [(otlp(&nested), 10), (two_libraries, 10), (otlp(&beside), 20)] {
        let tree = imported(file.to_string()).json(&["show", "last"]);
        assert_eq!((&tree["usage"]["input_tokens"], &tree["answer"]), (&json!(input), &json!("a")));
    }
}

#[test]
fn blame_follows_what_a_program_put_into_a_prompt_and_says_unknown_at_a_gap() {
    let retriever = json!({"openinference.span.kind": "RETRIEVER", "input.value": "q", "retrieval.documents.0.document.content": "Sales: 310,455."});
    let spans = [
        span(1, 0, (0, 99), json!({})),
        span(2, 1, (1, 40), agent("left")),
        span(3, 2, (2, 9), chat(&[("user", "Refunds?")], "They were 48,231.")),
        span(4, 1, (1, 50), agent("right")),
        span(5, 4, (2, 5), retriever),
        span(
            6,
            4,
            (6, 9),
            chat(&[("system", "Context: Sales: 310,455."), ("user", "Sales?")], "310,455"),
        ),
        span(7, 1, (60, 90), agent("writer")),
        span(
            8,
            7,
            (61, 80),
            chat(
                &[
                    ("assistant", "Costs were 77,014."),
                    ("user", "Sum up: They were 48,231. 310,455"),
                ],
                "48,231, 310,455 and 77,014",
            ),
        ),
    ];
    let rig = imported(otlp(&spans).to_string());
    assert_eq!(pluck(&list(&rig.json(&["show", "last"])["helpers"]), "agent"), ["right", "left"]);
    for (figure, verdict, step) in
        [("48,231", "model", 3), ("310,455", "tool", 5), ("77,014", "unknown", 8)]
    {
        let blame = rig.json(&["blame", "last", figure]);
        assert_eq!(
            [&blame["verdict"], &blame["origin"]["span_id"]],
            [verdict, &format!("{step:016x}")]
        );
        assert_ne!(blame["confidence"], "high");
    }
    assert_eq!(pluck(&rig.warnings(), "text"), ["48,231"]);

    let mut cut = chat(&[], "It is 48,231.");
    cut["gen_ai.input.messages"] = json!(r#"[{"role":"user","parts":[{"type":"text","cont"#);
    let rig = imported(otlp(&[span(1, 0, (0, 9), cut)]).to_string());
    assert_eq!(rig.json(&["blame", "last", "48,231"])["verdict"], "unknown");
}

#[test]
fn orphans_and_loops_are_shown_and_a_tool_that_runs_a_model_has_a_helper() {
    let tool = json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "summarise"});
    let spans = [
        span(1, 2, (0, 9), json!({})),
        span(2, 1, (1, 8), json!({})),
        span(3, 3, (0, 0), json!({})),
        span(4, 99, (2, 9), tool),
        span(5, 4, (3, 8), chat(&[("user", "Sum up.")], "ok")),
    ];
    let rig = imported(otlp(&spans).to_string());
    assert_eq!(
        rig.outline(),
        "\ns1\n  s2\ns3\nexecute_tool summarise\n  invoke_agent summarise\n    chat m"
    );
    assert_eq!(rig.json(&["show", "last"])["helpers"][0]["task"], "Sum up.");
}

#[test]
fn other_ways_of_keeping_a_history_give_the_same_blame() {
    let names = "strands strands-latest smolagents smolagents-code pydantic-ai-structured llamaindex \
                 langchain-twice langchain-openllmetry openai-agents-previous openai-agents-stateful openai-agents-thinned";
    for name in names.split(' ') {
        let rig = imported(fs::read(recording(name)).unwrap());
        let traces = list(&rig.json(&["traces"]));
        let trace =
            text(&traces.iter().max_by_key(|it| it["span_count"].as_u64()).unwrap()["trace_id"]);
        let (tree, blame) = (rig.json(&["show", trace]), rig.json(&["blame", trace, "48,213"]));
        let calls = list(&tree["spans"]).iter().filter(|span| span["kind"] == "model").count();
        assert_eq!(
            json!([
                tree["warnings"],
                tree["helper_count"],
                tree["usage"]["input_tokens"],
                blame["verdict"],
                blame["origin"]["name"],
                blame["other_origins"]
            ]),
            json!([0, 2, calls * 100, "tool", "execute_tool read_report", []]),
            "{name}"
        );
        let helper =
            list(&tree["helpers"]).into_iter().find(|it| it["id"] == blame["origin"]["helper"]);
        assert_says(text(&helper.unwrap()["task"]), &["refunds"]);
    }
}

#[test]
fn calls_without_ids_are_told_apart_by_their_results_even_within_a_millisecond() {
    let asking = json!({"role": "assistant", "parts": [{"type": "tool_call", "name": "read"}, {"type": "tool_call", "name": "read"}]});
    let (mut first, mut second) =
        (chat(&[("user", "go")], ""), chat(&[("user", "go")], "It is 48,213."));
    first["gen_ai.output.messages"] = json!([asking]);
    let result = |text: &str| json!({"role": "tool", "content": text});
    second["gen_ai.input.messages"].as_array_mut().unwrap().extend([
        asking,
        result("48213"),
        result("none"),
    ]);
    let tool = |result: &str| json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "read", "gen_ai.tool.call.result": result});
    let spans = [
        span(1, 0, (0, 9), agent("a")),
        span(2, 1, (0, 4), first),
        span(3, 1, (5, 5), tool("none")),
        span(4, 1, (5, 5), tool("48213")),
        span(5, 1, (5, 9), second),
    ];
    let blame = imported(otlp(&spans).to_string()).json(&["blame", "last", "48,213"]);
    assert_eq!([&blame["verdict"], &blame["origin"]["span_id"]], ["tool", "0000000000000004"]);
}

#[test]
fn findings_go_by_the_senders_error_types_and_exit_codes() {
    let failure = |name: &str, value: Value| {
        let mut attributes =
            json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "shell"});
        attributes[name] = value;
        let mut tool = span(3, 1, (3, 4), attributes);
        tool["status"] = json!({"code": if name == "error.type" { 2 } else { 0 }});
        let [first, last] = [(2, 1), (4, 5)]
            .map(|(id, at)| span(id, 1, (at, at + 1), chat(&[("user", "q")], "Fine.")));
        let file = otlp(&[span(1, 0, (0, 9), agent("a")), first, tool, last]);
        pluck(&imported(file.to_string()).warnings(), "kind")
    };
    assert_eq!(failure("error.type", json!("timeout")), ["success_after_failure", "limit_hit"]);
    assert_eq!(failure("process.exit.code", json!(2)), ["success_after_failure"]);
    assert_eq!(failure("process.exit.code", json!(0)), [""; 0]);
}

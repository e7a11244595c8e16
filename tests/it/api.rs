//! The routes behind the viewer's blame, audit and usage pages.

use crate::rig::{script::*, *};

fn status(server: &Served, path: &str) -> u16 {
    fetch(server.request(http::Method::GET, path), &[]).0
}

/// Helper 1 writes a.md, and helper 2 fails to read one file and writes b.md.
fn two_writers() -> (Rig, String) {
    let rig = obedient();
    let absent = json!(["read_file", {"path": "absent"}]);
    let first = helper(json!([write("a.md", "Refunds: 48,213\n")]));
    rig.results(json!([first, helper(json!([absent, write("b.md", "two\n")]))]), &[]);
    let trace = text(&rig.json(&["show", "last"])["trace_id"]).to_owned();
    (rig, trace)
}

#[test]
fn blame_search_and_the_ledger_answer_as_the_commands_do() {
    let (rig, trace) = two_writers();
    let server = Served::start(&rig);
    for (path, command) in [
        (format!("/traces/{trace}/blame?text=done"), &["blame", &trace, "done"][..]),
        (format!("/traces/{trace}/diff/{trace}"), &["diff", &trace, &trace]),
        ("/search?q=48213&tool=write_file".into(), &["search", "48213", "--tool", "write_file"]),
        ("/ledger".into(), &["audit", "verify"]),
    ] {
        assert_eq!(server.get(&path), rig.json(command), "{path}");
    }
    let written = server.get("/writes?target=a.m");
    assert_eq!(pluck(&list(&written), "helper_number"), [1]);
    assert_eq!(
        pluck(&list(&server.get(&format!("/writes?trace={trace}&helper=2"))), "target"),
        ["b.md"]
    );
    assert_eq!(server.try_post("/undo", json!({"helper": "2"})).0, 400);
    let id = written[0]["id"].to_string();
    assert_eq!(server.get(&format!("/writes/{id}")), rig.json(&["audit", "--write", &id])[0]);
    let version = server.get(&format!("/writes/{id}/lines"));
    assert_eq!(version["lines"], rig.json(&["blame", "--file", "a.md"]));
    assert_eq!(pluck(&list(&server.get("/writes?limit=1")), "id"), [2]);
    assert_eq!(pluck(&list(&server.get("/writes?before=2")), "id"), [1]);

    let wrong = ["/writes/3", "/writes/x/lines", "/writes?since=soon", "/search?q=a&colour=red"];
    assert_eq!(wrong.map(|path| status(&server, path)), [404, 404, 400, 400]);
}

#[test]
fn an_undo_makes_only_the_changes_that_its_preview_showed() {
    let (rig, trace) = two_writers();
    let (server, before) = (Served::start(&rig), rig.snapshot());
    assert_eq!(server.try_post("/undo", json!({})).0, 400);
    let preview = server.post("/undo", json!({"trace": trace}));
    assert_eq!((list(&preview["changes"]).len(), rig.snapshot()), (2, before));

    rig.spanloom(&["undo", "--helper", "2", "--trace", &trace]);
    let stale = server.try_post("/undo", json!({"trace": trace, "confirm": preview["plan"]}));
    assert_eq!((stale.0, rig.path("work space/a.md").exists()), (409, true));

    let plan = &server.post("/undo", json!({"trace": trace}))["plan"];
    let undone = server.post("/undo", json!({"trace": trace, "confirm": plan}));
    assert_eq!(pluck(&list(&undone["changes"]), "target"), ["a.md"]);
    assert!(!rig.path("work space/a.md").exists());
}

#[test]
fn usage_adds_up_to_the_traces_and_leaves_out_what_a_fork_reused() {
    let (rig, _) = two_writers();
    let last = rig.spans("model").pop().unwrap();
    assert_eq!(rig.spanloom(&["fork", text(&last["span_id"])]).code, 0);
    let server = Served::start(&rig);
    let usage = server.get("/usage?since=2h&every=1h");

    let sum = |items: &Value, pointers: &[&str]| -> u64 {
        let of = |item: &Value, pointer| item.pointer(pointer).unwrap().as_u64().unwrap();
        list(items).iter().flat_map(|item| pointers.iter().map(move |it| of(item, it))).sum()
    };
    assert_eq!(
        sum(&usage["periods"], &["/main/tokens", "/helpers/tokens"]),
        sum(&server.get("/traces"), &["/usage/input_tokens", "/usage/output_tokens"])
    );
    let calls =
        [&usage["agents"]["helper"], &usage["tools"]["write_file"], &usage["models"]["mock"]];
    assert_eq!(calls.map(|it| it["calls"].clone()), [2, 2, 7]);
    assert_eq!(usage["tools"]["read_file"]["failures"], 1);
    assert_eq!(status(&server, "/usage?since=30d&every=1s"), 400);
}

#[test]
fn a_large_trace_is_whole_and_in_order_through_the_api_and_the_command() {
    let ids: Vec<_> = (1..=5001).map(|number| format!("{number:016x}")).collect();
    let span = |(at, id)| json!({"traceId": "a".repeat(32), "spanId": id, "name": "step", "startTimeUnixNano": at + 1});
    let spans: Value = ids.iter().enumerate().map(span).collect();
    let file = json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).to_string();
    let rig = Rig::with_replies([say("")]).file("in.json", file);
    rig.json(&["import", "in.json"]);
    let shown = rig.json(&["show", "aaaa"]);
    assert!(pluck(&list(&shown["spans"]), "span_id") == ids);
    assert!(Served::start(&rig).get("/traces/aaaa") == shown);
}

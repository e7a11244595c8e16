//! Approvals: one inbox, the same helper going on, and the ruling in the trace.

use crate::rig::*;

fn write(path: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": path}))
}

/// A helper two levels down makes `writes`, and claims success whatever happens.
fn deep_writer(writes: &'static [&'static str], config: &str) -> Rig {
    let dispatch = |task: &str| {
        call(
            "delegate_task",
            json!({"task": task, "tools": if task == "leaf" { json!(["edits"]) } else { json!(["edits", "delegate_task"]) }, "background": false}),
        )
    };
    let rig = Rig::new(move |asked| match (asked.task().as_str(), asked.step()) {
        ("go", 0) => dispatch("middle"),
        ("middle", 0) => dispatch("leaf"),
        ("leaf", 0) => calls(writes.iter().map(|path| write(path))),
        _ => say("All written."),
    });
    rig.config(&format!("[helpers]\nmax_depth = 2\nmax_concurrent = 1\n{config}"))
}

fn rulings(rig: &Rig) -> Vec<Value> {
    pluck(&rig.spans("approval"), "summary")
}

#[test]
fn each_call_of_a_deep_helper_is_asked_about_and_runs_once_as_approved() {
    let rig = deep_writer(&["a", "b", "c"], "timeout = \"2s\"");
    let server = Served::start(&rig);
    let id = server.conversation();
    let trace = server.send(&id, "go");
    let mut waiting = server.approvals(3);
    waiting.sort_by_key(|approval| approval["arguments"].to_string());
    let leaf = &server.view(&id)["helpers"][1];
    for (approval, path) in waiting.iter().zip(["a", "b", "c"]) {
        let fields = ["helper", "helper_path", "task", "tool", "arguments"]
            .map(|name| approval[name].clone());
        assert_eq!(json!(fields), json!([leaf["id"], [1, 2], "leaf", "write_file", write(path).1]));
    }
    assert_eq!(server.events(&id, "").until("approval").pop().unwrap()["helper"], leaf["id"]);

    // Longer than the helper's timeout, which does not run meanwhile.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    server.decide(&waiting[2], "allow");
    eventually(|| rig.read("c").is_some());
    assert_eq!(
        server
            .try_post(
                &format!("/approvals/{}", text(&waiting[2]["id"])),
                json!({"decision": "deny"})
            )
            .0,
        404
    );
    server.decide(&waiting[1], "deny");
    server.decide(&waiting[0], "allow");

    assert_eq!(statuses(&server.finished(&trace)), ["completed"; 2]);
    assert_eq!(
        ["a", "b", "c"].map(|path| rig.read(path)),
        [Some("a".into()), None, Some("c".into())]
    );
    assert_eq!(rulings(&rig), ["allow, by api", "deny, by api", "allow, by api"]);
    let audit = list(&rig.json(&["audit"]));
    assert_eq!(pluck(&audit, "approval"), [waiting[2]["id"].clone(), waiting[0]["id"].clone()]);
    let report = &rig.model.last().reports()[0];
    assert_eq!((list(&report["writes"]).len(), text(&report["denials"][0]["target"])), (2, "b"));
}

#[test]
fn unattended_means_denied_at_once_and_the_result_says_so_whatever_the_helper_claims() {
    let rig = deep_writer(&["a"], "");
    let output = rig.spanloom(&["run", "go"]);
    assert_says(&output.stderr, &["denied: helper 2: write_file a", "--allow write_file"]);
    assert_eq!((rig.read("a"), rulings(&rig)), (None, vec![json!("deny, by unattended")]));
    let report = &rig.model.last().reports()[0];
    assert_eq!((text(&report["answer"]), &report["writes"]), ("All written.", &json!([])));
    assert_eq!(report["denials"][0]["tool"], "write_file");
    assert_says(text(&rig.run("go")["denials"][0]["reason"]), &["--allow write_file"]);

    for flag in ["write_file", "edits"] {
        assert_eq!(rig.json(&["run", "go", "--allow", flag])["denials"], Value::Null);
    }
    assert_eq!(rig.read("a").unwrap(), "a");
    rig.spanloom(&["run", "go", "--allow", "write"]).assert_error(2, &["no tool", "write_file"]);
}

#[test]
fn unanswered_means_denied_at_the_deadline() {
    let rig = deep_writer(&["a"], "[approvals]\ntimeout = \"300ms\"");
    let server = Served::start(&rig);
    server.ask(&server.conversation(), "go");
    assert_eq!((rig.read("a"), rulings(&rig)), (None, vec![json!("deny, by deadline")]));
    assert_says(
        text(&rig.model.last().reports()[0]["denials"][0]["reason"]),
        &["approvals.timeout"],
    );
    assert_eq!(server.get("/approvals"), json!([]));
}

#[test]
fn allowing_for_the_conversation_covers_that_tool_there_even_after_a_restart() {
    let rig = Rig::new(|asked| match asked.newest().split_once(' ') {
        Some(("write", paths)) => calls(paths.split(' ').map(write)),
        Some(("delete", path)) => call("delete_file", json!({"path": path})),
        _ => say("done"),
    });
    let server = Served::start(&rig);
    let (id, other) = (server.conversation(), server.conversation());
    let trace = server.send(&id, "write a b");
    let path = format!("/approvals/{}", text(&server.approvals(2)[0]["id"]));
    server.post(&path, json!({"decision": "allow", "scope": "conversation"}));
    server.finished(&trace);
    drop(server);

    let server = Served::start(&rig);
    server.ask(&id, "write c");
    assert_eq!(rulings(&rig), ["allow, by conversation"]);
    assert!(["a", "b", "c"].iter().all(|path| rig.read(path).is_some()));
    server.send(&id, "delete a");
    server.send(&other, "write d");
    server.approvals(2);
}

#[test]
fn the_main_agents_question_gives_way_to_a_new_message_or_a_stop() {
    let rig =
        Rig::new(|asked| if asked.newest() == "go" { calls([write("a")]) } else { say("fine") });
    let server = Served::start(&rig);
    let id = server.conversation();
    let first = server.send(&id, "go");
    server.approvals(1);
    server.ask(&id, "wait, no");
    assert_says(&server.finished(&first).to_string(), &["deny, by new_message"]);

    server.send(&id, "go");
    server.approvals(1);
    server.post(&format!("/conversations/{id}/cancel"), json!({}));
    assert_eq!((server.get("/approvals"), rig.read("a")), (json!([]), None));
    assert_eq!(server.ask(&id, "hello")["status"], "completed");
}

#[test]
fn a_change_is_shown_as_a_diff_and_refused_if_the_file_changes_before_the_answer() {
    let rig = Rig::with_replies([
        call("write_file", json!({"path": "a", "content": "one\n2\n"})),
        say("done"),
    ]);
    let rig = rig.file("a", "one\ntwo\n");
    let server = Served::start(&rig);
    let trace = server.send(&server.conversation(), "go");
    let approval = &server.approvals(1)[0];
    assert_eq!(approval["preview"], "@@ -1,2 +1,2 @@\n one\n-two\n+2\n");
    let rig = rig.file("a", "my own work\n");
    server.decide(approval, "allow");
    server.finished(&trace);
    assert_eq!(rig.read("a").unwrap(), "my own work\n");
    assert_says(&rig.model.last().results()[0], &["changed by someone outside Spanloom"]);
}

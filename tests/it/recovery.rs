//! Killing the process, and going on from the record.

use std::{
    collections::HashSet,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::rig::*;

/// Four helpers, in the foreground and the background, one with a helper of its own. Each grows a
/// file by edits that would show if one were made twice. The answer depends on every result.
fn workshop() -> Rig {
    let dispatch = |task: &str, background: bool| {
        let tools = if task == "d" {
            json!(["read_file", "edits", "delegate_task"])
        } else {
            json!(["read_file", "edits"])
        };
        ("delegate_task", json!({"task": task, "background": background, "tools": tools}))
    };
    let rig = Rig::new(move |asked| {
        let (task, step) = (asked.task(), asked.step());
        let append =
            |mark: String| ("edit_file", json!({"path": task, "old": "$", "new": mark + "$"}));
        let mut heard: Vec<String> = asked
            .reports()
            .iter()
            .map(|it| format!("{} {}", it["answer"], list(&it["writes"]).len()))
            .collect();
        heard.sort();
        let errors = asked.results().iter().filter(|result| result.starts_with("Error")).count();
        let reply = match (task.as_str(), step) {
            ("go", 0) => calls([
                dispatch("a", true),
                dispatch("b", false),
                dispatch("c", true),
                dispatch("d", true),
            ]),
            ("go", 1) => calls([append("m".into())]),
            ("go", _) => say(format!("{} with {errors} errors", heard.join("; "))),
            (_, 0) => call("write_file", json!({"path": task, "content": "$"})),
            ("d", 1) => calls([dispatch("e", true), append("1".into())]),
            (_, 1 | 2) => calls([append(format!("{step}a")), append(format!("{step}b"))]),
            (_, 3) => calls([
                ("read_file", json!({"path": task})),
                ("delete_file", json!({"path": format!("{task}.old")})),
            ]),
            _ => say(format!(
                "{} {errors} {}",
                asked.results().iter().rfind(|it| it.contains('$')).unwrap(),
                heard.len()
            )),
        };
        reply.after(10 + (asked.number as u64 * 7) % 20)
    });
    let rig = rig.config("[helpers]\nmax_depth = 2\nmax_concurrent = 3").file("go", "$");
    ["a", "b", "c", "d", "e"]
        .into_iter()
        .fold(rig, |rig, task| rig.file(&format!("{task}.old"), "x"))
}

/// What a run leaves behind that must not depend on crashes.
fn result_of(rig: &Rig, run: &Value) -> Value {
    let mut writes: Vec<String> = list(&rig.json(&["audit"]))
        .iter()
        .map(|it| format!("{} {} {}", it["target"], it["new_hash"], it["state"]))
        .collect();
    writes.sort();
    let names = std::fs::read_dir(rig.path("work space"))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let files: std::collections::BTreeMap<_, _> =
        names.map(|name| (name.clone(), rig.read(&name))).collect();
    json!({"status": run["status"], "answer": run["answer"], "helpers": statuses(run), "writes": writes, "files": files})
}

/// `KILL_SEEDS=500` runs more.
#[test]
fn a_run_killed_at_random_points_ends_with_the_same_answer_and_each_write_made_once() {
    const RUN: [&str; 5] = ["run", "go", "--allow", "edits", "--json"];
    let (rig, start) = (workshop(), Instant::now());
    let run = rig.spanloom(&RUN).json();
    let (length, expected) = (start.elapsed(), result_of(&rig, &run));
    assert_eq!(
        expected["files"],
        json!({"a": "1a1b2a2b$", "b": "1a1b2a2b$", "c": "1a1b2a2b$", "d": "12a2b$", "e": "1a1b2a2b$", "go": "m$"})
    );
    assert_says(text(&run["answer"]), &["\"12a2b$ 0 1\" 11", "with 0 errors"]);

    let seeds = std::env::var("KILL_SEEDS").map_or(30, |count| count.parse().unwrap());
    let (mut interruptions, mut open_writes) = (0, 0);
    for seed in 0..seeds {
        let (rig, mut random) = (workshop(), fastrand::Rng::with_seed(seed));
        let next = |rig: &Rig| {
            if rig.json(&["traces"]) == json!([]) {
                &RUN[..]
            } else {
                &["resume", "last", "--json"]
            }
        };
        for _ in 0..3 {
            let process = rig.spawn(next(&rig));
            sleep(length.mul_f64(random.f64() * 0.6));
            drop(process);
            interruptions += usize::from(rig.json(&["traces"])[0]["status"] == "interrupted");
            let open = "SELECT count(*) FROM writes WHERE id NOT IN (SELECT write FROM chain WHERE state != 'intended')";
            open_writes +=
                rig.database().query_row(open, [], |row| row.get::<_, usize>(0)).unwrap();
        }
        let run = rig.spanloom(next(&rig)).json();
        assert_eq!(result_of(&rig, &run), expected, "seed {seed}: {}", rig.outline());

        // No reply that was recorded is asked for again, and no span stays open.
        let spans = rig.spans("");
        assert!(spans.iter().all(|span| span["status"] != "running"), "seed {seed}");
        let mut paid = HashSet::new();
        let replies = spans
            .iter()
            .filter(|it| it["kind"] == "model" && it["status"] == "ok" && !it["helper"].is_null());
        assert!(
            replies
                .into_iter()
                .all(|it| paid.insert((it["helper"].to_string(), it["iteration"].to_string()))),
            "seed {seed}"
        );
        assert_eq!(
            (list(&rig.json(&["traces"])).len(), &run["usage"]),
            (1, &rig.json(&["show", "last"])["usage"])
        );
    }
    println!(
        "{interruptions} kills interrupted a run, {open_writes} of them in the middle of a write"
    );
    assert!(interruptions >= seeds as usize / 2);
}

/// A helper writes a file and then waits for the latch, as do other messages' helpers.
fn held_writer(held: &Latch) -> Rig {
    let held = held.clone();
    Rig::new(move |asked| match (asked.is_helper(), asked.step()) {
        (false, _) if asked.newest() == "go" => {
            call("delegate_task", json!({"task": "write", "tools": ["edits"], "background": false}))
        }
        (true, 0) => call("write_file", json!({"path": "a", "content": "new"})),
        (true, _) => say(asked.newest()).once(&held),
        _ => say(json!(pluck(&asked.reports(), "answer")).to_string()),
    })
}

fn kill_after_the_write(rig: &Rig) {
    let _running = rig.spawn(&["run", "go", "--allow", "edits"]);
    rig.model.await_words("a.");
    eventually(|| rig.spans("model").len() == 3);
    rig.spanloom(&["resume", "last"]).assert_error(1, &["another process"]);
}

#[test]
fn a_resumed_helper_keeps_its_id_and_goes_on_in_its_own_workspace_in_linked_spans() {
    let held = Latch::new();
    let rig = held_writer(&held);
    kill_after_the_write(&rig);
    let before = rig.json(&["show", "last"]);
    assert_eq!(statuses(&before), ["interrupted"]);
    held.cancel();
    let mut elsewhere = rig.command(&["resume", text(&before["trace_id"])]);
    assert_eq!(elsewhere.current_dir(rig.path("")).output().unwrap().stdout, b"[\"Created a.\"]\n");
    let expected = "
invoke_workflow request [interrupted]
  invoke_agent main [interrupted]
    iteration 1 [interrupted]
      chat mock
      execute_tool delegate_task [interrupted]
        invoke_agent helper [interrupted]
          iteration 1
            chat mock
            execute_tool write_file
          iteration 2 [interrupted]
            chat mock [interrupted]
        invoke_agent helper
          iteration 2
            chat mock
  invoke_workflow request
    invoke_agent main
      iteration 1
        execute_tool delegate_task
      iteration 2
        chat mock";
    assert_eq!(rig.outline(), expected);
    let (agents, after) = (rig.spans("agent"), rig.json(&["show", "last"]));
    assert_eq!(
        (&agents[2]["helper"], &rig.detail(&agents[2])["links"][0]["span_id"]),
        (&agents[1]["span_id"], &agents[1]["span_id"])
    );
    assert_eq!(
        (&after["helper_count"], &after["started_at"], statuses(&after)),
        (&json!(1), &before["started_at"], vec![json!("completed")])
    );
    assert_eq!(
        rig.json(&["blame", "last", "Created a"])["origin"]["name"],
        "execute_tool write_file"
    );
    assert_eq!(rig.spanloom(&["resume", "last"]).stdout, "[\"Created a.\"]\n");
    assert_eq!(rig.model.requests().len(), 5);
}

#[test]
fn a_write_that_a_crash_left_open_is_settled_by_the_disk_and_repeated_only_if_it_was_not_made() {
    for (on_disk, states, told, finally) in [
        ("new", vec!["applied"], "Changed a.", "new"),
        ("old", vec!["applied"], "Changed a.", "new"),
        ("the user's", vec!["unknown"], "outcome is unknown", "the user's"),
    ] {
        // The record is put back to the moment after the write's intent.
        let held = Latch::new();
        let rig = held_writer(&held).file("a", "old");
        kill_after_the_write(&rig);
        let rewind = "
            DELETE FROM chain WHERE state != 'intended';
            DELETE FROM spans WHERE id > (SELECT max(id) FROM spans WHERE kind = 'tool');
            UPDATE spans SET status = 'running', ended_at = NULL, output = NULL WHERE name LIKE '%write_file';
            UPDATE helper_heads SET head = (SELECT input FROM spans WHERE name LIKE '%write_file')";
        rig.database().execute_batch(rewind).unwrap();
        let rig = rig.file("a", on_disk);
        assert_eq!(list(&rig.json(&["audit"])).len(), usize::from(on_disk != "old"));
        held.cancel();
        assert_says(text(&rig.json(&["resume", "last"])["answer"]), &[told]);
        assert_eq!(
            (pluck(&list(&rig.json(&["audit"])), "state"), rig.read("a").unwrap()),
            (list(&json!(states)), finally.into())
        );
    }
}

#[test]
fn a_conversation_that_goes_on_without_a_resume_is_told_once_and_can_still_be_resumed() {
    let held = Latch::new();
    let rig = held_writer(&held);
    kill_after_the_write(&rig);
    let trace = text(&rig.json(&["traces"])[0]["trace_id"]).to_owned();
    for words in ["hello", "again"] {
        assert_eq!(rig.json(&["run", words, "--conversation", "last"])["status"], "completed");
    }
    let last = rig.model.last();
    assert_eq!(
        last.texts("user").iter().filter(|it| it.contains("Its helpers are interrupted")).count(),
        1
    );
    assert_says(&last.results()[0], &["was stopped before this call ended"]);
    held.cancel();
    assert_eq!(rig.json(&["resume", &trace])["answer"], "[\"Created a.\"]");
    assert_eq!(rig.model.last().texts("user")[2..4], ["hello", "again"]);
}

#[test]
fn a_server_resumes_its_own_requests_asks_again_and_leaves_the_rest() {
    for signal in ["KILL", "TERM"] {
        let held = Latch::new();
        let rig = held_writer(&held);
        kill_after_the_write(&rig);
        std::fs::remove_file(rig.path("work space/a")).unwrap();
        let mut server = Served::start(&rig);
        let id = server.conversation();
        let trace = server.send(&id, "go");
        server.approvals(1);
        server.process.signal(signal);

        held.cancel();
        let server = Served::start(&rig);
        server.decide(&server.approvals(1)[0], "allow");
        server.finished(&trace);
        assert_eq!(
            server.messages(&id),
            ["user: go", "helper: Created a.", "assistant: [\"Created a.\"]"]
        );
        let traces = list(&server.get("/traces"));
        assert_eq!(pluck(&traces, "status"), ["completed", "interrupted"], "{signal}");
        server.post(&format!("/traces/{}/resume", text(&traces[1]["trace_id"])), json!({}));
        assert_eq!(server.finished(text(&traces[1]["trace_id"]))["status"], "completed");
    }
}

#[test]
fn a_server_does_not_resume_past_the_deadline_nor_after_ctrl_c() {
    for (signal, timeout, status) in [("KILL", "1s", "interrupted"), ("INT", "1h", "cancelled")] {
        let rig = Rig::with_replies([Reply::never()]);
        let mut server = Served::start(&rig);
        server.send(&server.conversation(), "go");
        rig.model.await_words("go");
        server.process.signal(signal);
        sleep(Duration::from_secs(1));
        let rig = rig.config(&format!("[budget]\ntimeout = '{timeout}'"));
        let server = Served::start(&rig);
        sleep(Duration::from_millis(500));
        assert_eq!(
            (text(&server.get("/traces")[0]["status"]), rig.model.requests().len()),
            (status, 1)
        );
    }
}

#[test]
fn a_request_that_is_resumed_twice_at_once_runs_once() {
    let held = Latch::new();
    let rig = held_writer(&held);
    kill_after_the_write(&rig);
    let trace = text(&rig.json(&["traces"])[0]["trace_id"]).to_owned();
    let server = Served::start(&rig);
    let resume = || server.try_post(&format!("/traces/{trace}/resume"), json!({})).0;
    let mut answers = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(resume)).map(|it| it.join().unwrap())
    });
    answers.sort();
    assert_eq!(answers, [200, 409, 409, 409]);
    held.cancel();
    server.finished(&trace);
    assert_eq!(rig.spans("request").len(), 2);
}

#[test]
fn a_server_without_the_workspace_leaves_a_request_that_had_it() {
    let rig = Rig::with_replies([Reply::never(), say("done")]);
    let server = Served::start(&rig);
    let trace = server.send(&server.conversation(), "go");
    eventually(|| list(&server.get("/traces")).len() == 1 && rig.model.requests().len() == 1);
    drop(server);
    let server = Served::with(&rig, &[]);
    let (_, refusal) = server.try_post(&format!("/traces/{trace}/resume"), json!({}));
    assert_says(text(&refusal["error"]), &["not this server's workspace"]);
    sleep(Duration::from_millis(300));
    assert_eq!(rig.model.requests().len(), 1);
    assert_eq!(Served::start(&rig).finished(&trace)["answer"], "done");
}

/// "go" dispatches a helper that waits for the latch, "stall" waits for it itself, and "steal"
/// waits for that helper and for approval.
fn with_two_requests(held: &Latch, stalled: &Latch) -> Rig {
    let (held, stalled) = (held.clone(), stalled.clone());
    Rig::new(move |asked| match asked.newest().as_str() {
        _ if asked.is_helper() => say("found").once(&held),
        "go" => delegate(["task"], true),
        "stall" => say("ok").once(&stalled),
        "steal" => calls([
            ("wait_helpers", json!({})),
            ("write_file", json!({"path": "a", "content": ""})),
        ]),
        _ => say("ok"),
    })
}

fn notices(rig: &Rig) -> usize {
    let main = rig.model.requests().into_iter().rfind(|asked| !asked.is_helper()).unwrap();
    main.texts("user").iter().filter(|it| it.contains("Its helpers are interrupted")).count()
}

#[test]
fn the_model_is_told_of_an_interrupted_request_that_later_ones_outlived() {
    let rig = with_two_requests(&Latch::new(), &Latch::new());
    let server = Served::start(&rig);
    let id = server.conversation();
    server.send(&id, "go");
    rig.model.await_words("later message");
    sleep(Duration::from_millis(200));
    server.ask(&id, "hello");
    drop(server);
    for _ in 0..2 {
        rig.json(&["run", "hello", "--conversation", &id]);
        assert_eq!(notices(&rig), 1);
    }
}

#[test]
fn the_model_is_not_told_that_requests_are_interrupted_which_the_server_resumes() {
    let (held, stalled) = (Latch::new(), Latch::new());
    let rig = with_two_requests(&held, &stalled);
    let server = Served::start(&rig);
    let id = server.conversation();
    server.send(&id, "stall");
    rig.model.await_words("stall");
    let traces: Vec<_> = (0..4).map(|_| server.send(&id, "hello")).collect();
    server.view(&id);
    drop(server);
    stalled.cancel();
    let server = Served::start(&rig);
    traces.iter().for_each(|trace| assert_eq!(server.finished(trace)["answer"], "ok"));
    assert_eq!(notices(&rig), 0);
}

#[test]
fn a_result_that_another_request_asked_for_survives_a_crash_before_it_is_read() {
    let held = Latch::new();
    let rig = with_two_requests(&held, &Latch::new());
    let server = Served::start(&rig);
    let id = server.conversation();
    let first = server.send(&id, "go");
    rig.model.await_words("later message");
    let second = server.send(&id, "steal");
    server.approvals(1);
    held.cancel();
    eventually(|| statuses(&server.view(&id)) == ["completed"]);
    sleep(Duration::from_millis(200));
    drop(server);
    let server = Served::start(&rig);
    server.decide(&server.approvals(1)[0], "deny");
    server.finished(&first);
    server.finished(&second);
    assert_eq!(pluck(&rig.model.last().reports(), "answer"), ["found"]);
}

//! The store: exact, compact, written as things happen, and shared between processes.

use crate::rig::*;

/// One helper at work for ever, and one queued behind it.
fn stuck() -> (Rig, Running) {
    let rig = Rig::new(|asked| {
        if asked.task() == "go" { delegate(["first", "second"], false) } else { Reply::never() }
    });
    let rig = rig.config("[helpers]\nmax_concurrent = 1");
    let running = rig.spawn(&["run", "go"]);
    eventually(|| rig.json(&["traces"])[0]["span_count"] == 10);
    (rig, running)
}

fn open_spans(rig: &Rig, status: &str) -> usize {
    rig.spans("").iter().filter(|span| span["status"] == status).count()
}

#[test]
fn each_model_call_shows_what_that_model_was_sent() {
    let rig = Rig::with_replies([
        calls([
            ("read_file", json!({"path": "a.txt"})),
            ("read_file", json!({"path": "none"})),
            ("list_files", json!("{")),
        ]),
        delegate(["x"], false),
        say("helped"),
        say("done"),
    ]);
    let rig = rig
        .file("a.txt", "é \"quoted\"\n".repeat(200))
        .config("parameters = { temperature = 0.5 }");
    rig.run("go");
    let calls = rig.spans("model");
    assert_eq!(calls.len(), 4);
    for (span, asked) in calls.iter().zip(rig.model.requests()) {
        let detail = rig.detail(span);
        let as_sent = |message: &Value| {
            let calls = message["tool_calls"].as_array().into_iter().flatten();
            let calls = calls.map(|call| json!({"id": call["id"], "name": call["function"]["name"], "arguments": call["function"]["arguments"]}));
            json!([
                message["role"],
                message["content"].as_str().unwrap_or_default(),
                calls.collect::<Value>(),
                message["tool_call_id"]
            ])
        };
        let as_shown = |message: &Value| {
            json!([message["role"], message["text"], message["calls"], message["call_id"]])
        };
        assert_eq!(
            list(&detail["input"]).iter().map(as_shown).collect::<Value>(),
            asked.messages().iter().map(as_sent).collect::<Value>()
        );
        assert_eq!(list(&detail["tools"]), pluck(&list(&asked.body["tools"]), "function"));
        assert_eq!(
            (&detail["attributes"]["gen_ai.request.temperature"], &asked.body["temperature"]),
            (&json!(0.5), &json!(0.5))
        );
    }
}

#[test]
fn content_is_stored_once_however_often_it_is_read_and_sent() {
    let rig = Rig::new(|asked| {
        if asked.step() < 20 { call("read_file", json!({"path": "a.txt"})) } else { say("done") }
    });
    let rig = rig.file("a.txt", "a distinctive line\n".repeat(100));
    rig.run("go");
    rig.run("go again");
    assert_eq!(rig.stored_texts().iter().filter(|text| text.contains("distinctive")).count(), 1);
    let messages: u32 =
        rig.database().query_row("SELECT count(*) FROM messages", [], |row| row.get(0)).unwrap();
    assert_eq!(messages, 2 * (3 + 2 * 20 + 1));
}

#[test]
fn spans_show_while_they_run_and_read_interrupted_after_a_kill() {
    let (rig, running) = stuck();
    let trace = rig.json(&["show", "last"]);
    assert_eq!(trace["status"], "running");
    let mut helpers = pluck(&list(&trace["helpers"]), "status");
    helpers.sort_by_key(Value::to_string);
    assert_eq!(helpers, ["queued", "running"]);
    assert_eq!((open_spans(&rig, "running"), open_spans(&rig, "ok")), (9, 1));

    drop(running);
    assert_eq!(rig.json(&["traces"])[0]["status"], "interrupted");
    assert_eq!((open_spans(&rig, "interrupted"), open_spans(&rig, "ok")), (9, 1));
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_every_span_and_keeps_the_finished_steps() {
    let (rig, mut running) = stuck();
    assert_eq!(running.interrupt(), Some(1));
    let trace = rig.json(&["show", "last"]);
    assert_eq!(trace["status"], "cancelled");
    assert_eq!(pluck(&list(&trace["helpers"]), "status"), ["cancelled"; 2]);
    assert_eq!(open_spans(&rig, "running") + open_spans(&rig, "interrupted"), 0);
    assert_eq!(pluck(&rig.spans("model"), "status"), ["ok", "cancelled"]);
}

#[test]
fn several_processes_share_a_new_store() {
    let rig =
        Rig::new(
            |asked| {
                if asked.step() < 10 { call("list_files", json!({})) } else { say(asked.task()) }
            },
        );
    let mut runs: Vec<_> = (0..6).map(|number| rig.spawn(&["run", &number.to_string()])).collect();
    assert!(runs.iter_mut().all(|run| run.0.wait().unwrap().success()));
    let traces = list(&rig.json(&["traces"]));
    assert_eq!(pluck(&traces, "span_count"), [34; 6]);
    for trace in traces {
        assert_eq!(rig.json(&["show", text(&trace["trace_id"])])["answer"], trace["title"]);
    }
}

#[test]
fn traces_are_found_by_prefix_paged_newest_first_and_last_is_per_workspace() {
    let rig = Rig::new(|asked| say(asked.task())).file("other/file", "");
    let first = rig.run("first");
    rig.run("second");
    rig.json(&["run", "elsewhere", "--workspace", "other"]);
    let page = list(&rig.json(&["traces", "--limit", "2"]));
    assert_eq!(pluck(&page, "title"), ["elsewhere", "second"]);
    assert_eq!(
        pluck(&list(&rig.json(&["traces", "--before", text(&page[1]["trace_id"])])), "title"),
        ["first"]
    );
    assert_eq!(rig.json(&["show", "last"])["answer"], "second");
    assert_eq!(
        rig.json(&["show", &text(&first["trace_id"])[..8].to_uppercase()])["answer"],
        "first"
    );
    rig.spanloom(&["show", "nonsense"]).assert_error(1, &["no trace", "spanloom traces"]);

    rig.database()
        .execute("UPDATE traces SET trace_id = 'abc' || substr(trace_id, 4)", [])
        .unwrap();
    rig.spanloom(&["show", "abc"]).assert_error(2, &["Give more of the id"]);
}

#[test]
fn otel_variables_cannot_thin_the_record() {
    let rig = Rig::with_replies([say("done")])
        .env("OTEL_TRACES_SAMPLER", "always_off")
        .env("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "1");
    let rig = rig.env("OTEL_SDK_DISABLED", "true").env("RUST_LOG", "off");
    rig.run("go");
    assert_eq!(rig.detail(&rig.spans("model")[0])["output"]["text"], "done");
}

#[test]
fn a_store_from_a_newer_release_or_another_program_is_refused_untouched() {
    for (change, words) in [
        ("PRAGMA user_version = 99", "newer Spanloom"),
        ("PRAGMA application_id = 7", "another program's"),
    ] {
        let rig = Rig::with_replies([say("done")]);
        rig.run("go");
        // The change stays in the log, as after a crash.
        let database = rig.database();
        database
            .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .unwrap();
        database.execute_batch(change).unwrap();
        drop(database);
        let files = || {
            ["data/spanloom.db", "data/spanloom.db-wal"]
                .map(|it| std::fs::read(rig.path(it)).unwrap())
        };
        let before = files();
        rig.spanloom(&["run", "go"]).assert_error(2, &[words]);
        assert!(files() == before);
    }
}

#[test]
fn work_stops_when_the_record_cannot_be_written() {
    let rig = Rig::new(|_| call("list_files", json!({})).after(100));
    rig.json(&["traces"]);
    let full = "CREATE TRIGGER full BEFORE INSERT ON messages WHEN new.role = 'tool' BEGIN SELECT raise(ABORT, 'disk is full'); END";
    rig.database().execute_batch(full).unwrap();
    rig.spanloom(&["run", "go"]).assert_error(1, &["cannot write the record", "disk is full"]);
    assert!(rig.model.requests().len() < 25);
}

#[test]
fn an_answer_is_printed_even_if_its_record_is_lost() {
    let rig = Rig::with_replies([say("paid for")]);
    rig.json(&["traces"]);
    let full = "CREATE TRIGGER full BEFORE INSERT ON messages WHEN new.role = 'assistant' BEGIN SELECT raise(ABORT, 'full'); END";
    rig.database().execute_batch(full).unwrap();
    let output = rig.spanloom(&["run", "go"]);
    output.assert_error(1, &["cannot write the record"]);
    assert_eq!(output.stdout, "paid for\n");
}

#[cfg(unix)]
#[test]
fn the_data_folder_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let rig = Rig::with_replies([say("done")]);
    rig.run("go");
    let mode = |name: &str| std::fs::metadata(rig.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("data"), mode("data/spanloom.db")), (0o700, 0o600));
}

#[test]
fn control_characters_from_a_model_do_not_reach_the_progress_lines() {
    let rig =
        Rig::with_replies([delegate(["\u{1b}[2Jwiped\nhelper 9: completed"], false), say("done")]);
    let progress = rig.spanloom(&["run", "go"]).stderr;
    assert_says(&progress, &["\u{fffd}[2Jwiped helper 9"]);
    assert!(!progress.contains('\u{1b}'));
}

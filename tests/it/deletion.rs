//! What users do with their data: delete, prune, back up, and send it off the machine.

use std::fs;

use crate::rig::{collector::Collector, terminal::Terminal, *};

/// For "VERB word": a helper puts the word in a file or a note, reads `a`, or waits.
fn scribe() -> Rig {
    Rig::new(|asked| {
        let message = asked.texts("user").pop().unwrap();
        let (verb, word) = message.split_once(' ').unwrap();
        match (asked.is_helper(), verb, asked.messages().last().unwrap()["role"] == "tool") {
            (_, _, true) => say(format!("Done: {}", asked.newest())),
            (false, "say", _) => say(format!("Re: {word}")),
            (false, ..) => call(
                "delegate_task",
                json!({"task": message, "background": false, "tools": ["edits", "read_file", "knowledge_write"]}),
            ),
            (_, "file", _) => {
                call("write_file", json!({"path": "a", "content": format!("{word} 48,213")}))
            }
            (_, "note", _) => call("knowledge_write", json!({"title": "N", "content": word})),
            (_, "read", _) => call("read_file", json!({"path": "a"})),
            _ => Reply::never(),
        }
    })
}

fn run(rig: &Rig, prompt: &str) -> Value {
    rig.json(&["run", prompt, "--allow", "edits,knowledge_write"])
}

/// In the bytes of the data folder's files, or in a packed text.
fn is_stored(rig: &Rig, word: &str) -> bool {
    let files =
        fs::read_dir(rig.path("data")).unwrap().filter_map(|it| fs::read(it.unwrap().path()).ok());
    let mut texts = files.map(String::from_utf8_lossy_owned).chain(rig.stored_texts());
    texts.any(|text| text.contains(word))
}

fn titles(rig: &Rig) -> Vec<Value> {
    pluck(&list(&rig.json(&["traces"])), "title")
}

#[test]
fn a_conversation_goes_whole_with_its_forks_and_the_ledger_still_verifies() {
    let rig = scribe();
    let _server = Served::start(&rig);
    let kept = run(&rig, "say heron");
    let first = run(&rig, "file zebrafish");
    rig.json(&["fork", text(&rig.spans("model")[0]["span_id"])]);
    let id = text(&first["conversation_id"]);
    rig.json(&["run", "say quokka", "--conversation", id]);
    rig.json(&["undo", "--write", "1"]);
    assert!(!list(&rig.json(&["search", "zebrafish"])).is_empty());
    let head = rig.json(&["audit", "verify"])["head"].take();

    rig.spanloom(&["delete", text(&first["trace_id"])]).assert_error(2, &["spanloom delete", id]);
    assert_eq!(list(&rig.json(&["delete", id, "--dry-run"])["deleted"]).len(), 2);
    assert!(is_stored(&rig, "zebrafish"));
    assert_eq!(rig.json(&["delete", id])["erased"], 1);

    assert_eq!(
        ["zebrafish", "quokka", "heron"].map(|it| is_stored(&rig, it)),
        [false, false, true]
    );
    assert_eq!(titles(&rig), ["say heron"]);
    let verified = rig.json(&["audit", "verify", "--head", text(&head)]);
    assert_eq!([&verified["faults"], &verified["erased"]], [&json!([]), &json!(1)]);
    assert_says(&rig.spanloom(&["audit", "--write", "1"]).stdout, &["write_file", "[erased]"]);
    rig.spanloom(&["show", text(&first["trace_id"])]).assert_error(1, &["has been deleted"]);
    rig.spanloom(&["run", "say x", "--conversation", id]).assert_error(1, &["no conversation"]);
    rig.json(&["run", "say more", "--conversation", text(&kept["conversation_id"])]);
    assert_says(&rig.model.last().body.to_string(), &["Re: heron"]);
}

#[test]
fn writes_that_are_kept_can_be_undone_and_blame_admits_the_gap() {
    let rig = scribe();
    let writer = run(&rig, "file zebrafish");
    run(&rig, "read it");
    assert_eq!(rig.json(&["delete", text(&writer["trace_id"]), "--keep-writes"])["erased"], 0);
    assert_eq!(rig.json(&["blame", "last", "48,213"])["verdict"], "unknown");
    assert_eq!(rig.json(&["blame", "--file", "a", "48,213"])["write"]["id"], 1);
    rig.json(&["undo", "--trace", text(&writer["trace_id"])]);
    assert_eq!(rig.read("a"), None);
}

#[test]
fn a_received_trace_goes_and_can_come_again() {
    let rig = scribe();
    let file = format!("{}/tests/traces/langgraph.pb.gz", env!("CARGO_MANIFEST_DIR"));
    rig.json(&["import", &file]);
    rig.json(&["search", "refunds"]);
    rig.json(&["delete", "last"]);
    assert_eq!((is_stored(&rig, "refund"), rig.stored_texts().len()), (false, 0));
    assert_eq!(rig.json(&["import", &file])[0]["helper_count"], 2);
}

#[test]
fn a_branch_keeps_the_messages_that_it_goes_on_from_until_it_is_deleted_too() {
    let rig = scribe();
    let server = Served::start(&rig);
    let key = rig.spanloom(&["token", "chat"]).stdout;
    let ask = |texts: &[&str]| {
        let messages = ["user", "assistant"].into_iter().cycle().zip(texts);
        let messages: Value =
            messages.map(|(role, text)| json!({"role": role, "content": text})).collect();
        let request =
            client().post(format!("{}/v1/chat/completions", server.base)).bearer_auth(key.trim());
        let body = json!({"model": "main", "messages": messages}).to_string();
        let answer: Value = fetch(request.body(body), &[]).2.parse().unwrap();
        text(&server.finished(&text(&answer["id"])["chatcmpl-".len()..])["conversation_id"])
            .to_owned()
    };
    let delete = |id: &str| {
        eventually(|| rig.spanloom(&["delete", id, "--dry-run"]).code == 0);
        rig.json(&["delete", id])
    };
    let first = ask(&["say heron"]);
    ask(&["say heron", "Re: heron", "say zebrafish"]);
    let branch = ask(&["say heron", "Re: heron", "say quokka"]);
    assert_eq!(delete(&first)["branches"], json!([branch]));
    assert_eq!(["zebrafish", "heron"].map(|it| is_stored(&rig, it)), [false, true]);
    rig.json(&["run", "say more", "--conversation", &branch]);
    assert_eq!(rig.model.last().texts("user"), ["say heron", "say quokka", "say more"]);
    let call = &rig.spans("model")[0];
    let blamed = rig.json(&["blame", "last", "heron", "--at", text(&call["span_id"])]);
    assert_eq!(blamed["verdict"], "unknown");
    delete(&branch);
    assert!(!is_stored(&rig, "heron"));
}

#[test]
fn prune_spares_the_new_the_running_and_what_is_behind_a_note() {
    let rig = scribe();
    for prompt in ["note zebrafish", "say quokka"] {
        run(&rig, prompt);
    }
    let _waiting = rig.spawn(&["run", "wait here"]);
    eventually(|| titles(&rig).len() == 3);
    let age = "UPDATE traces SET started_at = started_at - ?1, ended_at = ended_at - ?1";
    rig.database().execute(age, [3 * 24 * 3600 * 1_000_000_000_i64]).unwrap();
    run(&rig, "say heron");

    rig.spanloom(&["prune"]).assert_error(2, &["--max-age"]);
    for (option, vague) in [("--max-age", "6m"), ("--max-size", "5")] {
        rig.spanloom(&["prune", option, vague]).assert_error(2, &["such as"]);
    }
    rig.spanloom(&["delete", text(&rig.json(&["traces"])[1]["trace_id"])])
        .assert_error(1, &["running"]);
    let report = rig.json(&["prune", "--max-age", "2d"]);
    assert_eq!([&report["kept_running"], &report["kept_for_notes"]], [1, 1]);
    assert_eq!(titles(&rig), ["say heron", "wait here", "note zebrafish"]);
    rig.json(&["prune", "--max-age", "2d", "--force"]);
    assert_eq!(titles(&rig), ["say heron", "wait here"]);
    assert_says(&rig.spanloom(&["knowledge", "show", "N"]).stdout, &["zebrafish"]);
    assert_eq!(rig.json(&["audit", "verify"])["faults"], json!([]));
}

#[test]
fn a_server_prunes_the_oldest_down_to_its_size_only_if_it_is_told_to() {
    let rig = scribe();
    for number in 0..6_u8 {
        let mut noise = [0; 50_000];
        blake3::Hasher::new().update(&[number]).finalize_xof().fill(&mut noise);
        let noise: String = noise.iter().map(|byte| format!("{byte:02x}")).collect();
        run(&rig, &format!("say {number} {noise}"));
    }
    let size = || fs::metadata(rig.path("data/spanloom.db")).unwrap().len();
    let most = size() - 250_000;
    assert_eq!(Served::start(&rig).get("/traces").as_array().map(Vec::len), Some(6));
    let config = fs::read_to_string(rig.path("config.toml")).unwrap();
    fs::write(rig.path("config.toml"), format!("{config}[retention]\nmax_size = '{most} B'"))
        .unwrap();
    let _server = Served::start(&rig);
    eventually(|| size() <= most);
    let left: Vec<_> = titles(&rig).iter().map(|title| text(title)[4..5].to_owned()).collect();
    assert_eq!(left, ["5", "4", "3"]);
}

#[test]
fn a_backup_of_a_store_in_use_is_private_and_whole() {
    let rig = scribe();
    run(&rig, "note zebrafish");
    let _waiting = rig.spawn(&["run", "wait here"]);
    eventually(|| titles(&rig).len() == 2);
    let copy = rig.path("back up");
    rig.json(&["backup", copy.to_str().unwrap()]);
    rig.spanloom(&["backup", copy.to_str().unwrap()]).assert_error(1, &["a store already"]);
    let mode = |path| std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).unwrap()) & 0o777;
    assert_eq!([mode(copy.clone()), mode(copy.join("spanloom.db"))], [0o700, 0o600]);

    let rig = rig.env("SPANLOOM_DATA", copy.to_str().unwrap());
    assert_eq!(pluck(&list(&rig.json(&["traces"])), "status"), ["interrupted", "completed"]);
    assert_eq!(rig.json(&["audit", "verify"])["writes"], 1);
    assert_eq!(run(&rig, "say more")["answer"], "Re: more");
}

#[test]
fn keys_are_masked_in_exports_and_reports_and_exact_in_the_record() {
    let (collector, key) = (Collector::accepting(), format!("ghp_{}", "Zq7".repeat(12)));
    let rig = scribe().env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let rig = rig.env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    run(&rig, &format!("file {key}"));
    let printed = |arguments: &[&str]| rig.spanloom(arguments).stdout;
    let (file, report) =
        (printed(&["export", "last"]), printed(&["report", "last", "--format", "html"]));
    for left in [&json!(collector.spans()).to_string(), &file, &report] {
        assert!(left.contains("ghp_****") && !left.contains("Zq7"), "{left}");
    }
    assert_says(&printed(&["show", "last"]), &[&key]);
    assert_eq!(scribe().file("t", file).json(&["import", "t"])[0]["helper_count"], 1);
}

#[test]
fn on_a_terminal_nothing_is_deleted_until_the_preview_is_confirmed() {
    let rig = scribe();
    run(&rig, "note heron");
    run(&rig, "say zebrafish");
    for (answer, code, left) in [("n\r", 1, 2), ("y\r", 0, 1)] {
        let mut terminal = Terminal::open(rig.command(&["prune", "--max-size", "1KB"]));
        terminal.expect("say zebrafish");
        terminal.enter("Delete?", answer);
        assert_eq!((terminal.exit_code(), titles(&rig).len()), (code, left));
    }
    let mut terminal = Terminal::open(rig.command(&["prune", "--max-size", "1KB"]));
    terminal.expect("nothing to delete");
    terminal.expect("kept 1 behind current notes");
    assert_eq!((terminal.exit_code(), titles(&rig)), (0, vec![json!("note heron")]));
}

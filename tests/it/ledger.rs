//! `audit`, its chain, and `blame` for files and notes.

use crate::rig::{script::*, *};

fn five_writes() -> Rig {
    let rig = obedient();
    for pair in
        [write("a", "one"), write("a", "two"), note("n", "three"), note("n", "four"), delete("a")]
    {
        rig.result(pair);
    }
    rig
}

#[test]
fn verify_finds_an_edited_removed_or_reordered_entry_and_altered_content() {
    let rig = five_writes();
    let clean = rig.spanloom(&["audit", "verify"]);
    assert_eq!(clean.code, 0, "{}", clean.stderr);
    let (database, pristine) = (rig.path("data/spanloom.db"), rig.path("pristine"));
    rig.database().execute("VACUUM INTO ?", [pristine.to_str()]).unwrap();
    let content = "WHERE id = (SELECT new FROM writes WHERE id = 2)";
    for (tampering, finding) in [
        ("UPDATE writes SET helper = '0000000000000001' WHERE id = 2", "write 2 does not fit"),
        ("UPDATE writes SET approved_by = 'terminal' WHERE id = 5", "write 5 does not fit"),
        ("UPDATE writes SET new = old WHERE id = 2", "write 2 does not fit"),
        (
            "UPDATE chain SET state = 'abandoned' WHERE write = 2 AND state = 'applied'",
            "write 2 does not fit",
        ),
        ("DELETE FROM writes WHERE id = 2", "write 2 was removed"),
        (
            "DELETE FROM writes WHERE id = 2; DELETE FROM chain WHERE write = 2",
            "write 3 does not fit",
        ),
        (
            "DELETE FROM writes WHERE id = 5; DELETE FROM chain WHERE write = 5",
            "write 5 was removed from the end",
        ),
        ("DELETE FROM chain WHERE write = 5", "write 5 is not in the chain"),
        (
            "UPDATE writes SET id = -id WHERE id < 3; UPDATE writes SET id = 3 + id WHERE id < 0",
            "write 1 does not fit",
        ),
        ("INSERT INTO notes VALUES ('other', 3)", "a note that it did not write"),
        (
            "UPDATE contents SET data = x'6e6f6e65' WHERE data = x'646f6e65'",
            "of the record was altered",
        ),
        ("UPDATE notes SET write = 3", "the knowledge base shows another"),
        (&format!("UPDATE contents SET data = x'747777' {content}"), "write 2 was altered"),
        (&format!("UPDATE contents SET data = NULL {content}"), "no tombstone"),
    ] {
        std::fs::remove_file(&database).unwrap();
        std::fs::copy(&pristine, &database).unwrap();
        rig.database().execute_batch(&format!("PRAGMA foreign_keys = OFF; {tampering}")).unwrap();
        rig.spanloom(&["audit", "verify"]).assert_error(1, &[finding]);
    }
}

#[test]
fn the_head_is_exported_on_the_writes_span_and_shows_a_chain_that_was_cut() {
    let rig = five_writes();
    let head = text(&rig.json(&["audit", "verify"])["head"]).to_owned();
    let attributes = &rig.detail(&rig.spans("tool")[0])["attributes"];
    assert_eq!(
        (text(&attributes["spanloom.ledger.head"]), &attributes["spanloom.write.id"]),
        (&*head, &json!(5))
    );
    rig.result(write("b", "later"));
    assert_eq!(rig.json(&["audit", "verify", "--head", &head])["known_through"], 5);

    let cut = "PRAGMA foreign_keys = OFF; DELETE FROM writes WHERE id > 4; DELETE FROM chain WHERE write > 4;
               UPDATE sqlite_sequence SET seq = 4 WHERE name = 'writes'";
    rig.database().execute_batch(cut).unwrap();
    assert_eq!(rig.spanloom(&["audit", "verify"]).code, 0);
    rig.spanloom(&["audit", "verify", "--head", &head]).assert_error(1, &["does not pass through"]);
}

#[test]
fn erased_content_is_gone_from_the_disk_and_the_chain_still_holds() {
    let rig = obedient().file("pay.md", "zebrafish earns 91000");
    rig.spanloom(&["knowledge", "add", "pay.md"]);
    let head = text(&rig.json(&["audit", "verify"])["head"]).to_owned();
    rig.spanloom(&["audit", "erase", "1"]).assert_error(2, &["--yes"]);
    rig.spanloom(&["audit", "erase", "1", "--yes"]).assert_error(1, &["present text of the note"]);
    rig.spanloom(&["knowledge", "remove", "pay"]);
    assert_eq!(rig.json(&["audit", "erase", "1", "--yes"])["tombstone"], 3);
    let verified = rig.json(&["audit", "verify", "--head", &head]);
    assert_eq!((&verified["faults"], &verified["erased"]), (&json!([]), &json!(1)));
    for file in std::fs::read_dir(rig.path("data")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("zebrafish"));
    }
    assert_eq!(rig.json(&["audit", "--write", "1"])[0]["diff"], "[erased]\n");
    rig.spanloom(&["undo", "--write", "1"]).assert_error(1, &["erased"]);
    rig.spanloom(&["knowledge", "add", "pay.md"]);
    assert_eq!(rig.json(&["knowledge", "show", "pay"])["content"], "zebrafish earns 91000");
    assert_eq!(rig.spanloom(&["audit", "verify"]).code, 0);
}

#[test]
fn audit_filters_and_prints_diffs_and_cells_that_stay_text() {
    let rig = five_writes();
    let at = text(&rig.json(&["audit"])[2]["at"]).to_owned();
    assert_eq!(rig.ledger(&["--since", &at]), ["create n", "modify n", "delete a"]);
    assert_eq!(
        rig.ledger(&["--until", &at, "--since", "1h", "--path", "a"]),
        ["create a", "modify a"]
    );
    assert!(rig.ledger(&["--until", "2020-01-31"]).is_empty());
    rig.spanloom(&["audit", "--note", "a"]).assert_error(1, &["no note"]);
    assert_says(
        &rig.spanloom(&["audit", "--note", "n", "--diff"]).stdout,
        &["note \"n\"", "  -three\n  +four"],
    );
    rig.spanloom(&["audit", "--since", "soon"]).assert_error(2, &["expected a time"]);
    rig.spanloom(&["audit", "--write", "9"]).assert_error(1, &["no write 9"]);

    let titles = ["=SUM(A1)", "@x", "1-2", "00123", "a, \"b\" 退款"];
    titles.iter().for_each(|title| drop(rig.result(note(title, "+1"))));
    let sheet = rig.spanloom(&["audit", "--write", "6-10", "--diff", "--csv"]).stdout;
    let mut reader = csv::Reader::from_reader(sheet.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    let targets: Vec<_> = rows.iter().map(|row| &row["target"]).collect();
    assert_eq!(targets, ["'=SUM(A1)", "'@x", "'1-2", "'00123", titles[4]]);
    assert_eq!((&*rows[0]["id"], &*rows[0]["diff"]), ("6", "'@@ -0,0 +1 @@\n++1\n"));
}

/// Three helpers each read a file and save a note. The second miscopies its figure.
fn three_helpers() -> Rig {
    let rig = Rig::new(|asked| match (asked.task().as_str(), asked.step()) {
        ("File the figures", 0) => calls(["bank", "refunds", "fees"].map(|it| {
            (
                "delegate_task",
                json!({"task": it, "tools": ["read_file", "knowledge_write"], "background": false}),
            )
        })),
        (task, 0) if asked.is_helper() => call("read_file", json!({"path": task})),
        (task, 1) if asked.is_helper() => {
            let content = format!("# {task}\nTotal: {}\n", asked.newest().replace("213", "231"));
            call("knowledge_write", json!({"title": task, "content": content}))
        }
        ("read", 0) => call("knowledge_read", json!({"title": "refunds"})),
        ("search", 0) => call("knowledge_search", json!({"query": "refunds"})),
        (task, 0) => call("knowledge_write", json!({"title": "refunds", "content": task})),
        _ => say("done"),
    });
    rig.file("bank", "77,001").file("refunds", "48,213").file("fees", "5,120")
}

#[test]
fn one_command_names_the_helper_step_instruction_approval_and_readers_and_one_more_takes_it_back() {
    let rig = three_helpers();
    let server = Served::start(&rig);
    let trace = server.send(&server.conversation(), "File the figures");
    server.approvals(3).iter().for_each(|approval| server.decide(approval, "allow"));
    let culprit = server.finished(&trace)["helpers"][1]["id"].clone();
    let reader = rig.run("read")["trace_id"].clone();
    // It touches the line, but the figure is not its doing.
    rig.spanloom(&["run", "# refunds\nTotal: 48,231\nChecked.\n", "--allow", "knowledge_write"]);
    let searcher = rig.run("search")["trace_id"].clone();

    let found = rig.json(&["blame", "--note", "Refunds", "48,231"]);
    let write = &found["write"];
    assert_eq!(
        json!([
            found["verdict"],
            found["origin"]["helper"],
            found["origin"]["iteration"],
            write["helper"],
            write["approved_by"]
        ]),
        json!(["model", culprit, 2, culprit, "api"])
    );
    assert_eq!(pluck(&list(&write["instructions"]), "text"), ["refunds", "File the figures"]);
    assert_eq!(pluck(&list(&write["readers"]), "trace_id"), [reader, searcher]);
    assert_says(
        &rig.spanloom(&["blame", "--note", "refunds", "48,231"]).stdout,
        &[
            "helper 2",
            "through the API",
            "with knowledge_search, as write 4 left it",
            "was written by the model",
        ],
    );
    assert_eq!(
        rig.json(&["blame", "--note", "bank", "77,001"])["origin"]["name"],
        "execute_tool read_file"
    );

    rig.spanloom(&["undo", "--helper", text(&culprit)])
        .assert_error(1, &["refunds", "has been changed"]);
    rig.spanloom(&["undo", "--write", "4"]);
    assert_eq!(rig.spanloom(&["undo", "--trace", &trace, "--helper", "2"]).code, 0);
    assert_eq!(pluck(&list(&rig.json(&["knowledge", "list"])), "title"), ["bank", "fees"]);
}

#[test]
fn each_line_is_blamed_on_its_write_or_marked_as_an_outside_edit() {
    let rig = obedient().file("a.md", "\u{feff}title\r\nold\r\n");
    rig.result(helper(json!([edit("a.md", "old", "first 4471\nsecond")])));
    let rig = rig.file("a.md", "title\nfirst 4471\nthe user's\nsecond\n");
    rig.result(edit("a.md", "second", "third"));
    rig.result(edit("a.md", "first 4471", "first: 4471"));
    let rig = rig.file("a.md", "title\nfirst: 4471\nthe user's\nthird\nlast 9090\n");
    let writes =
        |rig: &Rig| json!(pluck(&list(&rig.json(&["blame", "--file", "./a.md"])), "write"));
    assert_eq!(writes(&rig), json!([null, 3, null, 2, null]));
    assert_eq!(rig.json(&["blame", "--file", "a.md", "4471"])["write"]["id"], 1);
    assert_says(
        &rig.spanloom(&["blame", "--file", "a.md", "9090"]).stdout,
        &["is an outside edit"],
    );

    // What an undo brings back is still its writer's.
    rig.spanloom(&["undo", "--write", "2"]);
    assert_eq!(writes(&rig), json!([null, 3, null, 1, null]));
    assert_says(
        &rig.spanloom(&["blame", "--file", "a.md"]).stdout,
        &["outside edit", "write 1  helper 1 (", "│ second"],
    );
    rig.spanloom(&["blame", "--file", "a.md", "absent"])
        .assert_error(1, &["a.md", "does not hold"]);
    rig.spanloom(&["blame", "--file", "b.md"]).assert_error(1, &["cannot read b.md"]);
}

#[test]
fn erasing_one_version_leaves_the_others_and_their_blame() {
    let rig = obedient();
    rig.results(json!([note("n", "wrong 9990"), note("n", "wrong 9990\nsecret")]), &[]);
    rig.spanloom(&["undo", "--write", "2"]);
    assert_eq!(rig.spanloom(&["audit", "erase", "2", "--yes"]).code, 0);
    assert_eq!(rig.json(&["knowledge", "show", "n"])["content"], "wrong 9990");
    assert_eq!(rig.json(&["blame", "--note", "n", "9990"])["write"]["id"], 1);
}

#[test]
fn text_is_blamed_on_the_write_that_brought_it_to_a_line_that_still_holds_it() {
    let rig = obedient().file("a", "north 1\n\nsouth 2\n");
    rig.results(
        json!([
            edit("a", "north 1", "north 5000"),
            edit("a", "south 2", "south 5000"),
            edit("a", "north 5000", "north 3")
        ]),
        &[],
    );
    assert_eq!(rig.json(&["blame", "--file", "a", "5000"])["write"]["id"], 2);
}

#[cfg(target_os = "linux")]
#[test]
fn blame_readers_and_undo_see_through_a_file_or_a_line_that_was_moved() {
    let rig = obedient().file("draft", "c\nd\n");
    rig.result(edit("draft", "d\n", "d\nb 9990\n"));
    rig.result(shell("sort -o draft draft"));
    rig.spanloom(&["undo", "--write", "1"]).assert_error(1, &["line 1", "in write 2"]);
    rig.results(json!([shell("mv draft final"), ["read_file", {"path": "final"}]]), &[]);
    let rig = rig.file("final", "b 9990\nc\nd\nthe user's\n");
    rig.result(json!(["read_file", {"path": "final"}]));
    assert_eq!(
        json!(pluck(&list(&rig.json(&["blame", "--file", "final"])), "write")),
        json!([1, null, null, null])
    );
    let write = &rig.json(&["blame", "--file", "final", "9990"])["write"];
    assert_eq!(
        json!([write["id"], write["readers"][0]["version"], list(&write["other_readers"]).len()]),
        json!([1, 2, 1])
    );
    rig.spanloom(&["undo", "--write", "1"]).assert_error(1, &["moved to final"]);
}

//! `spanloom undo`.

use crate::rig::{script::*, terminal::Terminal, *};

#[track_caller]
fn undo(rig: &Rig, options: &[&str]) -> String {
    let output = rig.spanloom(&[&["undo"], options].concat());
    assert_eq!(output.code, 0, "{}", output.stderr);
    output.stdout
}

#[test]
fn later_changes_by_others_are_kept_however_the_file_was_saved_since() {
    let rig = obedient().file("a", "one\ntwo\nthree\n");
    rig.result(edit("a", "two", "2"));
    rig.result(edit("a", "three", "3"));
    let rig = rig.file("a", "\u{feff}ONE\r\n2\r\n3\r\n");
    assert_says(&undo(&rig, &["--write", "1", "--dry-run"]), &["would modify a", "-2\n  +two"]);
    assert_eq!(rig.ledger(&[]).len(), 2);
    undo(&rig, &["--write", "1"]);
    assert_eq!(rig.read("a").unwrap(), "\u{feff}ONE\r\ntwo\r\n3\r\n");
}

#[test]
fn an_undo_is_a_write_that_can_be_undone_and_is_not_made_twice() {
    let rig = obedient().file("gone", [0, 159]).file("a", "old");
    let before = rig.snapshot();
    rig.results(
        json!([
            write("new/deep/b", "x"),
            write("a", "1"),
            write("a", "2"),
            delete("gone"),
            note("n", "x")
        ]),
        &[],
    );
    let after = rig.snapshot();
    assert_says(&undo(&rig, &["--trace", "last"]), &["spanloom undo --write 6-11"]);
    assert_eq!((rig.snapshot(), rig.json(&["knowledge", "list"])), (before.clone(), json!([])));
    assert_eq!(undo(&rig, &["--trace", "last"]).matches("skipped").count(), 5);

    undo(&rig, &["--write", "6-11"]);
    assert_eq!(
        (rig.snapshot(), rig.json(&["knowledge", "show", "n"])["content"].clone()),
        (after, json!("x"))
    );
    undo(&rig, &["--trace", "last"]);
    assert_eq!((rig.snapshot(), rig.spanloom(&["audit", "verify"]).code), (before, 0));
}

#[test]
fn one_conflict_stops_everything_and_is_judged_by_content() {
    let rig = obedient().file("a", "one\ntwo\n").file("c", "x");
    rig.results(json!([edit("a", "two", "2"), write("b", "new"), delete("c")]), &[]);
    let mut rig = rig;
    for (file, content, restored, words) in [
        (
            "a",
            "zero\none\nII\n",
            Some("one\n2\n"),
            "a: line 3 has been changed since. The latest change is by someone outside",
        ),
        ("b", "new\nand more", Some("new"), "b: it has been changed"),
        ("c", "again", None, "c: it has been created again"),
    ] {
        rig = rig.file(file, content);
        let before = rig.snapshot();
        rig.spanloom(&["undo", "--trace", "last"]).assert_error(1, &["nothing was changed", words]);
        assert_eq!((rig.snapshot(), rig.ledger(&[]).len()), (before, 3));
        std::fs::remove_file(rig.path("work space").join(file)).unwrap();
        rig = restored.into_iter().fold(rig, |rig, content| rig.file(file, content));
    }
    let trace = text(&rig.json(&["traces"])[0]["trace_id"]).to_owned();
    assert!(
        rig.command(&["undo", "--trace", &trace])
            .current_dir(rig.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(
        [rig.read("a"), rig.read("b"), rig.read("c")],
        [Some("one\ntwo\n".into()), None, Some("x".into())]
    );
}

#[test]
fn it_writes_through_no_link_that_has_taken_a_folders_place() {
    let rig = obedient().file("sub/a", "x").file("other/b", "y");
    rig.result(delete("sub/a"));
    std::fs::remove_dir(rig.path("work space/sub")).unwrap();
    std::os::unix::fs::symlink("other", rig.path("work space/sub")).unwrap();
    rig.spanloom(&["undo", "--write", "1"]).assert_error(1, &["sub is not a folder"]);
    assert_eq!(rig.read("other/a"), None);
}

#[test]
fn a_helper_is_undone_with_those_below_it() {
    let rig = obedient().config("[helpers]\nmax_depth = 2");
    let mut outer = helper(
        json!([write("outer", "x"), ["delegate_task", {"task": json!([write("inner", "x")]).to_string(), "tools": ["edits"], "background": false}]]),
    );
    outer[1]["tools"] = json!(["edits", "delegate_task"]);
    rig.results(json!([outer, write("main", "x")]), &[]);
    rig.spanloom(&["undo", "--helper", "1"]).assert_error(2, &["Name the trace"]);
    undo(&rig, &["--helper", "1", "--trace", "last"]);
    assert_eq!(rig.snapshot().into_keys().collect::<Vec<_>>(), ["", "main"]);
}

#[test]
fn on_a_terminal_it_previews_and_asks() {
    let rig = obedient().file("a", "old\n");
    rig.result(write("a", "new\n"));
    for (answer, code, content) in [("n\r", 1, "new\n"), ("y\r", 0, "old\n")] {
        let mut terminal = Terminal::open(rig.command(&["undo", "--write", "1"]));
        terminal.expect("+old");
        terminal.enter("Make 1 change?", answer);
        assert_eq!((terminal.exit_code(), rig.read("a").unwrap()), (code, content.into()));
    }
}

#[test]
fn two_writes_of_the_same_line_are_undone_in_either_order() {
    for order in [["1", "2"], ["2", "1"]] {
        let rig = obedient().file("a", "log\n");
        rig.results(json!([write("a", "log\nretry\n"), write("a", "log\nretry\nretry\n")]), &[]);
        order.iter().for_each(|id| drop(undo(&rig, &["--write", id])));
        assert_eq!(rig.read("a").unwrap(), "log\n");
    }
}

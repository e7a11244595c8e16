//! `write_file`, `edit_file`, `delete_file` and the ledger.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::rig::{script::*, *};

#[test]
fn calls_on_one_file_run_in_order_and_audit_lists_each_change() {
    let rig = obedient().file("old.bin", [0, 159, 146]);
    let pairs = json!([
        write("new folder/ä.md", "one"),
        edit("new folder/ä.md", "one", "two"),
        ["read_file", {"path": "new folder/ä.md"}],
        write("new folder/ä.md", "two"),
    ]);
    let expected = [
        "Created new folder/ä.md.",
        "Changed new folder/ä.md.",
        "two",
        "There was nothing to change in new folder/ä.md.",
    ];
    assert_eq!(rig.results(pairs, &[]), expected);
    let (first, spans) = (list(&rig.json(&["audit"])), rig.spans("tool"));
    assert_eq!(pluck(&first, "span_id"), pluck(&spans[..2], "span_id"));
    let fields = ["trace_id", "helper", "iteration", "tool", "action", "target"]
        .map(|name| first[1][name].clone());
    assert_eq!(
        json!(fields),
        json!([spans[1]["trace_id"], null, 1, "edit_file", "modify", "new folder/ä.md"])
    );

    rig.results(json!([delete("old.bin")]), &[]);
    let actions =
        |filter: &[&str]| pluck(&list(&rig.json(&[&["audit"], filter].concat())), "action");
    assert_eq!(actions(&[]), ["create", "modify", "delete"]);
    assert_eq!(actions(&["--trace", "last"]), ["delete"]);
    assert_eq!(actions(&["--path", "./old.bin"]), ["delete"]);
    assert_eq!(actions(&["--path", "new folder/"]), ["create", "modify"]);
    assert!(actions(&["--path", "new"]).is_empty());
    let kept =
        "SELECT data FROM contents WHERE id = (SELECT old FROM writes WHERE target = 'old.bin')";
    assert_eq!(
        rig.database().query_row(kept, [], |row| row.get::<_, Vec<u8>>(0)).unwrap(),
        [0, 159, 146]
    );
    assert_eq!(fs::read_dir(rig.path("work space")).unwrap().count(), 1);
}

#[test]
fn a_change_keeps_line_ends_the_byte_order_mark_the_encoding_and_the_mode() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let cases: [(Vec<u8>, Vec<u8>); 7] = [
        ("a\nb\nc".into(), "a\nB\né\nc".into()),
        ("a\r\nb\r\nc".into(), "a\r\nB\r\né\r\nc".into()),
        ("a\rb\rc".into(), "a\rB\ré\rc".into()),
        ("\u{feff}a\r\nb\r\nc".into(), "\u{feff}a\r\nB\r\né\r\nc".into()),
        (utf16("\u{feff}a\r\nb\r\nc"), utf16("\u{feff}a\r\nB\r\né\r\nc")),
        ("0\r\n1\r\na\nb\r\nc".into(), "0\r\n1\r\na\nB\r\né\r\nc".into()),
        ("0\n1\na\nb\r\nc".into(), "0\n1\na\nB\r\né\nc".into()),
    ];
    for (before, after) in cases {
        let rig = obedient().file("edited", &before).file("written", &before);
        let path = |name: &str| rig.path("work space").join(name);
        fs::set_permissions(path("edited"), fs::Permissions::from_mode(0o751)).unwrap();
        let start = if before[0] == b'0' { "0\n1\n" } else { "" };
        rig.results(
            json!([
                edit("edited", "a\nb", "a\nB\né"),
                write("written", &format!("{start}a\nB\né\nc"))
            ]),
            &[],
        );
        assert_eq!(
            [fs::read(path("edited")).unwrap(), fs::read(path("written")).unwrap()],
            [after.clone(), after]
        );
        assert_eq!(fs::metadata(path("edited")).unwrap().permissions().mode() & 0o777, 0o751);
    }
}

#[test]
fn what_may_not_or_cannot_be_changed_is_left_alone() {
    let rig = obedient().env("OPENAI_API_KEY", "sk-own-key-1234").env("XDG_CONFIG_HOME", "");
    let rig = rig
        .file(".git/HEAD", "x")
        .file("twice", "aaa")
        .file("keyed", "sk-own-key-1234")
        .file("frozen", "x")
        .file("sub/a", "x");
    let workspace = rig.path("work space");
    let rig = rig.env("XDG_CONFIG_HOME", workspace.join("settings").to_str().unwrap());
    fs::set_permissions(workspace.join("frozen"), fs::Permissions::from_mode(0o444)).unwrap();
    for (target, link) in
        [(".git", "hidden"), ("..", "out"), ("twice", "link"), ("../nowhere", "dangling")]
    {
        symlink(target, workspace.join(link)).unwrap();
    }
    let cases = [
        (write(".git/hooks/pre-commit", "x"), "git's own"),
        (write("sub/.GIT/HEAD", "x"), "git's own"),
        (delete("hidden/HEAD"), "git's own"),
        (write("../x", "x"), "outside the workspace"),
        (write("out/x", "x"), "outside the workspace"),
        (write("new/../../x", "x"), "outside the workspace"),
        (write("~/x", "x"), "outside the workspace"),
        (
            json!(["write_file", {"path": "twice", "content": "x", "append": true}]),
            "no argument \"append\"",
        ),
        (write("dangling", "x"), "outside the workspace"),
        (write(".env", "x"), "may hold secrets"),
        (write("data/spanloom.db", "x"), "Spanloom's own"),
        (write("settings/spanloom/config.toml", "x"), "Spanloom's own"),
        (write("keyed", "[redacted]"), "holds a key"),
        (write("frozen", "y"), "read-only"),
        (write("sub", "x"), "is a folder"),
        (write("twice/x", "x"), "cannot change"),
        (write("", "x"), "names no file"),
        (delete("link"), "is a link"),
        (delete("missing"), "does not exist"),
        (edit("twice", "aa", "b"), "more than once"),
        (edit("twice", "b", "c"), "does not hold"),
        (json!(["write_file", {"path": "twice"}]), "missing field `content`"),
    ];
    let results =
        rig.results(cases.iter().map(|case| case.0.clone()).collect(), &["--data", "data"]);
    results
        .iter()
        .zip(&cases)
        .for_each(|(result, (_, words))| assert_says(result, &["Error", words]));
    assert_eq!(rig.json(&["audit", "--data", "data"]), json!([]));
    assert_eq!((rig.read("twice").unwrap(), rig.read("../x")), ("aaa".into(), None));
}

#[test]
fn a_write_over_a_file_that_changed_since_it_was_read_is_refused_naming_who_changed_it() {
    let rig = Rig::new(|asked| match (asked.task().as_str(), asked.step()) {
        ("go", 0 | 3) => call("read_file", json!({"path": "a"})),
        ("go", 1) => call(
            "delegate_task",
            json!({"task": "other", "tools": ["write_file"], "background": false}),
        ),
        ("go", 2 | 4) => call("write_file", json!({"path": "a", "content": "main's"})),
        ("other", 0) => call("write_file", json!({"path": "a", "content": "helper's"})),
        _ => say("done"),
    });
    let rig = rig.file("a", "first");
    let helper = text(&rig.json(&["run", "go", "--allow", "edits"])["helpers"][0]["id"]).to_owned();
    let results = rig.model.last().results();
    assert_says(&results[2], &["denied", &format!("changed by helper 1 ({helper})")]);
    assert_eq!(results[3..], ["helper's", "Changed a."]);
    assert_eq!(pluck(&list(&rig.json(&["audit", "--helper", &helper[..6]])), "helper"), [helper]);
}

#[test]
fn what_an_agent_read_is_remembered_when_its_conversation_goes_on_in_another_process() {
    let rig = obedient().file("a", "first");
    rig.results(json!([["read_file", {"path": "a"}]]), &[]);
    let rig = rig.file("a", "the user's");
    for change in [write("a", "x"), edit("a", "user", "x"), delete("a")] {
        assert_says(
            &rig.results(json!([change]), &["--conversation", "last"])[0],
            &["someone outside Spanloom"],
        );
    }
    assert_eq!(rig.read("a").unwrap(), "the user's");
}

#[test]
fn nothing_is_changed_if_its_record_cannot_be_written() {
    let rig = obedient().file("a", "first");
    rig.run("start the store");
    let refuse =
        "CREATE TRIGGER full BEFORE INSERT ON writes BEGIN SELECT raise(FAIL, 'disk is full'); END";
    rig.database().execute(refuse, []).unwrap();
    assert_says(
        &rig.results(json!([write("a", "x")]), &[])[0],
        &["record cannot be written", "disk is full"],
    );
    assert_eq!(rig.read("a").unwrap(), "first");
}

#[test]
fn a_file_that_was_deleted_since_it_was_read_comes_back_only_once_the_agent_knows() {
    let rig = obedient().file("a", "first");
    rig.results(json!([["read_file", {"path": "a"}]]), &[]);
    fs::remove_file(rig.path("work space/a")).unwrap();
    let attempt = || rig.results(json!([write("a", "x")]), &["--conversation", "last"]).remove(0);
    assert_says(&attempt(), &["denied", "deleted by someone outside Spanloom"]);
    assert_eq!(rig.read("a"), None);
    assert_eq!(attempt(), "Created a.");
}

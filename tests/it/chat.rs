//! `spanloom chat`, and approvals at a real terminal.

use std::{io::Write, process::Stdio};

use crate::rig::{terminal::Terminal, *};

/// "write" has a helper change a file, and "hold" has one wait for ever.
fn rig() -> Rig {
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.newest().as_str()) {
        (false, task @ ("write" | "hold")) => {
            call("delegate_task", json!({"task": task, "tools": ["edits"], "background": false}))
        }
        (true, "write") => {
            call("edit_file", json!({"path": "a", "old": "old", "new": "\u{1b}[2Jnew"}))
        }
        (true, "hold") => Reply::never(),
        (_, "long") => {
            let pieces = long_answer()
                .chars()
                .map(|it| json!({"choices": [{"delta": {"content": it}}]}))
                .collect::<Vec<_>>();
            Reply::events(pieces).in_pieces(100).then(model::Ending::Stall)
        }
        (_, newest) if newest.contains("\"answer\"") => say(format!(
            "had {}",
            newest[newest.find('{').unwrap()..].parse::<Value>().unwrap()["status"]
        )),
        (_, newest) => say(format!("re {newest}")).in_pieces(30),
    });
    rig.file("a", "old\n")
}

#[test]
fn piped_lines_are_answered_in_order_and_answer_approvals() {
    let rig = rig();
    let chat = |input: &str, options: &[&str]| {
        let mut command = rig.command(&[&["chat"], options].concat());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    };
    assert_eq!(chat("\u{feff}one\r\n\n/etc/hosts?\n", &[]), "re one\nre /etc/hosts?\n");
    assert_eq!(chat("write\n", &["--conversation", "last"]), "had \"completed\"\n");
    assert_eq!((rig.model.last().task(), rig.read("a").unwrap()), ("one".into(), "old\n".into()));
    chat("write\n/wait\ny\n", &[]);
    assert!(rig.read("a").unwrap().ends_with("new\n"));
}

#[test]
fn at_a_terminal_the_user_edits_lines_talks_past_a_helper_and_controls_it() {
    let rig = rig();
    let mut terminal = Terminal::open(rig.command(&["chat"]));
    terminal.enter("> ", "hold\r");
    terminal.enter("(1 helper) >", "hllo\u{1b}[D\u{1b}[D\u{1b}[De\r");
    terminal.enter("re hello", "/helpers\r");
    terminal.enter("helper 1: iteration 1, calling the model", "/cancel 1\r");
    terminal.enter("had \"cancelled\"", "write\r");
    terminal.expect("helper 1 (\"write\") wants to call edit_file");
    terminal.enter("│ -old", "y\r");
    terminal.enter("had \"completed\"", "hold\r");
    terminal.enter("(1 helper) >", "\u{3}");
    terminal.enter(": cancelled, ", "two\rlines\r");
    terminal.enter("re two\nlines", "\u{4}");
    assert_eq!(terminal.exit_code(), 0);
    assert_says(&terminal.screen(), &["> hold", "spanloom chat --conversation"]);
    assert!(rig.read("a").unwrap().ends_with("new\n"));
    assert_eq!(
        pluck(&list(&rig.json(&["traces"])), "status"),
        ["completed", "cancelled", "completed", "completed", "completed"]
    );
}

#[test]
fn run_asks_at_a_terminal() {
    for (answer, ruling) in [
        ("n\r", "deny, by terminal"),
        ("\u{4}", "deny, by unattended"),
        ("a\r", "allow, by terminal"),
    ] {
        let rig = rig();
        let mut terminal = Terminal::open(rig.command(&["run", "write"]));
        terminal.enter("Allow it?", &format!("maybe\r{answer}"));
        assert_eq!(terminal.exit_code(), 0);
        assert_eq!(rig.spans("approval")[0]["summary"], ruling);
        assert_eq!(rig.read("a").unwrap() == "old\n", ruling.starts_with("deny"));
    }
}

fn long_answer() -> String {
    format!("{}\n\n{}end", "several words ".repeat(20), "季度".repeat(40))
}

#[test]
fn an_answer_shows_as_it_streams_and_leaves_the_line_being_typed_alone() {
    let rig = rig();
    let mut terminal = Terminal::open(rig.command(&["chat"]));
    terminal.enter("> ", "long\r");
    terminal.enter("several", "half a lin");
    terminal.expect("end");
    terminal.expect("> half a lin");
    let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
    let shown = without_spaces(terminal.screen().split_once("> long").unwrap().1);
    assert_eq!(shown, without_spaces(&long_answer()) + ">halfalin");
    assert_says(&terminal.screen(), &["words\nseveral"]);
}

#[test]
fn a_paste_reaches_the_model_whole_whether_or_not_the_terminal_marks_it() {
    let rig = Rig::with_replies([say("got it")]);
    let mut terminal = Terminal::open(rig.command(&["chat"]));
    let table =
        (0..100).map(|row| format!("Fees {row}\t12\t34 季度")).collect::<Vec<_>>().join("\r");
    terminal.enter("> ", &format!("\u{1b}[200~{table}\u{1b}[201~"));
    terminal.enter("Fees 99", "!\r");
    eventually(|| rig.model.requests().len() == 1);
    terminal.enter("", &format!("{}!\r", table.replace('\r', "\r\n")));
    eventually(|| rig.model.requests().len() == 2);
    assert_eq!(rig.model.last().texts("user"), [(); 2].map(|()| table.replace('\r', "\n") + "!"));
}

#[test]
fn what_was_typed_before_a_question_does_not_answer_it() {
    for (command, early, late) in [(&["run", "go"][..], "y\r", "n\r"), (&["chat"], "y", "\r")] {
        let held = Latch::new();
        let rig =
            Rig::with_replies([call("delete_file", json!({"path": "a"})).once(&held), say("done")])
                .file("a", "x");
        let mut terminal = Terminal::open(rig.command(command));
        if command == ["chat"] {
            terminal.enter("> ", "go\r");
        }
        rig.model.await_words("go");
        terminal.enter("", early);
        terminal.expect(if command == ["chat"] { "> y" } else { "" });
        std::thread::sleep(std::time::Duration::from_millis(100));
        held.cancel();
        terminal.enter("Allow it?", late);
        if command == ["chat"] {
            terminal.enter("y/n/a>", "");
            std::thread::sleep(std::time::Duration::from_millis(100));
            terminal.enter("", "n\r");
        }
        terminal.expect("denied: ");
        assert_eq!(rig.read("a").unwrap(), "x");
    }
}

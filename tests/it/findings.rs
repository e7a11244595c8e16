//! What `show` points out without being asked, and the post-mortem that holds it.

use crate::rig::{script::*, *};

const TABLE: &str = "July 14,870\nAugust 19,126\nTotal: 48,213\nSee https://example.com/q3\n\"We will never close the Leeds warehouse\", she said.";

fn read(path: &str) -> Reply {
    call("read_file", json!({"path": path}))
}

/// One helper gives these replies, and the main agent repeats its answer.
fn one_helper(replies: Vec<Reply>) -> Rig {
    let rig = Rig::new(move |asked| match (asked.is_helper(), asked.step()) {
        (true, step) => replies[step.min(replies.len() - 1)].clone(),
        (false, 0) => call(
            "delegate_task",
            json!({"task": "look", "background": false, "tools": ["read_file", "edits", "shell"]}),
        ),
        (false, _) => say(format!("It says: {}", text(&asked.reports()[0]["answer"]))),
    });
    rig.file("q3.md", TABLE)
}

fn kinds(rig: &Rig) -> Vec<Value> {
    rig.spanloom(&["run", "go"]);
    pluck(&rig.warnings(), "kind")
}

#[test]
fn what_has_no_source_or_differs_from_it_is_laid_at_the_step_that_first_wrote_it() {
    let answer = "9,555 in all, 48,231 net. See https://example.com/q4: \"We will soon close the Leeds warehouse\".";
    let rig = one_helper(vec![read("q3.md"), say(answer)]);
    assert_eq!(
        kinds(&rig),
        ["differs_from_source", "differs_from_source", "differs_from_source", "no_source"]
    );
    let warnings = rig.warnings();
    assert!(warnings.iter().all(|it| it["helper_number"] == 1 && it["iteration"] == 2));
    assert_eq!(
        [&warnings[0]["fact"], &warnings[0]["suggestion"]],
        [
            "The figure 48,231 in the final answer was first written by helper 1, and nothing that it was shown holds it.",
            "Most likely it was miscopied: read_file \"q3.md\" says 48,213; helper 1 wrote 48,231 at iteration 2."
        ]
    );
    assert_says(
        &rig.spanloom(&["show", "last"]).stdout,
        &["1. ", "Suggestion: Most likely", "computed or made up"],
    );
}

#[test]
fn copied_rounded_and_computed_figures_and_code_are_no_warning() {
    let answer = "In 2024, 3 months gave 48 213 (about 48k), of which 33,996 or 30.8% came early, says \
                  <https://example.com/q3>: \"we will never close the Leeds warehouse\".\n```\nport = 8443\n```";
    let code = call("write_file", json!({"path": "out-7731.py", "content": "LIMIT = 4096"}));
    let rig = one_helper(vec![read("absent"), read("q3.md"), code, say(answer)]);
    rig.spanloom(&["run", "go", "--allow", "edits"]);
    assert_eq!(rig.warnings(), [""; 0]);
    let shown = rig.json(&["show", "last"]);
    assert_eq!(
        pluck(&list(&shown["statements"]), "sourcing"),
        ["sourced", "derived", "derived", "derived", "sourced", "sourced"]
    );
    assert_eq!(
        pluck(&list(&shown["findings"]), "kind"),
        ["slowest_helper", "slowest_step", "costliest_helper", "costliest_step"]
    );
}

#[test]
fn a_slip_in_a_unit_an_identifier_or_a_commands_figures_is_found() {
    for (answer, words) in [
        ("It is $12,450.", "another unit"),
        ("See INV-20471.", "identifier INV-20471"),
        ("There were 74 incidents.", "figure 74"),
        ("Net: 3,300 EUR", "another sign"),
    ] {
        let rig = one_helper(vec![read("a"), say(answer)])
            .file("a", "Fee: 12,450 EUR for INV-20417\n47 incidents\nNet: -3,300 EUR");
        assert_eq!(kinds(&rig), ["differs_from_source"], "{answer}");
        assert_says(text(&rig.warnings()[0]["fact"]), &[words, "helper 1"]);
    }
    let rig = one_helper(vec![
        read("q3.md"),
        call("shell", json!({"command": "echo $((48231*2))"})),
        say("96,462"),
    ]);
    assert_eq!(kinds(&rig), ["differs_from_source"]);
    assert_says(text(&rig.json(&["blame", "last", "96,462"])["caveats"][0]), &["was given 48231"]);
}

#[test]
fn counting_its_helpers_is_no_warning_unless_it_miscounts() {
    for (count, warnings) in [(120, 0), (140, 1)] {
        let rig = Rig::new(move |asked| match (asked.is_helper(), asked.step()) {
            (true, _) => say("Fine."),
            (false, 0) => delegate((0..120).map(|_| "look"), false),
            (false, _) => say(format!("All {count} checks are in.")),
        });
        assert_eq!(kinds(&rig.config("[budget]\nmax_helpers = 120")).len(), warnings);
    }
}

#[test]
fn a_helpers_own_words_may_be_quoted() {
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.step()) {
        (true, _) => say("All of the shops are open again."),
        (false, 0) => delegate(["look"], false),
        (false, _) => say("It says \"all of the shops are open again\"."),
    });
    assert_eq!(kinds(&rig), [""; 0]);
}

#[test]
fn a_figure_that_is_only_written_is_found_too_and_so_is_a_shared_target() {
    let rig = obedient();
    rig.results(
        json!([helper(json!([write("a.md", "one")])), helper(json!([write("a.md", "two")]))]),
        &[],
    );
    assert_eq!(pluck(&rig.warnings(), "kind"), ["shared_target"]);

    let save = call("write_file", json!({"path": "sum.md", "content": "Total: 48,231"}));
    let rig = one_helper(vec![read("q3.md"), save, read("sum.md"), say("Saved.")]);
    rig.spanloom(&["run", "go", "--allow", "edits"]);
    let [warning] = &rig.warnings()[..] else { panic!("{:?}", rig.warnings()) };
    assert_says(text(&warning["fact"]), &["48,231 in sum.md"]);
}

#[test]
fn success_after_a_failure_is_a_suspect_unless_the_answer_admits_it() {
    let save = || call("write_file", json!({"path": "sum.md", "content": "done"}));
    let rig = one_helper(vec![save(), read("q3.md"), say("I saved it, with no errors.")]);
    assert_eq!(kinds(&rig), ["success_after_failure"]);
    assert_says(text(&rig.warnings()[0]["fact"]), &["write_file \"sum.md\" was denied"]);
    let run = |command: &str| call("shell", json!({"command": command}));
    assert_eq!(
        kinds(&one_helper(vec![
            run("sh -c 'exit 1'"),
            run("ls"),
            say("Done: the failed tests now pass.")
        ])),
        ["success_after_failure"]
    );
    assert_eq!(kinds(&one_helper(vec![read("c"), say("There's no c here.")])), [""; 0]);
    assert_eq!(kinds(&one_helper(vec![save(), say("I couldn't save it.")])), [""; 0]);
    assert_eq!(
        kinds(&one_helper(vec![read("absent"), say("All is well.")])),
        ["success_after_failure"]
    );
}

#[test]
fn loops_limits_and_cuts_are_found() {
    let rig = one_helper(vec![read("q3.md")]).config("[helpers]\nmax_iterations = 5");
    assert_eq!(kinds(&rig), ["limit_hit", "repeated_call"]);
    assert_eq!(list(&rig.warnings()[1]["related"]).len(), 3);

    let long = || "line\n".repeat(20_000);
    assert_eq!(
        kinds(&one_helper(vec![read("long"), say("Fine.")]).file("long", long())),
        ["output_cut"]
    );
    let rest = call("read_file", json!({"path": "long", "start_line": 19_000}));
    assert_eq!(
        kinds(&one_helper(vec![read("long"), rest, say("Fine.")]).file("long", long())),
        [""; 0]
    );
    assert_eq!(kinds(&one_helper(vec![say(long())])), ["output_cut"]);
    assert_eq!(kinds(&one_helper(vec![Reply::error(400, "no")])), ["failed"]);
}

#[test]
fn a_failed_call_is_judged_by_its_cause_and_not_by_its_words() {
    let sorry = || say("I couldn't.");
    let slow = one_helper(vec![call("shell", json!({"command": "sleep 60"})), sorry()]);
    assert_eq!(kinds(&slow.config("[shell]\ntimeout = '200ms'")), ["limit_hit"]);
    let refused = Rig::with_replies([delegate(["a", "b"], false), sorry()]);
    assert_eq!(kinds(&refused.config("[budget]\nmax_helpers = 1")), ["limit_hit"]);
    for path in ["was stopped after", "../(budget.max_helpers)"] {
        assert_eq!(kinds(&one_helper(vec![read(path), sorry()])), [""; 0]);
    }

    let run = || call("shell", json!({"command": "ls"}));
    for slip in [call("bash", json!({"command": "ls"})), call("write_file", json!({}))] {
        assert_eq!(kinds(&one_helper(vec![slip, run(), say("All is well.")])), [""; 0]);
    }
}

#[test]
fn a_result_that_no_model_saw_is_found() {
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.step()) {
        (true, _) => say("Here."),
        (false, 0) => delegate(["look"], false),
        (false, _) => Reply::error(400, "no"),
    });
    assert_eq!(kinds(&rig), ["failed", "unread_result"]);
}

#[test]
fn a_report_has_the_findings_chains_writes_and_tree_and_no_markup_from_the_run() {
    let hostile =
        "48,231 <script>alert(1)</script> ![x](https://example.com/x.png) | ``` <img src=x>";
    let save = call("write_file", json!({"path": "<b>.md", "content": hostile}));
    let rig = one_helper(vec![read("q3.md"), save, say(hostile)]);
    rig.spanloom(&["run", "go", "--allow", "edits"]);
    assert_eq!(rig.spanloom(&["report", "last", "-o", "it.html", "--blame", "It says"]).code, 0);
    let (page, markdown) = (rig.read("it.html").unwrap(), rig.spanloom(&["report", "last"]).stdout);
    for report in [&page, &markdown] {
        assert_says(
            report,
            &[
                "Findings",
                "Most likely it was miscopied",
                "Write 1: create file",
                "+48,231",
                "invoke_agent helper 1",
            ],
        );
    }
    assert_says(&page, &["default-src 'none'", "&lt;script&gt;", "<h3>It says</h3>"]);
    assert!(!["<script", "<img", "<b>.md"].iter().any(|tag| page.contains(tag)));
    let prose: String =
        markdown.split("````").step_by(2).flat_map(|it| it.split("\n```").step_by(2)).collect();
    assert!(
        !["![x]", " <script", " <img", "https://"].iter().any(|markup| prose.contains(markup)),
        "{prose}"
    );
    rig.spanloom(&["report", "last", "--blame", "absent"]).assert_error(1, &["does not hold"]);
}

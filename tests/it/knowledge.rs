//! The knowledge base, for agents and for people.

use crate::rig::{script::*, *};

fn titles(rig: &Rig, query: &str) -> Vec<Value> {
    let output = rig.spanloom(&["knowledge", "search", "--json", "--", query]);
    if output.code == 1 { Vec::new() } else { pluck(&list(&output.json()), "title") }
}

#[test]
fn notes_are_versioned_and_found_by_their_latest_words() {
    let rig = obedient();
    let pairs = json!([
        note("Q3  refunds", "Refunds came to 48,231 EUR."),
        note("q3 Refunds", "Intro\r\nRefunds came to 48,213 EUR."),
        ["knowledge_read", {"title": " Q3 REFUNDS"}],
        ["knowledge_read", {"title": "Q4"}],
        note(" ", "x"),
    ]);
    let results = rig.results(pairs, &[]);
    assert_eq!(
        results[..3],
        ["Created Q3 refunds.", "Changed Q3 refunds.", "Intro\nRefunds came to 48,213 EUR."]
    );
    assert_says(&results[3..].concat(), &["no note \"Q4\"", "title is empty"]);
    assert_eq!(rig.ledger(&["--note", "q3 refunds"]), ["create Q3 refunds", "modify Q3 refunds"]);
    assert_eq!(
        rig.spanloom(&["knowledge", "show", "Q3 refunds", "--write", "1"]).stdout,
        "Refunds came to 48,231 EUR.\n"
    );
    assert_eq!((titles(&rig, "48,213").len(), titles(&rig, "48,231").len()), (1, 0));
    let found = rig.result(json!(["knowledge_search", {"query": "how much was refunded?"}]));
    assert_eq!(found, "title: Q3 refunds\n  Intro\n  Refunds came to 48,213 EUR.");
}

#[test]
fn search_ranks_and_works_in_scripts_without_spaces() {
    let rig = obedient();
    let notes = [
        ("中文", "第三季度的退款总额为48213欧元。"),
        ("别的", "退休金和存款的利息。猫"),
        ("日本語", "第３四半期の返金データを確認しました。"),
        ("ไทย", "ยอดคืนเงินในไตรมาสที่สาม"),
        ("한국어", "환불은 삼분기에 늘었습니다"),
        ("Freight", "Nothing of the kind."),
        ("Duty", "Freight is mentioned here once, in a café, among many other words."),
    ];
    rig.results(notes.iter().map(|(title, text)| note(title, text)).collect(), &[]);
    for (query, expected) in [
        ("退款", vec!["中文"]),
        ("季度退款是多少", vec!["中文"]),
        ("48213", vec!["中文"]),
        ("猫", vec!["别的"]),
        ("ﾃﾞｰﾀ", vec!["日本語"]),
        ("คืนเงิน", vec!["ไทย"]),
        ("환불", vec!["한국어"]),
        ("freight", vec!["Freight", "Duty"]),
        ("CAFE", vec!["Duty"]),
        ("\"café* OR (text:-", vec!["Duty"]),
        ("汇率", vec![]),
        ("猫多少钱", vec!["别的"]),
        ("what is the café's/x", vec!["Duty"]),
    ] {
        assert_eq!(titles(&rig, query), expected, "{query}");
    }
}

#[test]
fn a_folder_is_added_whole_or_not_at_all_however_its_files_were_saved() {
    let utf16: Vec<u8> = "\u{feff}one\r\ntwo".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let rig = obedient().file("docs/a.md", "\u{feff}one\r\ntwo").file("docs/sub/B.TXT", utf16);
    let rig = rig
        .file("docs/cafe\u{301}.md", "one\ntwo")
        .file("docs/logo.png", [0, 1])
        .file("docs/.hidden/c.md", "x");
    let add = |rig: &Rig| rig.spanloom(&["knowledge", "add", "docs"]);
    assert_eq!(add(&rig).stdout, "3 notes added.\n");
    assert_eq!(pluck(&list(&rig.json(&["knowledge", "list"])), "title"), ["a", "café", "sub/B"]);
    for title in ["a", "café", "sub/b"] {
        assert_eq!(rig.json(&["knowledge", "show", title])["content"], "one\ntwo");
    }
    let rig = rig.file("docs/a.md", "three");
    assert_eq!(add(&rig).stdout, "replaced \"a\"\n1 note replaced, 2 notes unchanged.\n");

    let rig = rig.file("docs/new.md", "x").file("docs/old.txt", b"caf\xe9");
    add(&rig).assert_error(2, &["old.txt", "UTF-8", "Nothing was added"]);
    let rig = rig.file("docs/old.txt", "x").file("docs/old.md", "y");
    add(&rig).assert_error(2, &["would both be the note \"old\""]);
    let rig = rig.env("OPENAI_API_KEY", "sk-own-key-1");
    for token in ["sk-own-key-1", &rig.spanloom(&["token", "chat"]).stdout] {
        std::fs::write(rig.path("work space/key.md"), token).unwrap();
        rig.spanloom(&["knowledge", "add", "key.md"]).assert_error(2, &["own keys"]);
    }
    std::fs::File::create(rig.path("work space/key.md")).unwrap().set_len(1 << 30).unwrap();
    rig.spanloom(&["knowledge", "add", "key.md"]).assert_error(2, &["32 MiB"]);
    assert_eq!(rig.ledger(&[]).len(), 4);
    rig.spanloom(&["knowledge", "remove", "A"]);
    rig.spanloom(&["knowledge", "show", "a"]).assert_error(1, &["no note"]);
    assert!(titles(&rig, "three").is_empty());
}

#[test]
fn a_helper_finds_no_note_that_its_dispatcher_may_not_read() {
    let config =
        "[tools.knowledge_read]\nmain = 'deny'\nrules = [{ path = 'public', main = 'allow' }]";
    let rig = obedient().config(config);
    rig.results(json!([note("public/a", "figure 1"), note("pay/b", "figure 2")]), &[]);
    let task = json!([["knowledge_search", {"query": "figure"}], ["knowledge_read", {"title": "PAY/b"}], note("c", "x")]);
    rig.result(json!(["delegate_task", {"task": task.to_string(), "background": false}]));
    let results = rig.model.requests().into_iter().rfind(Asked::is_helper).unwrap().results();
    assert_eq!(results[0], "title: public/a\n  figure 1");
    assert_says(
        &results[1..].concat(),
        &["policy denies knowledge_read", "may not use knowledge_write"],
    );
}

#[test]
fn a_note_asks_for_approval_and_is_not_replaced_if_it_changed_since_it_was_read() {
    let rig = obedient().file("a.md", "the user's");
    assert_says(&rig.results_with(json!([note("a", "x")]), &[])[0], &["--allow knowledge_write"]);
    rig.result(note("a", "first"));
    rig.spanloom(&["knowledge", "add", "a.md"]);
    let refusal = &rig.results(json!([note("A", "second")]), &["--conversation", "last"])[0];
    assert_says(refusal, &["changed by the user's `spanloom knowledge add`"]);
}

#[test]
fn a_long_line_in_another_script_gives_an_excerpt() {
    let rig = obedient().file("a.md", format!("签字{}", "很长".repeat(200)));
    rig.json(&["knowledge", "add", "a.md"]);
    assert_eq!(titles(&rig, "签字"), ["a"]);
    assert_says(&rig.result(json!(["search_files", {"pattern": "签.*"}])), &["签字很长"]);
}

//! Histories and results that outgrow the model's context window.

use crate::rig::*;

fn filler(words: usize) -> String {
    "lorem ipsum dolor ".repeat(words / 3)
}

/// Reads twelve files, and answers with the figure if it can still see it. Like a server, it
/// refuses a prompt of more than `window` tokens.
fn reader(window: usize) -> Rig {
    let rig = Rig::new(move |asked| {
        let seen = asked.body["messages"].to_string();
        let figure = if seen.contains("48,213") { "48,213" } else { "lost" };
        let next = (0..12)
            .rev()
            .find(|number| seen.contains(&format!("file {number};")))
            .map_or(0, |last| last + 1);
        match next {
            _ if asked.body.to_string().len() / 4 > window => {
                Reply::error(400, "prompt is too long")
            }
            _ if asked.newest().contains("Summarise") => {
                say(format!("Read up to file {}; found {figure}.", next - 1))
            }
            12 => say(format!("The total is {figure}.")),
            _ => call("read_file", json!({"path": next.to_string()})),
        }
    });
    (0..12).fold(rig, |rig, number| {
        let figure = if number == 0 { "48,213" } else { "" };
        rig.file(&number.to_string(), format!("file {number}; {figure} {}", filler(450)))
    })
}

#[test]
fn a_full_context_is_summarised_in_a_step_that_blame_sees_through() {
    for config in ["context_window = 4000", ""] {
        let rig = reader(4000).config(config);
        let run = rig.run("Find the total.");
        assert_eq!(run["answer"], "The total is 48,213.", "{config}");
        assert_eq!(tokens(&run), json!(rig.model.log().billed));
        assert_eq!(rig.model.last().task(), "Find the total.");
        assert_eq!(rig.spans("tool").len(), 12);
        // With no window set, the server's first refusal tells how much fits.
        let refused = rig.spans("model").iter().filter(|span| span["status"] == "error").count();
        assert_eq!(refused, usize::from(config.is_empty()));

        let blame = rig.json(&["blame", "last", "48,213"]);
        assert_eq!(
            (text(&blame["verdict"]), &blame["origin"]["span_id"]),
            ("tool", &rig.spans("tool")[0]["span_id"])
        );
        assert!(
            pluck(&list(&blame["chain"]), "name")
                .iter()
                .filter(|it| **it == "summarise history")
                .count()
                > 1
        );
        let last = rig.detail(rig.spans("model").last().unwrap());
        assert_eq!(list(&last["input"]).len(), rig.model.last().messages().len());
    }
}

#[test]
fn a_long_conversation_is_summarised_and_the_user_still_sees_all_of_it() {
    let rig = Rig::new(|asked| {
        say(if asked.newest().contains("Summarise") { "In short.".into() } else { filler(300) })
    });
    let rig = rig.config("context_window = 4000");
    let server = Served::start(&rig);
    let id = server.conversation();
    for number in 0..12 {
        server.ask(&id, &format!("message {number}"));
    }
    assert!(rig.model.requests().iter().all(|asked| asked.body.to_string().len() / 4 < 3400));
    let heard = rig.model.last().texts("user");
    assert!(heard[0].ends_with("In short.") && heard.last().unwrap() == "message 11");
    assert_eq!(server.messages(&id).len(), 24);
    assert!(!server.messages(&id).concat().contains("In short."));
}

/// Follows "[cut: …]" notes to the end, then answers with the last line.
fn page_through(asked: &Asked) -> Reply {
    let newest = asked.newest();
    match newest.split_once("read_result with id ") {
        Some((_, note)) => {
            let words: Vec<_> = note.split(' ').collect();
            call("read_result", json!({"id": words[0], "offset": words[3]}))
        }
        None => say(newest.rsplit("lorem").next().unwrap()),
    }
}

#[test]
fn a_huge_result_is_capped_by_the_window_and_can_be_paged_through() {
    let content = format!("{}lorem 7,654,321", "é".repeat(20_000));
    let rig = Rig::new(|asked| {
        if asked.step() == 0 {
            call("read_file", json!({"path": "a"}))
        } else {
            page_through(asked)
        }
    });
    let rig = rig.file("a", &content).config("context_window = 30000");
    rig.run("go");
    let pages = rig.model.last().results();
    assert!(pages.len() == 3 && pages.iter().all(|page| page.len() < 18_200));
    assert!(
        pages.iter().map(|page| page.split("\n[").next().unwrap()).collect::<String>() == content
    );
    assert_eq!(
        rig.json(&["blame", "last", "7,654,321"])["origin"]["name"],
        "execute_tool read_file"
    );
}

#[test]
fn a_long_answer_of_a_helper_can_be_paged_through_by_its_dispatcher_alone() {
    let rig = Rig::new(|asked| match (asked.task().as_str(), asked.step()) {
        ("go", 0) => delegate(["long"], true),
        ("long", _) => say(filler(30) + "lorem 7,654,321").after(200),
        ("go", _) => page_through(asked),
        (id, 0) => call("read_result", json!({"id": id, "offset": 0})),
        _ => say("done"),
    });
    let rig = rig.config("[helpers]\nmax_output_chars = 50");
    assert_eq!(rig.run("go")["answer"], " 7,654,321");
    assert_eq!(rig.json(&["blame", "last", "7,654,321"])["origin"]["helper_number"], 1);

    let answer = text(&rig.model.last().reports()[0]["answer"]).to_owned();
    rig.run(answer.split_once("with id ").unwrap().1.split(' ').next().unwrap());
    assert_says(&rig.model.last().results()[0], &["no result that you were given"]);
}

#[test]
fn a_message_larger_than_the_window_fails_alone_and_the_conversation_goes_on() {
    for config in ["context_window = 4000", ""] {
        let rig = Rig::new(|asked| match asked.body.to_string().len() / 4 {
            4001.. => Reply::error(400, "prompt is too long"),
            _ => say("fine"),
        });
        let rig = rig.config(config);
        rig.spanloom(&["run", &filler(9000)]).assert_error(1, &["too long"]);
        assert_eq!(rig.json(&["run", "hello", "--conversation", "last"])["answer"], "fine");
        assert_says(&rig.model.last().texts("user")[0], &["lorem", "read_result with id"]);
    }
}

#[test]
fn a_round_of_results_larger_than_the_window_is_summarised_a_few_at_a_time() {
    let rig = Rig::new(|asked| {
        let seen = asked.body["messages"].to_string();
        let figure = if seen.contains("48,213") { "48,213" } else { "lost" };
        match asked.messages().len() {
            _ if asked.body.to_string().len() / 4 > 4000 => Reply::error(400, "prompt is too long"),
            2 => calls((0..40).map(|number| ("read_file", json!({"path": number.to_string()})))),
            _ => say(format!("Found {figure}.")),
        }
    });
    let rig = (0..40).fold(rig.config("context_window = 4000"), |rig, number| {
        rig.file(
            &number.to_string(),
            format!("{} {}", if number == 3 { "48,213" } else { "" }, filler(300)),
        )
    });
    assert_eq!(rig.run("go")["answer"], "Found 48,213.");
    let blame = rig.json(&["blame", "last", "48,213"]);
    assert_eq!(
        (text(&blame["verdict"]), &blame["origin"]["span_id"]),
        ("tool", &rig.spans("tool")[3]["span_id"])
    );
}

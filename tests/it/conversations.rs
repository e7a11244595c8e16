//! Conversations over the API: talking while helpers work, delivery, events and control.

use std::time::{Duration, Instant};

use crate::rig::{model::Ending, *};

/// "start a b" and "await a b" dispatch helpers, in the background and the foreground. A message
/// that is a JSON pair is a tool call. The main agent repeats the results it has had.
fn agent(helper: impl Fn(&Asked) -> Reply + Send + Sync + 'static, slow: &Latch) -> Rig {
    let slow = slow.clone();
    Rig::new(move |asked| {
        let newest = asked.newest();
        let is_user =
            asked.messages().last().unwrap()["role"] == "user" && !newest.contains("\"answer\"");
        match newest.split_once(' ') {
            _ if asked.is_helper() => helper(asked),
            Some((verb @ ("start" | "await"), tasks)) => {
                delegate(tasks.split(' '), verb == "start")
            }
            Some(("call", pair)) => {
                let pair: Value = pair.parse().unwrap();
                call(text(&pair[0]), pair[1].clone())
            }
            Some(("slowly", words)) => say(words).once(&slow),
            _ if is_user => say(format!("re {newest}")),
            _ => say(format!("had {}", json!(pluck(&asked.reports(), "answer")))),
        }
    })
}

/// Each helper answers with its task in capitals; the one called "held" when the latch opens.
fn with_held_helper(held: &Latch, slow: &Latch) -> Rig {
    let held = held.clone();
    agent(
        move |asked| match asked.task().as_str() {
            "held" => say("HELD").once(&held),
            task => say(task.to_uppercase()).after(50),
        },
        slow,
    )
}

#[test]
fn a_conversation_outlives_its_process_and_passes_between_the_api_and_the_command_line() {
    let rig = agent(|_| say("x"), &Latch::new()).file("a.txt", "The total is 48,213.");
    let server = Served::start(&rig);
    let (id, other) = (server.conversation(), server.conversation());
    server.ask(&id, "one");
    server.ask(&other, "elsewhere");
    assert_eq!(rig.json(&["run", "two", "--conversation", &id[..8]])["conversation_id"], id);
    server.ask(&id, "back");
    drop(server);

    // With no workspace the tools differ, so the history moves under a new system message.
    let server = Served::with(&rig, &[]);
    server.ask(&id, "three");
    assert_eq!(rig.model.last().texts("user"), ["one", "two", "back", "three"]);
    assert_eq!(rig.model.last().texts("system").len(), 1);
    assert!(!rig.model.last().tools().contains(&"read_file".into()));
    let expected = ["one", "two", "back", "three"]
        .map(|it| [format!("user: {it}"), format!("assistant: re {it}")]);
    assert_eq!(server.messages(&id), expected.concat());
    assert_eq!(pluck(&list(&server.get("/conversations")), "title"), ["one", "elsewhere"]);
    rig.spanloom(&["run", "x", "--conversation", "ffff0"]).assert_error(1, &["no conversation"]);
}

#[test]
fn a_new_message_moves_an_awaited_helper_to_the_background_and_is_answered() {
    let held = Latch::new();
    let rig = with_held_helper(&held, &Latch::new());
    let server = Served::start(&rig);
    let id = server.conversation();
    let first = server.send(&id, "await held");
    eventually(|| rig.model.requests().len() == 2);
    assert_eq!(server.ask(&id, "hello")["answer"], "re hello");
    assert_eq!(statuses(&server.view(&id)), ["running"]);
    rig.spanloom(&["run", "x", "--conversation", &id]).assert_error(1, &["another process"]);

    held.cancel();
    assert_eq!(server.finished(&first)["answer"], "had [\"HELD\"]");
    let expected = [
        "user: await held",
        "user: hello",
        "assistant: re hello",
        "helper: HELD",
        "assistant: had [\"HELD\"]",
    ];
    assert_eq!(server.messages(&id), expected);
    assert_eq!(rig.model.requests().len(), 4);
}

#[test]
fn a_result_that_comes_during_a_turn_is_shown_at_once_and_read_once_after_that_turn() {
    let (held, slow) = (Latch::new(), Latch::new());
    let rig = with_held_helper(&held, &slow);
    let server = Served::start(&rig);
    let id = server.conversation();
    let mut events = server.events(&id, "");
    let first = server.send(&id, "start held");
    events.until("paused");
    server.send(&id, "slowly fine");
    rig.model.await_words("slowly");
    held.cancel();
    events.until("ended");
    assert_eq!(events.until("message").pop().unwrap()["text"], "HELD");
    assert_eq!(server.messages(&id).pop().unwrap(), "helper: HELD");

    slow.cancel();
    server.finished(&first);
    server.ask(&id, "again");
    let last = rig.model.last();
    assert_eq!(pluck(&last.reports(), "answer"), ["HELD"]);
    assert_eq!(last.texts("assistant"), ["", "had []", "fine", "had [\"HELD\"]"]);
}

#[test]
fn a_result_that_comes_during_a_tool_call_follows_that_calls_result_in_the_same_turn() {
    let rig = Rig::new(|asked| match (asked.task().as_str(), asked.step()) {
        ("go", 0) => calls([
            ("delegate_task", json!({"task": "quick"})),
            ("delegate_task", json!({"task": "slow", "background": false})),
        ]),
        ("slow", _) => say("slow").after(400),
        (task, _) => say(task),
    });
    rig.run("go");
    assert_eq!(
        pluck(&rig.model.last().messages(), "role"),
        ["system", "user", "assistant", "tool", "tool", "user"]
    );
    assert_eq!(pluck(&rig.model.last().reports(), "answer"), ["slow", "quick"]);
    assert_eq!(rig.model.requests().len(), 4);
}

#[test]
fn the_model_is_woken_for_a_whole_batch_or_when_a_result_has_waited_long_enough() {
    for (wait, expected) in [("1h", vec!["had []"]), ("300ms", vec!["had []", "had [\"A\",\"B\"]"])]
    {
        let held = Latch::new();
        let rig = with_held_helper(&held, &Latch::new())
            .config(&format!("[helpers]\nwake_after = \"{wait}\""));
        let server = Served::start(&rig);
        let id = server.conversation();
        let answers = || -> Vec<String> {
            server
                .messages(&id)
                .iter()
                .filter_map(|it| Some(it.strip_prefix("assistant: ")?.into()))
                .collect()
        };
        let trace = server.send(&id, "start a b held");
        eventually(|| statuses(&server.view(&id)) == ["completed", "completed", "running"]);
        std::thread::sleep(Duration::from_millis(400));
        eventually(|| answers() == expected);
        held.cancel();
        assert_eq!(server.finished(&trace)["answer"], "had [\"A\",\"B\",\"HELD\"]");
        assert_eq!(answers().len(), expected.len() + 1);
    }
}

#[test]
fn a_message_cuts_into_a_long_turn_which_goes_on_afterwards() {
    let held = Latch::new();
    let latch = held.clone();
    let rig = Rig::new(move |asked| match asked.newest().as_str() {
        "tidy up" => call("list_files", json!({})).once(&latch),
        "one" | "two" => say(asked.newest()),
        newest => say(newest.lines().last().unwrap()),
    });
    let server = Served::start(&rig);
    let id = server.conversation();
    let first = server.send(&id, "tidy up");
    rig.model.await_words("tidy up");
    server.send(&id, "one");
    server.send(&id, "two");
    held.cancel();
    assert_eq!(server.finished(&first)["answer"], "tidy up");
    assert_eq!(
        server.messages(&id)[3..],
        ["assistant: one", "assistant: two", "assistant: tidy up"]
    );
    assert_eq!(rig.json(&["blame", &first, "tidy up"])["verdict"], "user");
}

#[test]
fn a_stream_that_opens_late_says_what_a_helper_is_doing() {
    let (held, slow) = (Latch::new(), Latch::new());
    let rig = with_held_helper(&held, &slow);
    let server = Served::start(&rig);
    let id = server.conversation();
    let mut early = server.events(&id, "");
    server.send(&id, "start held");
    while early.until("step").pop().unwrap()["helper_number"] != 1 {}
    let mut late = server.events(&id, &server.view(&id)["last_event_id"].to_string());
    let step = std::iter::repeat_with(|| late.until("step").pop().unwrap())
        .find(|step| step["helper_number"] == 1);
    assert_eq!(step.unwrap()["text"], "calling the model");
}

#[test]
fn events_stream_the_answer_and_go_on_from_the_last_id_after_a_restart() {
    let piece = |words: &str| json!({"choices": [{"delta": {"content": words}}]});
    let pieces = ["<think>hm", "</think>", "Hello ", "sk-own-", "key-1234 wor", "lds"].map(piece);
    let reply = Reply::events(pieces.into_iter().chain([json!("[DONE]")])).in_pieces(20);
    let rig = Rig::with_replies([reply]).env("OPENAI_API_KEY", "sk-own-key-1234");
    let server = Served::start(&rig);
    let id = server.conversation();
    let mut events = server.events(&id, "");
    server.send(&id, "hi");
    let live = events.until("finished");
    let deltas = live.iter().filter(|event| event["type"] == "delta");
    assert_eq!(
        deltas.map(|event| text(&event["text"])).collect::<String>(),
        "Hello [redacted] worlds"
    );
    drop(server);

    let server = Served::start(&rig);
    let kept: Vec<Value> = live.into_iter().filter(|event| event["id"].is_number()).collect();
    assert_eq!(pluck(&kept, "type"), ["message", "message", "finished"]);
    let mut events = server.events(&id, &kept[0]["id"].to_string());
    assert_eq!(events.until("finished"), kept[1..]);
    rig.json(&["run", "from elsewhere", "--conversation", &id]);
    assert_eq!(events.until("message").pop().unwrap()["text"], "from elsewhere");
}

#[test]
fn the_user_sees_each_helpers_step_and_cancels_one_which_keeps_its_partial_output() {
    let held = Latch::new();
    let latch = held.clone();
    let stalled =
        Reply::events([json!({"choices": [{"delta": {"content": "so far"}}]})]).then(Ending::Stall);
    let rig = agent(
        move |asked| if asked.task() == "b" { stalled.clone() } else { say("ok").once(&latch) },
        &held,
    );
    let server = Served::start(&rig);
    let id = server.conversation();
    let trace = server.send(&id, "start a b c");
    eventually(|| rig.model.requests().len() == 5);
    let helpers = list(&server.view(&id)["helpers"]);
    assert_eq!(pluck(&helpers, "step"), ["calling the model"; 3]);
    let path = format!("/helpers/{}", text(&helpers[1]["id"]));
    assert_eq!(server.get(&format!("{path}?wait=1"))["status"], "running");

    assert_eq!(server.post(&format!("{path}/cancel"), json!({}))["status"], "cancelled");
    held.cancel();
    assert_eq!(statuses(&server.finished(&trace)), ["completed", "cancelled", "completed"]);
    let report =
        rig.model.last().reports().into_iter().find(|it| it["status"] == "cancelled").unwrap();
    assert_eq!(
        (text(&report["answer"]), text(&report["error"])),
        ("so far", "it was cancelled by the user")
    );
    assert_eq!(server.try_post("/helpers/ffff0/cancel", json!({})).0, 404);
}

#[test]
fn the_model_lists_cancels_and_waits_for_the_helpers_of_an_earlier_request() {
    let held = Latch::new();
    let rig = with_held_helper(&held, &Latch::new()).config("[helpers]\nwake_after = \"1h\"");
    let server = Served::start(&rig);
    let id = server.conversation();
    let first = server.send(&id, "start held held");
    eventually(|| rig.model.requests().len() == 4);
    let use_tool = |name: &str, arguments: Value| {
        server.ask(&id, &format!("call {}", json!([name, arguments])));
        rig.model.last().results().pop().unwrap().parse::<Value>().unwrap()
    };
    let listed = list(&use_tool("list_helpers", json!({})));
    assert_eq!(pluck(&listed, "status"), ["running"; 2]);
    assert_eq!(statuses(&use_tool("cancel_helper", json!({"id": listed[0]["id"]}))), ["cancelled"]);
    assert_eq!(statuses(&use_tool("wait_helpers", json!({"seconds": 0.1}))), ["running"]);

    let before = rig.model.requests().len();
    let waiting = server.send(&id, "call [\"wait_helpers\", {}]");
    eventually(|| rig.model.requests().len() > before);
    held.cancel();
    assert_eq!(server.finished(&waiting)["answer"], "had [\"\",\"HELD\"]");
    // Its results were read elsewhere, so it needs no follow-up.
    assert_eq!(server.finished(&first)["status"], "completed");
    assert_eq!(rig.model.requests().len(), before + 2);
}

#[test]
fn stop_ends_every_descendant_keeps_finished_steps_and_leaves_other_requests_alone() {
    let held = Latch::new();
    let latch = held.clone();
    let helper = move |asked: &Asked| match (asked.task().as_str(), asked.step()) {
        ("middle", _) => delegate(["leaf", "leaf"], false),
        ("leaf", 0) => call("list_files", json!({})),
        ("leaf", _) => Reply::never(),
        _ => say("spared").once(&latch),
    };
    let rig = agent(helper, &held).config("[helpers]\nmax_depth = 2");
    let server = Served::start(&rig);
    let id = server.conversation();
    let stopped = server.send(&id, "start middle");
    eventually(|| rig.model.requests().len() == 7);
    let spared = server.send(&id, "start other");
    eventually(|| rig.model.requests().len() == 10);

    let start = Instant::now();
    assert_eq!(
        server.post(&format!("/traces/{stopped}/cancel"), json!({})),
        json!({"stopped": [stopped]})
    );
    // The calls that it ended would have taken an hour.
    assert!(start.elapsed() < Duration::from_secs(30));
    let trace = server.get(&format!("/traces/{stopped}"));
    assert_eq!(
        (text(&trace["status"]), statuses(&trace)),
        ("cancelled", vec![json!("cancelled"); 3])
    );
    let spans = list(&trace["spans"]);
    assert!(spans.iter().all(|span| span["status"] == "ok" || span["status"] == "cancelled"));
    assert_eq!(
        spans
            .iter()
            .filter(|it| it["name"] == "execute_tool list_files" && it["status"] == "ok")
            .count(),
        2
    );
    assert_eq!(rig.model.requests().len(), 10);

    held.cancel();
    assert_eq!(server.finished(&spared)["status"], "completed");
    assert_eq!(pluck(&rig.model.last().reports(), "status"), ["cancelled", "completed"]);
}

#[test]
fn slots_are_shared_between_conversations_and_all_come_back() {
    let helper = |asked: &Asked| match asked.task().as_str() {
        "fail" => Reply::error(400, "no").after(30),
        "stall" => Reply::never(),
        _ => say("ok").after(30),
    };
    let rig = agent(helper, &Latch::new())
        .config("[helpers]\nmax_concurrent = 2\ntimeout = \"1s\"\nwake_after = \"1h\"");
    let server = Served::start(&rig);
    let (busy, light) = (server.conversation(), server.conversation());
    let tasks = (0..100).map(|n| if n == 60 { "stall" } else { ["ok", "fail"][n % 2] });
    let many = server.send(&busy, &format!("start {}", tasks.collect::<Vec<_>>().join(" ")));
    eventually(|| rig.model.requests().len() > 3);
    server.ask(&light, "await light light");
    assert!(statuses(&server.view(&busy)).contains(&json!("queued")));

    let ended = statuses(&server.finished(&many));
    let count = |status: &str| ended.iter().filter(|it| **it == status).count();
    assert_eq!([count("completed"), count("failed"), count("timed_out")], [49, 50, 1]);
    let before = rig.model.requests().len();
    server.send(&light, "await stall stall");
    eventually(|| rig.model.requests().len() == before + 3);
    assert_eq!(statuses(&server.view(&light))[2..], ["running"; 2]);
}

#[test]
fn max_parallel_holds_calls_back_and_the_users_turn_goes_first() {
    let held = Latch::new();
    let rig = with_held_helper(&held, &Latch::new()).config("max_parallel = 1");
    let server = Served::start(&rig);
    let id = server.conversation();
    let first = server.send(&id, "await held held held");
    eventually(|| rig.model.requests().len() == 2);
    let other = server.conversation();
    let mut events = server.events(&other, "");
    server.send(&other, "hello");
    assert_eq!(events.until("step").pop().unwrap()["text"], "waiting for the model");
    held.cancel();
    server.finished(&first);
    assert_eq!(rig.model.requests()[2].newest(), "hello");
    assert_eq!(rig.model.log().most_in_flight, 1);
}

#[test]
fn a_turn_that_made_way_goes_on_even_if_its_helpers_result_was_read_elsewhere() {
    let held = Latch::new();
    let rig = with_held_helper(&held, &Latch::new());
    let server = Served::start(&rig);
    let id = server.conversation();
    let first = server.send(&id, "await held");
    rig.model.await_words("held");
    eventually(|| rig.model.requests().len() == 2);
    let helper = server.view(&id)["helpers"][0]["id"].clone();
    server.ask(&id, &format!("call {}", json!(["cancel_helper", {"id": helper}])));
    assert_says(text(&server.finished(&first)["answer"]), &["Finish what is left", "await held"]);
}

#[test]
fn waiting_for_a_result_that_was_read_promises_none() {
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.step()) {
        (false, 0) => delegate(["a"], false),
        (false, 1) => call("wait_helpers", json!({"ids": [asked.reports()[0]["id"]]})),
        _ => say(asked.newest()),
    });
    assert_says(text(&rig.run("go")["answer"]), &["No result of theirs is left"]);
}

#[test]
fn long_helpers_pass_their_slots_to_another_conversation_between_iterations() {
    let helper = |asked: &Asked| match asked.task().as_str() {
        "long" => call("list_files", json!({})).after(20),
        _ => say("ok"),
    };
    for slots in [1, 2] {
        let config = format!(
            "[helpers]\nmax_concurrent = {slots}\nmax_iterations = 9000\n[budget]\nmax_tokens = 9000000000"
        );
        let rig = agent(helper, &Latch::new()).config(&config);
        let server = Served::start(&rig);
        let busy = server.conversation();
        server.send(&busy, "start long long long");
        eventually(|| rig.model.requests().len() > 8);
        assert_eq!(server.ask(&server.conversation(), "await light")["answer"], "had [\"ok\"]");
        // The helper that gave way goes before those that have not begun.
        std::thread::sleep(Duration::from_millis(200));
        let running = statuses(&server.view(&busy)).iter().filter(|it| **it == "running").count();
        assert_eq!(running, slots);
    }
}

#[test]
fn an_empty_reply_is_not_sent_back_to_the_model() {
    let rig = Rig::with_replies([say(""), say("fine")]);
    rig.spanloom(&["run", "one"]).assert_error(1, &["empty"]);
    rig.json(&["run", "two", "--conversation", "last"]);
    assert_eq!(pluck(&rig.model.last().messages(), "role"), ["system", "user", "user"]);
}

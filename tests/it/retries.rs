//! Failed model calls: which are tried again, after how long, and how that shows.

use std::time::{Duration, SystemTime};

use crate::rig::{model::Ending, *};

#[test]
fn each_attempt_is_a_span_and_a_line_and_waits_as_long_as_the_server_asks() {
    let rig = Rig::new(|asked| match asked.number {
        0 => Reply::error(429, "slow down").header("retry-after", "1"),
        1 => {
            Reply::error(503, "busy").header("retry-after-ms", "1200").header("retry-after", "100")
        }
        2 => {
            let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(4));
            Reply::error(529, "overloaded").header("retry-after", &date)
        }
        _ => say("done"),
    });
    let output = rig.spanloom(&["run", "go"]);
    assert_eq!((output.code, output.stdout.as_str()), (0, "done\n"));
    assert_says(
        &output.stderr,
        &["answered 429: slow down. Trying again in 1.0 s", "answered 503", "answered 529"],
    );

    let requests = rig.model.requests();
    for (pair, least) in requests.windows(2).zip([1000, 1200, 3000]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(least));
    }
    let expected = "
invoke_workflow request
  invoke_agent main
    iteration 1
      chat mock [error]
      chat mock [error]
      chat mock [error]
      chat mock";
    assert_eq!(rig.outline(), expected);
    let second = &rig.detail(&rig.spans("model")[1])["attributes"];
    assert_eq!(
        [&second["spanloom.attempt"], &second["spanloom.retry.delay"], &second["error.type"]],
        [&json!(2), &json!(1.2), &json!("503")]
    );
    assert_eq!(rig.json(&["show", "last"])["usage"].get("unreported_calls"), None);
}

#[test]
fn retries_end() {
    let rig = Rig::with_replies([Reply::error(500, "boom").header("retry-after", "0")]);
    rig.spanloom(&["run", "go"]).assert_error(1, &["500: boom", "Gave up after attempt 5"]);
    assert_eq!(rig.json(&["traces"])[0]["status"], "failed");
}

#[test]
fn what_waiting_cannot_cure_is_not_tried_again() {
    for (reply, words) in [
        (Reply::error(400, "bad parameter"), "bad parameter"),
        (
            Reply::raw(r#"{"error": {"message": "quota", "code": "insufficient_quota"}}"#)
                .status(429),
            "out of credit",
        ),
        (Reply::error(503, "no").header("x-should-retry", "false"), "503"),
        (Reply::error(429, "later").header("retry-after", "3600"), "wait of 3600 s"),
        (
            Reply::raw(r#"[{"error": {"code": 400, "message": "from Gemini"}}]"#).status(400),
            "400: from Gemini",
        ),
        (say(""), "reply was empty"),
    ] {
        let rig = Rig::with_replies([reply]);
        rig.spanloom(&["run", "go"]).assert_error(1, &[words]);
        assert_eq!(rig.model.requests().len(), 1);
    }
}

#[test]
fn a_silent_server_is_given_up_on_and_its_partial_reply_is_kept() {
    let stalled =
        Reply::events([json!({"choices": [{"delta": {"content": "So far"}}]})]).then(Ending::Stall);
    let rig = Rig::with_replies([stalled, Reply::never()])
        .config("idle_timeout = \"1s\"\nmax_retries = 1");
    rig.spanloom(&["run", "go"]).assert_error(1, &["sent nothing for 1s", "idle_timeout"]);
    assert_eq!(rig.detail(&rig.spans("model")[0])["output"]["text"], "So far");
}

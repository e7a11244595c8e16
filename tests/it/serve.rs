//! `spanloom serve`: the token and the API. The viewer's own tests are in `viewer/tests/`.

use crate::rig::*;

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

#[test]
fn the_api_needs_the_token_and_answers_as_the_commands_do() {
    let rig = Rig::with_replies([delegate(["x"], false), say("done")]);
    let trace = text(&rig.run("go")["trace_id"]).to_owned();
    let rig = rig.env("SPANLOOM_CONFIG", "");
    let mut serving = rig.spawn(&SERVE);
    let link = serving.link();
    let (base, token) = link.split_once("/?token=").unwrap();
    let bearer = format!("Bearer {token}");

    let span = &rig.spans("model")[1];
    for (path, expected) in [
        ("/api/traces".into(), rig.json(&["traces"])),
        (format!("/api/traces/{trace}"), rig.json(&["show", &trace])),
        (format!("/api/traces/{trace}/spans/{}", text(&span["span_id"])), rig.detail(span)),
    ] {
        let url = format!("{base}{path}");
        assert_eq!(get(&url, &[]).0, 401);
        assert_eq!(get(&url, &[("authorization", &bearer[..20])]).0, 401);
        assert_eq!(get(&url, &[("authorization", &bearer)]).2.parse::<Value>().unwrap(), expected);
    }
    let (status, _, body) =
        get(&format!("{base}/api/traces/{}", "0".repeat(32)), &[("authorization", &bearer)]);
    assert_eq!(status, 404);
    assert_says(&body, &["no trace"]);
    for path in ["/healthz", "/", "/app/main.js"] {
        let (status, headers, _) = get(&format!("{base}{path}"), &[]);
        assert_eq!(status, 200);
        assert_says(headers["content-security-policy"].to_str().unwrap(), &["default-src 'self'"]);
    }

    rig.spanloom(&["serve", "--listen", &base["http://".len()..]])
        .assert_error(2, &["cannot listen", "--listen"]);
    assert_eq!(serving.interrupt(), Some(0));
    assert!(rig.spawn(&SERVE).link().ends_with(token));
}

#[test]
fn the_link_trades_its_token_for_a_cookie() {
    let rig = Rig::with_replies([say("done")]).env("SPANLOOM_TOKEN", "my own; token");
    let mut serving = rig.spawn(&SERVE);
    let base = serving.link();
    assert!(!base.contains("token"));

    assert_eq!(get(&format!("{base}?token=wrong"), &[]).1.get("set-cookie"), None);
    let (status, headers, _) = get(&format!("{base}traces/abc?span=1&token=my+own%3B+token"), &[]);
    assert_eq!((status, headers["location"].to_str().unwrap()), (303, "/traces/abc?span=1"));
    let (cookie, flags) = headers["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert_says(flags, &["HttpOnly", "SameSite=Strict"]);
    assert_eq!(
        get(&format!("{base}api/traces"), &[("cookie", &format!("other=1; {cookie}"))]).0,
        200
    );
    assert_eq!(get(&format!("{base}api/traces"), &[("cookie", &format!("{cookie}0"))]).0, 401);
}

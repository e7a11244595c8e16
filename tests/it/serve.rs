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
    // The server counts the warnings of the traces that it lists, and the store keeps the count.
    get(&format!("{base}/api/traces"), &[("authorization", &bearer)]);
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

#[test]
fn other_hosts_and_origins_are_refused_by_the_name_of_the_setting_that_allows_them() {
    let config = "[server]\npublic_url = \"https://loom.example\"\nallowed_hosts = [\"box\", \"localhost:3000\"]";
    let rig = Rig::with_replies([say("done")]).config(config);
    let socket = closed_port();
    let address = socket.1["http://".len()..].to_owned();
    drop(socket);
    let mut serving = rig.spawn(&["serve", "--listen", &address]);
    let link = serving.link();
    let bearer = format!("Bearer {}", link.strip_prefix("https://loom.example/?token=").unwrap());
    let post = |name: &str, value: &str| {
        let request = client().post(format!("http://{address}/api/conversations"));
        fetch(request, &[("authorization", &bearer), (name, value)])
    };
    for host in ["localhost:1", "[::1]:7717", "192.0.2.1", "Loom.example", "box:7717"] {
        assert_eq!(post("host", host).0, 200, "{host}");
    }
    for origin in [&format!("http://{address}"), "https://loom.example", "http://localhost:3000"] {
        assert_eq!(post("origin", origin).0, 200, "{origin}");
    }
    for (name, value) in [
        ("host", "other.example"),
        ("host", "localhost.other.example"),
        ("origin", "http://loom.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "http://box:8080"),
        ("origin", "null"),
    ] {
        let (status, _, body) = post(name, value);
        assert_eq!(status, 403, "{value}");
        assert_says(&body, &[value, "server.allowed_hosts"]);
    }
    assert_eq!(get(&format!("http://{address}/"), &[("host", "other.example")]).0, 403);
}

#[test]
fn bad_bodies_get_errors_that_name_the_cause_and_start_nothing() {
    let rig = Rig::with_replies([say("done")]);
    let server = Served::start(&rig);
    let path = format!("/conversations/{}/messages", server.conversation());
    for (body, status, words) in [
        (json!({"text": "x".repeat(3 << 20)}), 413, "2 MiB"),
        (json!({}), 400, "missing field `text`"),
        (json!({"text": 7}), 400, "expected a string"),
        (json!({"text": " "}), 400, "empty"),
    ] {
        let answer = server.try_post(&path, body);
        assert_eq!(answer.0, status);
        assert_says(text(&answer.1["error"]), &[words]);
    }
    assert_eq!(server.try_post("/conversations/abc/messages", json!({"text": "x"})).0, 404);
    assert_eq!(server.try_post("/approvals/abc", json!({"decision": "maybe"})).0, 400);
    assert_eq!(server.get("/traces"), json!([]));
}

#[test]
fn agents_get_file_tools_only_in_a_workspace_that_was_named() {
    let rig = Rig::with_replies([call("read_file", json!({"path": "a.txt"})), say("done")])
        .file("a.txt", "A");
    let server = Served::with(&rig, &[]);
    server.ask(&server.conversation(), "go");
    assert!(rig.model.last().tools().iter().all(|tool| !tool.contains("file")));
    assert_says(&rig.model.last().results()[0], &["you may not use read_file"]);
}

#[test]
fn with_no_model_the_server_starts_and_says_why_it_takes_no_message() {
    let rig = Rig::with_replies([say("done")]).env("SPANLOOM_CONFIG", "");
    let server = Served::start(&rig);
    let path = format!("/conversations/{}/messages", server.conversation());
    assert_says(
        text(&server.try_post(&path, json!({"text": "x"})).1["error"]),
        &["no model is set up"],
    );
}

#[test]
fn the_openapi_description_names_routes_that_exist_and_schemas_that_it_holds() {
    let rig = Rig::with_replies([say("done")]);
    let server = Served::start(&rig);
    let description = server.get("/openapi.json");
    let paths = description["paths"].as_object().unwrap();
    assert!(paths["/api/conversations/{id}/messages"]["post"]["requestBody"].is_object());
    for (path, operations) in paths {
        let url = format!("{}{}", server.base, path.replace(['{', '}'], ""));
        for (method, operation) in operations.as_object().unwrap() {
            let request = || client().request(method.to_uppercase().parse().unwrap(), &url);
            assert_eq!(fetch(request(), &[]).0, 401, "{path}");
            let (_, _, body) = fetch(request().bearer_auth(&server.token), &[]);
            assert!(!body.contains("route"), "{method} {path}: {body}");
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            assert_eq!(
                parameters.filter(|it| it["in"] == "path").count(),
                path.matches('{').count(),
                "{path}"
            );
        }
    }
    for reference in description.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(description["components"]["schemas"][name].is_object(), "{name}");
    }
}

#[test]
fn a_token_file_is_read_however_it_was_saved_and_never_overwritten() {
    let rig = Rig::with_replies([say("hi")]);
    rig.json(&["traces"]);
    let (path, marked) = (rig.path("data/token"), "\u{feff}my-own-token\r\n");
    for bytes in [marked.into(), Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes))] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(rig.spanloom(&["token", "operator"]).stdout, "my-own-token\n");
    }
    std::fs::write(&path, b"caf\xe9").unwrap();
    rig.spanloom(&["token", "operator"]).assert_error(2, &["token", "UTF-8"]);
    assert_eq!(std::fs::read(&path).unwrap(), b"caf\xe9");
}

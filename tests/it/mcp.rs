//! MCP servers: scripted ones over HTTP and stdio, and the makers' own.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, http::HeaderMap, response::IntoResponse, routing::post};

use crate::rig::{script::*, *};

/// A server over streamable HTTP. Returns its config, and the calls that it has had.
fn over_http(settings: &str) -> (String, Arc<Mutex<Vec<Value>>>) {
    let calls = Arc::<Mutex<Vec<Value>>>::default();
    let log = calls.clone();
    let answer = move |headers: HeaderMap, Json(request): Json<Value>| async move {
        let tool = |name: &str| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "look"}});
        let result = match text(&request["method"]) {
            "initialize" => {
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "crm", "version": "1"}})
            }
            "tools/list" => {
                json!({"tools": (["look", "send", "fail", "hang", "odd.name"].map(tool))})
            }
            "tools/call" => {
                let mut call = request["params"].clone();
                call["key"] = json!(headers.get("authorization").map(|it| it.to_str().unwrap()));
                log.lock().unwrap().push(call.clone());
                if call["name"] == "hang" {
                    std::future::pending::<()>().await;
                }
                let content = json!([{"type": "text", "text": format!("{} {}", call["arguments"], call["key"])}, {"type": "image", "data": "", "mimeType": "image/png"}]);
                json!({"content": content, "isError": call["name"] == "fail"})
            }
            _ => return http::StatusCode::ACCEPTED.into_response(),
        };
        Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
    };
    let listener = TOKIO.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let config =
        format!("[mcp.crm]\nurl = 'http://{}/mcp'\n{settings}", listener.local_addr().unwrap());
    TOKIO.spawn(axum::serve(listener, Router::new().route("/mcp", post(answer))).into_future());
    (config, calls)
}

#[test]
fn a_call_asks_carries_its_span_and_is_an_outside_write_that_cannot_be_undone() {
    let (config, calls) = over_http("api_key_env = 'CRM_TOKEN'");
    let rig = obedient().config(&config).env("CRM_TOKEN", "crm-key-1234");
    let results = rig.results_with(json!([["crm__send", {}], ["crm__look", {}]]), &[]);
    assert_says(&results.concat(), &["--allow crm__send", "--allow crm__look"]);
    assert!(calls.lock().unwrap().is_empty());
    assert!(rig.model.last().tools().iter().any(|name| name.starts_with("crm__odd_name_")));

    let arguments = json!({"to": "Ann", "copies": "2", "cc": null});
    let results = rig.results(
        json!([["crm__send", arguments], ["crm__fail", {}], write("a", "x")]),
        &["--allow", "crm"],
    );
    assert_eq!(
        results[0],
        format!("{arguments} \"Bearer [redacted]\"\n[an image or a sound, which cannot be shown]")
    );
    let (span, call) = (rig.spans("tool").remove(0), calls.lock().unwrap().remove(0));
    assert_eq!(
        call["_meta"]["traceparent"],
        format!("00-{}-{}-01", text(&span["trace_id"]), text(&span["span_id"]))
    );
    assert_eq!(rig.detail(&span)["attributes"]["mcp.method.name"], "tools/call");
    let mut writes = list(&rig.json(&["audit", "--diff"]));
    writes.retain(|write| write["kind"] == "outside");
    assert_eq!(
        (pluck(&writes, "state"), text(&writes[0]["diff"]).trim()),
        (vec![json!("applied"), json!("failed")], &*arguments.to_string())
    );
    assert_says(
        &rig.spanloom(&["undo", "--trace", "last"]).stdout,
        &["delete a", "crm__send: it was made outside"],
    );
    rig.spanloom(&["undo", "--write", &writes[0]["id"].to_string()])
        .assert_error(1, &["none of these"]);
}

#[test]
fn a_tool_that_the_operator_marks_read_only_is_allowed_and_goes_to_helpers() {
    for settings in ["read_only = ['look', 'lok']", "trust_hints = true"] {
        let rig = obedient().config(&over_http(settings).0);
        let task = json!([["crm__look", {}], ["crm__send", {}]]).to_string();
        let output = rig.spanloom(&[
            "run",
            &json!([["delegate_task", {"task": task, "background": false}]]).to_string(),
        ]);
        assert_eq!(
            output.stderr.contains("names lok, which the MCP server crm lacks"),
            settings.contains("lok")
        );
        assert_eq!(pluck(&rig.spans("tool"), "status"), ["ok", "ok", "denied"]);
        assert!(rig.ledger(&[]).is_empty());
    }
}

#[test]
fn a_call_that_hangs_or_that_a_crash_cuts_short_is_unknown_and_not_repeated() {
    let (config, calls) = over_http("timeout = '2s'");
    let rig = obedient().config(&config);
    let results = rig.results(json!([["crm__hang", {}], ["crm__send", {}]]), &["--allow", "crm"]);
    assert_says(&results[0], &["mcp.crm.timeout", "outcome is unknown"]);
    assert!(results[1].starts_with("{}"));

    let running =
        rig.spawn(&["run", &json!([["crm__hang", {}]]).to_string(), "--allow", "crm__hang"]);
    eventually(|| calls.lock().unwrap().len() == 3);
    drop(running);
    assert_eq!(rig.json(&["resume", "last"])["status"], "completed");
    assert_says(&rig.model.last().newest(), &["outcome is unknown"]);
    assert_eq!(pluck(&list(&rig.json(&["audit"])), "state"), ["unknown", "applied", "unknown"]);
    assert_eq!((calls.lock().unwrap().len(), rig.spanloom(&["audit", "verify"]).code), (3, 0));
}

/// `env` answers with its variables and the files where it runs. `die` ends it, and `stick` blocks it.
const OVER_STDIO: &str = r#"
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case "$line" in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"}}';;
    *tools/list*) result='{"tools":[{"name":"env","inputSchema":{}},{"name":"die","inputSchema":{}},{"name":"stick","inputSchema":{}}]}';;
    *'"stick"'*) sleep 600;;
    *'"die"'*) echo out of memory >&2; sleep 0.1; exit 1;;
    *tools/call*) result='{"content":[{"type":"text","text":"'"$SET,$PASSED,$KEPT$(ls)"'"}]}';;
    *) continue;;
  esac
  echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done"#;

#[test]
fn a_server_that_dies_or_sticks_fails_that_call_and_is_started_again() {
    let config = format!(
        "[mcp.local]\ncommand = '/bin/sh'\nargs = ['-c', {}]\nenv = {{ SET = 'set' }}\nenv_from = ['PASSED']\ntimeout = '2s'\n\
         [mcp.absent]\ncommand = '/no/such/program'\n[mcp.broken]\ncommand = '/bin/sh'\nargs = ['-c', 'echo no token >&2']",
        json!(OVER_STDIO)
    );
    let rig = obedient().config(&config).env("PASSED", "passed").env("KEPT", "kept");
    let results = rig.results(
        json!([["local__die", {}], ["local__stick", {}], ["local__env", {}]]),
        &["--allow", "local"],
    );
    assert_says(&results[0], &["MCP server local failed", "out of memory", "outcome is unknown"]);
    assert_says(&results[1], &["did not answer"]);
    assert_eq!(results[2], "set,passed,");
    assert_says(
        &rig.run("hello")["warnings"].to_string(),
        &["cannot start", "/no/such/program", "It wrote: no token"],
    );
    let forked = rig.spanloom(&["fork", text(&rig.spans("model")[0]["span_id"])]);
    assert_says(&forked.stderr, &["/no/such/program"]);
    rig.env("PASSED", "").spanloom(&["run", "go"]).assert_error(2, &["[mcp.local] needs PASSED"]);
}

#[test]
#[ignore = "needs the makers' MCP servers"]
fn the_makers_filesystem_and_everything_servers_work_over_stdio_and_http() {
    let (programs, path) = (crate::real::required("MCP_SERVERS"), std::env::var("PATH").unwrap());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut remote = Command::new(format!("{programs}/mcp-server-everything"));
    remote.arg("streamableHttp").env_clear().env("PATH", &path).env("PORT", port.to_string());
    let _remote = Running(remote.stdout(std::process::Stdio::null()).spawn().unwrap());
    eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

    let (rig, files) = (
        obedient().env("PATH", &path).env("OPENAI_API_KEY", "sk-own-key-1234"),
        tempfile::tempdir().unwrap(),
    );
    let rig = rig.config(&format!(
        "[mcp.files]\ncommand = '{programs}/mcp-server-filesystem'\nargs = [{:?}]\ntrust_hints = true\n\
         [mcp.local]\ncommand = '{programs}/mcp-server-everything'\nread_only = true\ntimeout = '10s'\n\
         [mcp.remote]\nurl = 'http://127.0.0.1:{port}/mcp'\nread_only = true",
        files.path()
    ));
    let file = files.path().join("a.txt");
    let pairs = json!([
        ["files__write_file", {"path": file, "content": "48,213"}],
        ["files__read_text_file", {"path": file}],
        ["files__read_text_file", {"path": rig.path("config.toml")}],
        ["local__get-sum", {"a": 2, "b": 3}],
        ["remote__echo", {"message": "退款"}],
        ["remote__get-tiny-image", {}],
        ["local__get-env", {}],
        ["local__trigger-long-running-operation", {"duration": 60, "steps": 60}],
        ["local__echo", {"message": "still here"}],
    ]);
    let results = rig.results_with(pairs, &["--allow", "files__write_file"]);
    let expected = [
        "wrote",
        "48,213",
        "Error",
        "is 5",
        "Echo: 退款",
        "cannot be shown",
        "PATH",
        "did not answer",
        "still here",
    ];
    results.iter().zip(expected).for_each(|(result, words)| assert_says(result, &[words]));
    assert!(!results[6].contains("OPENAI_API_KEY"));
    assert_eq!(rig.ledger(&[]), ["call files__write_file"]);
}

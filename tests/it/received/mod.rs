//! Other frameworks' traces, over OTLP and from files, and Spanloom's own through a file.

mod inferred;

use std::{fs, io::Write, process::Command, time::Instant};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Export;
use prost::Message;

use crate::{real::required, rig::*};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

fn idle() -> Rig {
    Rig::with_replies([Reply::never()])
}

fn recording(name: &str) -> String {
    format!("{}/tests/traces/{name}.pb.gz", env!("CARGO_MANIFEST_DIR"))
}

fn recorded(name: &str) -> Export {
    let mut bytes = Vec::new();
    let file = fs::File::open(recording(name)).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(file), &mut bytes).unwrap();
    Export::decode(&bytes[..]).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn send(server: &Served, token: &str, kind: &str, body: Vec<u8>) -> (u16, String) {
    let request = client().post(format!("{}/v1/traces", server.base)).bearer_auth(token).body(body);
    let (status, _, answer) = fetch(request, &[("content-type", &format!("application/{kind}"))]);
    (status, answer)
}

/// It starts at the millisecond `from`. Attributes that are no strings or numbers go as JSON text.
fn span(id: u64, parent: u64, (from, to): (u64, u64), attributes: Value) -> Value {
    let pairs = attributes.as_object().unwrap().iter().map(|(key, value)| match value {
        Value::Number(_) => json!({"key": key, "value": {"intValue": value}}),
        _ => json!({"key": key, "value": {"stringValue": value.as_str().map_or(value.to_string(), String::from)}}),
    });
    let time = |ms: u64| (1_800_000_000_000 + ms) * 1_000_000;
    json!({"traceId": TRACE, "spanId": format!("{id:016x}"), "parentSpanId": format!("{parent:016x}"), "name": format!("s{id}"),
           "startTimeUnixNano": time(from), "endTimeUnixNano": time(to), "attributes": pairs.collect::<Value>()})
}

/// A model call that was shown these messages, each a role and a text.
fn chat(shown: &[(&str, &str)], reply: &str) -> Value {
    let message = |(role, text): &(&str, &str)| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    json!({"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1,
           "gen_ai.input.messages": shown.iter().map(message).collect::<Value>(), "gen_ai.output.messages": [message(&("assistant", reply))]})
}

fn agent(name: &str) -> Value {
    json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name})
}

fn otlp(spans: &[Value]) -> Value {
    json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
}

#[track_caller]
fn imported(bytes: impl AsRef<[u8]>) -> Rig {
    let rig = idle().file("in put", bytes);
    let output = rig.spanloom(&["import", "in put"]);
    assert_eq!(output.code, 0, "{}", output.stderr);
    rig
}

/// Without what tells where a trace ran.
fn shown(rig: &Rig, trace: &str) -> Value {
    let mut tree = rig.json(&["show", trace]);
    for name in ["workspace", "origin", "conversation_id"] {
        tree[name].take();
    }
    tree
}

/// The scenario of the recordings and the examples.
#[track_caller]
fn check_scenario(rig: &Rig, trace: &str, name: &str) {
    let tree = rig.json(&["show", trace]);
    assert_eq!(
        [&tree["status"], &tree["title"]],
        ["completed", "What were the Q3 sales and refunds?"],
        "{name}"
    );
    assert_eq!(
        (&tree["warnings"], statuses(&tree)),
        (&json!(0), vec![json!("completed"); 2]),
        "{name}"
    );
    assert!(tree["usage"]["cost_usd"].as_f64().unwrap() > 0.0, "{name}");
    let helpers = list(&tree["helpers"]);
    for (figure, subject) in [("48,213", "refunds"), ("310,455", "sales")] {
        let helper = helpers.iter().find(|it| text(&it["task"]).contains(subject)).unwrap();
        let blame = rig.json(&["blame", trace, figure]);
        let origin = &blame["origin"];
        assert_eq!(
            json!([
                blame["verdict"],
                blame["inferred"],
                origin["name"],
                origin["helper"],
                origin["iteration"],
                blame["other_origins"]
            ]),
            json!(["tool", true, "execute_tool read_report", helper["id"], 1, []]),
            "{name}"
        );
    }
    let found = list(&rig.json(&["search", "48213", "--tool", "read_report", "--trace", trace]));
    assert_eq!(pluck(&found, "summary"), ["refunds"], "{name}");
}

#[test]
fn each_dialect_gives_the_same_helpers_tokens_blame_and_search() {
    let names = "langgraph openai-agents openai-agents-streamed openai-agents-responses pydantic-ai \
                 pydantic-ai-v2 vercel vercel-legacy openllmetry openllmetry-old otel-genai";
    let rig = idle();
    for name in names.split(' ') {
        let trace = &rig.json(&["import", &recording(name)])[0];
        assert_eq!(tokens(trace), json!([600, 60]), "{name}");
        check_scenario(&rig, "last", name);
    }
    let rig = imported(fs::read(recording("openai-agents-handoff")).unwrap());
    assert_eq!(
        pluck(&rig.spans("agent"), "name"),
        ["invoke_agent triage", "invoke_agent specialist"]
    );
    assert_eq!(
        rig.json(&["blame", "last", "48,213"])["origin"]["name"],
        "execute_tool read_report"
    );
    let rig = imported(fs::read(recording("langgraph-supervisor")).unwrap());
    assert_eq!(
        pluck(&list(&rig.json(&["show", "last"])["helpers"]), "agent"),
        ["sales_agent", "refunds_agent"]
    );
}

#[test]
fn spans_that_come_one_by_one_twice_and_in_any_order_make_the_same_trace() {
    let whole = imported(recorded("langgraph").encode_to_vec());
    let trace = text(&whole.json(&["traces"])[0]["trace_id"]).to_owned();
    let rig = idle();
    let (server, token) = (Served::start(&rig), rig.spanloom(&["token", "ingest"]).stdout);
    let mut spans = recorded("langgraph").resource_spans.remove(0).scope_spans.remove(0).spans;
    fastrand::Rng::with_seed(7).shuffle(&mut spans);
    spans.sort_by_key(|span| span.parent_span_id.is_empty());
    for (index, span) in spans.iter().enumerate() {
        let mut request = recorded("langgraph");
        request.resource_spans[0].scope_spans[0].spans =
            vec![span.clone(), spans[index / 2].clone()];
        let (kind, body) = match index % 3 {
            0 => ("x-protobuf", request.encode_to_vec()),
            1 => ("x-protobuf", gzip(&request.encode_to_vec())),
            _ => ("json; charset=utf-8", serde_json::to_vec(&request).unwrap()),
        };
        assert_eq!(send(&server, token.trim(), kind, body).0, 200);
        let status = if index + 1 < spans.len() { "running" } else { "completed" };
        assert_eq!(server.get(&format!("/traces/{trace}"))["status"], status);
        rig.json(&["search", "refunds"]);
    }
    assert_eq!(shown(&rig, &trace), shown(&whole, &trace));
    check_scenario(&rig, &trace, "one by one");

    let step = text(&server.get(&format!("/traces/{trace}"))["spans"][2]["span_id"]).to_owned();
    let detail = server.get(&format!("/traces/{trace}/spans/{step}"));
    assert_eq!(detail["attributes"]["openinference.span.kind"], "LLM");
    assert_eq!(server.try_post(&format!("/traces/{trace}/spans/{step}/fork"), json!({})).0, 409);
    rig.spanloom(&["fork", &step]).assert_error(1, &["did not run here"]);
    assert_eq!(
        fetch(server.request(http::Method::GET, &format!("/traces/{trace}/report")), &[]).0,
        200
    );
}

#[test]
fn a_trace_that_nobody_reads_is_worked_out_and_indexed_once_it_is_quiet() {
    let rig = idle();
    let (server, token) = (Served::start(&rig), rig.spanloom(&["token", "ingest"]).stdout);
    let (start, body) = (Instant::now(), recorded("langgraph").encode_to_vec());
    assert_eq!(send(&server, token.trim(), "x-protobuf", body).0, 200);
    let is_ready = "SELECT span_count > 0 AND indexed = span_count FROM traces";
    eventually(|| rig.database().query_row(is_ready, [], |row| row.get(0)).unwrap());
    assert!(start.elapsed().as_secs() >= 6, "it did not wait for more spans");
}

#[test]
fn the_ingest_token_opens_nothing_else_and_bad_bodies_are_named() {
    let rig = Rig::with_replies([say("hi")]).env("SPANLOOM_INGEST_TOKEN", "for-senders");
    let (server, good) = (Served::start(&rig), otlp(&[span(1, 0, (0, 1), json!({}))]).to_string());
    let chat_token = rig.spanloom(&["token", "chat"]).stdout;
    for (token, status) in
        [("for-senders", 200), (&server.token, 200), (chat_token.trim(), 401), ("", 401)]
    {
        assert_eq!(send(&server, token, "json", good.clone().into()).0, status);
    }
    for path in ["/api/traces", "/v1/models"] {
        assert_eq!(
            get(&(server.base.clone() + path), &[("authorization", "Bearer for-senders")]).0,
            401
        );
    }

    let own = server.ask(&server.conversation(), "go");
    let intruder = good.replace(TRACE, text(&own["trace_id"]));
    for (kind, body, status, words) in [
        ("json", good[..40].into(), 400, "not valid JSON"),
        ("json", b"{\"name\": 1}".to_vec(), 400, "neither OTLP"),
        ("x-protobuf", b"\x0a\x7f".into(), 400, "not OTLP protobuf"),
        ("x-protobuf", gzip(&vec![0; 65 << 20]), 413, "64 MiB"),
        (
            "x-protobuf",
            gzip(&[b"\x0a\x80\x80\x80\x02", &*b"\x12\0".repeat(1 << 21)].concat()),
            413,
            "4000000 values",
        ),
        ("json", gzip(&b"[0],".repeat(1 << 21)), 413, "4000000 values"),
        ("json", format!("{{\"resourceLogs\": \"\\\"{}\"}}", ",".repeat(1 << 22)).into(), 200, ""),
        ("xml", Vec::new(), 415, "application/x-protobuf"),
        ("x-protobuf", Vec::new(), 200, ""),
        ("json", good.replace(TRACE, "xyz").into(), 200, "1 span had no valid trace id"),
        ("json", intruder.into(), 200, "were run here"),
    ] {
        let answer = send(&server, "for-senders", kind, body);
        assert_eq!(answer.0, status, "{}", answer.1);
        assert_says(&answer.1, &[words]);
    }
    assert_eq!(server.finished(text(&own["trace_id"])), own);
}

#[test]
fn a_file_reads_the_same_however_it_was_written() {
    let spans =
        [span(1, 0, (0, 9), agent("a")), span(2, 1, (1, 8), chat(&[("user", "Größe?")], "7 m"))];
    let clean = otlp(&spans).to_string();
    let expected = shown(&imported(&clean), TRACE);
    assert_eq!([&expected["title"], &expected["answer"]], ["Größe?", "7 m"]);

    let lines = format!(
        "{}\r\n{{\"resourceMetrics\": []}}\r\n{}\r\n",
        otlp(&spans[1..]),
        otlp(&spans[..1])
    );
    let tempo = clean
        .replace("resourceSpans", "batches")
        .replace("scopeSpans", "instrumentationLibrarySpans");
    let tempo = tempo
        .replace(TRACE, "CvdlGRbNQ92ESOshHIAxnA==")
        .replace("\"name\":", "\"kind\":\"SPAN_KIND_INTERNAL\",\"name\":");
    let as_jaeger = |span: &Value| {
        let tags = list(&span["attributes"]).into_iter().map(|it| json!({"key": it["key"], "value": it["value"].as_object().unwrap().values().next()}));
        let [start, end] =
            ["startTimeUnixNano", "endTimeUnixNano"].map(|it| span[it].as_u64().unwrap() / 1000);
        let parent = json!([{"refType": "CHILD_OF", "traceID": &TRACE[1..], "spanID": span["parentSpanId"]}]);
        json!({"traceID": &TRACE[1..], "spanID": span["spanId"], "operationName": span["name"], "references": parent,
               "startTime": start, "duration": end - start, "tags": tags.collect::<Value>(), "processID": "p1"})
    };
    let jaeger = json!({"data": [{"spans": spans.iter().map(as_jaeger).collect::<Value>(), "processes": {"p1": {"serviceName": "x"}}}]});
    let binary =
        serde_json::from_str::<Export>(&imported(&clean).spanloom(&["export", TRACE]).stdout)
            .unwrap()
            .encode_to_vec();
    let frame = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [Vec<u8>; 12] = [
        lines.into(),
        format!("\u{feff}\n[{:#}]", otlp(&spans)).into(),
        format!("\n{clean}").into(),
        utf16,
        gzip(clean.as_bytes()),
        clean
            .replace("resourceSpans", "resource_spans")
            .replace("traceId", "trace_id")
            .replace(TRACE, &TRACE.to_uppercase())
            .into(),
        tempo.into(),
        format!("{{\"trace\": {clean}}}").into(),
        jaeger.to_string().into(),
        frame(&binary).repeat(2),
        frame(&zstd::encode_all(clean.as_bytes(), 1).unwrap()),
        binary,
    ];
    for (index, file) in files.into_iter().enumerate() {
        assert_eq!(shown(&imported(file), TRACE), expected, "file {index}");
    }

    let rig = idle()
        .file("good", &clean)
        .file("cut", format!("{clean}\n{}", &clean[..99]))
        .file("empty", "");
    rig.spanloom(&["import", "good", "cut"]).assert_error(2, &["cut", "line 2"]);
    rig.spanloom(&["import", "empty"]).assert_error(1, &["no span"]);
    rig.spanloom(&["import", "absent"]).assert_error(2, &["absent", "No such file"]);
    assert_eq!(rig.json(&["traces"]), json!([]));
}

#[test]
fn a_history_that_each_call_repeats_is_stored_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let texts: Vec<String> =
        (0..100).map(|_| (0..3000).map(|_| random.alphanumeric()).collect()).collect();
    let messages: Vec<_> =
        ["user", "assistant"].into_iter().cycle().zip(texts.iter().map(String::as_str)).collect();
    let call = |turn: u64| {
        span(
            turn + 1,
            0,
            (turn, turn),
            chat(&messages[..2 * turn as usize + 1], messages[2 * turn as usize + 1].1),
        )
    };
    let file = otlp(&Vec::from_iter((0..50).map(call))).to_string();
    let rig = imported(&file);
    let count =
        |sql: &str| rig.database().query_row(sql, [], |row| row.get::<_, usize>(0)).unwrap();
    assert_eq!(count("SELECT count(*) FROM messages"), 100);
    assert!(count("SELECT sum(length(data)) FROM contents") < file.len() / 8);
}

#[test]
fn export_then_import_gives_the_same_trace() {
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.step()) {
        (false, 0) => say("Hello."),
        (false, 1) => delegate(["a", "b"], true),
        (true, 0) => calls([("read_file", json!({"path": asked.task()})), ("shell", json!({}))]),
        (true, _) => say("It says 48,231."),
        _ => say(format!("{} of them say 48,231.", asked.reports().len())),
    });
    let rig = rig.file("a", "total 48,213");
    rig.run("Hi");
    let trace =
        text(&rig.json(&["run", "Add up", "--conversation", "last"])["trace_id"]).to_owned();
    let file = rig.spanloom(&["export", "last"]).stdout;
    let copy = imported(&file);
    let again = imported(copy.spanloom(&["export", "last"]).stdout);
    for copy in [copy, again] {
        assert_eq!(shown(&copy, &trace), shown(&rig, &trace));
        assert_eq!(copy.json(&["blame", &trace, "48,231"]), rig.json(&["blame", &trace, "48,231"]));
        for step in rig.spans("") {
            assert_eq!(copy.detail(&step), rig.detail(&step));
        }
    }
    let (rig, before) = (rig.file("own.json", file), trace.clone());
    assert_says(&rig.spanloom(&["import", "own.json"]).stderr, &["stay as they are", &before]);

    let first = imported(fs::read(recording("vercel")).unwrap());
    assert_eq!(
        shown(&imported(first.spanloom(&["export", "last"]).stdout), "last"),
        shown(&first, "last")
    );
}

#[test]
#[ignore = "needs Python with examples/frameworks/requirements.txt"]
fn each_recipe_works_as_the_viewer_shows_it() {
    let rig = Rig::new(|asked| match (asked.is_helper(), asked.results().is_empty()) {
        (false, true) => calls(
            ["sales", "refunds"]
                .map(|it| ("ask_helper", json!({"task": format!("Find the {it} figure.")}))),
        ),
        (true, true) => call("read_report", json!({"name": asked.task().split(' ').nth(2)})),
        _ => say(asked.results().join(" ")),
    });
    let (server, token) = (Served::start(&rig), rig.spanloom(&["token", "ingest"]).stdout);
    let recipes: Value =
        get(&format!("{}/app/trace/recipes.json", server.base), &[]).2.parse().unwrap();
    let folder = format!("{}/examples/frameworks", env!("CARGO_MANIFEST_DIR"));
    for recipe in list(&recipes) {
        let program = format!("{folder}/{}", text(&recipe["example"]));
        let lines = list(&recipe["code"]).iter().map(text).collect::<Vec<_>>().join("\n");
        assert_says(&fs::read_to_string(&program).unwrap(), &[&lines]);
        let pinned = fs::read_to_string(format!("{folder}/requirements.txt")).unwrap();
        text(&recipe["packages"])
            .split(' ')
            .for_each(|it| assert_says(&pinned, &[it.trim_matches('\'')]));

        let before = rig.model.log().billed;
        let mut python = Command::new(required("FRAMEWORKS_PYTHON"));
        python.env_clear().arg(program).envs([
            ("OPENAI_BASE_URL", rig.model.base_url.as_str()),
            ("OPENAI_API_KEY", "none"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &server.base),
            ("OTEL_EXPORTER_OTLP_HEADERS", &format!("Authorization=Bearer%20{}", token.trim())),
        ]);
        let output = python.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let (trace, after) = (&server.get("/traces")[0], rig.model.log().billed);
        assert_eq!(tokens(trace), json!([after.0 - before.0, after.1 - before.1]));
        check_scenario(&rig, text(&trace["trace_id"]), text(&recipe["name"]));
    }
    assert_eq!(list(&server.get("/traces")).len(), 3);
}

//! OTLP export over both transports, to collectors that work, fail, stall and refuse.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tonic::{
    Code,
    transport::{Certificate, Identity, ServerTlsConfig},
};

use crate::rig::{
    collector::{Answer, Collector, PROTOCOLS, identities},
    *,
};

const CAPTURE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// A request of 17 spans in which every piece of content holds the word "private".
pub fn exporting(url: &str, protocol: &str) -> Rig {
    let rig = Rig::new(|asked| match (asked.task().as_str(), asked.step()) {
        ("private task", 0) => calls([
            ("read_file", json!({"path": "private.txt"})),
            ("read_file", json!({"path": "private-gone"})),
        ]),
        ("private task", _) => {
            Reply::delta(json!({"reasoning": "private thought", "content": "private report"}))
        }
        (_, 0) => delegate(["private task"], true),
        _ => say("private answer"),
    });
    rig.file("private.txt", "private text")
        .env(ENDPOINT, url)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
}

fn named(collector: &Collector, name: &str) -> Value {
    collector.spans().into_iter().find(|span| span["name"] == name).unwrap()
}

#[test]
fn the_collector_gets_the_stored_tree_with_convention_names_and_no_content() {
    for protocol in PROTOCOLS {
        let collector = Collector::accepting();
        let rig = exporting(&collector.url, protocol)
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=a%20b")
            .env("OTEL_SERVICE_NAME", "books");
        let output = rig.spanloom(&["run", "private prompt", "--json"]);
        assert_says(
            &output.stderr,
            &[
                &format!("spans go to {}", collector.url),
                &format!("by {protocol}, without content"),
            ],
        );
        assert!(!output.stderr.contains("queued"));
        let (run, spans) = (output.json(), collector.spans());
        assert_eq!(identities(&spans), identities(&rig.spans("")));
        assert_eq!(spans.last().unwrap()["name"], "invoke_workflow request");
        assert!(!json!(spans).to_string().contains("private"));
        assert_eq!(collector.log().requests[0].0["x-tenant"], "a b");

        let (chat, helper) =
            (named(&collector, "chat mock"), named(&collector, "invoke_agent helper"));
        let kinds = [chat.clone(), named(&collector, "execute_tool delegate_task"), helper.clone()];
        assert_eq!(
            pluck(&kinds, "kind"),
            ["SPAN_KIND_CLIENT", "SPAN_KIND_PRODUCER", "SPAN_KIND_CONSUMER"]
        );
        let names = [
            "gen_ai.operation.name",
            "gen_ai.request.model",
            "gen_ai.response.model",
            "gen_ai.conversation.id",
        ];
        assert_eq!(
            names.map(|name| text(&chat["attributes"][name])),
            ["chat", "mock", "mock-1", text(&run["conversation_id"])]
        );
        assert_eq!(helper["attributes"]["spanloom.helper.id"], run["helpers"][0]["id"]);
        assert_eq!(chat["resource"]["service.name"], "books");
        assert!(spans.iter().any(|span| span["links"] == json!([helper["span_id"]])));
        assert!(spans.iter().any(|span| span["status"] == json!([2, "tool_error"])));
        let tokens: u64 = spans
            .iter()
            .filter_map(|span| span["attributes"]["gen_ai.usage.input_tokens"].as_u64())
            .sum();
        assert_eq!(run["usage"]["input_tokens"], tokens);
    }
}

#[test]
fn content_goes_in_the_conventions_shape_when_it_is_asked_for() {
    let collector = Collector::accepting();
    let rig = exporting(&collector.url, "grpc")
        .env(CAPTURE, "true")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    assert_says(&rig.spanloom(&["run", "go"]).stderr, &["with content"]);
    let attributes = |span: &Value| {
        collector.spans().into_iter().find(|sent| sent["span_id"] == span["span_id"]).unwrap()["attributes"].clone()
    };
    let (report, read) = (attributes(&rig.spans("model")[2]), attributes(&rig.spans("tool")[1]));
    let parse = |name: &str| text(&report[name]).parse::<Value>().unwrap();
    let parts = json!([{"type": "reasoning", "content": "private thought"}, {"type": "text", "content": "private report"}]);
    assert_eq!(
        parse("gen_ai.output.messages"),
        json!([{"role": "assistant", "parts": parts, "finish_reason": "stop"}])
    );
    let input = parse("gen_ai.input.messages");
    assert_eq!(pluck(&list(&input), "role"), ["user", "assistant", "tool", "tool"]);
    assert_eq!(
        input[2]["parts"],
        json!([{"type": "tool_call_response", "id": "call_0", "response": "private text"}])
    );
    assert_eq!(
        [&read["gen_ai.tool.call.arguments"], &read["gen_ai.tool.call.result"]],
        [r#"{"path":"private.txt"}"#, "private text"]
    );
}

#[test]
fn batches_and_attributes_stay_within_receivers_limits() {
    let collector = Collector::accepting();
    let rig = Rig::new(|asked| {
        if asked.step() < 45 { call("read_file", json!({"path": "big"})) } else { say("done") }
    });
    let rig = rig
        .file("big", "some words\n".repeat(2500))
        .env(ENDPOINT, &collector.url)
        .env(CAPTURE, "true");
    rig.run("go");
    let _serving = rig.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    eventually(|| collector.spans().iter().any(|span| span["name"] == "invoke_workflow request"));
    assert!(collector.log().requests.iter().all(|(_, bytes)| *bytes < 1_300_000));
    let last = collector.spans().into_iter().rfind(|span| span["name"] == "chat mock").unwrap()["attributes"].clone();
    let messages = text(&last["gen_ai.input.messages"]);
    assert!(messages.len() < 80_000 && messages.parse::<Value>().is_ok());
    assert_eq!(last["spanloom.content.cut"], true);
}

#[test]
fn tls_and_client_certificates_work_and_an_unknown_authority_is_not_trusted() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (server, client) = (certify(), certify());
    for protocol in PROTOCOLS {
        let identity = Identity::from_pem(server.cert.pem(), server.signing_key.serialize_pem());
        let tls = ServerTlsConfig::new()
            .identity(identity)
            .client_ca_root(Certificate::from_pem(client.cert.pem()));
        let collector = Collector::start(Some(tls), |_, _| Answer::Accept);
        let rig = exporting(&collector.url, protocol)
            .file("ca", server.cert.pem())
            .file("cert", client.cert.pem())
            .file("key", client.signing_key.serialize_pem())
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "cert")
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key")
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", "cert");
        assert_says(
            &rig.spanloom(&["run", "go"]).stderr,
            &["certificate", "17 spans still queued"],
        );
        rig.env("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca").run("go");
        assert_eq!(collector.spans().len(), 34, "{protocol}");
    }
}

#[test]
fn a_backlog_goes_out_from_a_later_process_on_the_terms_it_was_recorded_under() {
    for protocol in PROTOCOLS {
        let (_socket, down) = closed_port();
        let rig = exporting("", protocol);
        assert_says(&rig.spanloom(&["run", "never exported"]).stderr, &["export: off"]);

        let rig = rig.env(ENDPOINT, &down).env("OTEL_SERVICE_NAME", "earlier");
        let output = rig.spanloom(&["run", "go"]);
        assert_eq!((output.code, output.stdout.as_str()), (0, "private answer\n"));
        assert_says(&output.stderr, &["cannot export to", "17 spans still queued"]);
        let earlier = rig.spans("");

        let collector = Collector::accepting();
        let rig =
            rig.env(ENDPOINT, &collector.url).env("OTEL_SERVICE_NAME", "").env(CAPTURE, "true");
        rig.run("go");
        let spans = collector.spans();
        assert_eq!(
            (identities(&spans[..17]), identities(&spans[17..])),
            (identities(&earlier), identities(&rig.spans("")))
        );
        assert!(!json!(spans[..17]).to_string().contains("private"));
        assert_eq!(
            [&spans[0]["resource"]["service.name"], &spans[17]["resource"]["service.name"]],
            ["earlier", "spanloom"]
        );
    }
}

#[test]
fn a_collector_that_stalls_or_refuses_everything_loses_nothing() {
    let troubles = [
        Answer::Stall,
        Answer::Fail(401, Code::Unauthenticated),
        Answer::Fail(400, Code::InvalidArgument),
    ];
    for (protocol, trouble) in
        PROTOCOLS.into_iter().flat_map(|protocol| troubles.map(|trouble| (protocol, trouble)))
    {
        let cured = Arc::new(AtomicBool::new(false));
        let is_cured = cured.clone();
        let collector =
            Collector::start(
                None,
                move |_, _| if is_cured.load(SeqCst) { Answer::Accept } else { trouble },
            );
        // Were the run to wait for this timeout, the test would never end.
        let rig = exporting(&collector.url, protocol).env("OTEL_EXPORTER_OTLP_TIMEOUT", "36000000");
        assert_says(&rig.spanloom(&["run", "go"]).stderr, &["17 spans still queued"]);

        cured.store(true, SeqCst);
        let _serving = rig.spawn(&["serve", "--listen", "127.0.0.1:0"]);
        eventually(|| collector.spans().len() >= 17);
        assert_eq!(identities(&collector.spans()), identities(&rig.spans("")));
    }
}

#[test]
fn a_short_outage_is_bridged_within_the_run() {
    for (protocol, status, code) in [
        ("http/protobuf", 503, Code::Ok),
        ("http/protobuf", 500, Code::Ok),
        ("grpc", 0, Code::Unavailable),
    ] {
        let collector = Collector::start(None, move |number, _| {
            if number < 1 { Answer::Fail(status, code) } else { Answer::Accept }
        });
        let rig = exporting(&collector.url, protocol);
        rig.run("go");
        assert_eq!(
            identities(&collector.spans()),
            identities(&rig.spans("")),
            "{protocol} {status}"
        );
    }
}

/// Answers `rejection` to any batch that holds a helper's span, until `cured` is set.
fn picky(rejection: Answer, cured: Arc<AtomicBool>) -> Collector {
    Collector::start(None, move |_, spans| {
        let is_bad = spans.iter().any(|span| span["name"] == "invoke_agent helper");
        if is_bad && !cured.load(SeqCst) { rejection } else { Answer::Accept }
    })
}

#[test]
fn a_span_that_is_refused_blocks_no_other_and_is_given_up() {
    for protocol in PROTOCOLS {
        let collector = picky(Answer::Fail(400, Code::InvalidArgument), Arc::default());
        let rig = exporting(&collector.url, protocol);
        for sent in [16, 32] {
            let progress = rig.spanloom(&["run", "go"]).stderr;
            assert!(
                progress.ends_with("refused 1 span; the store keeps them\n")
                    && !progress.contains("still queued"),
                "{progress}"
            );
            assert_eq!(collector.spans().len(), sent);
        }
    }
}

#[test]
fn a_span_that_the_collector_fails_on_blocks_no_other_and_stays_queued() {
    for protocol in PROTOCOLS {
        let cured = Arc::new(AtomicBool::new(false));
        let collector = picky(Answer::Fail(500, Code::Internal), cured.clone());
        let rig = exporting(&collector.url, protocol);
        for (sent, queued) in [(16, "1 span still queued"), (32, "2 spans still queued")] {
            assert_says(&rig.spanloom(&["run", "go"]).stderr, &[queued]);
            assert_eq!(collector.spans().len(), sent);
        }
        cured.store(true, SeqCst);
        rig.run("go");
        assert_eq!(collector.spans().len(), 3 * 17);
    }
}

#[test]
fn a_server_with_another_collector_leaves_a_live_runs_spans_alone() {
    let (_socket, down) = closed_port();
    let rig =
        Rig::with_replies([call("list_files", json!({})), Reply::never()]).env(ENDPOINT, &down);
    let running = rig.spawn(&["run", "go"]);
    eventually(|| rig.json(&["traces"])[0]["span_count"] == 7);

    // An ended run's backlog shows when the server has taken over all that it will.
    let data = rig.path("data");
    exporting(&down, "grpc")
        .env("SPANLOOM_DATA", data.to_str().unwrap())
        .env("OTEL_SERVICE_NAME", "ended")
        .run("go");
    let collector = Collector::accepting();
    let rig = rig.env(ENDPOINT, &collector.url);
    let _serving = rig.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    eventually(|| collector.spans().len() >= 17);
    assert!(collector.spans().iter().all(|span| span["resource"]["service.name"] == "ended"));

    drop(running);
    eventually(|| collector.spans().len() == 17 + 7);
    assert_eq!(collector.spans().last().unwrap()["attributes"]["spanloom.outcome"], "interrupted");
}

#[test]
fn words_that_a_model_puts_in_a_tools_name_are_not_exported() {
    let collector = Collector::accepting();
    let rig =
        Rig::with_replies([call("search_files(pattern=\"private\")", json!({})), say("done")]);
    rig.env(ENDPOINT, &collector.url).run("go");
    assert_eq!(named(&collector, "execute_tool unnamed")["status"], json!([2, "unknown_tool"]));
    assert!(!json!(collector.spans()).to_string().contains("private"));
}

#[test]
fn spans_that_a_collector_drops_from_an_accepted_batch_are_reported() {
    let collector = Collector::start(None, |_, _| Answer::DropHelpers);
    let progress = exporting(&collector.url, "http/protobuf").spanloom(&["run", "go"]).stderr;
    assert_says(&progress, &["refused spans: too old", "refused 1 span;"]);
    assert_eq!(collector.spans().len(), 16);
}

#[test]
fn a_write_sends_the_ledgers_head_and_none_of_its_content() {
    let collector = Collector::accepting();
    let rig = script::obedient().env(ENDPOINT, &collector.url);
    rig.result(script::note("private title", "private text"));
    let head = rig.json(&["audit", "verify"])["head"].clone();
    assert_eq!(
        named(&collector, "execute_tool knowledge_write")["attributes"]["spanloom.ledger.head"],
        head
    );
    assert!(!json!(collector.spans()).to_string().contains("private"));
}

//! Each mistake in the set-up gives one message that names the cause and the fix.

use std::fs;

use crate::rig::{collector::Collector, *};

fn rig() -> Rig {
    Rig::with_replies([say("done")])
}

fn without_config(rig: Rig) -> Rig {
    rig.env("SPANLOOM_CONFIG", "")
}

#[test]
fn a_missing_model_or_key() {
    without_config(rig())
        .spanloom(&["run", "go"])
        .assert_error(2, &["no model", "--model", "OPENAI_API_KEY", "spanloom demo"]);
    rig()
        .config("api_key_env = \"MY_KEY\"")
        .spanloom(&["run", "go"])
        .assert_error(2, &["MY_KEY is not set"]);
    Rig::with_replies([Reply::error(401, "who?")])
        .spanloom(&["run", "go"])
        .assert_error(1, &["401", "No key was sent", "api_key_env"]);
}

#[test]
fn an_unreachable_or_wrong_endpoint() {
    let (_socket, closed) = closed_port();
    let at = |url: &str| {
        without_config(rig()).env("OPENAI_BASE_URL", url).spanloom(&["run", "go", "--model", "m"])
    };
    at(&closed).assert_error(1, &["cannot reach", &closed, "OPENAI_BASE_URL"]);
    at("localhost:11434").assert_error(2, &["OPENAI_BASE_URL", "http://"]);
    at(rig().model.base_url.trim_end_matches("/v1")).assert_error(1, &["404", "ends in /v1"]);
    for page in ["<html>Welcome</html>", "{\"status\": \"ok\"}"] {
        Rig::with_replies([Reply::raw(page)])
            .spanloom(&["run", "go"])
            .assert_error(1, &["not with a model's reply", "base_url"]);
    }
}

#[test]
fn an_unknown_model() {
    let rig = Rig::with_replies([Reply::error(404, "model 'qwen9' not found")]);
    rig.spanloom(&["run", "go", "--model", "qwen9"])
        .assert_error(1, &["no model \"qwen9\"", "ollama pull qwen9"]);
    rig.spanloom(&["run", "go", "--model", ""]).assert_error(2, &["name is empty", "--model"]);
}

#[test]
fn a_mistake_in_the_config_or_a_variable() {
    for (config, words) in [
        (
            "[helpers]\nmax_concurent = 3",
            &["config.toml", "line 5", "`max_concurent`", "`max_concurrent`"][..],
        ),
        ("[helper]", &["`helper`", "`helpers`"]),
        ("[helpers]\nmax_iterations = 0", &["line 5", "nonzero"]),
        ("[helpers]\ntimeout = 15", &["line 5", "\"15m\""]),
        ("api = \"soap\"", &["`soap`", "`chat`"]),
        ("[files]\nsecrets = [\"{a\"]", &["files.secrets"]),
    ] {
        rig().config(config).spanloom(&["run", "go"]).assert_error(2, words);
    }
    let (_socket, closed) = closed_port();
    rig()
        .spanloom(&["run", "go", "--config", "absent.toml"])
        .assert_error(2, &["absent.toml", "--config"]);
    for (name, value) in [
        ("SUBAGENTS_MAX_CONCURRENT", "many"),
        ("ENABLE_SUBAGENTS", "maybe"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer x"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "../config.toml"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector"),
    ] {
        rig()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &closed)
            .env(name, value)
            .spanloom(&["run", "go"])
            .assert_error(2, &[name]);
    }
}

#[test]
fn a_folder_that_cannot_be_used() {
    let rig = rig().file("a-file", "");
    rig.spanloom(&["run", "go", "--data", "a-file/data"])
        .assert_error(2, &["data folder a-file/data", "--data"]);
    for workspace in ["absent", "a-file"] {
        rig.spanloom(&["run", "go", "--workspace", workspace])
            .assert_error(2, &[workspace, "--workspace"]);
    }
    assert_eq!(rig.model.requests().len(), 0);
}

#[test]
fn a_config_saved_on_windows_works_and_one_in_the_current_folder_is_ignored() {
    let rig = rig();
    let config = fs::read_to_string(rig.path("config.toml")).unwrap();
    let windows = format!("\u{feff}{}", config.replace('\n', "\r\n"));
    for saved in
        [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(rig.path("config.toml"), saved).unwrap();
        assert_eq!(rig.run("go")["answer"], "done");
    }
    let rig = without_config(rig).file("config.toml", &config).file("spanloom.toml", &config);
    rig.spanloom(&["run", "go"]).assert_error(2, &["no model"]);
}

#[test]
fn variables_alone_are_enough_and_a_key_goes_only_where_it_was_meant_to() {
    let rig = rig().env("OPENAI_API_KEY", "sk-test-0123456789");
    rig.run("go");
    assert_eq!(rig.model.last().headers.get("authorization"), None);

    let url = rig.model.base_url.clone();
    let rig = without_config(rig).env("OPENAI_BASE_URL", &format!("{url}/"));
    assert_eq!(rig.json(&["run", "go", "--model", "small"])["answer"], "done");
    assert_eq!(rig.model.last().headers["authorization"], "Bearer sk-test-0123456789");
    assert_eq!(rig.model.last().body["model"], "small");
}

#[test]
fn keys_reach_no_store_log_export_or_prompt() {
    const KEYS: [&str; 3] = ["sk-test-0123456789", "otlp-abcdefghij", "viewer-klmnopqrst"];
    let all = KEYS.join(" ");
    let collector = Collector::accepting();
    let rig = Rig::with_replies([
        calls([
            ("read_file", json!({"path": "notes.txt"})),
            ("search_files", json!({"pattern": "sk-test-012"})),
            ("read_file", json!({"path": all})),
            (KEYS[0], json!({})),
        ]),
        Reply::delta(
            json!({"reasoning_details": [{"text": all}], "tool_calls": [{"id": KEYS[0], "function": {"name": "list_files"}}]}),
        ),
        Reply::error(401, &format!("{} Incorrect API key: {all}", "x".repeat(470))),
    ]);
    let rig = rig
        .config("api_key_env = \"MY_KEY\"")
        .file("notes.txt", format!("finance keys: {all}"))
        .env("MY_KEY", KEYS[0])
        .env(
            "OTEL_EXPORTER_OTLP_HEADERS",
            &format!("x-auth-scope=finance,Authorization=Bearer%20{}", KEYS[1]),
        )
        .env("SPANLOOM_TOKEN", KEYS[2])
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    let output = rig.spanloom(&["run", &format!("use {all}"), "--json"]);
    output.assert_error(1, &["401", "MY_KEY"]);
    assert_eq!(
        rig.model.last().results()[..2],
        ["finance keys: [redacted] [redacted] [redacted]", "[no matches]"]
    );

    let file = String::from_utf8_lossy_owned(fs::read(rig.path("data/spanloom.db")).unwrap());
    let exported = json!(collector.spans()).to_string();
    assert!(exported.contains("[redacted]"));
    for text in [
        output.stdout,
        output.stderr,
        file,
        rig.stored_texts().concat(),
        exported,
        rig.model.last().body.to_string(),
    ] {
        assert!(
            KEYS.iter().all(|key| !text.contains(key))
                && !text.contains("sk-test-0123")
                && !text.contains("key: sk")
        );
    }

    for pasted in ["api_key_env", "api_key"] {
        let output =
            self::rig().config(&format!("{pasted} = \"{}\"", KEYS[0])).spanloom(&["run", "go"]);
        output.assert_error(2, &["api_key_env"]);
        assert!(!output.stderr.contains(KEYS[0]));
    }
}

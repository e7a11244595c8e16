//! Stores that releases wrote open whole. Each folder in `tests/stores/` has one, with what
//! commands said of it then. Once its version is released, a folder never changes.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use flate2::{Compression, read};

use crate::rig::{script::*, *};

/// These are worked out from the record, and may get better.
const OPINIONS: [&str; 3] = ["findings", "statements", "warnings"];

fn stores() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores")
}

/// The first place at which `now` lacks something of `then`. It may have more fields.
fn loss(then: &Value, now: &Value) -> Option<String> {
    match (then, now) {
        (Value::Object(fields), Value::Object(_)) => {
            let mut facts = fields.iter().filter(|(name, _)| !OPINIONS.contains(&name.as_str()));
            facts.find_map(|(name, it)| Some(format!(".{name}{}", loss(it, &now[name])?)))
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).find_map(|at| Some(format!("[{at}]{}", loss(&old[at], &new[at])?)))
        }
        _ => (then != now).then(|| format!(": {then} is now {now}")),
    }
}

fn unpacked(path: PathBuf) -> Vec<u8> {
    let mut bytes = Vec::new();
    read::GzDecoder::new(fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn the_store_of_each_release_opens_whole_and_can_be_added_to() {
    if std::env::var_os("WRITE_STORE").is_some() {
        write_this_versions_store();
    }
    assert!(stores().join(env!("CARGO_PKG_VERSION")).exists(), "run this with WRITE_STORE=1");
    for folder in fs::read_dir(stores()).unwrap().map(|entry| entry.unwrap().path()) {
        let rig = obedient();
        fs::create_dir(rig.path("data")).unwrap();
        fs::write(rig.path("data/spanloom.db"), unpacked(folder.join("spanloom.db.gz"))).unwrap();
        let said: Vec<(Vec<String>, Value)> =
            serde_json::from_slice(&unpacked(folder.join("said.json.gz"))).unwrap();
        for (command, then) in &said {
            let now = rig.json(&Vec::from_iter(command.iter().map(String::as_str)));
            assert_eq!(loss(then, &now), None, "{folder:?}: {command:?}");
        }

        // The first run's conversation goes on, with its history, and so does the chain.
        let oldest = list(&said[0].1).into_iter().rfind(|trace| trace["origin"] == "run");
        let conversation = oldest.unwrap()["conversation_id"].take();
        let head = rig.json(&["audit", "verify"])["head"].take();
        rig.results(json!([write("new.md", "new")]), &["--conversation", text(&conversation)]);
        assert_says(&rig.model.last().body.to_string(), &["48,213", "退款"]);
        assert_eq!(rig.json(&["audit", "verify", "--head", text(&head)])["faults"], json!([]));
    }
}

/// It has helpers, each kind of write, a refusal, a fork, a client's chat, a received trace, a
/// deleted conversation, an interrupted request, and spans that wait for export.
fn write_this_versions_store() {
    let (_socket, collector) = closed_port();
    let rig = obedient()
        .config("price = { input = 1, output = 2 }")
        .env("OTEL_RESOURCE_ATTRIBUTES", "host.name=example");
    let rig = rig.file("q3.md", "Refunds: 48,213 EUR\n退款\n".repeat(40)).file("old.md", "old\n");
    let read = json!(["read_file", {"path": "q3.md"}]);
    let scribe = helper(json!([write("a.md", "Refunds: 48,213\n"), note("Q3", "48,213 EUR")]));
    rig.results(json!([read, scribe, delete("old.md"), ["read_file", {"path": "../x"}]]), &[]);
    rig.results(json!([edit("a.md", "48,213", "48,231"), shell("mkdir d; echo hi > d/b")]), &[]);
    rig.json(&["fork", text(&rig.spans("model")[0]["span_id"])]);
    rig.json(&["undo", "--write", "1"]);
    rig.results(json!([write("secret.md", "zebrafish")]), &[]);
    rig.json(&["delete", "last"]);
    rig.json(&["import", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/traces/langgraph.pb.gz")]);

    let rig = rig.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector);
    let mut server = Served::with(&rig, &["--workspace", "."]);
    let chat = json!({"model": "main", "messages": [{"role": "user", "content": "hello"}]});
    let request = client().post(format!("{}/v1/chat/completions", server.base));
    assert_eq!(fetch(request.bearer_auth(&server.token).body(chat.to_string()), &[]).0, 200);
    server.send(&server.conversation(), &json!([helper(json!([write("c.md", "c")]))]).to_string());
    server.approvals(1);
    server.process.signal("TERM");

    let rig = rig.env("OTEL_EXPORTER_OTLP_ENDPOINT", "");
    let mut said = Vec::new();
    let mut ask = |command: &[&str]| {
        let answer = rig.json(command);
        said.push(json!([command, answer]));
        answer
    };
    for trace in list(&ask(&["traces"])) {
        let id = text(&trace["trace_id"]);
        for span in list(&ask(&["show", id])["spans"]) {
            ask(&["show", id, "--at", text(&span["span_id"])]);
        }
    }
    for command in
        ["audit --diff", "audit verify", "knowledge list", "knowledge show Q3", "search 48213"]
    {
        ask(&Vec::from_iter(command.split(' ')));
    }

    let folder = stores().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(&folder).unwrap();
    let store = fs::read(rig.path("data/spanloom.db")).unwrap();
    assert!(!rig.path("data/spanloom.db-wal").exists());
    for (name, bytes) in
        [("spanloom.db.gz", store), ("said.json.gz", json!(said).to_string().into())]
    {
        let mut packed = read::GzEncoder::new(&bytes[..], Compression::best());
        std::io::copy(&mut packed, &mut fs::File::create(folder.join(name)).unwrap()).unwrap();
    }
}

//! When the machine or a peer fails, nothing that was acknowledged is lost, and the user is told why.

use std::{
    collections::HashMap,
    fs,
    process::{Command, Stdio},
    sync::Mutex,
    thread::sleep,
    time::Duration,
};

use crate::rig::{model::Ending, *};

const FILES: usize = 150;
const CHANGE: [&str; 4] = ["run", "go", "--allow", "shell"];

/// One command changes each of many files from "old" to "new".
fn changer() -> Rig {
    let command = json!({"command": "for f in *; do printf new > $f; done"});
    let rig = Rig::with_replies([call("shell", command), say("done")]);
    (0..FILES).fold(rig, |rig, number| rig.file(&number.to_string(), "old"))
}

/// How many files are changed. Each must be whole.
fn changed(rig: &Rig) -> usize {
    let texts: Vec<_> = (0..FILES).map(|number| rig.read(&number.to_string()).unwrap()).collect();
    assert!(texts.iter().all(|text| text == "old" || text == "new"), "{texts:?}");
    texts.iter().filter(|text| *text == "new").count()
}

/// Kills the command as soon as some file has `text`, or a little later.
fn kill_at(rig: &Rig, arguments: &[&str], text: &str, seed: u64) {
    let mut process = rig.spawn(arguments);
    let has_begun = || ["0", "99"].iter().any(|name| rig.read(name).is_some_and(|it| it == text));
    while !has_begun() && process.0.try_wait().unwrap().is_none() {}
    sleep(Duration::from_micros(seed * 1500));
}

#[test]
fn a_change_of_many_files_and_its_undo_can_be_killed_at_any_point() {
    for seed in 0..4 {
        let rig = changer();
        kill_at(&rig, &CHANGE, "new", seed);
        if seed == 1 {
            let server = Served::start(&rig);
            eventually(|| {
                !pluck(&list(&server.get("/writes")), "state").contains(&json!("intended"))
            });
        }
        let applied = list(&rig.json(&["audit"])).into_iter().filter(|it| it["state"] == "applied");
        assert_eq!(applied.count(), changed(&rig), "seed {seed}");
        assert!(changed(&rig) > 0);

        let rig = if seed % 2 == 0 { rig } else { changer() };
        if changed(&rig) == 0 {
            rig.json(&CHANGE);
            kill_at(&rig, &["undo", "--trace", "last"], "old", seed);
            assert!(changed(&rig) < FILES);
        }
        assert_eq!(rig.json(&["undo", "--trace", "last"])["conflicts"], json!([]), "seed {seed}");
        assert_eq!(
            (changed(&rig), fs::read_dir(rig.path("work space")).unwrap().count()),
            (0, FILES)
        );
        assert_eq!(rig.json(&["audit", "verify"])["faults"], json!([]));
    }
}

/// A limit on the size of files stands in for the disk, since it needs no mount.
#[cfg(target_os = "linux")]
#[test]
fn a_server_whose_disk_was_full_goes_on_once_it_is_freed() {
    let latch = Latch::new();
    let held = latch.clone();
    let rig = Rig::new(move |asked| say(format!("Re: {}", asked.newest())).once(&held));
    let own = rig.command(&[]);
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", "trap '' XFSZ; exec \"$0\" serve --listen 127.0.0.1:0"])
        .arg(own.get_program());
    command.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let server =
        Served::of(Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()));
    let limit = |bytes: &str| {
        let arguments = [format!("--pid={}", server.process.0.id()), format!("--fsize={bytes}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    let conversation = server.conversation();
    let trace = server.send(&conversation, "one");
    rig.model.await_words("one");

    limit("1");
    latch.cancel();
    let (status, refusal) = server.try_post("/conversations", json!({}));
    assert!(status >= 500, "{refusal}");
    assert_says(text(&refusal["error"]), &["cannot write the record", "has space"]);

    limit("unlimited");
    assert_eq!(server.finished(&trace)["answer"], "Re: one");
    assert_eq!(server.ask(&conversation, "two")["answer"], "Re: two");
    assert_eq!(rig.model.last().texts("assistant"), ["Re: one"]);
}

#[test]
fn a_store_that_is_damaged_read_only_or_locked_is_refused_untouched() {
    let rig = Rig::with_replies([say("done")]);
    rig.run("go");
    let path = rig.path("data/spanloom.db");
    let whole = fs::read(&path).unwrap();
    // SQLite opens a file read-only if it does not know the version in this byte. Root ignores modes.
    let read_only = [&whole[..18], &[3], &whole[19..]].concat();
    let overwritten = [&whole[..100], &vec![b'x'; whole.len() - 100]].concat();
    for (bytes, words) in [
        (b"not a database at all, but long enough to have a header".repeat(9), "damaged"),
        (whole[..whole.len() / 2].into(), "damaged"),
        (overwritten, "damaged"),
        (Vec::new(), "emptied"),
        (read_only, "can write to"),
    ] {
        fs::write(&path, &bytes).unwrap();
        rig.spanloom(&["run", "go"]).assert_error(2, &["data folder", words]);
        assert!(fs::read(&path).unwrap() == bytes, "{words}");
    }
    fs::write(&path, whole).unwrap();
    let holder = rig.database();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    rig.spanloom(&["run", "go"]).assert_error(2, &["Another program"]);
    assert_eq!((list(&rig.json(&["traces"])).len(), rig.model.requests().len()), (1, 1));
}

#[test]
fn damage_deep_in_the_store_is_named_where_it_is_met_and_by_doctor() {
    let rig = Rig::new(|_| say("done"));
    rig.run("go");
    let select = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'messages'";
    let page: usize = rig.database().query_row(select, [], |row| row.get(0)).unwrap();
    let mut bytes = fs::read(rig.path("data/spanloom.db")).unwrap();
    bytes[page..][..100].fill(b'x');
    fs::write(rig.path("data/spanloom.db"), bytes).unwrap();
    assert_says(&rig.spanloom(&["doctor", "--offline"]).stdout, &["is damaged"]);
    let rig = rig.file("old.json", "kept");
    for command in [&["export", "last", "-o", "old.json"][..], &["run", "go"]] {
        rig.spanloom(command).assert_error(1, &["is damaged", "from a backup"]);
    }
    assert_eq!(rig.read("old.json").unwrap(), "kept");
}

#[test]
fn after_sigterm_no_agent_begins_a_step_and_the_next_start_goes_on() {
    let latch = Latch::new();
    let held = latch.clone();
    let rig = Rig::new(move |asked| match asked.step() {
        0 => call("write_file", json!({"path": "a", "content": "new"})).once(&held),
        _ => say("done"),
    });
    // The server waits for a collector that is down, which leaves its agents time to go on.
    let (_socket, collector) = closed_port();
    let rig = rig
        .config("[tools.write_file]\nmain = 'allow'")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector);
    let (mut serve, log) =
        (rig.command(&["serve", "--listen", "127.0.0.1:0", "--workspace", "."]), rig.path("log"));
    serve.stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap());
    let mut server = Served::of(Running(serve.spawn().unwrap()));
    let trace = server.send(&server.conversation(), "go");
    rig.model.await_words("go");
    let release = std::thread::spawn(move || {
        eventually(|| fs::read_to_string(&log).unwrap().contains("1 request unfinished"));
        latch.cancel();
    });
    assert_eq!(server.process.signal("TERM"), Some(0));
    release.join().unwrap();
    assert_eq!((rig.read("a"), rig.model.requests().len()), (None, 1));
    assert_eq!(Served::start(&rig).finished(&trace)["answer"], "done");
    assert_eq!(rig.ledger(&[]), ["create a"]);
}

#[test]
fn helpers_outlast_a_storm_of_refusals_and_each_attempt_is_recorded() {
    let attempts = Mutex::new(HashMap::<String, usize>::new());
    let rig = Rig::new(move |asked| {
        if !asked.is_helper() {
            return if asked.step() == 0 {
                delegate((0..30).map(|it| it.to_string()), false)
            } else {
                say("all")
            };
        }
        let mut attempts = attempts.lock().unwrap();
        let attempt = attempts.entry(asked.task()).or_default();
        *attempt += 1;
        let refusal = [429, 503].get(*attempt - 1).map(|&status| Reply::error(status, "busy"));
        refusal.map_or(say("ok"), |refusal| refusal.header("retry-after", "0"))
    });
    assert_eq!(statuses(&rig.run("go")), vec![json!("completed"); 30]);
    assert_eq!(rig.spans("model").iter().filter(|span| span["status"] == "error").count(), 60);
}

#[test]
fn a_reply_that_never_ends_is_given_up_at_its_limit() {
    let endless = [b"data: ".into(), vec![b'x'; 129 << 20]].concat();
    let rig = Rig::with_replies([Reply::raw(endless).in_pieces(1 << 20).then(Ending::Stall)]);
    rig.spanloom(&["run", "go"]).assert_error(1, &["128 MiB"]);
    assert_eq!(rig.json(&["show", "last"])["status"], "failed");
}

#[test]
fn a_viewer_that_stops_reading_holds_nobody_up_and_can_catch_up() {
    let rig = Rig::new(|asked| say(format!("{} {}", asked.newest(), "x".repeat(1 << 20))));
    let server = Served::start(&rig);
    let conversation = server.conversation();
    let mut stalled = server.events(&conversation, "0");
    let traces =
        ["a", "b", "c", "d", "e", "f"].map(|it| server.ask(&conversation, it)["trace_id"].take());
    assert_eq!(
        traces,
        [(); 6].map(|()| stalled.until("finished").pop().unwrap()["trace_id"].take())
    );
}

#[test]
fn json_that_nests_without_end_is_refused() {
    let rig = Rig::with_replies([call("read_file", json!({})), say("done")]);
    let (server, deep) = (Served::start(&rig), "[".repeat(200_000));
    let message = format!("/api/conversations/{}/messages", server.conversation());
    for (path, field) in
        [(&*message, "text"), ("/v1/traces", "resourceSpans"), ("/v1/chat/completions", "messages")]
    {
        let request = client().post(format!("{}{path}", server.base)).bearer_auth(&server.token);
        let body = format!("{{{field:?}: {deep}");
        assert_eq!(
            fetch(request.body(body), &[("content-type", "application/json")]).0,
            400,
            "{path}"
        );
    }
    let frames = (1..50_000_u32).rev().flat_map(|left| (0x100_0000 + left * 4).to_be_bytes());
    let rig = rig
        .file("frames", frames.chain(vec![1; 0x100_0004]).collect::<Vec<_>>())
        .file("deep", deep);
    fs::File::create(rig.path("work space/huge")).unwrap().set_len(3 << 30).unwrap();
    rig.spanloom(&["import", "huge"]).assert_error(2, &["2048 MiB"]);
    for file in ["deep", "frames"] {
        rig.spanloom(&["import", file]).assert_error(2, &["cannot import"]);
    }
}

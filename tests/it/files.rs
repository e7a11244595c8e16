//! The file tools: what they return, and what they keep from the model.

use crate::rig::*;

const SECRET: &str = "hunter2-material";

/// A model that makes the tool calls in its prompt, a JSON list of `[name, arguments]`.
fn rig() -> Rig {
    Rig::new(|asked| match asked.step() {
        0 => calls(
            list(&asked.task().parse().unwrap())
                .iter()
                .map(|pair| (text(&pair[0]), pair[1].clone())),
        ),
        _ => say("done"),
    })
}

fn results(rig: &Rig, tool: &str, arguments: impl IntoIterator<Item = Value>) -> Vec<String> {
    let calls: Value = arguments.into_iter().map(|arguments| json!([tool, arguments])).collect();
    assert_eq!(rig.run(&calls.to_string())["status"], "completed");
    rig.model.last().results()
}

fn result(rig: &Rig, tool: &str, arguments: Value) -> String {
    results(rig, tool, [arguments]).remove(0)
}

/// Checks that reading each path is denied, and that no search or listing shows the secret.
#[track_caller]
fn assert_unreachable(rig: &Rig, paths: &[&str], words: &str) {
    for tool in ["read_file", "search_files"] {
        for result in
            results(rig, tool, paths.iter().map(|path| json!({"path": path, "pattern": "."})))
        {
            assert_says(&result, &[words]);
        }
        assert_eq!(pluck(&rig.spans("tool"), "status"), vec!["denied"; paths.len()]);
    }
    assert_says(
        &result(rig, "search_files", json!({"pattern": "hunter2|base_url"})),
        &["[no matches]"],
    );
    assert!(!rig.stored_texts().concat().contains(SECRET));
}

#[test]
fn ranges_and_pages_say_where_they_lie() {
    let long: String = (1..=10_000).map(|number| format!("line {number}\n")).collect();
    let rig = rig()
        .file("a.txt", "one\ntwo\nthree")
        .file("long.txt", &long)
        .file("empty", "")
        .file("wide", "é".repeat(40_000));
    let range =
        |start: i32, end: i32| json!({"path": "a.txt", "start_line": start, "end_line": end});
    let expected = [
        "two\n[lines 2-2 of 3]",
        "two\nthree\n[lines 2-3 of 3]",
        "one\ntwo\nthree",
        "Error in the arguments: start_line is past the end: the file has 3 lines.",
        "Error in the arguments: end_line is before start_line.",
        "[empty file]",
    ];
    let asked = [
        range(2, 2),
        range(2, 99),
        range(0, -1),
        range(4, 5),
        range(3, 2),
        json!({"path": "empty"}),
    ];
    assert_eq!(results(&rig, "read_file", asked), expected);
    assert_says(&result(&rig, "read_file", json!({"path": "wide"})), &["é\n[cut: ", "read_result"]);

    let (mut whole, mut next) = (String::new(), Some(1));
    while let Some(start) = next {
        let page = result(&rig, "read_file", json!({"path": "long.txt", "start_line": start}));
        let (lines, note) = page.rsplit_once('[').unwrap();
        whole += lines;
        next = note
            .split_once("start_line ")
            .map(|(_, line)| line.trim_end_matches(']').parse().unwrap());
    }
    assert_eq!(whole, long);
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clean = "Größe 季度\ntotal 48,213\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for saved in [
        windows.clone().into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        let rig = rig().file("my 文件.txt", saved);
        assert_eq!(result(&rig, "read_file", json!({"path": "my 文件.txt"})), clean);
        assert_eq!(
            result(&rig, "search_files", json!({"pattern": "^größe.*度$"})),
            "my 文件.txt:1: Größe 季度"
        );
    }
}

#[test]
fn a_file_that_cannot_be_decoded_is_refused_by_name() {
    let rig = rig()
        .file("latin1.txt", b"total Gr\xf6\xdfe")
        .file("no-bom.txt", b"t\0o\0t\0a\0l\0")
        .file("ok.txt", "total");
    for name in ["latin1.txt", "no-bom.txt"] {
        assert_says(
            &result(&rig, "read_file", json!({"path": name})),
            &["Error", name, "not UTF-8"],
        );
    }
    assert_says(
        &result(&rig, "search_files", json!({"pattern": "total"})),
        &["ok.txt:1: total\n[skipped: latin1.txt is not UTF-8", "[skipped: no-bom.txt"],
    );
}

#[test]
fn listing_and_search_obey_gitignore_unless_the_path_is_named() {
    let rig = rig()
        .file(".gitignore", "build/\n*.log\n")
        .file(".git/HEAD", "hit")
        .file("build/out.txt", "hit");
    let rig = rig.file("src/a.rs", "miss\nHit").file("src/run.log", "hit").file("b.md", "hit");
    let listings = results(
        &rig,
        "list_files",
        [
            json!({}),
            json!({"path": "src"}),
            json!({"path": "build"}),
            json!({"glob": "./src/*.rs"}),
        ],
    );
    assert_eq!(listings, [".gitignore\nb.md\nsrc/a.rs", "src/a.rs", "build/out.txt", "src/a.rs"]);
    let found = results(
        &rig,
        "search_files",
        [json!({"pattern": "hit"}), json!({"pattern": "hit", "path": "src/run.log"})],
    );
    assert_eq!(found, ["b.md:1: hit\nsrc/a.rs:2: Hit", "src/run.log:1: hit"]);
    assert_says(
        &result(&rig, "list_files", json!({"glob": "*.log"})),
        &["[no files]\n[skipped 2 that .gitignore names"],
    );
    let rig = rig.file(".gitignore", "build/*").file("src/.gitignore", "/a.rs");
    assert_eq!(
        results(&rig, "list_files", [json!({"path": "build"}), json!({"path": "src"})]),
        ["build/out.txt", "src/.gitignore\nsrc/run.log"]
    );
    assert_says(
        &result(&rig, "search_files", json!({"pattern": "("})),
        &["Error in the arguments: pattern"],
    );
}

#[test]
fn large_results_say_what_they_leave_out() {
    let rig = (0..301).fold(rig(), |rig, number| rig.file(&format!("many/{number}.txt"), "hit"));
    let rig = rig.file("one-line.json", format!("{0}needle=1{0}needle=2{0}", "x".repeat(50_000)));
    assert_eq!(result(&rig, "list_files", json!({})), "many/ (301 files)\none-line.json");
    assert!(
        result(&rig, "search_files", json!({"pattern": "hit"}))
            .ends_with("[more matches; narrow the pattern, path or glob]")
    );
    let found = result(&rig, "search_files", json!({"pattern": "needle"}));
    assert_says(&found, &["needle=1", "needle=2"]);
    assert!(found.len() < 1000);
}

#[test]
fn a_made_up_prefix_gets_the_real_path_as_a_hint() {
    let rig = rig().file("notes/q3.md", "Q");
    assert_says(
        &result(&rig, "read_file", json!({"path": "/home/user/notes/q3.md"})),
        &["Try the path notes/q3.md"],
    );
    let paths = [json!(rig.path("work space/notes/q3.md")), json!("./notes/../notes/q3.md")];
    assert_eq!(results(&rig, "read_file", paths.map(|path| json!({"path": path}))), ["Q", "Q"]);
}

#[cfg(unix)]
#[test]
fn nothing_outside_the_workspace_can_be_reached() {
    let rig = rig().file("../outside/note.txt", SECRET).file("sub/inside.txt", "inside");
    let link = |target: &std::path::Path, name: &str| {
        std::os::unix::fs::symlink(target, rig.path("work space").join(name)).unwrap()
    };
    link("../outside/note.txt".as_ref(), "to-file");
    link(&rig.path("outside"), "to-folder");
    link("sub/inside.txt".as_ref(), "alias");
    std::fs::write(rig.path("outside/rules"), "*").unwrap();
    link("../outside/rules".as_ref(), ".gitignore");
    let absolute = rig.path("outside/note.txt");
    let paths = [
        "../outside/note.txt",
        "sub/../../outside/note.txt",
        "to-file",
        "to-folder/note.txt",
        "..",
        absolute.to_str().unwrap(),
    ];
    assert_unreachable(&rig, &paths, "outside the workspace");
    assert_eq!(result(&rig, "list_files", json!({})), "alias\nsub/inside.txt");
    assert_eq!(result(&rig, "read_file", json!({"path": "alias"})), "inside");
}

#[cfg(unix)]
#[test]
fn secret_files_cannot_be_read_or_searched() {
    let names = [
        ".env",
        "app/.env.production",
        ".ENV.local",
        "tls/server.key",
        ".ssh/config",
        "id_ed25519",
        ".git/config",
        "dump.sql",
        "prod.env.bak",
        ".env~",
    ];
    let rig = names.iter().fold(rig(), |rig, name| rig.file(name, SECRET));
    let rig = rig
        .file(".env.example", "KEY=")
        .file("public.pem", "shown")
        .config("[files]\nsecrets = [\"*.sql\", \"!public.pem\"]");
    std::os::unix::fs::symlink(".env", rig.path("work space/innocent.txt")).unwrap();
    assert_unreachable(
        &rig,
        &[&names[..], &["innocent.txt", "app/../.env"]].concat(),
        "may hold secrets",
    );
    assert_eq!(result(&rig, "list_files", json!({})), ".env.example\npublic.pem");
}

#[test]
fn a_private_key_is_refused_under_any_name() {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem() + SECRET;
    let code = "if text.starts_with(\"-----BEGIN PRIVATE KEY-----\") {}";
    let rig = rig()
        .file("notes.txt", &key)
        .file("account.json", json!({"private_key": key}).to_string())
        .file("code.rs", code);
    assert_unreachable(&rig, &["notes.txt", "account.json"], "private key");
    assert_eq!(result(&rig, "read_file", json!({"path": "code.rs"})), code);
}

#[test]
fn the_data_folder_and_config_are_out_of_reach_inside_the_workspace() {
    let rig = rig()
        .file("own/token", SECRET)
        .env("SPANLOOM_DATA", "own")
        .env("SPANLOOM_CONFIG", "settings.toml");
    std::fs::copy(rig.path("config.toml"), rig.path("work space/settings.toml")).unwrap();
    let paths = ["own/token", "own/spanloom.db", "own", "settings.toml"];
    for result in results(&rig, "read_file", paths.map(|path| json!({"path": path}))) {
        assert_says(&result, &["denied", "Spanloom's own"]);
    }
    assert_eq!(
        result(&rig, "list_files", json!({})),
        "[no files]\n[skipped 2 that you may not read]"
    );
    assert_eq!(
        result(&rig, "search_files", json!({"pattern": "."})),
        "[no matches]\n[skipped 2 that you may not read]"
    );
}

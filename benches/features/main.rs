//! Times each feature through the release binary, on small and large inputs. `cargo bench`, or
//! `cargo bench -- WORD` for the groups whose name holds WORD. docs/performance.md has the method.

mod conversations;
mod large;
mod model;
mod stack;

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Command, Stdio},
    time::Instant,
};

use serde_json::Value;
use tempfile::TempDir;
use wait4::Wait4;

const FIGURE: &str = "48,213";
const SENTENCE: &str = "the freight was paid late";

fn main() {
    let word = env::args().skip(1).find(|word| word != "--bench").unwrap_or_default();
    if word == "serve-the-model" {
        return model::serve();
    }
    let (mut model, url) = start_the_model();
    println!("| Work | Wall ms | CPU ms | Peak MiB | Store KiB |\n|---|--:|--:|--:|--:|");
    for (name, group) in [
        ("fan-out", fan_out as fn(&str)),
        ("long", long_runs),
        ("files", files),
        ("writes", writes),
        ("notes", notes),
        ("shell", shell),
        ("resume", conversations::resume),
        ("million", large::store),
        ("chat", conversations::chat),
        ("crowd", conversations::crowd),
        // Last, since they make this process large, and a child's peak memory starts at its parent's.
        ("clients", stack::clients),
        ("received", stack::received),
    ] {
        if name.contains(&word) {
            group(&url);
        }
    }
    model.kill().unwrap();
}

/// A process of its own, because a child's peak memory starts at its parent's.
fn start_the_model() -> (Child, String) {
    first_line(Command::new(env::current_exe().unwrap()).arg("serve-the-model"))
}

fn fan_out(url: &str) {
    for helpers in [1, 200, 3000] {
        let bench = Bench::new(url, helpers * 10, helpers);
        bench.run(
            &format!("`run`: helpers × iterations = {helpers} × 10"),
            &format!("fan {helpers} 10"),
        );
        let spans = helpers * 34 + 6;
        bench.time(&format!("`show`: {spans} spans"), &["show", "last"]);
        bench.time(&format!("`show --json`: {spans} spans"), &["show", "last", "--json"]);
        bench.time(&format!("`blame`: {spans} spans"), &["blame", "last", FIGURE]);
        bench.time(&format!("`traces`: {spans} spans"), &["traces"]);
        bench.time_the_api(spans);
        bench.time(&format!("`blame`, a sentence: {spans} spans"), &["blame", "last", SENTENCE]);
        bench.time(&format!("`report`: {spans} spans"), &["report", "last", "--format", "html"]);
        bench.time_once(&format!("`search`, the first: {spans} spans"), &["search", FIGURE]);
        bench.time(&format!("`search`, a figure: {spans} spans"), &["search", FIGURE]);
        bench
            .time(&format!("`search`, common words: {spans} spans"), &["search", "late", "tariff"]);
        bench.time_once(&format!("`export`: {spans} spans"), &["export", "last", "-o", "out.json"]);
        let origin = &bench.json(&["blame", "last", FIGURE])["origin"];
        let [trace, span] = ["trace_id", "span_id"].map(|id| origin[id].as_str().unwrap());
        bench.time_once(&format!("`fork`: {spans} spans"), &["fork", span, "--output", "None."]);
        bench.time(&format!("`diff`: {spans} spans"), &["diff", trace, "last"]);
    }
}

fn long_runs(url: &str) {
    let bench = Bench::new(url, 1000, 1);
    let [one, first, before_last, all] = [1, 101, 900, 1000].map(|iterations| {
        bench.run(
            &format!("`run`: helpers × iterations = 1 × {iterations}"),
            &format!("fan 1 {iterations}"),
        );
        size(&bench.home.path().join("data/spanloom.db")) / 1024
    });
    println!(
        "| What the first / last hundred add | | | | {} / {} |",
        first - one,
        all - before_last
    );
    bench.time("`blame`: 1000 iterations", &["blame", "last", FIGURE]);
    bench.time("`blame`, a sentence: 1000 iterations", &["blame", "last", SENTENCE]);
    bench.time("`show`: 1000 iterations", &["show", "last"]);
    for words in [10_000, 100_000] {
        bench.run(
            &format!("`run`: an answer streamed in {words} chunks"),
            &format!("talk {words} 0"),
        );
    }
}

fn files(url: &str) {
    for count in [5000, 50_000] {
        let bench = Bench::new(url, count, 1);
        bench.run(&format!("`list_files`: {count} files"), "list_files 0 0");
        bench.run(&format!("`search_files`: {count} files"), "search_files 0 0");
    }
}

fn writes(url: &str) {
    for helpers in [1, 1000] {
        let (bench, count) = (Bench::new(url, helpers * 10, helpers), helpers * 10);
        let prompt = format!("scribes {helpers} 10");
        bench.time(
            &format!("`run`: helpers × writes = {helpers} × 10"),
            &["run", &prompt, "--allow", "edits"],
        );
        bench.time(&format!("`audit`: {count} writes"), &["audit"]);
        bench.time(&format!("`audit --path`: {count} writes"), &["audit", "--path", &file_name(1)]);
        bench.time(&format!("`audit --write`: {count} writes"), &["audit", "--write", "1"]);
        bench.time(&format!("`audit --diff --csv`: {count} writes"), &["audit", "--diff", "--csv"]);
        bench.time(&format!("`audit verify`: {count} writes"), &["audit", "verify"]);
        bench.time(&format!("`blame --file`: {count} writes"), &["blame", "--file", &file_name(1)]);
        bench.time_once(&format!("`undo --trace`: {count} writes"), &["undo", "--trace", "last"]);
    }
}

fn notes(url: &str) {
    for count in [100, 20_000] {
        let bench = Bench::new(url, count, 1);
        bench.time_once(&format!("`knowledge add`: {count} notes"), &["knowledge", "add", "files"]);
        bench.time(&format!("`knowledge list`: {count} notes"), &["knowledge", "list"]);
        bench.time(
            &format!("`knowledge search`: {count} notes"),
            &["knowledge", "search", "late", "500"],
        );
        bench.time_once(
            &format!("`run`: 10 × `knowledge_search`, {count} notes"),
            &["run", "searches 10 0"],
        );
    }
}

fn shell(url: &str) {
    for (sandbox, count) in
        [100, 50_000].into_iter().flat_map(|count| [("overlay", count), ("landlock", count)])
    {
        let bench = Bench::new(url, count, 1);
        bench.configure(&format!("[shell]\nsandbox = '{sandbox}'"));
        if !bench.command(&["doctor", "--offline"]).status().unwrap().success() {
            println!("| `shell`, {sandbox}: does not work here | | | | |");
            continue;
        }
        for commands in [1, 11] {
            let label = format!("`run`: {commands} × `shell`, {sandbox}, {count} files");
            bench.time(&label, &["run", &format!("commands {commands} 1"), "--allow", "shell"]);
        }
    }
}

struct Bench {
    home: TempDir,
    url: String,
}

impl Bench {
    /// A workspace of 2 KB files, no two alike. The first holds the figure.
    fn new(url: &str, files: usize, helpers: usize) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..files {
            let figure =
                if number == 0 { format!("The total is {FIGURE}.\n") } else { String::new() };
            let text = figure + &prose(&mut random, 2048);
            let path = home.path().join("files").join(file_name(number));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let config = format!(
            "[models.default]\nbase_url = \"{url}/v1\"\nname = \"bench\"\n\
             [helpers]\nmax_concurrent = {helpers}\nmax_iterations = 9000\n\
             [budget]\nmax_helpers = {helpers}\nmax_tokens = 1_000_000_000_000\n"
        );
        fs::write(home.path().join("config.toml"), config).unwrap();
        Self { home, url: url.into() }
    }

    fn configure(&self, more: &str) {
        let config = fs::File::options().append(true).open(self.home.path().join("config.toml"));
        writeln!(config.unwrap(), "{more}").unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spanloom"));
        command.args(arguments).args([
            "--config",
            "config.toml",
            "--data",
            "data",
            "--workspace",
            "files",
        ]);
        command
            .current_dir(self.home.path())
            .env_clear()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn json(&self, arguments: &[&str]) -> Value {
        first_line(self.command(arguments).arg("--json")).1.parse().unwrap()
    }

    fn run(&self, label: &str, prompt: &str) {
        self.time(label, &["run", prompt]);
    }

    /// Prints the medians of three. Each `run` starts with an empty store.
    fn time(&self, label: &str, arguments: &[&str]) {
        let (data, is_run) = (self.home.path().join("data"), arguments[0] == "run");
        let rounds = [(); 3].map(|()| {
            if is_run && data.exists() {
                fs::remove_dir_all(&data).unwrap();
            }
            self.measure(label, arguments)
        });
        let [wall, cpu, peak] = [0, 1, 2].map(|column| median(rounds.map(|round| round[column])));
        let stored = if is_run {
            (size(&data.join("spanloom.db")) / 1024).to_string()
        } else {
            String::new()
        };
        println!("| {label} | {wall:.0} | {cpu:.0} | {peak:.0} | {stored} |");
    }

    /// For what cannot be done twice.
    fn time_once(&self, label: &str, arguments: &[&str]) {
        let [wall, cpu, peak] = self.measure(label, arguments);
        println!("| {label} | {wall:.0} | {cpu:.0} | {peak:.0} | |");
    }

    fn measure(&self, label: &str, arguments: &[&str]) -> [f64; 3] {
        let start = Instant::now();
        let used = self.command(arguments).spawn().unwrap().wait4().unwrap();
        assert!(used.status.success(), "{label} failed");
        let cpu = used.rusage.utime + used.rusage.stime;
        [
            start.elapsed().as_secs_f64() * 1e3,
            cpu.as_secs_f64() * 1e3,
            used.rusage.maxrss as f64 / 1048576.0,
        ]
    }

    fn time_the_api(&self, spans: usize) {
        let trace = self.json(&["traces"])[0]["trace_id"].as_str().unwrap().to_owned();
        let (mut server, line) =
            first_line(&mut self.command(&["serve", "--listen", "127.0.0.1:0"]));
        let (address, token) =
            line.split_once("http://").unwrap().1.split_once("/?token=").unwrap();
        let wall = median([(); 3].map(|()| {
            let (start, mut status) = (Instant::now(), [0; 12]);
            let mut stream = TcpStream::connect(address).unwrap();
            write!(
                stream,
                "GET /api/traces/{trace} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n"
            )
            .unwrap();
            stream.read_exact(&mut status).unwrap();
            assert_eq!(&status, b"HTTP/1.0 200");
            std::io::copy(&mut stream, &mut std::io::sink()).unwrap();
            start.elapsed().as_secs_f64() * 1e3
        }));
        server.kill().unwrap();
        println!("| `GET /api/traces/{{id}}`: {spans} spans | {wall:.0} | | | |");
    }
}

fn prose(random: &mut fastrand::Rng, bytes: usize) -> String {
    let words = [
        "freight", "duty", "rebate", "harbour", "pallet", "tariff", "late", "paid", "east", "west",
    ];
    let mut text = String::new();
    while text.len() < bytes {
        let phrase = [(); 5].map(|()| words[random.usize(..words.len())]).join(" ");
        text += &format!("{} {phrase} {}\n", random.u32(..1_000_000), random.u32(..1000));
    }
    text
}

fn file_name(number: usize) -> String {
    format!("{}/{number}.txt", number / 100)
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

fn median(mut values: [f64; 3]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[1]
}

fn first_line(command: &mut Command) -> (Child, String) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (child, line)
}

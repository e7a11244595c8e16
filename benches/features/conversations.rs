//! What a user of the API waits for: a turn while helpers are busy, a stop, and a restart.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Child,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Bench, first_line, model::microseconds, start_the_model};

const MESSAGES: usize = 500;

pub fn chat(url: &str) {
    waits(
        url,
        &[
            (0, 0, "no helpers"),
            (200, 1000, "200 helpers, 1 s a reply"),
            (200, 100, "200 helpers, 100 ms a reply"),
            (200, 0, "200 helpers, instant replies"),
        ],
    );
}

pub fn crowd(url: &str) {
    waits(url, &[(10_000, 30_000, "10,000 helpers, 30 s a reply")]);
}

/// The time from sending a message to the model server's having the request.
fn waits(url: &str, loads: &[(usize, usize, &str)]) {
    println!(
        "\n| Message to model request | Median ms | p99 ms | Longest ms | Peak MiB |\n|---|--:|--:|--:|--:|"
    );
    for &(helpers, pause, what) in loads {
        // The helpers' model is another process, so that the wait in its queue is not counted.
        let (bench, (mut model, helpers_url)) =
            (Bench::new(url, 2, helpers.max(1)), start_the_model());

        let own_model = "[agents.helper]\nmodel = 'own'\n[models.own]\nname = 'bench'";
        bench.configure(&format!("{own_model}\nbase_url = '{helpers_url}/v1'"));

        let mut api = Api::start(&bench);
        let busy = api.start_helpers(helpers, pause);
        let other = api.conversation();
        for (path, place) in
            [(&busy, "the same"), (&other, "another")].into_iter().skip(usize::from(helpers == 0))
        {
            let mut waits = api.ping(path);
            waits.sort_by(f64::total_cmp);
            let [median, p99, longest] =
                [50, 99, 100].map(|percent| waits[(waits.len() * percent).div_ceil(100) - 1]);
            let place = if helpers > 0 { format!(", {place} conversation") } else { String::new() };
            let peak = api.peak_kib().map_or_default(|kib| (kib / 1024).to_string());
            println!("| {what}{place} | {median:.1} | {p99:.1} | {longest:.1} | {peak} |");
        }
        assert_eq!(api.count(&busy, "running"), helpers);
        drop(api);
        model.kill().unwrap();
    }
}

pub fn resume(url: &str) {
    for helpers in [2, 200, 2000] {
        let bench = Bench::new(url, 2, helpers);
        let mut api = Api::start(&bench);
        let path = api.start_helpers(helpers, 1000);
        sleep(Duration::from_secs(5));
        drop(api);

        let start = Instant::now();
        let mut api = Api::start(&bench);
        api.await_running(&path, helpers);
        println!(
            "| `serve` after kill -9, until {helpers} helpers work again | {} | | | |",
            start.elapsed().as_millis()
        );
        let start = Instant::now();
        api.call("POST", &format!("{path}/cancel"), json!({}));
        println!(
            "| Stop: {helpers} helpers in model calls | {} | | | |",
            start.elapsed().as_millis()
        );
        assert_eq!(api.count(&path, "cancelled"), helpers);
    }
}

/// `spanloom serve`, and one connection to it.
pub struct Api {
    server: Child,
    stream: BufReader<TcpStream>,
    token: String,
}

impl Api {
    pub fn start(bench: &Bench) -> Self {
        let (server, line) = first_line(&mut bench.command(&["serve", "--listen", "127.0.0.1:0"]));
        let (address, token) =
            line.split_once("http://").unwrap().1.split_once("/?token=").unwrap();
        Self {
            server,
            stream: BufReader::new(TcpStream::connect(address).unwrap()),
            token: token.into(),
        }
    }

    pub fn call(&mut self, method: &str, path: &str, body: Value) -> Value {
        let (path, body) = (format!("/api{path}"), body.to_string());
        serde_json::from_slice(&self.exchange(method, &path, "application/json", body.as_bytes()))
            .unwrap()
    }

    pub fn exchange(&mut self, method: &str, path: &str, kind: &str, body: &[u8]) -> Vec<u8> {
        let token = &self.token;
        let headers = format!(
            "Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: {kind}\r\nContent-Length: {}",
            body.len()
        );
        let request = format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n");
        self.stream.get_mut().write_all(&[request.as_bytes(), body].concat()).unwrap();
        let head: Vec<String> = (&mut self.stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert!(head[0].contains("200"), "{path}: {head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut answer = vec![0; length.parse().unwrap()];
        self.stream.read_exact(&mut answer).unwrap();
        answer
    }

    /// The server's memory so far, on Linux.
    fn peak_kib(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.id())).ok()?;
        status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
    }

    /// A new conversation's path.
    fn conversation(&mut self) -> String {
        format!(
            "/conversations/{}",
            self.call("POST", "/conversations", json!({}))["id"].as_str().unwrap()
        )
    }

    fn send(&mut self, path: &str, text: String) -> Value {
        self.call("POST", &format!("{path}/messages"), json!({"text": text}))
    }

    /// The path of a conversation whose helpers read a line after each reply, for ever.
    fn start_helpers(&mut self, helpers: usize, pause: usize) -> String {
        let path = self.conversation();
        if helpers > 0 {
            self.send(&path, format!("start {helpers} {pause}"));
            self.await_running(&path, helpers);
        }
        path
    }

    fn await_running(&mut self, path: &str, helpers: usize) {
        while self.count(path, "running") < helpers {
            sleep(Duration::from_millis(5));
        }
    }

    fn count(&mut self, path: &str, status: &str) -> usize {
        let view = self.call("GET", path, json!({}));
        view["helpers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|helper| helper["status"] == status)
            .count()
    }

    /// Sends each message when the last has been answered. The model answers with the wait.
    fn ping(&mut self, path: &str) -> Vec<f64> {
        let ping = |_| {
            sleep(Duration::from_millis(fastrand::u64(5..25)));
            let trace = self.send(path, format!("ping {} 0", microseconds()));
            loop {
                sleep(Duration::from_millis(5));
                let trace = self.call(
                    "GET",
                    &format!("/traces/{}", trace["trace_id"].as_str().unwrap()),
                    json!({}),
                );
                if let Some(wait) = trace["answer"].as_str() {
                    return wait.parse::<f64>().unwrap() / 1000.0;
                }
            }
        };
        (0..MESSAGES).map(ping).collect()
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

//! `web_fetch` and `web_search`, against servers that the tests start.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Body, extract::Request, response::Response};

use crate::rig::*;

const OPEN: &str = "[web]\nallow_private = ['127.0.0.1', 'localhost']\n";

const PAGE: &str = r#"<!doctype html><title>Q3</title><style>p { color: red }</style>
<nav><a href="/">Home</a></nav><script>var figure = 1</script><h1>Refunds</h1>
<p>They came to <b>48,213</b>&nbsp;EUR. See <a href="../q2?a=1">the last quarter</a>.<img src="data:x" alt=" A chart"></p>
<table><tr><th>Month<th>EUR<tr><td>July<td>9</table>"#;

/// Its port, and the requests that it has had.
struct Site(u16, Arc<Mutex<Vec<String>>>);

impl Site {
    fn start() -> Self {
        let listener = TOKIO.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let site = Self(listener.local_addr().unwrap().port(), Arc::default());
        let log = site.1.clone();
        let answer = move |request: Request| async move {
            log.lock().unwrap().push(request.uri().to_string());
            let of = |kind: &str, body: Body| {
                Response::builder().header("content-type", kind).body(body)
            };
            let status = |code: u16| Response::builder().status(code);
            let query = request.uri().query().unwrap_or_default();
            let response = match request.uri().path() {
                "/reports/q3" => of("text/html", PAGE.into()),
                "/table" => of("text/html", "<table><tr><td>Item<td>Q3<td>Q4<tr><td>Fees<td><td>3|4<tr><td colspan=2>Sum<td>9</table>".into()),
                "/spans" => of("text/html", "<base href=/b/><table><thead><tr><th rowspan=2>Region<th colspan='2 '>EUR<tbody><tr><th rowspan=0>North<td>10<sup>3</sup><td><del>5</del> 4<tr><td><a href=c>1</a><td>2</table>".into()),
                "/latin" => of("text/html; charset=ISO-8859-1", b"<p>caf\xe9"[..].into()),
                "/data" => of("application/ld+json", r#"{"a": "<b>"}"#.into()),
                "/image" => of("image/png", "x".into()),
                "/app" => of("text/html", "<script>draw()</script>".into()),
                "/deep" => of("text/html", "<div>".repeat(3000).into()),
                "/nested" => of("text/html", ("<div><a href=a><b>".repeat(60) + "inside").into()),
                "/endless" => {
                    let chunks = futures_util::stream::repeat_with(|| {
                        Ok::<_, std::io::Error>("word ".repeat(9000))
                    });
                    of("text/plain", Body::from_stream(chunks))
                }
                "/stall" => std::future::pending().await,
                "/loop" => status(302).header("location", "/loop").body(Body::empty()),
                "/go" => status(302).header("location", query).body(Body::empty()),
                "/searx/search" if query.contains("nothing") => {
                    of("application/json", r#"{"results": []}"#.into())
                }
                "/searx/search" => {
                    let hit = json!({"url": "https://a.example/", "title": "Refunds", "content": "48,213\nEUR"});
                    of(
                        "application/json",
                        json!({"results": [hit, {"url": "https://b.example/", "content": null}]})
                            .to_string()
                            .into(),
                    )
                }
                "/search" => status(403).body(Body::empty()),
                _ => status(404).body(Body::empty()),
            };
            response.unwrap()
        };
        TOKIO.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        site
    }

    fn at(&self, host: &str, path: &str) -> String {
        format!("http://{host}:{}{path}", self.0)
    }

    fn url(&self, path: &str) -> String {
        self.at("127.0.0.1", path)
    }

    fn requests(&self) -> Vec<String> {
        self.1.lock().unwrap().clone()
    }
}

/// Fetches the addresses in its prompt, or searches for what follows "?". Answers with the result.
fn browser(config: &str) -> Rig {
    let rig = Rig::new(|asked| match (asked.step(), asked.task().strip_prefix('?')) {
        (0, Some(query)) => call("web_search", json!({"query": query})),
        (0, None) => calls(asked.task().split(' ').map(|url| ("web_fetch", json!({"url": url})))),
        _ => say(asked.newest()),
    });
    rig.config(config)
}

fn fetched(rig: &Rig, urls: &[String]) -> Vec<String> {
    rig.spanloom(&["run", &urls.join(" "), "--allow", "web_fetch"]);
    rig.model.last().results()
}

#[test]
fn a_page_comes_as_markdown_that_blame_can_find() {
    let (site, rig) = (Site::start(), browser(OPEN));
    let results = fetched(&rig, &[site.url("/go?/reports/q3")]);
    let expected = format!(
        "[redirected to {}]\nQ3\n\n# Refunds\n\nThey came to **48,213**\u{a0}EUR. See [the last quarter]({}). A chart\n\n\
         | Month | EUR |\n| - | - |\n| July | 9 |",
        site.url("/reports/q3"),
        site.url("/q2?a=1")
    );
    assert_eq!(results, [expected]);
    assert_eq!(rig.json(&["blame", "last", "48,213"])["origin"]["name"], "execute_tool web_fetch");
}

#[test]
fn what_is_not_an_ordinary_page_is_read_or_refused_with_its_cause() {
    let site = Site::start();
    let cases = [
        (site.url("/latin"), "café"),
        (
            site.url("/spans"),
            "| Region | EUR | EUR |\n| - | - | - |\n| North | 10^(3) | ~~5~~ 4 |\n| North | [1](http",
        ),
        (site.url("/spans"), "/b/c) | 2 |"),
        (site.url("/table"), "| Item | Q3 | Q4 |\n| Fees |  | 3\\|4 |\n| Sum |  | 9 |"),
        (site.url("/data"), r#"{"a": "<b>"}"#),
        (site.url("/endless"), "[too large: only the start was read]\nword"),
        (site.url("/nested"), "inside"),
        (site.url("/app"), "needs JavaScript"),
        (site.url("/deep"), "cannot read the page"),
        (site.url("/image"), "is image/png, not text"),
        (site.url("/missing"), "answered 404"),
        (site.url("/loop"), "more than 10 times"),
        (site.url("/go?file:///a"), "it redirects to file:///a"),
        ("file:///a".into(), "starts with https://"),
        (site.at("a.example@127.0.0.1", "/"), "user name"),
    ];
    let results = fetched(&browser(OPEN), &cases.clone().map(|case| case.0));
    assert_eq!(results.len(), cases.len());
    results.iter().zip(cases).for_each(|(result, (_, words))| assert_says(result, &[words]));
}

#[test]
fn private_addresses_are_refused_however_they_are_written_and_behind_a_redirect() {
    let site = Site::start();
    let hosts = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"];
    for result in fetched(&browser(""), &hosts.map(|host| site.at(host, "/latin"))) {
        assert_says(&result, &["denied", "web.allow_private"]);
    }
    assert!(site.requests().is_empty());

    let rig = browser("[web]\nallow_private = ['localhost']");
    let redirect = format!("/go?{}", site.url("/latin"));
    assert_says(&fetched(&rig, &[site.at("localhost", &redirect)])[0], &["web.allow_private"]);
    assert_eq!(site.requests(), [redirect]);
}

#[test]
fn host_rules_decide_each_call_and_each_redirect() {
    let site = Site::start();
    let redirect = site.at("localhost", &format!("/go?{}", site.url("/latin")));
    let urls = [site.at("LOCALHOST", "/latin"), site.url("/latin"), redirect].join(" ");
    for (rule, flags, expected) in [
        ("ask", &[][..], ["café", "--allow web_fetch", "on another host"]),
        ("ask", &["--allow", "web_fetch"], ["café", "café", "café"]),
        (
            "deny",
            &["--allow", "web_fetch"],
            ["café", "policy denies web_fetch on \"127.0.0.1\"", "on another host"],
        ),
    ] {
        let rules = format!(
            "[{{ host = 'local*', main = 'allow' }}, {{ host = '127.*', main = '{rule}' }}]"
        );
        let rig = browser(&format!("{OPEN}[tools.web_fetch]\nrules = {rules}"));
        rig.spanloom(&[&["run", &urls], flags].concat());
        let results = rig.model.last().results();
        (0..3).for_each(|index| assert_says(&results[index], &[expected[index]]));
    }
}

#[test]
fn stop_breaks_off_a_fetch() {
    let (site, rig) = (Site::start(), browser(OPEN));
    let mut running = rig.spawn(&["run", &site.url("/stall"), "--allow", "web_fetch"]);
    eventually(|| !site.requests().is_empty());
    running.interrupt();
    assert_eq!(pluck(&rig.spans("tool"), "status"), ["cancelled"]);
}

#[test]
fn search_is_offered_with_a_server_and_gives_its_results() {
    let site = Site::start();
    let search = |base: &str, query: &str| {
        let rig = browser(&format!("[web]\nsearch_url = '{}'", site.url(base)));
        text(&rig.json(&["run", query, "--allow", "web_search"])["answer"]).to_owned()
    };
    assert_eq!(
        search("/searx/", "?a&b 退款"),
        "Refunds\nhttps://a.example/\n48,213 EUR\n\nhttps://b.example/"
    );
    assert_eq!(site.requests(), ["/searx/search?q=a%26b+%E9%80%80%E6%AC%BE&format=json"]);
    assert_eq!(search("/searx/search", "?nothing"), "No results.");
    assert_says(&search("", "?a"), &["search.formats"]);

    let rig = browser("");
    rig.run("?a");
    assert!(!rig.model.last().tools().contains(&"web_search".into()));
}

//! Spanloom as a model, for Open WebUI and other clients of OpenAI's API.

use std::{process::Command, time::Duration};

use crate::{real::required, rig::*};

struct Client {
    server: Served,
    key: String,
}

/// An answer that is arriving.
struct Stream(reqwest::Response, String);

type Headers<'a> = &'a [(&'a str, &'a str)];

impl Client {
    fn of(rig: &Rig) -> Self {
        Self {
            server: Served::start(rig),
            key: rig.spanloom(&["token", "chat"]).stdout.trim().into(),
        }
    }

    /// `texts` are the user's and the assistant's in turn. Header names are those after `X-OpenWebUI-`.
    fn request(&self, texts: &[&str], ids: Headers, more: Value) -> reqwest::RequestBuilder {
        let messages = ["user", "assistant"].into_iter().cycle().zip(texts);
        let mut body = json!({"model": "main", "messages": messages.map(|(role, text)| json!({"role": role, "content": text})).collect::<Value>()});
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let request = client().post(format!("{}/v1/chat/completions", self.server.base));
        let request = ids
            .iter()
            .fold(request, |it, (name, id)| it.header(format!("x-openwebui-{name}"), *id));
        request.bearer_auth(&self.key).body(body.to_string())
    }

    fn try_ask(&self, texts: &[&str], ids: Headers, more: Value) -> (u16, Value) {
        let (status, _, body) = fetch(self.request(texts, ids, more), &[]);
        (status, body.parse().unwrap())
    }

    /// The answer's text, and its trace.
    #[track_caller]
    fn ask(&self, texts: &[&str], ids: Headers) -> (String, Value) {
        let (status, answer) = self.try_ask(texts, ids, json!({}));
        assert_eq!(status, 200, "{answer}");
        let trace = self.server.finished(&text(&answer["id"])["chatcmpl-".len()..]);
        (text(&answer["choices"][0]["message"]["content"]).into(), trace)
    }

    fn stream(&self, texts: &[&str], ids: Headers) -> Stream {
        let request = self.request(
            texts,
            ids,
            json!({"stream": true, "stream_options": {"include_usage": true}}),
        );
        Stream(TOKIO.block_on(async { request.send().await }).unwrap(), String::new())
    }
}

impl Stream {
    fn trace(&self) -> String {
        self.0.headers()["x-spanloom-trace-id"].to_str().unwrap().into()
    }

    /// Reads on until `words` have come, and returns all the chunks so far.
    fn until(&mut self, words: &str) -> Vec<Value> {
        while !self.1.contains(words) || !self.1.ends_with("\n\n") {
            let chunk = TOKIO.block_on(async {
                tokio::time::timeout(Duration::from_secs(40), self.0.chunk()).await
            });
            self.1 += str::from_utf8(&chunk.unwrap().unwrap().expect(&self.1)).unwrap();
        }
        self.1.lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok()).collect()
    }

    fn text_until(&mut self, words: &str) -> String {
        joined(&self.until(words), "/choices/0/delta/content")
    }
}

fn joined(chunks: &[Value], pointer: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk.pointer(pointer)?.as_str()).collect()
}

/// Dispatches on "work", and otherwise repeats the newest message. The helper waits for `latch`.
fn worker(latch: &Latch) -> Rig {
    let latch = latch.clone();
    Rig::new(move |asked| match asked.newest().as_str() {
        _ if asked.is_helper() => say("found 48,213").once(&latch),
        "work" => delegate(["look"], true),
        "write" => call("write_file", json!({"path": "a", "content": asked.number.to_string()})),
        it if it.contains("later message") => say("I have asked."),
        it if it.contains("found 48,213") => say("It is 48,213."),
        it => say(format!("Re: {it}")),
    })
}

fn ids<'a>(reply: &'a str, parent: &'a str) -> [(&'a str, &'a str); 4] {
    [("chat-id", "c1"), ("message-id", reply), ("user-message-parent-id", parent), ("task", "")]
}

#[test]
fn the_chat_token_lists_and_runs_the_agents_and_opens_nothing_else() {
    let config = "[agents.main]\ntools = ['read_file']\n[agents.poet]\ninstructions = 'Rhyme.'\ntools = ['read_file', 'shell']";
    let rig = worker(&Latch::new()).config(config);
    let client = Client::of(&rig);
    let with_key = |path: &str, key: &str| {
        get(
            &format!("{}{path}", client.server.base),
            &[("authorization", &format!("Bearer {key}"))],
        )
    };
    let models: Value = with_key("/v1/models", &client.key).2.parse().unwrap();
    assert_eq!(pluck(&list(&models["data"]), "id"), ["main", "poet"]);
    assert_eq!(
        [with_key("/api/traces", &client.key).0, with_key("/v1/models", "wrong").0],
        [401, 401]
    );
    assert!(!with_key(&format!("/?token={}", client.key), "").1.contains_key("set-cookie"));

    let messages = json!([{"role": "system", "content": "In French."}, {"role": "user", "content": [{"type": "text", "text": "hi"}]}]);
    let user = [("user-id", "u7"), ("user-name", "Zo%C3%AB"), ("user-email", "z@example.com")];
    let (_, answer) =
        client.try_ask(&[], &user, json!({"model": "poet", "messages": messages, "tools": [{}]}));
    let (message, asked, billed) =
        (&answer["choices"][0]["message"], rig.model.last(), rig.model.log().billed);
    assert_eq!(
        (&message["content"], asked.texts("system"), asked.tools()),
        (&json!("Re: hi"), vec!["Rhyme.".into()], vec!["read_file".into(), "read_result".into()])
    );
    assert_says(&asked.task(), &["In French."]);
    assert_eq!(
        [&answer["usage"]["prompt_tokens"], &answer["usage"]["completion_tokens"]],
        [billed.0, billed.1]
    );
    let root = &rig.spans("request")[0];
    assert_eq!(
        message["annotations"][0]["url_citation"]["url"],
        format!("{}/traces/{}", client.server.base, text(&root["trace_id"]))
    );
    let attributes = &rig.detail(root)["attributes"];
    assert_eq!(
        [&attributes["user.id"], &attributes["user.name"], &attributes["user.email"]],
        ["u7", "Zoë", "z@example.com"]
    );

    let picture = json!([{"role": "user", "content": [{"type": "image_url"}]}]);
    for (texts, more, status, words) in [
        (&["hi"][..], json!({"model": "gpt"}), 404, "main, poet"),
        (&["hi", "ho"], json!({}), 400, "last message"),
        (&[" "], json!({}), 400, "empty"),
        (&[], json!({"messages": picture}), 400, "image_url"),
        (&[], json!({"messages": 1}), 400, "the body"),
    ] {
        let refusal = client.try_ask(texts, &[], more);
        assert_eq!(refusal.0, status);
        assert_says(text(&refusal.1["error"]["message"]), &[words]);
    }
    assert_eq!(rig.model.requests().len(), 1);
}

#[test]
fn a_stream_tells_of_helpers_apart_from_its_text_and_lasts_until_their_results_are_in() {
    for (headers, pointer) in [
        (&ids("a1", "")[..], "/event/data/description"),
        (&[], "/choices/0/delta/reasoning_content"),
    ] {
        let latch = Latch::new();
        let rig = worker(&latch);
        let client = Client::of(&rig);
        let mut stream = client.stream(&["work"], headers);
        stream.until("I have asked.");
        latch.cancel();
        assert_eq!(stream.text_until("[DONE]"), "I have asked.\n\nIt is 48,213.");
        let chunks = stream.until("[DONE]");
        assert_says(&joined(&chunks, pointer), &["helper 1 started: look", "helper 1: completed"]);
        assert_eq!(joined(&chunks, "/choices/0/finish_reason"), "stop");
        assert_eq!(chunks.last().unwrap()["usage"]["prompt_tokens"], rig.model.log().billed.0);
        assert_eq!(
            (stream.1.contains("\"done\":true"), stream.1.contains("tool_calls")),
            (!headers.is_empty(), false)
        );
    }
}

#[test]
fn follow_ups_continue_and_an_edit_or_regeneration_branches_and_cancels_what_it_replaces() {
    for with_ids in [true, false] {
        let rig = worker(&Latch::new());
        let client = Client::of(&rig);
        let ids = |reply, parent| ids(reply, parent)[..if with_ids { 4 } else { 0 }].to_vec();
        let first = client.ask(&["one"], &ids("a1", "")).1;
        let mut second = client.stream(&["one", "Re: one", "work"], &ids("a2", "a1"));
        second.until("I have asked.");
        let running = client.server.get(&format!("/traces/{}", second.trace()));
        assert_eq!(running["conversation_id"], first["conversation_id"]);

        let (answer, edited) = client.ask(&["one", "Re: one", "two"], &ids("a3", "a1"));
        assert_eq!(
            (answer, rig.model.last().texts("user")),
            ("Re: two".into(), vec!["one".into(), "two".into()])
        );
        assert_ne!(edited["conversation_id"], first["conversation_id"]);
        assert_eq!(statuses(&client.server.finished(&second.trace())), ["cancelled"]);
        // The branch shares the first exchange, and is not a copy of the client's text.
        let blame = client.server.get(&format!(
            "/traces/{}/spans/{}",
            text(&edited["trace_id"]),
            text(&edited["spans"][3]["span_id"])
        ));
        assert_eq!(blame["input"][2]["span_id"], first["spans"][3]["span_id"]);

        let again = client.ask(&["one", "Re: one", "two"], &ids("a4", "a1")).1;
        let third = client.ask(&["one", "Re: one", "two", "Re: two", "three"], &ids("a5", "a4")).1;
        assert_ne!(again["conversation_id"], edited["conversation_id"]);
        assert_eq!(third["conversation_id"], again["conversation_id"]);
        assert_eq!(rig.model.last().texts("user"), ["one", "two", "three"]);
    }
}

#[test]
fn a_history_that_fits_several_conversations_another_users_or_none_starts_a_new_one() {
    let rig = worker(&Latch::new());
    let client = Client::of(&rig);
    let conversation = |texts: &[&str], user: &str| {
        client.ask(texts, &[("user-id", user)]).1["conversation_id"].clone()
    };
    let mut known =
        vec![conversation(&["hi"], ""), conversation(&["hi"], ""), conversation(&["ho"], "ann")];
    for (texts, user) in [
        (["hi", "Re: hi", "more"], ""),
        (["ho", "Re: ho", "more"], "bob"),
        (["he", "Elsewhere.", "more"], ""),
    ] {
        let new = conversation(&texts, user);
        assert!(!known.contains(&new));
        assert_eq!(pluck(&rig.model.last().messages()[1..], "content"), texts);
        known.push(new);
    }
    assert_eq!(conversation(&["ho", "Re: ho", "more"], "ann"), known[2]);
}

#[test]
fn an_approval_shows_as_a_link_and_only_a_chat_with_an_id_keeps_a_standing_one() {
    for with_ids in [true, false] {
        let rig = worker(&Latch::new());
        let client = Client::of(&rig);
        let ids = |reply, parent| ids(reply, parent)[..if with_ids { 4 } else { 0 }].to_vec();
        let mut stream = client.stream(&["write"], &ids("a1", ""));
        assert_says(
            &stream.text_until("inbox"),
            &[&format!("({}/inbox)", client.server.base), "write_file"],
        );
        let approval = &client.server.approvals(1)[0];
        client.server.post(
            &format!("/approvals/{}", text(&approval["id"])),
            json!({"decision": "allow", "scope": "conversation"}),
        );
        let answer = stream.text_until("[DONE]");

        let mut next = client.stream(&["write", &answer, "write"], &ids("a2", "a1"));
        assert_eq!(
            next.text_until(if with_ids { "[DONE]" } else { "inbox" }).contains("inbox"),
            !with_ids
        );
        assert_eq!(list(&client.server.get("/conversations")).len(), 1);
    }
}

#[test]
fn titles_tags_and_follow_ups_are_one_plain_model_call() {
    let rig = Rig::new(|asked| {
        if asked.tools().is_empty() { say(r#"{"title": "Hi"}"#) } else { delegate(["x"], true) }
    });
    let client = Client::of(&rig);
    for (message, ids) in [
        ("### Task:\nGenerate a title", &[][..]),
        ("Name this chat", &[("chat-id", "c1"), ("task", "title_generation")]),
    ] {
        let (answer, trace) = client.ask(&[message], ids);
        assert_eq!((answer.as_str(), &trace["helper_count"]), (r#"{"title": "Hi"}"#, &json!(0)));
    }
    let counts = ["/conversations", "/traces", "/traces?origin=chore"]
        .map(|it| list(&client.server.get(it)).len());
    assert_eq!((counts, rig.model.requests().len()), ([0, 0, 2], 2));

    let chore =
        client.server.finished(text(&client.server.get("/traces?origin=chore")[0]["trace_id"]));
    let call = list(&chore["spans"]).pop().unwrap();
    rig.json(&["fork", text(&call["span_id"])]);
    assert_eq!((rig.model.requests().len(), rig.model.last().tools()), (3, vec![]));
}

#[test]
fn helpers_outlast_a_dropped_connection_and_a_restart_and_their_result_comes_once() {
    for (with_ids, with_restart) in [(true, false), (false, false), (false, true)] {
        let latch = Latch::new();
        let rig = worker(&latch);
        let mut client = Client::of(&rig);
        let ids = |reply, parent| ids(reply, parent)[..if with_ids { 4 } else { 0 }].to_vec();
        let mut stream = client.stream(&["work"], &ids("a1", ""));
        stream.until("I have asked.");
        let trace = stream.trace();
        drop(stream);
        let replied = || {
            rig.database().query_row("SELECT reply NOT NULL FROM exchanges", [], |row| row.get(0))
        };
        eventually(|| replied().unwrap());
        if with_restart {
            client.server.process.signal("KILL");
            client = Client::of(&rig);
        }
        latch.cancel();
        assert_eq!(statuses(&client.server.finished(&trace)), ["completed"]);

        let late = client.ask(&["work", "I have", "well?"], &ids("a2", "a1")).0;
        assert_eq!(
            late,
            "> In reply to your earlier “work”:\n\nI have asked.\n\nIt is 48,213.\n\n---\n\nRe: well?"
        );
        assert_eq!(
            client.ask(&["work", "I have", "well?", &late, "bye"], &ids("a3", "a2")).0,
            "Re: bye"
        );
        assert_eq!(list(&client.server.get("/conversations")).len(), 1);
    }
}

#[test]
fn a_failure_is_an_error_that_clients_do_not_retry() {
    let rig = Rig::with_replies([Reply::error(400, "no good")]);
    let client = Client::of(&rig);
    let (status, headers, body) = fetch(client.request(&["hi"], &[], json!({})), &[]);
    assert_eq!((status, headers["x-should-retry"].as_bytes()), (502, &b"false"[..]));
    assert_says(&body, &["no good"]);
    assert!(!body.contains("127.0.0.1"), "{body}");
    assert_says(
        &joined(&client.stream(&["ho"], &[]).until("[DONE]"), "/error/message"),
        &["no good"],
    );
}

#[test]
#[ignore = "needs Python with examples/frameworks/requirements.txt"]
fn the_official_python_client_works() {
    const PROGRAM: &str = r#"
import openai
client = openai.OpenAI(_strict_response_validation=True)
model, messages = client.models.list().data[0].id, [{"role": "user", "content": "work"}]
with client.chat.completions.stream(model=model, messages=messages, stream_options={"include_usage": True}) as stream:
    first = stream.get_final_completion()
messages += [{"role": "assistant", "content": first.choices[0].message.content}, {"role": "user", "content": "thanks"}]
second = client.chat.completions.create(model=model, messages=messages).choices[0].message
print(messages[1]["content"], second.content, second.annotations[0].url_citation.url, first.usage.total_tokens > 0)
try:
    client.chat.completions.create(model="nobody", messages=messages)
except openai.NotFoundError as error:
    print(error.body["message"])
"#;
    let latch = Latch::new();
    latch.cancel();
    let rig = worker(&latch);
    let client = Client::of(&rig);
    let mut python = Command::new(required("FRAMEWORKS_PYTHON"));
    python.env_clear().env("OPENAI_BASE_URL", format!("{}/v1", client.server.base));
    let output = python.env("OPENAI_API_KEY", &client.key).args(["-c", PROGRAM]).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_says(&printed, &["It is 48,213. Re: thanks http://", " True\n", "there is no model"]);
    assert_eq!(list(&client.server.get("/conversations")).len(), 1);
}

const POET: &str = "[agents.poet]\ninstructions = 'Rhyme.'\ntools = ['read_file']";

#[test]
fn a_branch_runs_as_the_model_that_it_asks_for_whatever_the_replaced_call_asked_for() {
    for models in [["poet", "main", "poet"], ["main", "poet", "main"]] {
        let rig = worker(&Latch::new()).config(POET);
        let client = Client::of(&rig);
        let texts = [&["a"][..], &["a", "Re: a", "b"], &["a", "Re: a", "c"]];
        for (model, texts) in models.into_iter().zip(texts) {
            client.try_ask(texts, &[], json!({"model": model}));
            assert_eq!(rig.model.last().texts("system") == ["Rhyme."], model == "poet");
        }
    }
}

#[test]
fn models_that_answer_side_by_side_do_not_replace_each_other() {
    let latch = Latch::new();
    let rig = worker(&latch).config(POET);
    let client = Client::of(&rig);
    let mut first = client.stream(&["work"], &ids("r1", ""));
    first.until("I have asked.");
    assert_eq!(client.try_ask(&["work"], &ids("r2", ""), json!({"model": "poet"})).0, 200);
    latch.cancel();
    assert_says(&first.text_until("[DONE]"), &["It is 48,213."]);
}

#[test]
fn a_chat_that_trims_its_history_goes_on_and_instructions_can_be_withdrawn() {
    let rig = worker(&Latch::new());
    let (client, chat) = (Client::of(&rig), [("chat-id", "c1")]);
    let messages =
        json!([{"role": "system", "content": "In French."}, {"role": "user", "content": "a"}]);
    client.try_ask(&[], &chat, json!({"messages": messages}));
    let (_, second) = client.ask(&["a", "Re: a", "b"], &chat);
    let (_, third) = client.ask(&["b", "Re: b", "c"], &chat);
    assert_eq!(second["conversation_id"], third["conversation_id"]);
    assert_eq!(rig.model.last().body.to_string().matches("no longer apply").count(), 1);
}

#[test]
fn an_answer_that_the_servers_end_cuts_short_is_an_error() {
    let rig = Rig::new(|_| Reply::never());
    let client = Client::of(&rig);
    let mut stream = client.stream(&["streamed"], &[]);
    let whole = client.request(&["whole"], &[], json!({}));
    let whole = std::thread::spawn(|| fetch(whole, &[]));
    rig.model.await_words("whole");
    assert_eq!({ client.server.process }.signal("TERM"), Some(0));
    assert_says(&joined(&stream.until("[DONE]"), "/error/message"), &["not complete"]);
    let (status, _, body) = whole.join().unwrap();
    assert!(status == 503 && body.contains("not complete"), "{body}");
}

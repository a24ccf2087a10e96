//! The model client, against recordings and the quirks that servers are known for.

use std::time::Duration;

use bot_engine::Meter;
use bot_engine::model::{
    Completion, Delta, Message, ModelSettings, Models, Request, SettingsError, ToolSpec,
};
use monitor_core::{Fault, FaultKind, Usage};
use serde_json::{Map, Value, json};
use test_kit::model::{Api, Reply, ScriptedModel};

const KEY: &str = "sk-very-secret";

fn settings(server: &ScriptedModel) -> ModelSettings {
    ModelSettings {
        openai_base_url: Some(server.base_url()),
        openai_api_key: Some(KEY.into()),
        model: Some("small".into()),
        ..ModelSettings::default()
    }
}

fn client(server: &ScriptedModel, api: &str) -> Models {
    let provider_apis = Some(format!("openai={api}"));
    Models::new(&ModelSettings { provider_apis, ..settings(server) }).unwrap()
}

async fn ask(models: &Models, messages: &[Message]) -> Result<Completion, Fault> {
    let tools = [ToolSpec { name: "find", description: "Finds.", parameters: &Map::new() }];
    let request = Request { system: "Be brief.", messages, tools: &tools, ..Request::default() };
    models.complete(request).await
}

fn question() -> Vec<Message> {
    vec![Message::User("Where?".into())]
}

/// The question, the model's turn, and a result for each of its calls.
fn followed_up(completion: Completion) -> Vec<Message> {
    let result = |id: &String| Message::Tool { call_id: id.clone(), output: "here".into() };
    let results: Vec<_> = completion.turn.calls.iter().map(|call| result(&call.id)).collect();
    [question(), vec![Message::Assistant(completion.turn)], results].concat()
}

async fn read(reply: Reply) -> Result<Completion, Fault> {
    let server = ScriptedModel::replying([reply]).await;
    ask(&client(&server, "chat"), &question()).await
}

/// A stream of these deltas, finished with `stop` whatever they hold.
fn deltas(deltas: impl IntoIterator<Item = Value>) -> Reply {
    let choices = deltas.into_iter().map(|delta| json!({ "delta": delta }));
    let choices = choices.chain([json!({ "delta": {}, "finish_reason": "stop" })]);
    let events = choices.map(|choice| format!("data: {}\n\n", json!({ "choices": [choice] })));
    Reply::raw_sse(events.collect::<String>())
}

fn fragment(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    let function = json!({ "name": name, "arguments": arguments });
    json!({ "content": null, "tool_calls": [{ "index": index, "id": id, "function": function }] })
}

fn calls(completion: &Completion) -> Vec<(&str, &str)> {
    completion.turn.calls.iter().map(|call| (&*call.name, &*call.arguments)).collect()
}

#[tokio::test]
async fn both_apis_stream_text_reasoning_and_calls_and_replay_them() {
    for (name, api) in [("chat", Api::Chat), ("responses", Api::Responses)] {
        let reply =
            Reply::reasoning("Hm.").and_text("Let me").and_call("find", json!({ "q": "é" }));
        let server = ScriptedModel::replying([reply.with_usage(7, 3), Reply::text("Here.")]).await;
        let (models, messages) = (client(&server, name), question());

        let mut stream =
            models.stream(Request { messages: &messages, ..Request::default() }).await.unwrap();
        let mut seen = Vec::new();
        while let Some(delta) = stream.next().await.unwrap() {
            seen.extend((delta != Delta::Progress).then_some(delta));
        }
        let text = |text: &str| Delta::Text(text.into());
        assert_eq!(seen, [Delta::Reasoning("Hm.".into()), text("Let "), text("me")]);
        let completion = stream.finish().unwrap();
        assert_eq!(calls(&completion), [("find", r#"{"q":"é"}"#)]);
        let usage = Usage { input_tokens: 7, output_tokens: 3, model_calls: 1, estimated: false };
        assert_eq!((&*completion.model, completion.usage), ("openai:small", usage));

        assert_eq!(ask(&models, &followed_up(completion)).await.unwrap().turn.text, "Here.");
        let sent = &server.requests()[1];
        assert_eq!(
            (sent.api, sent.api_key.as_deref(), sent.system()),
            (api, Some(KEY), "Be brief.")
        );
        assert_eq!(
            (&sent.tools[..], sent.tool_results()),
            (&["find".to_owned()][..], vec!["here"])
        );
        assert_eq!(sent.messages[3].call_id.as_ref(), Some(&sent.messages[2].calls[0].id));
        for unasked in ["temperature", "max_tokens", "reasoning_effort", "reasoning", "include"] {
            assert_eq!(sent.body.get(unasked), None, "{unasked}");
        }
        if api == Api::Responses {
            assert_eq!(sent.body["input"][1]["encrypted_content"], "sealed_0_0");
            let function = json!({
                "type": "function", "name": "find", "description": "Finds.",
                "parameters": {}, "strict": false,
            });
            assert_eq!((&sent.body["tools"][0], &sent.body["store"]), (&function, &json!(false)));
        }
    }
}

#[tokio::test]
async fn recordings_of_real_servers_are_read() {
    let whole =
        read(Reply::raw_sse(include_str!("../recordings/llama-tool-call.sse"))).await.unwrap();
    assert_eq!(calls(&whole), [("get_project", r#"{"name":"Zephyr"}"#)]);
    assert_eq!((whole.usage.total_tokens(), &whole.turn.calls[0].flaw), (326, &None));

    let cut = include_str!("../recordings/llama-tool-call-truncated.sse");
    let cut = read(Reply::raw_sse(cut)).await.unwrap();
    assert_eq!(calls(&cut), [("get_project", "{}")]);
    assert!(cut.turn.calls[0].flaw.as_ref().unwrap().contains("output limit"));

    let empty = include_str!("../recordings/ollama-empty-reply.sse");
    let empty = read(Reply::raw_sse(empty)).await.unwrap();
    assert_eq!((&*empty.turn.text, empty.usage.output_tokens), ("", 32));
}

#[tokio::test]
async fn calls_are_told_apart_whatever_their_ids_and_indexes() {
    let (f, zero, one) = (Some("find"), Some(0), Some(1));
    let (a, b) = (Some("a"), Some("b"));
    let (head, first, second) = (r#"{"q":"#, "1}", "2}");
    for (case, fragments) in [
        (
            "no index",
            [
                (None, a, f, head),
                (None, None, None, first),
                (None, b, f, head),
                (None, None, None, second),
            ],
        ),
        (
            "one index",
            [
                (zero, a, f, head),
                (zero, a, None, first),
                (zero, b, f, head),
                (zero, None, None, second),
            ],
        ),
        (
            "interleaved",
            [
                (zero, a, f, head),
                (one, b, f, head),
                (zero, None, None, first),
                (one, None, None, second),
            ],
        ),
        (
            "one id",
            [(zero, a, f, head), (zero, a, f, first), (one, a, f, head), (one, a, f, second)],
        ),
        (
            "neither",
            [
                (None, None, f, head),
                (None, None, None, first),
                (None, None, f, head),
                (None, None, None, second),
            ],
        ),
    ] {
        let reply =
            deltas(fragments.map(|(index, id, name, text)| fragment(index, id, name, text)));
        let completion = read(reply).await.unwrap();
        assert_eq!(calls(&completion), [("find", r#"{"q":1}"#), ("find", r#"{"q":2}"#)], "{case}");
        assert_ne!(completion.turn.calls[0].id, completion.turn.calls[1].id, "{case}");
    }
}

#[tokio::test]
async fn a_call_is_always_fit_to_be_replayed() {
    let reply = Reply::call("find", "").and_call("no such.tool", "{oops").and_call("find", "[1]");
    let completion = read(reply.and_call("find", r#"{"q":"\u0000"}"#)).await.unwrap();
    assert_eq!(
        calls(&completion),
        [("find", "{}"), ("no_such_tool", "{}"), ("find", "{}"), ("find", "{\"q\":\"\u{fffd}\"}")]
    );
    let flawed: Vec<_> = completion.turn.calls.iter().map(|call| call.flaw.is_some()).collect();
    assert_eq!(flawed, [false, true, true, false]);
}

#[tokio::test]
async fn reasoning_stays_out_of_the_text_and_missing_usage_is_estimated() {
    let reply = deltas([
        json!({ "reasoning": "Let me see. ", "content": "" }),
        json!({ "content": "<think>still</think>\n" }),
        json!({ "content": "Four.", "obfuscation": "x" }),
    ]);
    let Completion { turn, usage, .. } = read(reply).await.unwrap();
    assert_eq!((&*turn.text, usage.estimated, usage.output_tokens), ("Four.", true, 10));
    assert!(usage.input_tokens > 0);

    let commented = Reply::default().and_raw(": OPENROUTER PROCESSING\n\n").and_text("Five.");
    assert_eq!(read(commented).await.unwrap().turn.text, "Five.");
}

#[tokio::test]
async fn reasoning_details_go_back_whole_and_only_to_their_model() {
    let detail = |detail: Value| json!({ "reasoning_details": [detail] });
    let reply = deltas([
        detail(json!({ "type": "reasoning.text", "index": 0, "text": "a", "signature": null })),
        detail(json!({ "type": "reasoning.text", "index": 0, "text": "b", "signature": "s" })),
        detail(json!({ "type": "reasoning.encrypted", "index": 0, "data": "x" })),
        fragment(Some(0), Some("a"), Some("find"), "{}"),
    ]);
    let server = ScriptedModel::replying([reply, Reply::text("1"), Reply::text("2")]).await;
    let models = client(&server, "chat");
    let messages = followed_up(ask(&models, &question()).await.unwrap());
    for model in ["small", "other"] {
        let request = Request { model: Some(model), messages: &messages, ..Request::default() };
        models.complete(request).await.unwrap();
    }
    let sent = |at: usize| server.requests()[at].body["messages"][1]["reasoning_details"].clone();
    let expected = json!([
        { "type": "reasoning.text", "index": 0, "text": "ab", "signature": "s" },
        { "type": "reasoning.encrypted", "index": 0, "data": "x" },
    ]);
    assert_eq!((sent(1), sent(2)), (expected, Value::Null));
}

#[tokio::test]
async fn errors_are_classed_whether_they_come_before_or_after_http_200() {
    use FaultKind::{ContextOverflow, Error, Permanent, Unavailable};
    let raw = |event: &str| Reply::text("So ").and_raw(format!("{event}\n\n")).and_cut();
    let overflow = json!({ "error": { "code": 400, "type": "exceed_context_size_error" } });
    let down = Unavailable { retry_after: None };
    for (reply, kind, words) in [
        (Reply::rate_limited(7), Unavailable { retry_after: Some(Duration::from_secs(7)) }, "429"),
        (Reply::http_error(401, &format!("Incorrect API key: {KEY}")), Permanent, "key: [key]"),
        (Reply::http_json(400, overflow), ContextOverflow, "exceed_context"),
        (Reply::http_error(200, "Overloaded"), down, "Overloaded"),
        (Reply::text("So ").and_error("it broke"), Error, "it broke"),
        (raw(r#"data: {"error":{"code":502,"message":"upstream"}}"#), down, "upstream"),
        (raw(r#"data: {"object":"error","message":"vllm","code":"x"}"#), Error, "vllm"),
        (raw(r#"error: {"code":400,"message":"over the context size"}"#), ContextOverflow, "over"),
        (raw(r#"data: {"choices":[{"delta":{},"finish_reason":"error"}]}"#), Error, "error"),
        (raw("data: [DONE]"), Error, "ended before it was finished"),
        (raw("data: <html>"), Error, "not a model's reply"),
        (Reply::call("find", "{}").and_cut(), Error, "ended before it was finished"),
        (Reply::text("x".repeat(5 << 20)), Error, "over 4 MiB"),
    ] {
        let fault = read(reply).await.unwrap_err();
        assert!(fault.kind == kind && fault.message.contains(words), "{words}: {fault:?}");
    }

    let server = ScriptedModel::replying([Reply::text("So ").and_error("Rate limit")]).await;
    assert_eq!(ask(&client(&server, "responses"), &question()).await.unwrap_err().kind, down);
}

#[tokio::test]
async fn a_server_that_is_down_is_unavailable_and_its_password_is_not_shown() {
    let server = ScriptedModel::replying([]).await;
    let proxy = test_kit::Proxy::start(([127, 0, 0, 1], server.port()).into()).await.unwrap();
    proxy.refuse().await;
    let openai_base_url = Some(format!("http://me:hunter2@{}/v1", proxy.address()));
    let models = Models::new(&ModelSettings { openai_base_url, ..settings(&server) }).unwrap();
    let fault = ask(&models, &question()).await.unwrap_err();
    assert_eq!(fault.kind, FaultKind::Unavailable { retry_after: None });
    assert!(!fault.message.contains("hunter2"), "{fault}");
}

#[tokio::test]
async fn a_model_without_tool_calls_is_asked_in_text_from_then_on() {
    let server = ScriptedModel::replying([
        Reply::http_error(400, "registry.ollama.ai/library/gemma does not support tools"),
        Reply::text("Action: find\nAction Input: {\"q\": 1}"),
        Reply::text("Final Answer: Here."),
    ])
    .await;
    let models = client(&server, "chat");
    let completion = ask(&models, &question()).await.unwrap();
    assert_eq!(calls(&completion), [("find", r#"{"q":1}"#)]);
    assert_eq!(ask(&models, &followed_up(completion)).await.unwrap().turn.text, "Here.");

    let last = &server.requests()[2];
    assert!(last.tools.is_empty() && last.system().contains("- find: Finds."));
    assert_eq!(last.messages[2].text, "Action: find\nAction Input: {\"q\":1}");
    assert_eq!(last.last_user_text(), "Observation: here");
}

#[tokio::test]
async fn a_model_goes_to_its_provider_with_that_providers_key() {
    let (default, local) =
        tokio::join!(ScriptedModel::replying([]), ScriptedModel::replying([Reply::text("Hello.")]));
    let models = Models::new(&ModelSettings {
        providers: Some(format!(" local = {}/ ,", local.base_url())),
        model_aliases: Some("second=local:qwen3:8b,third=".into()),
        ..settings(&default)
    })
    .unwrap();
    for (name, id) in [
        (None, "openai:small"),
        (Some("llama3.2:3b"), "openai:llama3.2:3b"),
        (Some("openai:gpt-5-mini"), "openai:gpt-5-mini"),
        (Some("alias:second"), "local:qwen3:8b"),
    ] {
        assert_eq!(models.resolve(name).unwrap(), id);
    }
    assert_eq!(models.resolve(Some("alias:third")).unwrap_err().kind, FaultKind::Permanent);

    models.complete(Request { model: Some("alias:second"), ..Request::default() }).await.unwrap();
    let sent = &local.requests()[0];
    assert_eq!((&*sent.model, &sent.api_key), ("qwen3:8b", &None));
}

#[test]
fn bad_settings_are_named_and_their_values_are_not() {
    let error = |settings| Models::new(&settings).err().unwrap();
    let blank = ModelSettings::default;
    let bare_key = error(ModelSettings { provider_keys: Some(KEY.into()), ..blank() });
    assert_eq!(
        bare_key.to_string(),
        "FORGE_PROVIDER_KEYS must be a comma-separated list of NAME=KEY"
    );
    let stray = error(ModelSettings { provider_keys: Some("x=y".into()), ..blank() });
    assert_eq!(stray, SettingsError::UnknownProvider("FORGE_PROVIDER_KEYS"));
    let url = error(ModelSettings { openai_base_url: Some("localhost:11434".into()), ..blank() });
    assert_eq!(url, SettingsError::BadUrl("openai".into()));
}

#[tokio::test]
async fn embeddings_come_in_order_and_are_charged() {
    let server = ScriptedModel::replying([]).await;
    let embeddings_model = Some("mini".into());
    let models = Models::new(&ModelSettings { embeddings_model, ..settings(&server) }).unwrap();
    let texts: Vec<_> = (0..70).map(|n| if n % 69 == 0 { "cat" } else { "dog" }).collect();
    let meter = Meter::default();
    let vectors = models.embed(&texts, &meter).await.unwrap();
    assert_eq!(server.embedded(), texts);
    assert_eq!(meter.total_tokens(), 70);
    assert!(vectors[0] == vectors[69] && vectors[0] != vectors[68]);

    let unset = client(&server, "chat").embed(&["cat"], &meter).await.unwrap_err();
    assert!(unset.message.contains("FORGE_EMBEDDINGS_MODEL"));
}

//! Traces as a collector receives them, metrics and logs.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Uri};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use test_kit::librechat::Run;
use test_kit::{Proxy, eventually, http_client};

use crate::harness::*;

#[derive(Default)]
struct Received {
    spans: Vec<Span>,
    requests: Vec<(String, HeaderMap)>,
}

struct Collector {
    address: std::net::SocketAddr,
    received: Arc<Mutex<Received>>,
}

impl Collector {
    async fn start() -> Self {
        let received = Arc::new(Mutex::new(Received::default()));
        let record = Arc::clone(&received);
        let receive = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
            let scopes = resources.into_iter().flat_map(|resource| resource.scope_spans);
            let mut record = record.lock().unwrap();
            record.spans.extend(scopes.flat_map(|scope| scope.spans));
            record.requests.push((uri.path().to_owned(), headers));
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self { address, received }
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    async fn spans(&self, count: usize) -> Vec<Span> {
        let enough = async || {
            Some(self.received.lock().unwrap().spans.clone()).filter(|spans| spans.len() >= count)
        };
        eventually(&format!("{count} spans arrive"), enough).await
    }
}

fn attribute(span: &Span, name: &str) -> Value {
    let found = span.attributes.iter().find(|attribute| attribute.key == name);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(Any::StringValue(text)) => text.into(),
        Some(Any::IntValue(number)) => number.into(),
        _ => Value::Null,
    }
}

/// The spans below `parent`, a line each, with any error and events.
fn outline(spans: &[Span], parent: &[u8], depth: usize) -> String {
    let mut children: Vec<_> = spans.iter().filter(|span| span.parent_span_id == parent).collect();
    children.sort_by_key(|span| &span.name);
    let lines = children.into_iter().map(|span| {
        let error = attribute(span, "error.type")
            .as_str()
            .map(|kind| format!(" !{kind}"))
            .unwrap_or_default();
        let events: String = span.events.iter().map(|event| format!(" +{}", event.name)).collect();
        format!(
            "{}{}{error}{events}\n{}",
            "  ".repeat(depth),
            span.name,
            outline(spans, &span.span_id, depth + 1)
        )
    });
    lines.collect()
}

#[tokio::test]
async fn one_trace_covers_a_tree_across_a_takeover_and_holds_no_content() {
    let collector = Collector::start().await;
    let mut forge = Setup::new().set("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()).start().await;
    let child = forge.chat.agent("Child", async |run: Run| run.say("A secret answer."));
    let latch = forge.latched("Parent", async |agent, held| {
        if agent.is_first_turn() {
            agent.run.use_tool("save", json!({ "text": "secret" }), "Error: secret");
            held.cancelled().await;
            agent.run.usage(100, 20);
        } else {
            agent.run.use_tool("save", "{}", "saved");
            agent.spawn("Child", json!({})).await;
        }
        agent.run.say("Done.");
    });

    let traced =
        forge.mcp.header("traceparent", format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)));
    let terms = json!({ "mode": "disconnect", "required_tools": "save" });
    let job = id_of(&traced.call("spawn_agent", request("Parent", terms)).await.unwrap());
    forge.until(&job, "tools_called", json!(["save"])).await;
    forge.service.restart().await.unwrap();
    latch.cancel();
    let report = forge.ended(&job).await;

    let spans = collector.spans(9).await;
    let model = spans.iter().find(|span| attribute(span, "gen_ai.operation.name") == "chat");
    let (parent, chat) = (text(&report["agent_id"]), &model.unwrap().name);
    let expected = [
        &format!("invoke_agent {parent}"),
        "  attempt 1 !missing_tool +takeover +intervention",
        &format!("    {chat}"),
        "    execute_tool save !tool_error",
        "  attempt 2",
        "    execute_tool save",
        "    execute_tool spawn_agent_mcp_forge",
        &format!("  invoke_agent {child}"),
        "    attempt 1\n",
    ];
    assert_eq!(outline(&spans, &[0xcd; 8], 0), expected.join("\n"));
    assert_eq!(spans.iter().map(|span| &span.span_id).collect::<HashSet<_>>().len(), spans.len());
    assert_eq!(attribute(model.unwrap(), "gen_ai.usage.input_tokens"), 100);
    for span in &spans {
        assert_eq!(
            (&span.trace_id[..], attribute(span, "langfuse.session.id")),
            (&[0xab; 16][..], json!(job))
        );
        assert!(span.start_time_unix_nano <= span.end_time_unix_nano);
    }
    let everything = format!("{spans:?}");
    assert!(!everything.contains("secret") && !everything.contains(TASK));
}

#[tokio::test]
async fn langfuse_gets_its_own_keys_and_content_on_request() {
    let (langfuse, other) = (Collector::start().await, Collector::start().await);
    let setup = Setup::new()
        .set("LANGFUSE_HOST", langfuse.url())
        .set("LANGFUSE_PUBLIC_KEY", "pk")
        .set("LANGFUSE_SECRET_KEY", "sk")
        .set("OTEL_EXPORTER_OTLP_ENDPOINT", other.url())
        .set("OTEL_EXPORTER_OTLP_HEADERS", "authorization=other,x-key=other")
        .set("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "True");
    let forge = setup.start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("The report."));
    forge.run("Writer", json!({})).await;

    let spans = langfuse.spans(2).await;
    let root = spans.iter().find(|span| span.parent_span_id.is_empty()).unwrap();
    assert_has(text(&attribute(root, "gen_ai.input.messages")), TASK);
    assert_has(text(&attribute(root, "gen_ai.output.messages")), "The report.");
    assert_eq!(other.spans(2).await, spans);

    let (path, headers) = langfuse.received.lock().unwrap().requests.remove(0);
    assert_eq!((path.as_str(), headers.get("x-key")), ("/api/public/otel/v1/traces", None));
    assert_eq!(headers["authorization"], "Basic cGs6c2s=");
    assert_eq!(headers["x-langfuse-ingestion-version"], "4");
    let (path, headers) = other.received.lock().unwrap().requests.remove(0);
    assert_eq!((path.as_str(), headers["authorization"].as_bytes()), ("/v1/traces", &b"other"[..]));
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_no_job_and_no_stop() {
    let link = Proxy::start(Collector::start().await.address).await.unwrap();
    link.black_hole();
    let mut forge = Setup::new().set("OTEL_EXPORTER_OTLP_ENDPOINT", link.url()).start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("Done."));
    for _ in 0..20 {
        assert_ended(&forge.run("Writer", json!({})).await, "completed", 0);
    }
    assert!(forge.service.terminate().await.success());
}

#[tokio::test]
async fn metrics_need_the_key_and_a_failure_is_logged_once_with_its_job() {
    let forge = Setup::new().set("LIBRECHAT_MAX_CONCURRENT", 1).start().await;
    forge.chat.agent("Stubborn", async |run: Run| {
        run.say("No.");
        run.usage(100, 20);
    });
    forge.held_agent("Hog", "");
    let failed =
        id_of(&forge.run("Stubborn", json!({ "required_tools": "save", "max_retries": 1 })).await);
    for _ in 0..3 {
        forge.spawn("Hog", json!({})).await;
    }
    forge.until_watched(1).await;

    let scrape = || http_client().get(forge.service.url("/metrics"));
    assert_eq!(scrape().send().await.unwrap().status(), 401);
    let metrics = scrape().bearer_auth(KEY).send().await.unwrap().text().await.unwrap();
    for line in [
        r#"forge_jobs_total{runtime="librechat",outcome="failed"} 1"#,
        r#"forge_interventions_total{runtime="librechat",rule="missing_tool"} 2"#,
        r#"forge_tokens_total{runtime="librechat",direction="input"} 200"#,
        r#"forge_queue_depth{runtime="librechat"} 2.0"#,
        r#"forge_live_runs{runtime="librechat"} 1.0"#,
        r#"forge_http_requests_total{route="/metrics",status="401"} 1"#,
        "forge_open_todos 1",
        "forge_database_up 1",
        "# EOF",
    ] {
        assert_has(&metrics, &format!("{line}\n"));
    }

    let log = forge.service.log();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains(r#""level":"WARN""#)).collect();
    assert_eq!(warnings.len(), 1, "{log}");
    assert_has(warnings[0], &failed);
}

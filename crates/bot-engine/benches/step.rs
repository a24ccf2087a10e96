//! Forge's own time for each step of a long run: `cargo bench -p bot-engine --bench step`.
//!
//! A step is a model call that asks for a tool, the tool's call, and the two writes to Postgres.
//! The model and the tool answer at once. What the exchange with the model costs, which grows with
//! the request, is measured by holding the same conversation through the model client alone.
//! Set `FORGE_DB_URL` to measure on a server of your own; the private one does not wait for its disk.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/it/rig.rs"]
mod rig;

use std::ops::Range;
use std::time::{Duration, Instant};

use bot_engine::model::{Message, ModelSettings, Models, Request};
use monitor_core::{Ending, RunEvent};
use rig::{Rig, note};
use test_kit::Postgres;
use test_kit::model::{Reply, ScriptedModel};

const STEPS: usize = 500;
const RUNS: usize = 5;
const WINDOWS: [(&str, Range<usize>); 4] =
    [("10", 5..15), ("100", 95..105), ("250", 245..255), ("500", 490..500)];

#[tokio::main]
async fn main() {
    let url = match std::env::var("FORGE_DB_URL") {
        Ok(url) => url,
        Err(_) => Postgres::shared().await.database().await,
    };
    let (mut steps, mut exchanges) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        steps.push(time_steps(&url).await);
        exchanges.push(time_exchanges().await);
    }
    println!("Median milliseconds of ten steps in each of {RUNS} runs\n");
    println!(
        "| Step | Whole step | Exchange with the model | The rest |\n| --- | --- | --- | --- |"
    );
    for (name, window) in WINDOWS {
        let (step, exchange) = (median(&steps, &window), median(&exchanges, &window));
        println!("| {name} | {step:.2} | {exchange:.2} | {:.2} |", step - exchange);
    }
}

fn text() -> String {
    "A line of the kind that an agent writes down. ".repeat(4)
}

async fn model() -> ScriptedModel {
    ScriptedModel::replying(vec![note(&text()); STEPS].into_iter().chain([Reply::text("Done.")]))
        .await
}

async fn time_steps(url: &str) -> Vec<Duration> {
    let rig = Rig::on(url, &[("a", "tools: note\nmax_steps: 501")], model().await).await;
    let (_, mut watch) = rig.begin("a", "Take notes.").await;
    let mut times = Vec::new();
    for _ in 0..STEPS {
        let began = Instant::now();
        watch.until(|event| matches!(event, RunEvent::ToolClosed(_))).await;
        times.push(began.elapsed());
    }
    assert_eq!(watch.outcome().await.ending, Ending::Finished);
    times
}

async fn time_exchanges() -> Vec<Duration> {
    let server = model().await;
    let settings = ModelSettings { openai_base_url: Some(server.base_url()), ..Default::default() };
    let models = Models::new(&settings).unwrap();
    let mut messages = vec![Message::User("Take notes.".into())];
    let mut times = Vec::new();
    for _ in 0..STEPS {
        let request = Request { model: Some("any"), messages: &messages, ..Request::default() };
        let began = Instant::now();
        let turn = models.complete(request).await.unwrap().turn;
        times.push(began.elapsed());
        let result = Message::Tool { call_id: turn.calls[0].id.clone(), output: "noted".into() };
        messages.extend([Message::Assistant(turn), result]);
    }
    times
}

fn median(runs: &[Vec<Duration>], window: &Range<usize>) -> f64 {
    let mut times: Vec<_> = runs.iter().flat_map(|run| &run[window.clone()]).collect();
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

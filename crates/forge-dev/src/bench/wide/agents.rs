//! The scripted agents and model. Each reads from its task how much it is to do.

use futures::future::join_all;
use serde_json::json;
use test_kit::McpClient;
use test_kit::librechat::{Run, ScriptedLibreChat};
use test_kit::model::{Reply, ScriptedModel};
use tokio::task::yield_now;

const PARAGRAPH_WORDS: usize = 100;

pub(super) fn add_to(chat: &ScriptedLibreChat) {
    chat.agent("Brief", async |run: Run| run.say("Done."));
    chat.agent("Sleeper", async |run: Run| run.hang().await);
    chat.agent("Failer", async |run: Run| run.fail("terminated"));
    chat.agent("Asker", async |run: Run| {
        run.ask_approval("publish", "{}", "published").await;
        run.say("Done.");
    });
    chat.agent("Talker", async |run: Run| {
        for paragraph in prose(run.prompt().parse().unwrap_or(0)).split_inclusive("\n\n") {
            run.say(paragraph);
            yield_now().await;
        }
    });
    chat.agent("Worker", async |run: Run| {
        // A call is two steps: it opens, and it closes.
        for part in 0..run.prompt().parse().unwrap_or(0_u32) / 2 {
            run.use_tool("read_part", json!({ "part": part }), "A line of the part.\n".repeat(50));
            yield_now().await;
        }
        run.say("Done.");
    });
    chat.agent("Parent", async |run: Run| {
        let (jobs, url) = run.prompt().split_once(' ').unwrap_or_default();
        let forge = McpClient::new(url)
            .header("x-forge-user", ScriptedLibreChat::USER_ID)
            .header("x-forge-conversation", run.conversation_id());
        let child = json!({ "agent_id": "Brief", "task_prompt": "Go" });
        let children = vec![child; jobs.parse().unwrap_or(1_usize) - 1];
        let spawns: Vec<_> = children.into_iter().map(|it| forge.call("spawn_agent", it)).collect();
        match join_all(spawns).await.into_iter().find_map(Result::err) {
            Some(refusal) => run.fail(refusal.text),
            None => run.say("Done."),
        }
    });
}

pub(super) async fn model() -> ScriptedModel {
    ScriptedModel::start(|request| {
        let answer = request.last_user_text().trim().parse().map_or_else(|_| "Done.".into(), prose);
        // The model sends a frame for each word. This leaves one for each paragraph.
        std::future::ready(Reply::text(answer.replace(' ', "-").replace(".\n", ". \n")))
    })
    .await
}

/// Paragraphs that never repeat themselves, which the monitor would take for a loop.
pub(super) fn prose(bytes: usize) -> String {
    let (mut text, mut words) = (String::new(), 0);
    while text.len() < bytes {
        words += 1;
        text += &format!("word{words}{}", if words % PARAGRAPH_WORDS == 0 { ".\n\n" } else { " " });
    }
    text
}

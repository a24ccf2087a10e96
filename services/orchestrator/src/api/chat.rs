//! Chat over HTTP. A turn is a job, so `/jobs` follows it and gives its answer.

use axum::Json;
use axum::extract::State;
use jobs_store::{ResultPage, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use supervisor::Caller;
use supervisor::todos::TodoItem;

use super::{Api, Body, Path, Problem, Query, Result};
use crate::App;
use crate::chat::{Sent, Turn, Verdict};

const DEFAULT_TURNS: usize = 20;

pub(super) fn routes(api: &mut Api) {
    api.post("/chat", "sendChatMessage", "Begin a conversation, or take its next turn", send);
    api.get(
        "/chat/gates",
        "listChatGates",
        "List the open gates that the caller can answer",
        gates,
    );
    api.post("/chat/gates/{id}", "answerGate", "Answer a gate, and tell the bot", answer_gate);
    api.get("/chat/{id}", "getChat", "Read a conversation", read);
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NewMessage {
    message: String,
    /// The conversation to go on with. Leave it out to begin one.
    conversation_id: Option<String>,
    /// The bot that a new conversation begins with. Default: Forge Chat.
    bot_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GateAnswer {
    action: Verdict,
    /// Why. It is stored with the gate, and the bot is told.
    note: Option<String>,
    /// The conversation whose bot is told. Leave it out to begin one.
    conversation_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Latest {
    /// How many turns to give. Default 20.
    #[schemars(range(min = 1, max = 100))]
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ChatView {
    conversation_id: String,
    /// The bot that holds the conversation now.
    bot_id: String,
    /// The latest ones, oldest first.
    turns: Vec<TurnView>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TurnView {
    job_id: String,
    status: Status,
    message: String,
    answer: Option<String>,
    error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct GateList {
    gates: Vec<TodoItem>,
}

async fn send(
    State(app): State<App>,
    caller: Caller,
    Body(new): Body<NewMessage>,
) -> Result<Json<Sent>> {
    let chat = app.chat(&caller);
    let bot = new.bot_id.as_deref().filter(|bot| !bot.trim().is_empty());
    Ok(Json(match (ongoing(&new.conversation_id), bot) {
        (None, bot) => chat.begin(bot, &new.message).await?,
        (Some(conversation), None) => chat.send(conversation, &new.message).await?,
        (Some(_), Some(_)) => {
            let detail = "A conversation goes on with the bot that holds it. Leave out `botId`.";
            return Err(Problem::invalid("botId", detail));
        }
    }))
}

async fn read(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(latest): Query<Latest>,
) -> Result<Json<ChatView>> {
    let limit = latest.limit.unwrap_or(DEFAULT_TURNS);
    let chat = app.chat(&caller).read(&id, limit, ResultPage::WHOLE).await?;
    let turns = chat.turns.into_iter().map(|Turn { message, job }| TurnView {
        job_id: job.id.to_string(),
        status: job.status,
        message,
        answer: job.result,
        error: job.error,
    });
    let (conversation_id, turns) = (chat.id.to_string(), turns.collect());
    Ok(Json(ChatView { conversation_id, bot_id: chat.bot_id, turns }))
}

async fn gates(State(app): State<App>, caller: Caller) -> Result<Json<GateList>> {
    Ok(Json(GateList { gates: app.chat(&caller).gates().await? }))
}

async fn answer_gate(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(answer): Body<GateAnswer>,
) -> Result<Json<Sent>> {
    let (chat, conversation) = (app.chat(&caller), ongoing(&answer.conversation_id));
    Ok(Json(chat.answer_gate(conversation, &id, answer.action, answer.note).await?))
}

fn ongoing(conversation: &Option<String>) -> Option<&str> {
    conversation.as_deref().map(str::trim).filter(|id| !matches!(*id, "" | "new"))
}

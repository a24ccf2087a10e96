//! A chat with the bots, in which hand-offs and open gates show. [`crate::chat`] does the work.

use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use axum::routing::get;
use axum::{Form, Router};
use jobs_store::{JobId, Status};
use maud::{Markup, html};
use monitor_core::{Step, clip};
use serde::Deserialize;
use supervisor::Caller;
use supervisor::todos::TodoItem;

use super::layout::{Frame, Section};
use super::reply::Result;
use super::widgets::{Tone, empty, href, job_path, segment, status, typed_text, warning, when};
use super::{job, markdown, todos};
use crate::App;
use crate::chat::{Turn, Verdict};

const PATH: &str = "/ui/chat";
const TURNS_SHOWN: usize = 20;
const MAX_ASIDES: u32 = 200;
const MESSAGE_BYTES: usize = 8000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Opening {
    /// Empty for the bot that chats begin with.
    bot: String,
}

/// A message, or an answer to a gate with a note.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Said {
    text: String,
    gate: Option<String>,
    verdict: Option<Verdict>,
}

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route(PATH, get(opening).post(begin))
        .route("/ui/chat/{turn}", get(page).post(go_on))
}

pub(super) fn opening_path(bot: &str) -> String {
    href(PATH, [("bot", bot)])
}

/// Any turn's job names the whole chat.
pub(super) fn chat_path(turn: &JobId) -> String {
    format!("{PATH}/{}", segment(turn.as_str()))
}

async fn opening(
    State(app): State<App>,
    frame: Frame,
    Query(Opening { bot }): Query<Opening>,
) -> Result {
    let gates = app.chat(&Caller::operator()).gates().await?;
    let (partner, trouble) = match bot.as_str() {
        "" => ("Forge".into(), app.require_model().err()),
        bot => (app.supervisor.agent_name(bot), None),
    };
    let talk = html! {
        (empty("Say what you need", &html! { "Each turn is a job, watched and repaired like any other." }))
        @if let Some(trouble) = trouble { (warning(&trouble.to_string())) }
    };
    Ok(frame.page(Section::Bots, "Chat", &room(&opening_path(&bot), &partner, &talk, &gates)))
}

async fn page(State(app): State<App>, frame: Frame, Path(turn): Path<JobId>) -> Result {
    let operator = Caller::operator();
    let chat = app.chat(&operator);
    let (conversation, gates) =
        tokio::try_join!(chat.read(turn.as_str(), TURNS_SHOWN, job::ANSWER_SHOWN), chat.gates())?;
    let jobs: Vec<_> = conversation.turns.iter().map(|turn| turn.job.id.clone()).collect();
    let asides = app.supervisor.store().asides(&jobs, MAX_ASIDES).await?;

    let talk = html! {
        @if jobs.len() == TURNS_SHOWN { p.aside { "Only the last " (TURNS_SHOWN) " turns are shown." } }
        @for turn in &conversation.turns {
            @let its_own = asides.iter().filter(|(job, _)| *job == turn.job.id);
            (exchange(&app, turn, its_own.map(|(_, step)| step)))
        }
    };
    let partner = app.supervisor.agent_name(&conversation.bot_id);
    Ok(frame.page(Section::Bots, "Chat", &room(&chat_path(&turn), &partner, &talk, &gates)))
}

async fn begin(
    State(app): State<App>,
    Query(opening): Query<Opening>,
    Form(said): Form<Said>,
) -> Result<Redirect> {
    Ok(Redirect::to(&chat_path(&say(&app, None, &opening.bot, said).await?)))
}

async fn go_on(
    State(app): State<App>,
    Path(turn): Path<JobId>,
    Form(said): Form<Said>,
) -> Result<Redirect> {
    say(&app, Some(turn.as_str()), "", said).await?;
    Ok(Redirect::to(&chat_path(&turn)))
}

async fn say(app: &App, conversation: Option<&str>, bot: &str, said: Said) -> Result<JobId> {
    let operator = Caller::operator();
    let (chat, text) = (app.chat(&operator), typed_text(&said.text));
    let sent = match (said.gate.zip(said.verdict), conversation) {
        (Some((gate, verdict)), _) => {
            chat.answer_gate(conversation, &gate, verdict, Some(text)).await
        }
        (None, Some(conversation)) => chat.send(conversation, &text).await,
        (None, None) => chat.begin(Some(bot), &text).await,
    };
    Ok(sent?.job_id)
}

fn room(path: &str, partner: &str, talk: &Markup, gates: &[TodoItem]) -> Markup {
    html! {
        div #chat.chat {
            header.heading {
                div { p.crumbs { a href="/ui/bots" { "Bots" } } h1 { "Chat with " (partner) } }
            }
            div #talk.card.talk tabindex="0" role="log" aria-label="The conversation" {
                div.stack {
                    (talk)
                    @for TodoItem { todo, .. } in gates {
                        form.callout.warn id=(todo.id) method="post" action=(path) data-in-place {
                            (todos::about(todo))
                            input type="hidden" name="gate" value=(todo.id);
                            div.buttons.todo {
                                (todos::note_field("text"))
                                button.primary name="verdict" value="approve" { "Approve" }
                                button name="verdict" value="reject" { "Reject" }
                            }
                        }
                    }
                }
            }
            form #say.composer method="post" action=(path) data-in-place {
                textarea name="text" rows="1" required autofocus aria-label="Message" placeholder={ "Message " (partner) } {}
                button.primary { "Send" }
            }
        }
    }
}

fn exchange<'a>(app: &App, turn: &Turn, asides: impl Iterator<Item = &'a Step>) -> Markup {
    let Turn { message, job } = turn;
    let mine = |text| html! { div.mine { (markdown::render(&clip(text, MESSAGE_BYTES))) } };
    html! {
        div.stack id=(job.id) {
            (mine(message))
            @for aside in asides {
                @match aside {
                    Step::Steered { text } => (mine(text)),
                    Step::Note { label, text } => p.aside { strong { (label) } " " (clip(text, 300)) },
                    Step::Intervention(intervention) => p.aside { (job::in_plain_words(intervention)) },
                    _ => {}
                }
            }
            div.theirs.stack {
                @match (job.status, &job.error) {
                    (Status::Running, _) => {
                        p.verbatim { (job.ledger.last_words()) }
                        p { (status(job.status, job.activity)) }
                    }
                    (_, Some(error)) => p.callout.(Tone::of(job.status, None)) { (error) },
                    (_, None) => (job::answer(job)),
                }
                p.meta {
                    span { (when(job.completed_at.unwrap_or(job.created_at))) }
                    span { "sent to " (app.supervisor.agent_name(&job.bot_id)) }
                    span { a href=(job_path(&job.id)) { "See the job" } }
                }
            }
        }
    }
}

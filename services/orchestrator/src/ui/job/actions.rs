//! What an operator can do to a job, and the forms that ask for it.

use axum::extract::{Path, State};
use axum::response::Redirect;
use axum::routing::post;
use axum::{Form, Router};
use jobs_store::{JobId, Status};
use maud::{Markup, html};
use serde::Deserialize;
use supervisor::{Caller, Delivery};

use crate::App;
use crate::ui::reply::{Back, Done, Result};
use crate::ui::widgets::{action, job_path, typed_text};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Words {
    text: String,
}

pub(in crate::ui) fn routes() -> Router<App> {
    Router::new()
        .route("/ui/jobs/{id}/abort", post(abort))
        .route("/ui/jobs/{id}/retry", post(retry))
        .route("/ui/jobs/{id}/message", post(message))
}

/// An abort cannot be undone, so it takes a second click.
pub(super) fn abort_form(id: &JobId) -> Markup {
    html! {
        details #abort.confirm {
            summary.button { "Abort…" }
            form.card.stack method="post" action={ (job_path(id)) "/abort" } data-in-place {
                p { "This stops the job, and every job below it." }
                label { "Reason (optional)" input name="text"; }
                button.danger { "Abort the job" }
            }
        }
    }
}

pub(super) fn retry_form(id: &JobId) -> Markup {
    action(&format!("{}/retry", job_path(id)), "Retry the job", "primary")
}

pub(super) fn message_form(id: &JobId) -> Markup {
    html! {
        form #message.composer method="post" action={ (job_path(id)) "/message" } data-in-place {
            textarea name="text" rows="1" required aria-label="Message to the agent"
                placeholder="Message the agent" {}
            button { "Send" }
        }
    }
}

async fn abort(
    State(app): State<App>,
    Path(id): Path<String>,
    back: Back,
    Form(reason): Form<Words>,
) -> Result<Redirect> {
    let checked = app.supervisor.abort(&Caller::operator(), &id, Some(&reason.text)).await?;
    Ok(back.with(match checked.job.status {
        Status::Running => Done::Stopping,
        Status::Aborted => Done::Aborted,
        Status::Completed | Status::Failed => Done::AlreadyEnded,
    }))
}

async fn retry(State(app): State<App>, Path(id): Path<String>) -> Result<Redirect> {
    let spawned = app.supervisor.retry(&Caller::operator(), &id).await?;
    Ok(Done::Retried.then_show(&job_path(&spawned.job_id)))
}

async fn message(
    State(app): State<App>,
    Path(id): Path<String>,
    back: Back,
    Form(message): Form<Words>,
) -> Result<Redirect> {
    let text = typed_text(&message.text);
    Ok(back.with(match app.supervisor.message(&Caller::operator(), &id, &text).await? {
        (_, Delivery::Steered) => Done::Steered,
        (_, Delivery::NextTurn | Delivery::Pending) => Done::MessageKept,
    }))
}

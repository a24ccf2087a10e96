//! How a request ends if not in its page: refused, or done and sent on to another page.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::header::REFERER;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use jobs_store::{Cursor, name_of};
use maud::html;
use serde::{Deserialize, Serialize};

use super::layout;
use super::widgets::href;
use crate::api::Problem;

pub(super) type Result<T = Response> = std::result::Result<T, Refusal>;

/// One of the API's problems, as a page.
pub(super) struct Refusal(Problem);

/// What an action did. The next page is told its name, not its words, so that nobody can make up
/// a link that puts words in Forge's mouth.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Done {
    Started,
    Aborted,
    Stopping,
    AlreadyEnded,
    Retried,
    Steered,
    MessageKept,
    Approved,
    Rejected,
    Resolved,
    Unblocked,
    Queued,
    Paused,
    Resumed,
}

/// The page whose form was sent.
pub(super) struct Back(String);

impl Refusal {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self(Problem::new(status, detail))
    }
}

impl<E: Into<Problem>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Problem { status, detail, .. } = self.0;
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::SERVICE_UNAVAILABLE => "Not available just now",
            _ => "That did not work",
        };
        let content = html! {
            p #refusal role="alert" { (detail) }
            a.button href="/ui" { "Go to the dashboard" }
        };
        (status, layout::lone_card(title, &content)).into_response()
    }
}

pub(super) async fn no_such_page() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "The dashboard has no page at this address.")
}

impl Done {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Started => "The job has started.",
            Self::Aborted => "The job is aborted.",
            Self::Stopping => "The job is being stopped.",
            Self::AlreadyEnded => "The job had already ended.",
            Self::Retried => "The job runs again, as a new job.",
            Self::Steered => "The agent has your message.",
            Self::MessageKept => "The agent gets your message on its next turn.",
            Self::Approved => "Approved.",
            Self::Rejected => "Rejected.",
            Self::Resolved => "The todo is resolved.",
            Self::Unblocked => "The todo is open to agents again.",
            Self::Queued => "It runs when the run before it has ended.",
            Self::Paused => "The schedule is paused.",
            Self::Resumed => "The schedule is resumed.",
        }
    }

    pub(super) fn then_show(self, path: &str) -> Redirect {
        let joint = if path.contains('?') { '&' } else { '?' };
        Redirect::to(&format!("{path}{joint}done={}", name_of(self)))
    }
}

impl Back {
    pub(super) fn with(&self, done: Done) -> Redirect {
        done.then_show(&self.0)
    }
}

impl<S: Sync> FromRequestParts<S> for Back {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> std::result::Result<Self, Infallible> {
        let referer = parts.headers.get(REFERER).and_then(|it| Uri::try_from(it.as_bytes()).ok());
        let Some(page) = referer.filter(|referer| own_page(referer.path()).is_some()) else {
            return Ok(Self("/ui".into()));
        };
        let parameters = url::form_urlencoded::parse(page.query().unwrap_or_default().as_bytes());
        let kept: Vec<_> = parameters.filter(|(name, _)| name != "done").collect();
        Ok(Self(href(page.path(), kept.iter().map(|(name, value)| (&**name, &**value)))))
    }
}

/// Where a list goes on, as an "Older" link has it. Empty for the first page.
pub(super) fn cursor(before: &str) -> Result<Option<Cursor>> {
    let cursor = (!before.is_empty()).then(|| before.parse()).transpose();
    cursor.map_err(|_| {
        Problem::invalid("before", "The list has no such page. Start from its first.").into()
    })
}

/// `address`, if it is safe to redirect to.
pub(super) fn own_page(address: &str) -> Option<&str> {
    let is_own = address.starts_with("/ui") && address.bytes().all(|byte| byte.is_ascii_graphic());
    is_own.then_some(address)
}

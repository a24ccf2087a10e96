//! The small parts that several pages share.

use jobs_store::{JobId, Status, Timestamp};
use maud::{Markup, Render, html};
use monitor_core::Activity;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{markdown, words};

/// What a colour means. It always goes with words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Busy,
    Good,
    Warn,
    Bad,
}

impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(match self {
            Self::Plain => "plain",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        });
    }
}

impl Tone {
    pub(super) fn of(status: Status, activity: Option<Activity>) -> Self {
        match (status, activity) {
            (Status::Completed, _) => Self::Good,
            (Status::Failed, _) => Self::Bad,
            (Status::Aborted, _) | (_, Some(Activity::Queued)) => Self::Plain,
            (_, Some(Activity::BackingOff | Activity::WaitingForPerson)) => Self::Warn,
            (Status::Running, _) => Self::Busy,
        }
    }
}

pub(super) fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub(super) fn status(status: Status, activity: Option<Activity>) -> Markup {
    badge(Tone::of(status, activity), words::state(status, activity))
}

/// How long ago, or how soon, with the exact time on hover.
pub(super) fn when(time: Timestamp) -> Markup {
    html! {
        time datetime=(time) title=(time.0.strftime("%Y-%m-%d %H:%M:%S UTC")) {
            (words::relative(time, Timestamp::now()))
        }
    }
}

pub(super) fn heading(title: &str, lead: &str) -> Markup {
    html! { header.heading { div { h1 { (title) } p.muted { (lead) } } } }
}

/// Stands where a list would, and says how to fill it.
pub(super) fn empty(title: &str, advice: &Markup) -> Markup {
    html! { div.empty { strong { (title) } p { (advice) } } }
}

pub(super) fn warning(text: &str) -> Markup {
    html! { p.callout.warn { span { (message(text)) } } }
}

/// One of Forge's own messages, which set names off in backticks.
pub(super) fn message(text: &str) -> Markup {
    html! {
        @for (place, part) in text.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// A button that does one thing.
pub(super) fn action(address: &str, label: &str, class: &str) -> Markup {
    html! { form method="post" action=(address) data-in-place { button.(class) { (label) } } }
}

/// A work product, which is a link or else a path in the repo.
pub(super) fn work_product(place: &str) -> Markup {
    html! {
        @if markdown::is_web_address(place) { a href=(place) { (place) } } @else { code { (place) } }
    }
}

pub(super) fn job_path(id: &JobId) -> String {
    format!("/ui/jobs/{}", segment(id.as_str()))
}

pub(super) fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// An address with those of the parameters that have a value.
pub(super) fn href<'a>(
    path: &str,
    parameters: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let given = parameters.into_iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

/// Browsers send each line break of a text area as two characters.
pub(super) fn typed_text(sent: &str) -> String {
    sent.replace("\r\n", "\n")
}

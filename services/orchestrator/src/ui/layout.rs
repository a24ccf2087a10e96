//! What is around every page: the document, the navigation and the notice of what was just done.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::reply::{Done, Refusal, Result};
use super::{access, assets};
use crate::App;

const MOST_COUNTED: u32 = 99;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Home,
    Jobs,
    Todos,
    Schedules,
    Projects,
    Bots,
}

/// Each section, with its name, its address and the outline of its icon.
const SECTIONS: [(Section, &str, &str, &str); 6] = [
    (Section::Home, "Home", "/ui", "M4 11l8-7 8 7v9h-5v-6H9v6H4z"),
    (Section::Jobs, "Jobs", "/ui/jobs", "M3 12h4l3-7 4 14 3-7h4"),
    (Section::Todos, "Todos", "/ui/todos", "M4 4h16v16H4zM8 12l3 3 5-6"),
    (
        Section::Schedules,
        "Schedules",
        "/ui/schedules",
        "M3 12a9 9 0 1018 0 9 9 0 10-18 0M12 7v5l3 2",
    ),
    (Section::Projects, "Projects", "/ui/projects", "M3 5h6l2 3h10v11H3z"),
    (Section::Bots, "Bots", "/ui/bots", "M4 8h16v12H4zM12 8V4M9 13v2M15 13v2"),
];

/// What a page needs to know of its request in order to be framed.
pub(super) struct Frame {
    /// Or else the holder of a link, who may read one job and is shown no way to anything more.
    pub is_operator: bool,
    can_sign_out: bool,
    /// Counted to just past [`MOST_COUNTED`].
    open_todos: u64,
    done: Option<Done>,
    events: String,
}

impl FromRequestParts<App> for Frame {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        #[derive(Deserialize)]
        struct Told {
            done: Done,
        }
        let is_operator = access::is_admitted(app, &parts.headers);
        Ok(Self {
            is_operator,
            can_sign_out: app.keys.is_some(),
            open_todos: app.supervisor.store().count_todos_for_people(MOST_COUNTED + 1).await?,
            done: Query::<Told>::try_from_uri(&parts.uri).ok().map(|told| told.done),
            events: "/ui/events".into(),
        })
    }
}

impl Frame {
    /// Has the page follow a narrower stream of events than that of all jobs.
    pub(super) fn following(self, events: String) -> Self {
        Self { events, ..self }
    }

    /// How many todos wait for a person: `7`, or `99+`.
    pub(super) fn open_todos(&self) -> String {
        match self.open_todos > MOST_COUNTED.into() {
            true => format!("{MOST_COUNTED}+"),
            false => self.open_todos.to_string(),
        }
    }

    pub(super) fn page(&self, section: Section, title: &str, content: &Markup) -> Response {
        let body = html! {
            body.framed[self.is_operator].shared[!self.is_operator] data-events=(self.events) {
                a.skip href="#content" { "Skip to the content" }
                div #page {
                    @if self.is_operator {
                        (self.navigation(section))
                    } @else {
                        header.top { (brand()) span.muted { "Shared with you, to read only" } }
                    }
                    main #content { (content) }
                }
                p #offline.toast.bad role="status" hidden { "Not connected. Trying again…" }
                p #notice.toast role="status" { (self.done.map_or("", Done::words)) }
            }
        };
        document(title, &body)
    }

    fn navigation(&self, current: Section) -> Markup {
        html! {
            header.side {
                a href="/ui" { (brand()) }
                nav aria-label="Sections" {
                    @for (section, name, address, icon) in SECTIONS {
                        a href=(address) aria-current=[(section == current).then_some("page")] {
                            svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                            (name)
                            @if section == Section::Todos && self.open_todos > 0 {
                                span.count { (self.open_todos()) }
                            }
                        }
                    }
                }
                @if self.can_sign_out {
                    form method="post" action="/ui/sign-out" { button.quiet { "Sign out" } }
                }
            }
        }
    }
}

/// A page that is one card, with no navigation.
pub(super) fn lone_card(title: &str, content: &Markup) -> Response {
    document(title, &html! { body.lone { main.card.stack { (brand()) h1 { (title) } (content) } } })
}

fn brand() -> Markup {
    html! { span.brand { img src=(assets::ICON.address()) alt="" width="26" height="26"; "Forge" } }
}

fn document(title: &str, body: &Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="robots" content="noindex";
                title { (title) " · Forge" }
                link rel="icon" href=(assets::ICON.address());
                link rel="stylesheet" href=(assets::STYLES.address());
                script type="module" src=(assets::SCRIPT.address()) {}
            }
            (body)
        }
    };
    Html(document.into_string()).into_response()
}

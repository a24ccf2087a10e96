//! Admitting the holder of a link to the one job that it names.
//!
//! The token is at once traded for a cookie that is confined to that job's pages, so that it stays
//! out of the address bar, and thereby out of every `Referer` and every later request's address.

use std::collections::HashMap;

use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{REFERRER_POLICY, SET_COOKIE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect};
use jobs_store::JobId;
use serde::Deserialize;

use crate::App;
use crate::ui::reply::{Refusal, Result};
use crate::ui::widgets::job_path;
use crate::ui::{access, session, sign_in};

const COOKIE: &str = "forge_link";

#[derive(Deserialize)]
pub(super) struct JobPath {
    id: JobId,
}

pub(super) async fn admit(
    State(app): State<App>,
    Path(JobPath { id }): Path<JobPath>,
    Query(query): Query<HashMap<String, String>>,
    request: Request,
    next: Next,
) -> Result {
    let headers = request.headers();
    let is_operator = access::is_admitted(&app, headers);

    if let Some(token) = query.get("link") {
        let page = job_path(&id);
        let onward = ([(REFERRER_POLICY, "no-referrer")], Redirect::to(&page));
        return match app.supervisor.link_lifetime(&id, token)? {
            _ if is_operator => Ok(onward.into_response()),
            Some(lifetime) => {
                let cookie = session::set_cookie(COOKIE, token, &page, lifetime, headers);
                Ok(([(SET_COOKIE, cookie)], onward).into_response())
            }
            None => {
                let cure = "This link has expired, or was not copied whole. Ask for the job again \
                    to get a new one. An operator can sign in instead.";
                let refusal = Refusal::new(StatusCode::FORBIDDEN, cure);
                Ok(([(REFERRER_POLICY, "no-referrer")], refusal).into_response())
            }
        };
    }

    let holds_link = match session::cookies(headers, COOKIE).next() {
        Some(token) if !is_operator => app.supervisor.link_lifetime(&id, token)?.is_some(),
        _ => false,
    };
    Ok(if is_operator || holds_link {
        next.run(request).await
    } else {
        sign_in::turn_away(&request)
    })
}

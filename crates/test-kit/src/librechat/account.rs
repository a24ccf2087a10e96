//! The service account: its logins, its limits and its ban.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, RETRY_AFTER, SET_COOKIE, USER_AGENT};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use uuid::Uuid;

use super::ScriptedLibreChat;
use super::wire::{error_as_success, refusal, reply, to_json};
use super::world::{Shared, World};

const BAN_INTERVAL: usize = 20;

/// The account's "Reference saved memories".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Off,
    /// On, as a new account has it.
    Optional,
    /// On, and the account's role may not opt out.
    Compulsory,
    /// On, but the account's role may not use memories at all.
    Unavailable,
}

pub(super) struct Account {
    pub(super) token_seconds: u64,
    pub(super) memory: Memory,
    /// With the time at which each expires.
    tokens: HashMap<String, Instant>,
    cookies: HashSet<String>,
    scores: HashMap<&'static str, usize>,
    logins: Limiter,
    messages: Limiter,
}

impl Account {
    pub(super) fn new() -> Self {
        Self {
            token_seconds: 900,
            memory: Memory::Optional,
            tokens: HashMap::new(),
            cookies: HashSet::new(),
            scores: HashMap::new(),
            logins: Limiter::new(7, Duration::from_mins(5)),
            messages: Limiter::new(40, Duration::from_mins(1)),
        }
    }

    pub(super) fn revoke(&mut self) {
        self.tokens.clear();
        self.cookies.clear();
    }

    fn open_session(&mut self) -> Response {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let id = ScriptedLibreChat::USER_ID;
        let claims = to_json(&json!({"id": id, "iat": now, "exp": now + self.token_seconds}));
        let token = format!("e30.{}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims), Uuid::new_v4());
        let cookie = format!("refreshToken={}", Uuid::new_v4());
        self.tokens.insert(token.clone(), Instant::now() + Duration::from_secs(self.token_seconds));
        self.cookies.insert(cookie.clone());
        let body = json!({"token": token, "user": {"_id": id, "id": id, "role": "USER"}});
        let cookie = [(SET_COOKIE, format!("{cookie}; Path=/; HttpOnly; Secure; SameSite=Strict"))];
        (cookie, reply(StatusCode::OK, &body)).into_response()
    }
}

/// Counts in fixed windows, as `express-rate-limit` does.
struct Limiter {
    max: u32,
    window: Duration,
    count: u32,
    resets_at: Instant,
}

impl Limiter {
    fn new(max: u32, window: Duration) -> Self {
        Self { max, window, count: 0, resets_at: Instant::now() }
    }

    /// Counts a request. Past the limit, gives the `Retry-After` header.
    fn exceeded(&mut self) -> Option<[(HeaderName, u64); 1]> {
        let now = Instant::now();
        if now >= self.resets_at {
            (self.count, self.resets_at) = (0, now + self.window);
        }
        self.count += 1;
        (self.count > self.max).then(|| [(RETRY_AFTER, (self.resets_at - now).as_secs() + 1)])
    }
}

impl World {
    pub(super) fn log_violation(&mut self, kind: &'static str, score: usize) {
        self.record.violations += 1;
        let total = self.account.scores.entry(kind).or_default();
        let bans_before = *total / BAN_INTERVAL;
        *total += score;
        if self.options.stock_limits && *total / BAN_INTERVAL > bans_before {
            self.record.bans += 1;
            self.account.cookies.clear();
        }
    }

    /// Counts a start, a steer or an approval, and gives the refusal if it is one too many.
    pub(super) fn limit_messages(&mut self) -> Option<Response> {
        let retry_after = self.account.messages.exceeded().filter(|_| self.options.stock_limits)?;
        self.log_violation("message_limit", 1);
        let reason = json!({"type": "message_limit", "max": "40", "windowInMinutes": 1});
        Some((retry_after, refusal(&reason)).into_response())
    }

    /// Why the request is not served, if it is not.
    fn turn_away(&mut self, request: &Request) -> Option<Response> {
        let path = request.uri().path();
        self.record.requests += 1;
        if path.starts_with("/api/auth/") {
            return None;
        }
        let token = header(request.headers(), AUTHORIZATION).trim_start_matches("Bearer ");
        if self.account.tokens.get(token).is_none_or(|expiry| *expiry <= Instant::now()) {
            return Some(reply(StatusCode::UNAUTHORIZED, &json!({"message": "jwt expired"})));
        }
        if !path.starts_with("/api/agents") {
            return None;
        }
        if self.record.bans > 0 {
            return Some(match *request.method() {
                Method::POST => refusal(&json!({"type": "ban"})),
                _ if path == "/api/agents" => banned(),
                _ => (StatusCode::INTERNAL_SERVER_ERROR, "An unknown error occurred.")
                    .into_response(),
            });
        }
        let user_agent = header(request.headers(), USER_AGENT);
        if !["Chrome/", "Firefox/", "Safari/"].iter().any(|name| user_agent.contains(name)) {
            self.log_violation("non_browser", BAN_INTERVAL);
            return Some(error_as_success(&json!({"message": "Illegal request"})));
        }
        None
    }
}

pub(super) async fn guard(State(world): State<Shared>, request: Request, next: Next) -> Response {
    let refusal = world.lock().turn_away(&request);
    match refusal {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

pub(super) async fn login(State(world): State<Shared>, Json(body): Json<Value>) -> Response {
    let mut world = world.lock();
    world.record.logins += 1;
    if let Some(retry_after) = world.account.logins.exceeded()
        && world.options.stock_limits
    {
        let body = json!({"message": "Too many login attempts, please try again after 5 minutes."});
        return (retry_after, reply(StatusCode::TOO_MANY_REQUESTS, &body)).into_response();
    }
    if world.record.bans > 0 {
        banned()
    } else if body["email"] != ScriptedLibreChat::EMAIL {
        reply(StatusCode::NOT_FOUND, &json!({"message": "Email does not exist."}))
    } else if body["password"] != ScriptedLibreChat::PASSWORD {
        reply(StatusCode::NOT_FOUND, &json!({"message": "Incorrect password."}))
    } else {
        world.account.open_session()
    }
}

pub(super) async fn refresh(State(world): State<Shared>, headers: HeaderMap) -> Response {
    let mut world = world.lock();
    world.record.refreshes += 1;
    match header(&headers, COOKIE).split("; ").find(|cookie| cookie.starts_with("refreshToken=")) {
        None => "Refresh token not provided".into_response(),
        Some(cookie) if world.account.cookies.remove(cookie) => world.account.open_session(),
        Some(_) => (StatusCode::UNAUTHORIZED, "Refresh token expired or not found").into_response(),
    }
}

pub(super) async fn user(State(world): State<Shared>) -> Response {
    let personalization = json!({"memories": world.lock().account.memory != Memory::Off});
    let id = ScriptedLibreChat::USER_ID;
    reply(StatusCode::OK, &json!({"id": id, "role": "USER", "personalization": personalization}))
}

pub(super) async fn role(State(world): State<Shared>) -> Response {
    let memory = world.lock().account.memory;
    let may =
        json!({"USE": memory != Memory::Unavailable, "OPT_OUT": memory != Memory::Compulsory});
    reply(StatusCode::OK, &json!({"name": "USER", "permissions": {"MEMORIES": may}}))
}

pub(super) async fn set_memories(State(world): State<Shared>, Json(body): Json<Value>) -> Response {
    let memory = &mut world.lock().account.memory;
    if matches!(memory, Memory::Compulsory | Memory::Unavailable) {
        let body = json!({"message": "Forbidden: Insufficient permissions"});
        return reply(StatusCode::FORBIDDEN, &body);
    }
    *memory = if body["memories"] == false { Memory::Off } else { Memory::Optional };
    reply(StatusCode::OK, &json!({"updated": true, "preferences": body}))
}

fn banned() -> Response {
    let message = "Your account has been temporarily banned due to violations of our service.";
    reply(StatusCode::FORBIDDEN, &json!({"message": message}))
}

fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

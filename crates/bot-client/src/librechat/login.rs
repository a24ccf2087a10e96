//! The one login that all replicas share.
//!
//! LibreChat allows seven logins in five minutes and retires a refresh cookie on use. So a session
//! is renewed only under the store's lock, after reading what other replicas have saved.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use monitor_core::{Fault, FaultKind};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use reqwest::header::{COOKIE, SET_COOKIE};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use uuid::Uuid;

use super::LibreChatConfig;
use super::http::{Http, LIBRECHAT};
use super::refusal::Refusal;
use crate::http::{Reply, permanent, unavailable, unavailable_for};
use crate::{LoginLock, LoginStore};

/// One below LibreChat's limit, which leaves a login for the account's owner.
const MAX_LOGINS: usize = 6;
const LOGIN_WINDOW: Duration = Duration::from_mins(5);
/// How long wrong credentials are not tried again, unless the settings change.
const WRONG_CREDENTIALS_PAUSE: Duration = Duration::from_mins(15);
/// LibreChat's minute, and some slack for the time that a request takes to arrive.
const MESSAGE_WINDOW: Duration = Duration::from_secs(65);
const MAX_MESSAGE_PAUSE: Duration = Duration::from_hours(1);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
/// While the token is still valid, renewing it may hold a request up for only this long.
const EARLY_STORE_TIMEOUT: Duration = Duration::from_secs(1);
const EARLY_RETRY_PAUSE: Duration = Duration::from_secs(5);
const USUAL_TOKEN_LIFE: Duration = Duration::from_mins(15);

pub(super) struct Login {
    http: Http,
    config: LibreChatConfig,
    store: Arc<dyn LoginStore>,
    session: Mutex<Option<Arc<Session>>>,
    /// Held while renewing. It keeps the last failure, and until when that stands.
    renewal: tokio::sync::Mutex<Option<(Fault, Instant)>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    pub(super) token: String,
    pub(super) user_id: String,
    /// Carried by hand: it may be marked `Secure` although the private network is plain HTTP.
    cookie: Option<String>,
    issued_at: SystemTime,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

/// What the store holds. The session and the refusal are each keyed on the settings that got them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    salt: Option<Uuid>,
    session: Option<(String, Session)>,
    refusal: Option<(String, LoginRefusal)>,
    /// The server whose limit `logins` count against.
    server: String,
    logins: Recent,
    spare_messages: Recent,
    messages_paused_until: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
struct LoginRefusal {
    message: String,
    permanent: bool,
    until: SystemTime,
}

impl LoginRefusal {
    /// The fault and how long it still stands, if it does.
    fn standing(&self) -> Option<(Fault, Duration)> {
        let wait = time_until(self.until)?;
        let message = &self.message;
        Some((
            if self.permanent { permanent(message) } else { unavailable_for(wait, message) },
            wait,
        ))
    }
}

/// The times of recent requests of a kind that LibreChat counts, oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Recent(Vec<SystemTime>);

impl Recent {
    /// Counts one more, or says how long it must wait.
    fn admit(&mut self, max: usize, window: Duration) -> Result<(), Duration> {
        let age = |time: &SystemTime| time.elapsed().unwrap_or_default();
        self.0.retain(|time| age(time) < window);
        if let Some(blocker) = self.0.iter().nth_back(max - 1) {
            return Err(window.saturating_sub(age(blocker)));
        }
        self.0.push(SystemTime::now());
        Ok(())
    }
}

impl Login {
    pub(super) fn new(http: Http, config: LibreChatConfig, store: Arc<dyn LoginStore>) -> Self {
        Self { http, config, store, session: Mutex::default(), renewal: Default::default() }
    }

    pub(super) async fn session(&self) -> Result<Arc<Session>, Fault> {
        let now = SystemTime::now();
        let known = self.session.lock().clone();
        match known {
            Some(session) if now < session.renew_at => Ok(session),
            Some(session) if now < session.expires_at => {
                // Other requests carry on with this token, and a failure costs only a later retry.
                let renew_at = session.expires_at.min(now + EARLY_RETRY_PAUSE);
                *self.session.lock() = Some(Arc::new(Session { renew_at, ..(*session).clone() }));
                let renewed = Box::pin(self.renew(Some(&session), EARLY_STORE_TIMEOUT)).await;
                Ok(renewed.unwrap_or(session))
            }
            expired => Box::pin(self.renew(expired.as_deref(), STORE_TIMEOUT)).await,
        }
    }

    /// A session other than the one that LibreChat has just turned down.
    pub(super) async fn replace(&self, rejected: &Session) -> Result<Arc<Session>, Fault> {
        Box::pin(self.renew(Some(rejected), STORE_TIMEOUT)).await
    }

    /// Counts a message that is not a start, unless all replicas together have sent `max` in the
    /// last minute or one was just refused. In that case the inner error says how long to wait.
    pub(super) async fn spare_message(&self, max: usize) -> Result<Result<(), Duration>, Fault> {
        let (lock, mut saved) = self.load(STORE_TIMEOUT).await?;
        if let Some(pause) = saved.messages_paused_until.and_then(time_until) {
            return Ok(Err(pause));
        }
        if !self.config.limits_messages {
            return Ok(Ok(()));
        }
        let admitted = saved.spare_messages.admit(max, MESSAGE_WINDOW);
        if admitted.is_ok() {
            save(lock, &saved).await?;
        }
        Ok(admitted)
    }

    pub(super) async fn pause_messages(&self, pause: Duration) -> Result<(), Fault> {
        let (lock, mut saved) = self.load(STORE_TIMEOUT).await?;
        saved.messages_paused_until = Some(SystemTime::now() + pause.min(MAX_MESSAGE_PAUSE));
        save(lock, &saved).await
    }

    async fn renew(
        &self,
        stale: Option<&Session>,
        patience: Duration,
    ) -> Result<Arc<Session>, Fault> {
        let asked_at = Instant::now();
        let mut failure = self.renewal.lock().await;
        // Whoever queued behind a renewal shares its result, good or bad.
        let known = self.session.lock().clone();
        if let Some(session) = known.as_ref().filter(|session| session.supersedes(stale)) {
            return Ok(session.clone());
        }
        if let Some((fault, _)) = failure.as_ref().filter(|(_, until)| asked_at < *until) {
            return Err(fault.clone());
        }
        match self.renew_shared(known.as_deref(), stale, patience).await {
            Ok(session) => Ok(self.session.lock().insert(Arc::new(session)).clone()),
            Err((fault, stands_for)) => {
                *failure = Some((fault.clone(), Instant::now() + stands_for));
                Err(fault)
            }
        }
    }

    /// A failure comes with the time for which asking again is pointless.
    async fn renew_shared(
        &self,
        known: Option<&Session>,
        stale: Option<&Session>,
        patience: Duration,
    ) -> Result<Session, (Fault, Duration)> {
        let passing = |fault| (fault, Duration::ZERO);
        let (lock, mut saved) = self.load(patience).await.map_err(passing)?;
        let key = self.key(*saved.salt.get_or_insert_with(Uuid::new_v4));
        let shared = saved.session.as_ref().filter(|(of, _)| *of == key).map(|(_, it)| it);
        if let Some(session) = shared.filter(|session| session.supersedes(stale)) {
            return Ok(session.clone());
        }
        let refusal = saved.refusal.as_ref().filter(|(of, _)| *of == key);
        if let Some(failure) = refusal.and_then(|(_, refusal)| refusal.standing()) {
            return Err(failure);
        }

        // This process has the newer cookie if its last save failed.
        let newest = known.into_iter().chain(shared).max_by_key(|session| session.issued_at);
        let result = match self.refresh(newest).await.map_err(passing)? {
            Some(session) => Ok(session),
            None => {
                if saved.server != self.http.api() {
                    (saved.server, saved.logins) = (self.http.api().into(), Recent::default());
                }
                saved.logins.admit(MAX_LOGINS, LOGIN_WINDOW).map_err(|wait| {
                    let message = "Forge has had to log in to LibreChat again and again, \
                                   and is pausing to stay within its login limit";
                    passing(unavailable_for(wait, message))
                })?;
                self.log_in().await.map_err(passing)?
            }
        };
        let result = match result {
            Ok(session) => Ok(saved.session.insert((key, session)).1.clone()),
            Err(refusal) => {
                let failure = refusal.standing();
                let failure = failure.unwrap_or_else(|| passing(unavailable(&refusal.message)));
                saved.refusal = Some((key, refusal));
                Err(failure)
            }
        };
        if let Err(fault) = save(lock, &saved).await {
            tracing::warn!(error = %fault, "the LibreChat login was not shared with other replicas");
        }
        result
    }

    async fn load(&self, patience: Duration) -> Result<(Box<dyn LoginLock>, Saved), Fault> {
        let lock = timeout(patience, self.store.lock()).await.map_err(|_| store_is_slow())??;
        let saved = lock.saved().and_then(|saved| serde_json::from_str(saved).ok());
        Ok((lock, saved.unwrap_or_default()))
    }

    fn key(&self, salt: Uuid) -> String {
        let LibreChatConfig { email, password, .. } = &self.config;
        let settings = json!([salt, self.http.api(), email, password.expose_secret()]);
        BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(settings.to_string()))
    }

    /// `None` if only a login can help.
    async fn refresh(&self, session: Option<&Session>) -> Result<Option<Session>, Fault> {
        let Some(cookie) = session.and_then(|session| session.cookie.as_ref()) else {
            return Ok(None);
        };
        match open_session(self.http.post("auth/refresh").header(COOKIE, cookie)).await? {
            Err(mut reply) if reply.status.as_u16() > 500 => Err(reply.fault()),
            opened => Ok(opened.ok()),
        }
    }

    async fn log_in(&self) -> Result<Result<Session, LoginRefusal>, Fault> {
        let LibreChatConfig { email, password, .. } = &self.config;
        let credentials = json!({"email": email, "password": password.expose_secret()});
        let mut reply = match open_session(self.http.post("auth/login").json(&credentials)).await? {
            Ok(session) => return Ok(Ok(session)),
            Err(reply) => reply,
        };
        let refused = |fault: Fault, pause| {
            let permanent = fault.kind == FaultKind::Permanent;
            Ok(Err(LoginRefusal {
                message: fault.message,
                permanent,
                until: SystemTime::now() + pause,
            }))
        };
        let reason = reply.complaint().message.unwrap_or_default();
        let names_credentials = ["password", "email", "credential"]
            .iter()
            .any(|word| reason.to_lowercase().contains(word));
        match reply.status.as_u16() {
            429 => refused(
                unavailable("LibreChat has had too many logins from this address; Forge will wait"),
                reply.retry_after.unwrap_or(LOGIN_WINDOW).min(WRONG_CREDENTIALS_PAUSE),
            ),
            403 if Refusal::read(&mut reply).is_some() => refused(reply.fault(), LOGIN_WINDOW),
            400..500 if names_credentials => refused(
                permanent(format!(
                    "LibreChat refused the login ({reason:.200}); \
                     check LIBRECHAT_EMAIL and LIBRECHAT_PASSWORD. \
                     Forge tries again when they change, or after {} minutes",
                    WRONG_CREDENTIALS_PAUSE.as_secs() / 60
                )),
                WRONG_CREDENTIALS_PAUSE,
            ),
            200 if reply.body.contains("twoFAPending") => refused(
                permanent("the account of LIBRECHAT_EMAIL has two-factor login; turn it off"),
                WRONG_CREDENTIALS_PAUSE,
            ),
            // A proxy's answer: LibreChat did not count the attempt.
            300..400 | 404 | 502.. => Err(reply.fault()),
            _ => refused(reply.fault(), Duration::ZERO),
        }
    }
}

impl Session {
    fn supersedes(&self, stale: Option<&Self>) -> bool {
        let is_newer = |stale: &Self| self.issued_at > stale.issued_at;
        SystemTime::now() < self.expires_at && stale.is_none_or(is_newer)
    }
}

/// Sends a login or a refresh. A reply that holds no session is handed back.
async fn open_session(request: RequestBuilder) -> Result<Result<Session, Reply>, Fault> {
    #[derive(Deserialize)]
    struct Granted {
        token: String,
        user: User,
    }
    #[derive(Deserialize)]
    struct User {
        #[serde(rename = "_id")]
        id: String,
    }

    let now = SystemTime::now();
    let response = LIBRECHAT.send(request).await?;
    let cookies = response.headers().get_all(SET_COOKIE).iter();
    let cookie = cookies
        .filter_map(|cookie| cookie.to_str().ok()?.split(';').next())
        .find(|cookie| cookie.starts_with("refreshToken="))
        .map(str::to_owned);
    let mut reply = LIBRECHAT.read(response).await?;
    let Ok(Granted { token, user }) = reply.success() else { return Ok(Err(reply)) };
    let life = token_life(&token).unwrap_or(USUAL_TOKEN_LIFE);
    let (renew_at, expires_at) = (now + life * 2 / 3, now + life);
    Ok(Ok(Session { token, user_id: user.id, cookie, issued_at: now, renew_at, expires_at }))
}

/// Taken from the token's own two times, so that LibreChat's clock need not agree with this one.
fn token_life(token: &str) -> Option<Duration> {
    #[derive(Deserialize)]
    struct Claims {
        iat: u32,
        exp: u32,
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let Claims { iat, exp } = serde_json::from_slice(&claims).ok()?;
    Some(Duration::from_secs(exp.checked_sub(iat)?.into()))
}

async fn save(lock: Box<dyn LoginLock>, saved: &Saved) -> Result<(), Fault> {
    let saved = serde_json::to_string(saved)
        .map_err(|error| unavailable(format!("cannot save the LibreChat login: {error}")))?;
    timeout(STORE_TIMEOUT, lock.save(saved)).await.map_err(|_| store_is_slow())?
}

fn time_until(time: SystemTime) -> Option<Duration> {
    time.duration_since(SystemTime::now()).ok()
}

fn store_is_slow() -> Fault {
    unavailable("the database, which holds the LibreChat login, did not answer in time")
}

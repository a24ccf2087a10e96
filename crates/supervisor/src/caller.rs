//! Who is calling. A client that holds the key is trusted to say whom it acts for.

use std::time::Duration;

use http::HeaderMap;
use jobs_store::{JobId, Owner};

use crate::{Error, Result, Supervisor};

const USER_HEADER: &str = "x-forge-user";
const CONVERSATION_HEADER: &str = "x-forge-conversation";
const WAIT_HEADER: &str = "x-forge-wait";
const MAX_USER_ID_BYTES: usize = 200;

/// MCP clients give up after a minute unless they are told otherwise.
const DEFAULT_WAIT: Duration = Duration::from_secs(25);
/// LibreChat ends a run that has been silent for twenty minutes.
const MAX_WAIT: Duration = Duration::from_secs(18 * 60);

#[derive(Debug, Clone)]
pub struct Caller {
    pub owner: Owner,
    pub is_operator: bool,
    /// The running job that is calling. What it spawns is its child.
    pub job: Option<JobId>,
    /// The call is a tool's, so a model may have decided on it.
    pub by_tool: bool,
    /// The longest that a call may wait for a job.
    pub max_wait: Duration,
    /// The W3C trace context that what it spawns is to continue.
    pub traceparent: Option<String>,
}

/// Who a request is from if it has no `X-Forge-User` header at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unnamed {
    Nobody,
    Operator,
}

impl Caller {
    pub fn operator() -> Self {
        Self {
            owner: Owner::operator(),
            is_operator: true,
            job: None,
            by_tool: false,
            max_wait: DEFAULT_WAIT,
            traceparent: None,
        }
    }

    /// How long the client says that it can wait.
    pub fn stated_wait(headers: &HeaderMap) -> Option<Duration> {
        headers.get(WAIT_HEADER)?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
    }

    /// How long a call may wait, given what the client has stated.
    pub fn granted_wait(stated: Option<Duration>) -> Duration {
        stated.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT)
    }

    pub fn may_reach(&self, owner: &Owner) -> bool {
        self.is_operator || self.owner == *owner
    }

    /// The owner to which lists are confined.
    pub fn scope(&self) -> Option<Owner> {
        (!self.is_operator).then(|| self.owner.clone())
    }

    /// Refuses whoever may be a model that speaks for a person: a job, or a user's chat agent.
    /// A tool call as `operator` comes from the key's holder, who may have no orchestrator to answer in.
    pub(crate) fn require_person(&self, privilege: &str) -> Result<()> {
        let cure = if self.job.is_some() {
            "not a job. Leave it as it is, and end your turn"
        } else if self.by_tool && self.owner != Owner::operator() {
            "not their agent. Tell them to answer it in Forge's dashboard, or with `orchestrator todos`"
        } else {
            return Ok(());
        };
        Err(Error::Forbidden(format!("Only a person may {privilege}, {cure}.")))
    }

    /// `privilege` completes "Only an operator may …".
    pub fn require_operator(&self, privilege: &str) -> Result<()> {
        if self.is_operator {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "Only an operator may {privilege}. To become one, have {} added to FORGE_OPERATORS.",
            self.owner
        )))
    }
}

impl Supervisor {
    /// A caller with an owner's rights: the owner in person, or one of their running jobs.
    pub fn caller(&self, owner: Owner, job: Option<JobId>) -> Caller {
        let mut operators =
            self.settings.operators.iter().map(|id| id.trim()).chain([Owner::OPERATOR]);
        let is_operator = operators.any(|id| id == owner.as_str());
        Caller { owner, is_operator, job, ..Caller::operator() }
    }

    pub async fn identify(&self, headers: &HeaderMap, unnamed: Unnamed) -> Result<Caller> {
        let header =
            |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
        let mut caller = match header(USER_HEADER) {
            None if unnamed == Unnamed::Operator => Caller::operator(),
            Some(user) if is_user_id(user) => {
                if self.is_service_account(user).await? {
                    self.calling_job(header(CONVERSATION_HEADER)).await?
                } else {
                    self.caller(user.into(), None)
                }
            }
            _ => {
                return Err(Error::Forbidden(
                    "Forge does not know who is calling: the X-Forge-User header is absent, empty or \
                     not expanded. In librechat.yaml, give this server the header \
                     X-Forge-User: '{{LIBRECHAT_USER_ID}}'. Other clients send X-Forge-User: operator."
                        .into(),
                ));
            }
        };
        caller.max_wait = Caller::granted_wait(Caller::stated_wait(headers));
        caller.traceparent = header("traceparent").map(String::from);
        Ok(caller)
    }

    async fn calling_job(&self, conversation: Option<&str>) -> Result<Caller> {
        let Some(conversation) = conversation.and_then(|id| id.parse().ok()) else {
            return Err(Error::Forbidden(
                "This call comes from Forge's own account, and does not say from which job. Give \
                 this agent the tools of forge-spawned or forge-spawned-todos instead: in \
                 librechat.yaml those have the header X-Forge-Conversation: \
                 '{{LIBRECHAT_BODY_CONVERSATIONID}}'."
                    .into(),
            ));
        };
        let (job, owner) = self.store.job_running_in(conversation).await?.ok_or_else(|| {
            Error::Forbidden(format!(
                "This call comes from Forge's own account, but no job is running in conversation \
                 {conversation}. If you are an agent, stop here. A person should use their own account."
            ))
        })?;
        Ok(self.caller(owner, Some(job)))
    }
}

/// Not a placeholder that was left as it stood, nor what JavaScript makes of a missing value.
fn is_user_id(user: &str) -> bool {
    (1..=MAX_USER_ID_BYTES).contains(&user.len())
        && !user.contains(['{', '}', '$'])
        && !user.contains("LIBRECHAT_")
        && !matches!(user, "undefined" | "null")
}

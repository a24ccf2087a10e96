//! Turning a request into a stored job.

use bot_client::Overrides;
use jobs_store::{
    Acceptance, Claim, CompletionEvent, Fence, Idempotency, JobId, Labels, NewJob, Owner, Parent,
    PlannedAttempt, Refusal, ResultPage, SEND_WINDOW, Stage, Status, Ties, TodoId, storable,
};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use uuid::Uuid;

use crate::bus::Hint;
use crate::fields::{MAX_LABEL_BYTES, check_label, check_labels};
use crate::spec::{AgentRef, Listener};
use crate::{Caller, Error, ListedAgent, Result, Spec, Subscription, Supervisor, Terms};

/// LibreChat reads 3 MB, and a brief adds to the task.
const MAX_TASK_BYTES: usize = 2 * 1024 * 1024;
const TRACEPARENT_BYTES: usize = 55;

#[derive(Debug, Clone, Default)]
pub struct SpawnRequest {
    /// An id or an unambiguous name.
    pub agent: String,
    pub task: String,
    pub mode: Mode,
    /// A conversation to go on with, from its last answer.
    pub conversation: Option<Uuid>,
    pub terms: Terms,
    pub labels: Labels,
    /// The calling job is neither kept waiting nor woken for this one.
    pub detach: bool,
    pub idempotency_key: Option<String>,
    /// The caller is a supervisor itself and raises its own todos, so this job raises none.
    pub no_escalation: bool,
    /// The caller is another orchestrator. A job takes one such hop at most, so none goes in circles.
    pub direct_only: bool,
    /// For operators.
    pub overrides: Overrides,
    /// For operators: whose job it is, and so whose rights it has, if not the caller's.
    pub owner: Option<Owner>,
    /// Stored with the job, and no part of what makes two requests the same. It must hold no NUL.
    pub metadata: Map<String, Value>,
    /// For operators: an Inngest event to send when the job ends, however it ends.
    pub completion_event: Option<CompletionEvent>,
    /// The agent's todo that this job is to do. The job takes its claim, and its owner's rights.
    pub todo: Option<TodoId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub enum Mode {
    /// Supervised, and the caller waits for it.
    Awaited,
    /// Supervised, and the caller goes on.
    #[default]
    Background,
    /// The caller goes on, and the job is repaired only if its terms ask for that.
    Disconnected,
}

impl SpawnRequest {
    /// Reads a conversation id as callers send it, where `new` means none.
    pub fn parse_conversation(id: Option<&str>) -> Result<Option<Uuid>> {
        let id = id.map(str::trim).filter(|id| !id.is_empty() && !id.eq_ignore_ascii_case("new"));
        id.map(str::parse).transpose().map_err(|_| {
            Error::invalid(
                "conversation_id",
                "Send the conversation id of an earlier job, or \"new\".",
            )
        })
    }
}

pub struct Spawned {
    pub job_id: JobId,
    pub conversation_id: Uuid,
    /// The idempotency key had made this job before.
    pub is_repeat: bool,
    /// The caller is a job, and will be woken with the result.
    pub is_awaited_child: bool,
    /// Taken before the job existed, so that its end cannot be missed.
    pub(crate) subscription: Subscription,
}

impl Supervisor {
    pub async fn spawn(&self, caller: &Caller, mut request: SpawnRequest) -> Result<Spawned> {
        self.readiness().map_err(|trouble| {
            Error::Unavailable(format!(
                "Forge cannot accept a job just now ({trouble}). Try again in a moment."
            ))
        })?;
        let idempotency = idempotency(&request)?;
        self.bind_to_todo(caller, &mut request, idempotency.as_ref()).await?;
        // Whatever is not plain ASCII of the right length is no trace context, and may be unstorable.
        let traceparent = caller.traceparent.as_deref().filter(|text| {
            text.len() == TRACEPARENT_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic())
        });
        request.metadata.extend(traceparent.map(|text| ("traceparent".into(), text.into())));
        let owner = request.owner.clone().unwrap_or_else(|| caller.owner.clone());
        if owner != caller.owner {
            caller.require_operator("run a job as somebody else")?;
        }

        match self.prepare(caller, owner.clone(), idempotency.clone(), request).await {
            Ok(job) => self.submit(job).await,
            // A repeat gets its job even if that job now keeps the conversation busy.
            Err(refusal) => {
                let Some(Idempotency { key, fingerprint }) = idempotency else {
                    return Err(refusal);
                };
                match self.store.job_for_key(&owner, &key).await? {
                    Some((job, first)) if first == fingerprint => self.repeat(job).await,
                    _ => Err(refusal),
                }
            }
        }
    }

    async fn prepare(
        &self,
        caller: &Caller,
        owner: Owner,
        idempotency: Option<Idempotency>,
        request: SpawnRequest,
    ) -> Result<NewJob> {
        self.check_completion_event(caller, &request).await?;
        let ties =
            Ties { completion_event: request.completion_event, todo: request.todo, retry_of: None };
        let task = crate::ties::mention_todo(check_task(request.task)?, &ties);
        let labels = check_labels(request.labels)?;
        let rights = self.caller(owner.clone(), None);

        let first = self.resolve_agent(&rights, &request.agent, "agent_id").await?;
        let defaults =
            agent_tools::decode(Value::Object(first.agent.defaults.clone())).map_err(|error| {
                Error::invalid(
                    "agent_id",
                    format!("The file of {} has a fault: {error}", first.agent.id),
                )
            })?;
        let asked_for_fallbacks = request.terms.fallback_agents.is_some();
        let terms = request.terms.or(defaults);
        let mut agents = vec![first];
        for fallback in terms.fallbacks() {
            match self.resolve_agent(&rights, fallback, "fallback_agents").await {
                Ok(agent) => agents.push(agent),
                Err(refusal) if asked_for_fallbacks => return Err(refusal),
                // A bot's own clone that is absent or out of bounds does not bar the bot.
                Err(_) => {}
            }
        }
        check_overrides(caller, &request.overrides, &agents)?;
        if request.direct_only && !agents[0].is_direct() {
            let message = "That agent is reached only through this service's own BOT_API_URL, \
                and a job is passed on once at most. Call the orchestrator that runs it.";
            return Err(Error::invalid("agent_id", message));
        }

        let parent = caller.job.clone().map(|id| Parent { id, detached: request.detach });
        let is_awaited_child = parent.as_ref().is_some_and(|parent| !parent.detached);
        let mut policy = terms.policy(request.mode != Mode::Disconnected)?;
        policy.fallbacks = agents.len() - 1;
        let listener = match request.mode {
            _ if request.no_escalation => Listener::Supervisor,
            Mode::Awaited => Listener::Caller,
            _ if is_awaited_child => Listener::Caller,
            _ => Listener::Nobody,
        };

        let agents: Vec<_> = agents
            .into_iter()
            .map(|listed| AgentRef { runtime: listed.runtime, id: listed.agent.id })
            .collect();
        let attempt = self.first_attempt(&rights, &agents[0], request.conversation).await?;
        let spec = Spec { policy, agents, overrides: request.overrides, listener };
        Ok(NewJob {
            id: JobId::generate(),
            owner,
            parent,
            task,
            labels,
            metadata: request.metadata.into(),
            idempotency,
            max_tokens: spec.policy.max_tokens,
            spec: serde_json::to_string(&spec).unwrap_or_default(),
            attempt,
            ties,
        })
    }

    async fn first_attempt(
        &self,
        rights: &Caller,
        agent: &AgentRef,
        conversation: Option<Uuid>,
    ) -> Result<PlannedAttempt> {
        let Some(conversation) = conversation else {
            return Ok(PlannedAttempt::new(&agent.runtime, &agent.id, Uuid::new_v4(), None));
        };
        let unknown = || {
            let message = format!(
                "No job of yours has used conversation {conversation}. \
                 Send the conversation id of an earlier job, or \"new\"."
            );
            Error::invalid("conversation_id", message)
        };
        let end = self.store.conversation_end(conversation).await?.ok_or_else(unknown)?;
        let job = self.store.job(&end.job, ResultPage::NONE).await?;
        let job = job.filter(|job| rights.may_reach(&job.owner)).ok_or_else(unknown)?;
        if job.status == Status::Running {
            return Err(Refusal::ConversationBusy.into());
        }
        if end.runtime != agent.runtime {
            let message = format!(
                "That conversation is on {}, where {} does not run.",
                end.runtime, agent.id
            );
            return Err(Error::invalid("conversation_id", message));
        }
        Ok(PlannedAttempt::new(&agent.runtime, &agent.id, conversation, end.last_answer))
    }

    /// In a task of its own, since a call that is dropped must not drop the job that it has stored.
    pub(crate) async fn submit(&self, job: NewJob) -> Result<Spawned> {
        let supervisor = self.clone();
        let submitted =
            self.tasks.spawn(Box::pin(async move { supervisor.accept(job).await })).await;
        submitted.map_err(|error| {
            Error::Unavailable(format!("Forge could not accept the job: {error}"))
        })?
    }

    async fn accept(&self, job: NewJob) -> Result<Spawned> {
        let spawned = Spawned {
            job_id: job.id.clone(),
            conversation_id: job.attempt.conversation_id,
            is_repeat: false,
            is_awaited_child: job.parent.as_ref().is_some_and(|parent| !parent.detached),
            subscription: self.subscribe(&job.id),
        };
        let starter = self
            .tenure()
            .filter(|_| self.catalog.serves(&job.attempt.runtime, &job.attempt.bot_id));
        let send_by = Instant::now() + SEND_WINDOW;
        let acceptance =
            self.store.accept(&job, &self.limits, starter.as_ref().map(|tenure| tenure.id)).await?;

        match (acceptance, starter) {
            (Acceptance::Repeated(job), _) => return self.repeat(job).await,
            (Acceptance::Refused(reason), _) => return Err(reason.into()),
            (Acceptance::Live, Some(tenure)) => self.watch(&tenure, first_claim(job), send_by),
            _ => self.hint(Hint::Work),
        }
        self.hint(Hint::Progress(spawned.job_id.clone()));
        Ok(spawned)
    }

    async fn repeat(&self, id: JobId) -> Result<Spawned> {
        let subscription = self.subscribe(&id);
        let job = self.find(&Caller::operator(), id.as_str(), ResultPage::NONE).await?;
        Ok(Spawned {
            job_id: id,
            conversation_id: job.conversation_id,
            is_repeat: true,
            is_awaited_child: false,
            subscription,
        })
    }
}

fn first_claim(job: NewJob) -> Claim {
    Claim {
        fence: Fence { job: job.id, epoch: 0 },
        owner: job.owner,
        has_parent: job.parent.is_some(),
        labels: job.labels,
        spec: job.spec,
        ledger: "{}".into(),
        signals: 0,
        attempt: job.attempt,
        stage: Stage::ToStart { task: job.task },
    }
}

fn idempotency(request: &SpawnRequest) -> Result<Option<Idempotency>> {
    let Some(key) =
        check_label("idempotency_key", request.idempotency_key.clone(), MAX_LABEL_BYTES)?
    else {
        return Ok(None);
    };
    let SpawnRequest { agent, task, mode, conversation, terms, labels, detach, overrides, .. } =
        request;
    let Labels { title, department, project, phase, work_product } = labels;
    let labels = (title, department, project, phase, work_product);
    let ties = (&request.completion_event, &request.todo);
    let mut asked = serde_json::json!([
        agent,
        task,
        mode,
        conversation,
        terms,
        labels,
        detach,
        overrides,
        ties
    ]);
    asked.sort_all_objects();
    Ok(Some(Idempotency { key, fingerprint: Sha256::digest(asked.to_string()).to_vec() }))
}

fn check_task(task: String) -> Result<String> {
    let refuse = |message: String| Err(Error::invalid("task_prompt", message));
    if task.len() > MAX_TASK_BYTES {
        return refuse(format!(
            "The task has {} bytes, and the limit is {MAX_TASK_BYTES}. \
             Put the material in a file, and say where it is.",
            task.len()
        ));
    }
    if task.trim().is_empty() {
        return refuse("The task is empty. Send all that the agent needs to know to do it.".into());
    }
    Ok(storable(&task).into())
}

fn check_overrides(caller: &Caller, overrides: &Overrides, agents: &[ListedAgent]) -> Result<()> {
    let given = [
        ("modelOverride", overrides.model.is_some()),
        ("systemPromptOverride", overrides.system_prompt.is_some()),
        ("systemPromptAppend", overrides.system_prompt_append.is_some()),
        ("temperature", overrides.temperature.is_some()),
        ("reasoningEffort", overrides.reasoning_effort.is_some()),
        ("maxSteps", overrides.max_steps.is_some()),
    ];
    let given: Vec<_> =
        given.into_iter().filter_map(|(name, is_given)| is_given.then_some(name)).collect();
    if given.is_empty() {
        return Ok(());
    }
    caller.require_operator("send overrides")?;
    match agents.iter().find(|listed| !listed.honours_overrides) {
        None => Ok(()),
        Some(ListedAgent { runtime, agent, .. }) => {
            let message = format!(
                "{} runs on {runtime}, which cannot honour {}. Leave that out, or change the agent itself.",
                agent.name,
                given.join(", ")
            );
            Err(Error::invalid("overrides", message))
        }
    }
}

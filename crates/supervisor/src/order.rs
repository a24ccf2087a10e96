//! A spawn as `spawnAgent` and the HTTP API state it. The doc comments are read by a model.

use agent_tools::{JsonObject, camel_case, decode, schema_of};
use bot_client::Overrides;
use jobs_store::{CompletionEvent, Labels, Owner};
use schemars::{JsonSchema, Schema};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};

use crate::fields::given;
use crate::{
    Caller, Error, JobView, Mode, Receipt, Result, SpawnRequest, Spawned, Supervisor, Terms,
    ViewOptions,
};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = camel_case_properties)]
pub struct Order {
    /// The whole task. The agent sees nothing of your conversation.
    message: String,
    /// The agent's id or name. Send this, or botGroup with botHandle.
    bot_id: Option<String>,
    /// The bot's group, such as "forge".
    bot_group: Option<String>,
    /// The bot's handle within its group, such as "task-runner".
    bot_handle: Option<String>,
    /// "async" (the default) answers at once with the job's id. "sync" waits for the result.
    mode: Option<OrderMode>,
    /// A short label for the job. For a project's phase: "{phase} - {Department} {Project}".
    convo_name: Option<String>,
    /// The department that the project belongs to.
    department: Option<String>,
    /// The project that the work is for.
    project: Option<String>,
    /// The project's phase.
    phase: Option<String>,
    /// A link or path to what the job works on, for the person who is told if it fails.
    work_product: Option<String>,
    /// If you are a spawned agent yourself: true if you do not want to be woken with the result.
    detach: Option<bool>,
    /// "new" (the default), or the conversationId of a job that has ended, to go on from its answer.
    conversation_id: Option<String>,
    /// Any text. Repeating a call with the same key gives the same job, not a second one.
    idempotency_key: Option<String>,
    /// The id of the agent's todo that this job is to do. The job takes over its claim.
    todo_id: Option<String>,
    /// For operators, in mode "async": an Inngest event to send when the job ends.
    completion_event: Option<CompletionEvent>,
    /// For operators: make it the operator's job, not the calling user's.
    run_as_forge_agent: Option<bool>,
    /// For operators: changes to a built-in bot, for this job only.
    overrides: Option<OverrideFields>,
    /// An override that stands beside `message` is meant too, and must not be dropped in silence.
    #[serde(flatten, deserialize_with = "own_fields")]
    #[schemars(skip)]
    loose_overrides: OverrideFields,
    #[serde(flatten, deserialize_with = "own_fields")]
    terms: Terms,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OrderMode {
    Sync,
    Async,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct OverrideFields {
    /// Another model, such as "openai:gpt-5-mini".
    #[schemars(length(max = 200), extend("x-alias" = "model"))]
    model_override: Option<String>,
    /// Replaces the bot's system prompt.
    #[schemars(extend("x-alias" = "systemPrompt"))]
    system_prompt_override: Option<String>,
    /// Is added to the bot's system prompt.
    system_prompt_append: Option<String>,
    #[schemars(range(min = 0, max = 2))]
    temperature: Option<f64>,
    #[schemars(extend("enum" = ["none", "minimal", "low", "medium", "high", "xhigh"]))]
    reasoning_effort: Option<String>,
    /// The most model calls that the job may make. Default 500.
    #[schemars(range(min = 1, max = 100_000))]
    max_steps: Option<u32>,
}

/// A receipt if the job goes on unawaited, and otherwise the job as it stands.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum OrderReply {
    Job(Box<JobView>),
    Accepted(Receipt),
}

impl Order {
    pub fn into_request(self, caller: &Caller) -> Result<SpawnRequest> {
        let run_as_operator = self.run_as_forge_agent.unwrap_or_default();
        if run_as_operator {
            caller.require_operator("send runAsForgeAgent")?;
        }
        let Self { convo_name: title, department, project, phase, work_product, .. } = self;
        Ok(SpawnRequest {
            agent: agent(given(self.bot_id), given(self.bot_group), given(self.bot_handle))?,
            task: self.message,
            mode: if self.mode == Some(OrderMode::Sync) { Mode::Awaited } else { Mode::Background },
            conversation: SpawnRequest::parse_conversation(self.conversation_id.as_deref())?,
            terms: self.terms,
            labels: Labels { title, department, project, phase, work_product },
            detach: self.detach.unwrap_or_default(),
            idempotency_key: self.idempotency_key,
            overrides: self.overrides.unwrap_or_default().or(self.loose_overrides),
            owner: run_as_operator.then(Owner::operator),
            completion_event: self.completion_event,
            todo: given(self.todo_id).map(Into::into),
            ..SpawnRequest::default()
        })
    }
}

impl OverrideFields {
    fn or(self, other: Self) -> Overrides {
        Overrides {
            model: given(self.model_override.or(other.model_override)),
            system_prompt: given(self.system_prompt_override.or(other.system_prompt_override)),
            system_prompt_append: given(self.system_prompt_append.or(other.system_prompt_append)),
            temperature: self.temperature.or(other.temperature),
            reasoning_effort: self.reasoning_effort.or(other.reasoning_effort),
            max_steps: self.max_steps.or(other.max_steps),
        }
    }
}

impl Supervisor {
    /// Spawns what an [`Order`] asks for, and waits for it if the order says so.
    pub async fn place_order(
        &self,
        caller: &Caller,
        request: SpawnRequest,
        options: ViewOptions,
    ) -> Result<OrderReply> {
        let waits = request.mode == Mode::Awaited;
        let spawned = self.spawn(caller, request).await.map_err(in_order_terms)?;
        Ok(self.reply_to(caller, spawned, waits, options).await)
    }

    /// It cannot fail, since an error would read as "nothing was started".
    pub async fn reply_to(
        &self,
        caller: &Caller,
        mut spawned: Spawned,
        waits: bool,
        options: ViewOptions,
    ) -> OrderReply {
        let page = options.page();
        let checked = match (waits, spawned.is_repeat) {
            (true, _) => self.await_spawned(caller, &mut spawned, page).await,
            (false, true) => {
                self.check(caller, spawned.job_id.as_str(), Default::default(), page).await
            }
            (false, false) => return OrderReply::Accepted(Receipt::of(&spawned)),
        };
        match async { self.view(checked?, options).await }.await {
            Ok(job) => OrderReply::Job(Box::new(job)),
            Err(_) => OrderReply::Accepted(Receipt::of(&spawned)),
        }
    }
}

fn agent(id: Option<String>, group: Option<String>, handle: Option<String>) -> Result<String> {
    let (field, problem) = match (id, group, handle) {
        (Some(id), _, None) => return Ok(id),
        (None, Some(group), Some(handle)) => {
            return Ok(format!("{group}/{handle}"));
        }
        (Some(_), _, Some(_)) => ("botHandle", "Both `botId` and `botHandle` were sent"),
        (None, None, Some(_)) => ("botGroup", "`botGroup` is missing"),
        (None, Some(_), None) => ("botHandle", "`botHandle` is missing"),
        (None, None, None) => ("botId", "No bot is named"),
    };
    let message = format!("{problem}. Send either `botId`, or `botGroup` with `botHandle`.");
    Err(Error::invalid(field, message))
}

/// Renames the field of a refusal from what `spawn_agent` calls it.
fn in_order_terms(error: Error) -> Error {
    let Error::Invalid { field: old, message } = error else { return error };
    let field = match old {
        "agent_id" => "botId",
        "task_prompt" => "message",
        "title" => "convoName",
        other => other,
    };
    Error::invalid(field, message.replace(&format!("`{old}`"), &format!("`{}`", camel_case(field))))
}

/// Reads a flattened `T` from the camelCase spellings of its own fields.
fn own_fields<'de, D, T>(fields: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + JsonSchema + 'static,
{
    let schema = schema_of::<T>();
    let names = schema.get("properties").and_then(|names| names.as_object()).into_iter().flatten();
    let mut sent = JsonObject::deserialize(fields)?;
    let own =
        names.filter_map(|(name, _)| Some((name.clone(), sent.swap_remove(&camel_case(name))?)));
    decode(own.collect()).map_err(D::Error::custom)
}

fn camel_case_properties(schema: &mut Schema) {
    if let Some(properties) = schema.get_mut("properties").and_then(|all| all.as_object_mut()) {
        let named = std::mem::take(properties).into_iter();
        *properties = named.map(|(name, property)| (camel_case(&name), property)).collect();
    }
}

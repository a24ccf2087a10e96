//! The tools that one bot may use: those of the registry that its file lists, and no others.

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};

use agent_tools::{Annotations, Manifest, Tool, ToolError, Toolbox, schema_of};
use jobs_store::JobId;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Bot, Meter};

const MAX_SEARCH_RESULTS: usize = 20;

/// Who is calling a tool.
#[derive(Debug, Clone)]
pub struct ToolContext {
    pub job_id: JobId,
    /// The bot that has the conversation now, with its grants.
    pub bot: Arc<Bot>,
    /// Where a tool charges the model calls that it makes, so that they count as the job's.
    pub meter: Meter,
}

/// The tools that act on the conversation itself, and so are run by the loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OwnTool {
    SwitchAgent,
    ToolSearch,
    LoadTool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SwitchAgent {
    /// The bot's id, as group/handle. Give this, or botGroup and botHandle.
    pub(crate) bot_id: Option<String>,
    /// The bot's group, such as "forge".
    pub(crate) bot_group: Option<String>,
    /// The bot's handle within its group.
    pub(crate) bot_handle: Option<String>,
    /// Why you hand over, and what the other bot should do.
    pub(crate) reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ToolSearch {
    /// Words for what you need to do. Leave it out to list the tools.
    #[schemars(length(max = 1000))]
    query: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct LoadTool {
    /// The tool's exact name.
    name: String,
}

impl OwnTool {
    pub(crate) const ALL: [Self; 3] = [Self::SwitchAgent, Self::ToolSearch, Self::LoadTool];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.manifest().name == name)
    }

    pub(crate) fn manifest(self) -> &'static Manifest {
        static MANIFESTS: LazyLock<[Manifest; 3]> = LazyLock::new(|| {
            [
                manifest::<SwitchAgent>(
                    "switchAgent",
                    "Hands this conversation to another bot, which answers from then on.",
                ),
                manifest::<ToolSearch>(
                    "toolSearch",
                    "Finds further tools that you may use. Load one with loadTool.",
                ),
                manifest::<LoadTool>("loadTool", "Makes a tool that toolSearch found callable."),
            ]
        });
        &MANIFESTS[self as usize]
    }
}

fn manifest<Input: JsonSchema + 'static>(name: &str, description: &str) -> Manifest {
    Manifest {
        name: name.to_owned(),
        description: description.to_owned(),
        input_schema: schema_of::<Input>(),
        annotations: Annotations::default(),
    }
}

pub(crate) struct Toolbelt {
    own: Vec<OwnTool>,
    ready: Toolbox<ToolContext>,
    deferred: Toolbox<ToolContext>,
}

pub(crate) enum Found<'a> {
    Own(OwnTool),
    Registered(&'a Tool<ToolContext>),
}

impl Toolbelt {
    pub(crate) fn new(bot: &Bot, registry: &Toolbox<ToolContext>) -> Self {
        let lists = |list: &[String], name: &str| list.iter().any(|entry| matches(entry, name));
        let is_deferred = |name: &str| {
            lists(&bot.deferred_tools, name) && !bot.tools.iter().any(|entry| entry == name)
        };
        let registry = registry.filter(|tool| OwnTool::named(&tool.name).is_none());
        let deferred = registry.filter(|tool| is_deferred(&tool.name));
        let ready = registry.filter(|t| lists(&bot.tools, &t.name) && !is_deferred(&t.name));
        let own = OwnTool::ALL.into_iter().filter(|&tool| {
            let name = &tool.manifest().name;
            let finds_tools = tool != OwnTool::SwitchAgent && deferred.iter().len() > 0;
            finds_tools || lists(&bot.tools, name) || lists(&bot.deferred_tools, name)
        });
        Self { own: own.collect(), ready, deferred }
    }

    /// The tools that do work, whether loaded or not.
    pub(crate) fn registered(&self) -> impl Iterator<Item = &Manifest> {
        self.ready.manifests().chain(self.deferred.manifests())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Manifest> {
        self.own.iter().map(|tool| tool.manifest()).chain(self.registered())
    }

    /// What the model is shown. Loaded tools come last, so that a provider's cache stays valid.
    pub(crate) fn offered<'a>(
        &'a self,
        loaded: &'a [String],
    ) -> impl Iterator<Item = &'a Manifest> {
        let loaded = loaded.iter().filter_map(|name| self.deferred.get(name)).map(Tool::manifest);
        self.own.iter().map(|tool| tool.manifest()).chain(self.ready.manifests()).chain(loaded)
    }

    /// A tool that the bot does not list gets the same answer as one that does not exist.
    pub(crate) fn find(&self, name: &str, loaded: &[String]) -> Result<Found<'_>, ToolError> {
        if let Some(own) = OwnTool::named(name).filter(|own| self.own.contains(own)) {
            return Ok(Found::Own(own));
        }
        match (self.ready.get(name), self.deferred.get(name)) {
            (Some(tool), _) => Ok(Found::Registered(tool)),
            (_, Some(tool)) if loaded.iter().any(|n| n == name) => Ok(Found::Registered(tool)),
            (_, Some(_)) => Err(ToolError::new(format!("Load `{name}` with loadTool first."))),
            (None, None) => {
                let names: Vec<_> = self.offered(loaded).map(|tool| tool.name.as_str()).collect();
                let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
                Err(ToolError::new(format!(
                    "You have no tool named `{name}`. Your tools: {names}."
                )))
            }
        }
    }

    /// The deferred tools, those that share most words with the query first.
    pub(crate) fn search(&self, ToolSearch { query }: ToolSearch) -> Value {
        let query = query.unwrap_or_default().to_lowercase();
        let words = || query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 1);
        let hits = |text: &str| {
            let text = text.to_lowercase();
            words().filter(|word| text.contains(word)).count()
        };
        let mut tools: Vec<_> = self
            .deferred
            .manifests()
            .map(|t| (2 * hits(&t.name) + hits(&t.description), t))
            .collect();
        // When nothing matches, a list of what there is serves the model better than an empty one.
        if tools.iter().any(|(score, _)| *score > 0) {
            tools.retain(|(score, _)| *score > 0);
        }
        tools.sort_by_key(|(score, _)| Reverse(*score));
        let shown = tools.iter().take(MAX_SEARCH_RESULTS);
        let shown = shown.map(|(_, t)| json!({ "name": t.name, "description": t.description }));
        let more = tools.len().saturating_sub(MAX_SEARCH_RESULTS);
        json!({ "tools": shown.collect::<Vec<_>>(), "more": more })
    }

    /// The name of the tool to load.
    pub(crate) fn load(&self, LoadTool { name }: LoadTool) -> Result<String, ToolError> {
        if self.all().any(|tool| tool.name == name) {
            return Ok(name);
        }
        Err(ToolError::new(format!("You have no tool named `{name:.100}`. Try toolSearch.")))
    }
}

/// An entry of a bot's list is a name, or the start of one and `*`.
pub(crate) fn matches(entry: &str, name: &str) -> bool {
    entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start))
}

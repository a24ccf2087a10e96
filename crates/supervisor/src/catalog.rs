//! The agents of every runtime that any process has advertised, and who may spawn which.

mod refresh;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bot_client::{Agent, BotApi, Directory, LibreChat};
use futures::future::join_all;
use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub(crate) use self::refresh::run;
use crate::supervisor::log_failure;
use crate::{Caller, Error, Result, Supervisor};

const SUGGESTIONS: usize = 5;

#[derive(Default)]
pub(crate) struct Catalog {
    shelves: RwLock<BTreeMap<String, Shelf>>,
    served: RwLock<Arc<[String]>>,
    /// When the last refresh began.
    refreshed: Mutex<Option<Instant>>,
}

#[derive(Default, Clone)]
struct Shelf {
    directory: Option<Arc<Directory>>,
    honours_overrides: bool,
    /// Why the runtime could not be asked.
    trouble: Option<String>,
}

#[derive(Debug, Clone)]
pub struct ListedAgent {
    pub runtime: String,
    pub agent: Agent,
    pub honours_overrides: bool,
}

impl ListedAgent {
    /// Whether it is run from here, and not through another orchestrator.
    pub(crate) fn is_direct(&self) -> bool {
        self.runtime != BotApi::NAME
    }
}

#[derive(Debug, Clone)]
pub struct AgentListing {
    /// Those that the caller may spawn, by name.
    pub agents: Vec<ListedAgent>,
    /// Why the list may be short, and the cure.
    pub warnings: Vec<String>,
}

impl Catalog {
    /// What this process takes jobs for: whole runtimes, and single agents as `runtime/id`.
    pub(crate) fn served(&self) -> Arc<[String]> {
        Arc::clone(&self.served.read())
    }

    pub(crate) fn serves(&self, runtime: &str, agent: &str) -> bool {
        let served = self.served();
        served.iter().any(|name| name == runtime || name.split_once('/') == Some((runtime, agent)))
    }

    /// An agent that is run directly hides the Bot API's agent of the same id. They are one and the
    /// same where both sides share a LibreChat or a repo, or BOT_API_URL leads back here.
    fn matching(&self, matches: impl Fn(&Agent) -> bool) -> Vec<ListedAgent> {
        let mut found = Vec::new();
        for (runtime, Shelf { directory, honours_overrides, .. }) in self.shelves.read().iter() {
            let agents = directory.iter().flat_map(|directory| &directory.agents);
            found.extend(agents.filter(|agent| matches(agent)).map(|agent| ListedAgent {
                runtime: runtime.clone(),
                agent: agent.clone(),
                honours_overrides: *honours_overrides && !agent.refuses_overrides,
            }));
        }
        let direct = found.iter().filter(|listed| listed.is_direct());
        let direct: HashSet<_> = direct.map(|listed| listed.agent.id.clone()).collect();
        found.retain(|listed| listed.is_direct() || !direct.contains(&listed.agent.id));
        found
    }

    /// The agents that `reference` may mean. An id beats a name.
    fn candidates(&self, reference: &str) -> Vec<ListedAgent> {
        let by_id = self.matching(|agent| agent.id == reference);
        if !by_id.is_empty() {
            return by_id;
        }
        let folded = reference.to_lowercase();
        self.matching(|agent| {
            [&agent.name, &agent.id].iter().any(|name| name.trim().to_lowercase() == folded)
        })
    }

    fn why_unusable(&self, id: &str) -> Option<String> {
        let (shelves, id) = (self.shelves.read(), id.to_lowercase());
        shelves.values().find_map(|shelf| shelf.directory.as_ref()?.unusable.get(&id).cloned())
    }

    fn troubles(&self) -> Vec<String> {
        let shelves = self.shelves.read();
        if shelves.is_empty() {
            return vec![
                "Forge has no runtime. Set LIBRECHAT_URL, LIBRECHAT_EMAIL and LIBRECHAT_PASSWORD, \
                 or give the orchestrator a model with OPENAI_BASE_URL and FORGE_MODEL."
                    .into(),
            ];
        }
        shelves.values().filter_map(|shelf| shelf.trouble.clone()).collect()
    }
}

impl Supervisor {
    pub async fn list_agents(&self, caller: &Caller) -> AgentListing {
        self.refresh_catalog().await;
        self.listing(caller, self.known_agents(), self.catalog.troubles())
    }

    /// The list for another orchestrator. It neither asks the Bot API nor waits for a refresh that
    /// does, since that refresh may be the very one that is asking.
    pub async fn list_direct_agents(&self, caller: &Caller) -> AgentListing {
        let direct = self.runtimes.iter().filter(|served| served.runtime.name() != BotApi::NAME);
        join_all(direct.map(|served| self.ask_for_directory(served))).await;
        log_failure("read the runtimes", self.load_catalog().await);
        let (mut agents, mut warnings) = (self.known_agents(), self.catalog.troubles());
        agents.retain(ListedAgent::is_direct);
        let relayed = self.catalog.shelves.read().get(BotApi::NAME).cloned().unwrap_or_default();
        warnings.retain(|warning| Some(warning) != relayed.trouble.as_ref());
        self.listing(caller, agents, warnings)
    }

    fn listing(
        &self,
        caller: &Caller,
        mut agents: Vec<ListedAgent>,
        mut warnings: Vec<String>,
    ) -> AgentListing {
        let any_exist = !agents.is_empty();
        agents.retain(|listed| self.may_spawn(caller, listed));
        if agents.is_empty() && any_exist {
            warnings
                .push(format!("You may spawn no agent yet. {}", cure(caller, "agent ids or *")));
        } else if agents.is_empty() && warnings.is_empty() {
            warnings.push(
                "No agent is shared with Forge's account yet. Share one in LibreChat.".into(),
            );
        }
        AgentListing { agents, warnings }
    }

    /// Every agent as last heard of, by name. No runtime is asked, so this never waits.
    pub fn known_agents(&self) -> Vec<ListedAgent> {
        let mut agents = self.catalog.matching(|_| true);
        agents.sort_by_cached_key(|listed| {
            (listed.agent.name.to_lowercase(), listed.agent.id.clone())
        });
        agents
    }

    /// The known agents that an id or a name may mean.
    pub fn agents_called(&self, reference: &str) -> Vec<ListedAgent> {
        self.catalog.candidates(reference)
    }

    /// The id stands in for the name of an agent that is no longer known.
    pub fn agent_name(&self, id: &str) -> String {
        let known = self.catalog.matching(|agent| agent.id == id).pop();
        known.map_or_else(|| id.to_owned(), |listed| listed.agent.name)
    }

    /// Why a runtime did not answer when this process last asked it for its agents.
    pub fn runtime_trouble(&self, runtime: &str) -> Option<String> {
        self.catalog.shelves.read().get(runtime)?.trouble.clone()
    }

    /// The one agent that `reference` names, if the caller may spawn it.
    pub async fn resolve_agent(
        &self,
        caller: &Caller,
        reference: &str,
        field: &'static str,
    ) -> Result<ListedAgent> {
        let reference = reference.trim();
        let mut candidates = self.catalog.candidates(reference);
        if candidates.len() != 1 {
            self.refresh_catalog().await;
            candidates = self.catalog.candidates(reference);
        }

        let (mut allowed, refused): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|listed| self.may_spawn(caller, listed));
        match (allowed.len(), refused.first()) {
            (1, _) => Ok(allowed.remove(0)),
            (0, None) => Err(self.unknown_agent(caller, reference, field)),
            (0, Some(ListedAgent { agent, .. })) => Err(Error::Forbidden(format!(
                "You may not spawn {}. {}",
                agent.name,
                cure(caller, &agent.id)
            ))),
            _ => {
                let message = format!(
                    "Several agents are called `{reference:.100}`. Send one of these ids: {}.",
                    describe(&allowed)
                );
                Err(Error::invalid(field, message))
            }
        }
    }

    /// A name on the list counts only while it is unambiguous: anybody can share an agent with
    /// Forge's account, and call it what they like.
    fn may_spawn(&self, caller: &Caller, listed: &ListedAgent) -> bool {
        caller.is_operator
            || self.settings.user_agents.iter().any(|entry| match entry.trim() {
                "*" => listed.runtime == LibreChat::NAME,
                entry => matches!(
                    self.catalog.candidates(entry).as_slice(),
                    [only] if only.runtime == listed.runtime && only.agent.id == listed.agent.id
                ),
            })
    }

    fn unknown_agent(&self, caller: &Caller, reference: &str, field: &'static str) -> Error {
        if let Some(why) = self.catalog.why_unusable(reference).filter(|_| caller.is_operator) {
            return Error::invalid(field, format!("`{reference}` cannot run: {why}"));
        }
        let troubles = self.catalog.troubles();
        if !troubles.is_empty() {
            return Error::Unavailable(format!(
                "Cannot look for `{reference:.100}`. {}",
                troubles.join(" ")
            ));
        }
        let mut known = self.catalog.matching(|_| true);
        known.retain(|listed| self.may_spawn(caller, listed));
        let wanted = format!("{reference:.100}").to_lowercase();
        known.sort_by_cached_key(|listed| {
            strsim::levenshtein(&listed.agent.name.to_lowercase(), &wanted)
        });
        known.truncate(SUGGESTIONS);
        let nearest = if known.is_empty() {
            String::new()
        } else {
            format!(" Nearest: {}.", describe(&known))
        };
        let message = format!(
            "There is no agent `{reference:.100}`. Send the id or the name of a listed agent.{nearest} \
             A LibreChat agent must be shared with Forge's account."
        );
        Error::invalid(field, message)
    }

    pub(crate) async fn is_service_account(&self, user: &str) -> Result<bool> {
        let knows_all = |shelves: &BTreeMap<_, Shelf>| {
            !shelves.is_empty() && shelves.values().all(|shelf| shelf.directory.is_some())
        };
        // No job has started on a runtime before its directory was stored.
        if !knows_all(&self.catalog.shelves.read()) {
            self.load_catalog().await?;
        }
        let shelves = self.catalog.shelves.read();
        let mut directories = shelves.values().filter_map(|shelf| shelf.directory.as_ref());
        Ok(directories.any(|directory| directory.account_id.as_deref() == Some(user)))
    }
}

fn cure(caller: &Caller, agents: &str) -> String {
    format!(
        "An operator can allow it by adding {agents} to FORGE_USER_AGENTS, or your id {} to FORGE_OPERATORS.",
        caller.owner
    )
}

fn describe(agents: &[ListedAgent]) -> String {
    let described =
        agents.iter().map(|listed| format!("{} ({})", listed.agent.id, listed.agent.name));
    described.collect::<Vec<_>>().join(", ")
}

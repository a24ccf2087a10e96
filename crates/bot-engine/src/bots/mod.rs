//! The bots of the repo at one moment, and the general agents that Forge brings along.

mod file;

use std::collections::BTreeMap;
use std::sync::Arc;

use bot_client::Agent;
use forge_repo::{AGENTS_FOLDER, Document, Snapshot, Warning, fold};
use monitor_core::{Fault, FaultKind};

pub use file::{Bot, CapabilityManifest};

use crate::model::Models;

/// The agent that picks another from the capability manifests.
pub const ROUTER: &str = "general/router";
/// The agent for a task that suits no other.
pub const GENERAL_REACT: &str = "general/react";

const GENERAL_AGENTS: [&str; 6] = [
    include_str!("general/react.md"),
    include_str!("general/plan-and-execute.md"),
    include_str!("general/reflexion.md"),
    include_str!("general/critic.md"),
    include_str!("general/web.md"),
    include_str!("general/router.md"),
];

#[derive(Debug, Default)]
pub struct Bots {
    /// By folded id: each bot, or why it cannot run.
    bots: BTreeMap<String, Result<Arc<Bot>, String>>,
    warnings: Vec<Warning>,
}

impl Bots {
    /// A broken file costs only its own bot. A file with a general agent's id replaces that agent.
    pub fn read(snapshot: Option<&Snapshot>, models: &Models) -> Self {
        let mut bots = Self::default();
        if let Some(snapshot) = snapshot {
            for document in snapshot.documents_in(AGENTS_FOLDER) {
                match document {
                    Ok(document) => bots.add(snapshot, document, models),
                    Err(warning) => bots.warnings.push(warning.clone()),
                }
            }
        }
        for text in GENERAL_AGENTS {
            let document = Document::parse("", text);
            let id = Bot::id_in(&document).unwrap_or_default();
            let bot = Bot::read(&id, &document, document.body());
            let bot = bot.map(|bot| Arc::new(Bot { path: None, ..bot }));
            bots.bots.entry(id).or_insert(bot.map_err(|warning| warning.to_string()));
        }
        bots
    }

    /// The bots that can run, ordered by id.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Bot>> {
        self.bots.values().flatten()
    }

    /// What is wrong with the files, including why each broken bot is missing.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Whether a file has this id, even one whose bot cannot run.
    pub fn claims(&self, id: &str) -> bool {
        self.bots.contains_key(&fold(id))
    }

    /// A bot by its id, or by a handle or name that only it has.
    pub fn find(&self, name: &str) -> Result<Arc<Bot>, Fault> {
        let name = name.trim();
        let named: Vec<_> = self.iter().filter(|bot| bot.answers_to(name)).collect();
        let message = match (self.bots.get(&fold(name)), &named[..]) {
            (Some(Ok(bot)), _) | (None, &[bot]) => return Ok(bot.clone()),
            (Some(Err(why)), _) => format!("bot `{name}` cannot run: {why}"),
            (None, []) => format!("there is no bot `{name:.100}` in {AGENTS_FOLDER}"),
            (None, _) => format!("several bots are named `{name}`; give one as group/handle"),
        };
        Err(Fault::new(FaultKind::Permanent, message))
    }

    pub(crate) fn agents(&self) -> Vec<Agent> {
        let agents = self.iter().map(|bot| {
            let mut defaults = bot.policy.clone();
            if !bot.required_tools.is_empty() {
                defaults.insert("required_tools".to_owned(), bot.required_tools.clone().into());
            }
            if let Some(schema) = &bot.result_schema {
                defaults.insert("result_schema".to_owned(), schema.as_json().clone());
            }
            let fallbacks: Vec<_> =
                bot.fallbacks.iter().filter_map(|name| self.fallback(bot, name)).collect();
            if !fallbacks.is_empty() {
                defaults.insert("fallback_agents".to_owned(), fallbacks.into());
            }
            let (id, name, description) =
                (bot.id.clone(), bot.name.clone(), bot.description.clone());
            Agent { id, name, description, defaults, ..Agent::default() }
        });
        agents.collect()
    }

    pub(crate) fn unusable(&self) -> BTreeMap<String, String> {
        let bots = self.bots.iter();
        bots.filter_map(|(id, bot)| Some((id.clone(), bot.as_ref().err()?.clone()))).collect()
    }

    /// A bare handle means the bot's own group. A clone that cannot run does not stop its master.
    fn fallback(&self, of: &Bot, name: &str) -> Option<String> {
        let ids = [name.to_owned(), format!("{}/{name}", of.group())];
        match ids.iter().find_map(|id| self.bots.get(&fold(id))) {
            Some(bot) => bot.as_ref().ok().map(|bot| bot.id.clone()),
            None => Some(name.to_owned()),
        }
    }

    fn add(&mut self, snapshot: &Snapshot, document: &Document, models: &Models) {
        self.warnings.extend(file::misspelt_keys(document));
        let Some(id) = Bot::id_in(document) else {
            // Broken frontmatter may be what hides the handle.
            return self.warnings.extend(document.warnings());
        };
        if self.bots.contains_key(&fold(&id)) {
            let cause = format!("an earlier file is `{id}` already; give this one another handle");
            return self.warnings.push(Warning::new(document.path(), cause));
        }
        let body = snapshot.expand(document).map_err(|error| Warning {
            line: Some(error.line),
            ..Warning::new(document.path(), error.to_string())
        });
        let bot = match body.and_then(|body| Bot::read(&id, document, &body.text)) {
            // A clone on an alias that the operator has not set is dormant, not broken.
            Ok(bot) => match bot.model.as_deref().map(|model| models.resolve(Some(model))) {
                Some(Err(fault)) => Err(fault.message),
                _ => Ok(Arc::new(bot)),
            },
            Err(warning) => {
                self.warnings.push(warning.clone());
                Err(warning.to_string())
            }
        };
        self.bots.insert(fold(&id), bot);
    }
}

//! LibreChat and the Bot API, the agents that they offer, and who may spawn those.

use bot_client::{Agent, Checkup};
use bot_engine::Bots;
use forge_repo::same_name;
use jobs_store::Store;
use supervisor::{BotApiSettings, LibreChatSettings, Settings};

use super::report::{MEND_SETTING, Report};

const NAMED_AGENTS: usize = 10;

/// Every agent that these settings can run.
pub(super) struct Roster<'a> {
    pub bots: &'a Bots,
    pub has_model: bool,
    /// `None` if a runtime did not answer.
    pub remote_agents: Option<Vec<Agent>>,
}

impl Roster<'_> {
    /// Why no agent of that name can run, if that is certain.
    pub(super) fn lacks(&self, name: &str) -> Option<String> {
        let name = name.trim();
        let is_it = |agent: &Agent| same_name(&agent.id, name) || same_name(&agent.name, name);
        if self.remote_agents.as_ref()?.iter().any(is_it) {
            return None;
        }
        match self.bots.find(name) {
            Ok(_) if self.has_model => None,
            Ok(_) => Some(format!("bot `{name}` needs a model: set FORGE_MODEL")),
            Err(fault) if self.bots.claims(name) => Some(fault.message),
            Err(fault) => Some(format!("{}, and no other runtime has that agent", fault.message)),
        }
    }
}

/// Gives the remote agents, if every runtime that is configured has listed its own.
pub(super) async fn check(
    report: &mut Report,
    settings: &Settings,
    store: Option<&Store>,
) -> Option<Vec<Agent>> {
    let of_librechat = librechat(report, &settings.librechat, store).await;
    let of_bot_api = bot_api(report, &settings.bot_api).await;
    Some([of_librechat?, of_bot_api?].concat())
}

async fn librechat(
    report: &mut Report,
    settings: &LibreChatSettings,
    store: Option<&Store>,
) -> Option<Vec<Agent>> {
    report.topic("LibreChat");
    let Some(client) = report.unless_failed(settings.client(store), MEND_SETTING)? else {
        report.note("LIBRECHAT_URL is not set, so no agent of LibreChat's can be run");
        return Some(Vec::new());
    };
    if store.is_none() {
        report.note("without Forge's tables, this check uses one of the 7 logins that LibreChat allows in 5 minutes");
    }
    let cure = "See that LibreChat is up at LIBRECHAT_URL, and that you can log in there with \
        LIBRECHAT_EMAIL and LIBRECHAT_PASSWORD. For a ban, see docs/troubleshooting.md.";
    let Checkup { is_0_8_8_or_later, must_use_memories, agents, toolless, uninspected } =
        report.unless_failed(client.checkup().await, cure)?;

    report.ok("logged in, and not banned");
    if is_0_8_8_or_later {
        report.ok("version 0.8.8 or later");
    } else {
        report.note("version 0.8.7 or older. Forge needs 0.8.7, and 0.8.8 to steer a live run or approve a tool");
    }
    if must_use_memories {
        report.fault(
            "the account's memory cannot be turned off, so Forge starts no run: one user's job would leak into another's",
            "Under Admin Settings in LibreChat's Memories panel, let the account's role opt out.",
        );
    }
    if agents.is_empty() {
        report.fault(
            "the account sees no agent",
            "In the Agent Builder, share each agent that Forge may run with LIBRECHAT_EMAIL.",
        );
    } else {
        report.ok(describe(&agents));
    }
    for (Agent { name, .. }, server) in toolless {
        report.fault(
            format!("agent `{name}` has the MCP server `{server}`, and none of its tools"),
            format!(
                "Add sys__all__sys_mcp_{server} to its tools. The builder of 0.8.7 cannot do so \
                 for a server with a conversation header; docs/librechat.md has the command."
            ),
        );
    }
    if uninspected > 0 && !is_0_8_8_or_later {
        report.note(format!(
            "the tools of {uninspected} agent(s) were not checked: only an editor sees them"
        ));
    }
    Some(agents)
}

async fn bot_api(report: &mut Report, settings: &BotApiSettings) -> Option<Vec<Agent>> {
    report.topic("Bot API");
    let Some(served) = report.unless_failed(settings.runtime(), MEND_SETTING)? else {
        return Some(Vec::new());
    };
    let cure = "See that an orchestrator is up at BOT_API_URL, and that BOT_API_KEY is its key.";
    let directory = report.unless_failed(served.runtime.directory().await, cure)?;
    report.ok(describe(&directory.agents));
    Some(directory.agents)
}

pub(super) fn check_access(report: &mut Report, settings: &Settings, roster: &Roster<'_>) {
    report.topic("Who may spawn");
    if settings.operators.is_empty() && settings.user_agents.is_empty() {
        report.note("no LibreChat user may, until FORGE_OPERATORS or FORGE_USER_AGENTS is set");
    }
    let names = settings.user_agents.iter().filter(|name| !matches!(name.trim(), "" | "*"));
    for why in names.filter_map(|name| roster.lacks(name)) {
        report.fault(
            format!("in FORGE_USER_AGENTS, {why}"),
            "Correct the name, or share that agent with Forge's account.",
        );
    }
}

fn describe(agents: &[Agent]) -> String {
    let names: Vec<_> = agents.iter().take(NAMED_AGENTS).map(|agent| agent.name.as_str()).collect();
    let more = if agents.len() > NAMED_AGENTS { ", …" } else { "" };
    format!("{} agent(s): {}{more}", agents.len(), names.join(", "))
}

//! The two ways in which a conversation changes bots: `switchAgent`, and the router.

use std::sync::Arc;

use agent_tools::ToolError;
use monitor_core::{Fault, FaultKind};
use serde_json::json;

use super::calls::result;
use super::{Driver, Halt};
use crate::bots::GENERAL_REACT;
use crate::conversation::Entry;
use crate::text::elide;
use crate::toolbelt::{OwnTool, SwitchAgent, Toolbelt};
use crate::{Bot, Strategy};

/// The start and end of a task are enough to tell what kind it is.
const MAX_ROUTED_TASK_BYTES: usize = 4000;

const WEB_TOOL: &str = "http_fetch";

impl Driver<'_> {
    /// Gives the step that records the call and the hand-off.
    pub(super) async fn switch_agent(&self, input: SwitchAgent) -> Result<Vec<Entry>, ToolError> {
        let given = |field: Option<String>| field.filter(|text| !text.trim().is_empty());
        let name = match (given(input.bot_id), given(input.bot_group), given(input.bot_handle)) {
            (Some(id), ..) | (_, None, Some(id)) => id,
            (_, Some(group), Some(handle)) => format!("{group}/{handle}"),
            _ => return Err(ToolError::new("Give `botGroup` and `botHandle`, or `botId`.")),
        };
        let bot = match self.shared.bots().find(&name) {
            Ok(bot) if bot.id == self.bot.id => {
                return Err(ToolError::new(format!("You are {} already. Go on.", bot.id)));
            }
            Ok(bot) => bot,
            Err(fault) => {
                let others = self.reachable().await.unwrap_or_default();
                let ids: Vec<_> = others.iter().map(|bot| bot.id.as_str()).collect();
                return Err(ToolError::new(format!("{fault}. You can reach: {}.", ids.join(", "))));
            }
        };
        self.journal.outwait(|| self.may_reach(&bot)).await.map_err(ToolError::new)?;

        let (from, to) = (&self.bot.id, &bot.id);
        let message = format!("The conversation has passed from {from} to you, {to}. Take it up.");
        let mut step = vec![result(Ok(json!({ "switchedTo": to, "message": message })))];
        // The rest of the turn was the old bot's, and must not run with the new one's tools.
        let void = ToolError::new("This call was not run: the conversation was handed over first.");
        step.extend((1..self.conversation().calls.len()).map(|_| result(Err(void.clone()))));
        let reason = given(input.reason).map(|reason| format!(": {reason}")).unwrap_or_default();
        step.push(Entry::note("hand-off", format!("{from} to {to}{reason}")));
        step.push(Entry::HandedOver { bot: to.clone(), routed: false });
        Ok(step)
    }

    /// Has the model pick a bot for the task, and hands over to it.
    pub(super) async fn route(&mut self) -> Result<(), Halt> {
        let candidates = self.journal.outwait(|| self.reachable()).await?;
        if candidates.is_empty() {
            let message = "the job's owner may use no agent that the router could pick; \
                           name some in FORGE_USER_AGENTS";
            return Err(Fault::new(FaultKind::Permanent, message).into());
        }
        let mut system = format!("{}\n\nThe agents:\n", self.bot.prompt);
        for bot in &candidates {
            system += &format!("{}\n", json!(bot.capabilities(&self.equipment.tools)));
        }
        system += "\nReply with only the id of the agent that suits the task best.";
        let task = elide(self.conversation().task(), MAX_ROUTED_TASK_BYTES).into_owned();
        let answer = self.consult(&system, task).await?;

        let unusable = format!("the router's answer named no one agent: {}", elide(&answer, 200));
        let fallback = candidates.iter().find(|bot| bot.id == GENERAL_REACT);
        let (bot, note) = match (chosen(&answer, &candidates), fallback) {
            (Some(bot), _) => (bot, bot.id.clone()),
            (None, Some(bot)) => (bot, format!("{}, since {unusable}", bot.id)),
            (None, None) => return Err(Fault::new(FaultKind::Error, unusable).into()),
        };
        let step = [
            Entry::note("route", note),
            Entry::ToolsRequired(bot.required_tools.clone()),
            Entry::SchemaRequired(bot.result_schema.clone()),
            Entry::HandedOver { bot: bot.id.clone(), routed: true },
        ];
        self.journal.record(step).await?;
        self.follow_hand_off().await
    }

    /// Takes up the bot that has the conversation, if that has changed.
    pub(super) async fn follow_hand_off(&mut self) -> Result<(), Halt> {
        if self.bot.id != self.conversation().bot {
            self.bot = self.shared.bots().find(&self.conversation().bot)?;
            self.toolbelt = Toolbelt::new(&self.bot, &self.equipment.tools);
        }
        Ok(())
    }

    /// The other bots that the job's owner may use, routers aside.
    async fn reachable(&self) -> Result<Vec<Arc<Bot>>, Fault> {
        let bots = self.shared.bots();
        let mut reachable = Vec::new();
        for bot in bots.iter().filter(|b| b.strategy != Strategy::Router && b.id != self.bot.id) {
            match self.may_reach(bot).await {
                Ok(()) => reachable.push(bot.clone()),
                Err(fault) if matches!(fault.kind, FaultKind::Unavailable { .. }) => {
                    return Err(fault);
                }
                Err(_) => {}
            }
        }
        Ok(reachable)
    }

    async fn may_reach(&self, bot: &Bot) -> Result<(), Fault> {
        // A page could tell the new bot to send what the conversation holds to any address.
        let may_be_private = |tool: &&String| *tool != WEB_TOOL && OwnTool::named(tool).is_none();
        if bot.lists(WEB_TOOL)
            && !self.bot.lists(WEB_TOOL)
            && let Some(tool) = self.conversation().used_tools.iter().find(may_be_private)
        {
            let message = format!(
                "{} reads the web, so it cannot be given a conversation that holds what {tool} \
                 returned. Ask the user to start a new one with it.",
                bot.id
            );
            return Err(Fault::new(FaultKind::Permanent, message));
        }
        self.equipment.may_reach(&self.journal.run().job_id, &bot.id).await
    }
}

/// The one candidate that the answer names: on its first line, or else anywhere.
fn chosen<'a>(answer: &str, candidates: &'a [Arc<Bot>]) -> Option<&'a Arc<Bot>> {
    let answer = answer.trim();
    [answer.lines().next()?, answer].into_iter().find_map(|text| {
        let words = || text.split(|c: char| !c.is_alphanumeric() && !"/-_".contains(c));
        // A bare handle can be an ordinary word, so it counts only when it stands alone.
        let alone = text.trim_matches(|c: char| !c.is_alphanumeric());
        let mut named = candidates.iter().filter(|bot| {
            words().any(|word| word.eq_ignore_ascii_case(&bot.id)) || bot.answers_to(alone)
        });
        named.next().filter(|_| named.next().is_none())
    })
}

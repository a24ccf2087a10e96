//! Recognises a stored answer that an abort cut short, although 0.8.7 marks it as finished.
//!
//! An answer has `metadata.contextUsage` only if its last model call reported its usage, which a
//! call does as it ends. The lack of it tells nothing where a provider never reports usage.

use std::sync::atomic::Ordering;

use monitor_core::{Ending, Fault, Outcome, Usage};

use super::Client;
use super::clearance::AgentModel;
use super::content::Message;

/// LibreChat always asks these for usage. It does not ask a custom endpoint.
const METERED_PROVIDERS: [&str; 4] = ["openAI", "anthropic", "google", "bedrock"];
/// After a call of this name, the last model call may have been another provider's.
const HAND_OFF_PREFIX: &str = "lc_transfer_to_";

impl Client {
    pub(super) async fn judge_stored(&self, answer: Message) -> Result<Outcome, Fault> {
        let (agent_id, has_usage) = (answer.agent_id().to_owned(), answer.has_usage());
        let may_be_cut =
            self.aborts_can_miss.load(Ordering::Relaxed) && !answer.has_usage_of_last_call();
        let mut outcome = answer.into_outcome(Usage::default(), 0);
        let calls = &outcome.work.tool_calls;
        if outcome.ending == Ending::Finished
            && may_be_cut
            && !calls.iter().any(|call| call.name.starts_with(HAND_OFF_PREFIX))
            && (has_usage || self.is_metered(&agent_id).await?)
        {
            outcome.ending = Ending::Aborted;
        }
        Ok(outcome)
    }

    async fn is_metered(&self, agent_id: &str) -> Result<bool, Fault> {
        if agent_id.is_empty() {
            return Ok(false);
        }
        let agent = self.agent::<AgentModel>(agent_id).await?;
        Ok(agent.is_some_and(|agent| METERED_PROVIDERS.contains(&agent.provider.0.as_str())))
    }
}

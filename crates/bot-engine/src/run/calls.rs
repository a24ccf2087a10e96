//! Runs the model's tool calls, one at a time and in order.

use agent_tools::{ToolError, decode, output_text};
use jobs_store::storable;
use serde_json::{Value, json};

use super::{Driver, Halt};
use crate::Meter;
use crate::conversation::{Entry, OUTCOME_UNKNOWN};
use crate::model::Call;
use crate::text::elide;
use crate::toolbelt::{Found, OwnTool, ToolContext};

const MAX_OUTPUT_BYTES: usize = 256 << 10;

impl Driver<'_> {
    /// A call that is open when the loop starts may have been running when the last loop stopped.
    pub(super) async fn give_up_interrupted_call(&mut self) -> Result<(), Halt> {
        // The loop's own tools take effect in the step that holds their result, or not at all.
        let may_have_acted =
            |call: &Call| call.flaw.is_none() && OwnTool::named(&call.name).is_none();
        if !self.conversation().calls.front().is_some_and(may_have_acted) {
            return Ok(());
        }
        let output = OUTCOME_UNKNOWN.to_owned();
        self.journal.record([Entry::ToolResult { output, succeeded: false }]).await
    }

    pub(super) async fn call_tool(&mut self, call: Call) -> Result<(), Halt> {
        let meter = Meter::default();
        let outcome = self.carry_out(call, &meter).await;
        let charge = |(model, usage)| Entry::ModelCall { model, usage, streamed_bytes: 0 };
        let mut step: Vec<_> = meter.take().into_iter().map(charge).collect();
        step.extend(outcome.unwrap_or_else(|error| vec![result(Err(error))]));
        self.journal.record(step).await?;
        self.follow_hand_off().await
    }

    /// Gives the step that records the call.
    async fn carry_out(&self, call: Call, meter: &Meter) -> Result<Vec<Entry>, ToolError> {
        let conversation = self.conversation();
        if let Some(flaw) = call.flaw {
            return Err(ToolError::new(flaw));
        }
        if conversation.phase().is_some_and(|phase| !phase.allows_tools()) {
            return Err(ToolError::new("No tool can be used at this point. Answer in words."));
        }
        let arguments: Value = serde_json::from_str(&call.arguments).map_err(ToolError::new)?;
        Ok(match self.toolbelt.find(&call.name, &conversation.loaded_tools)? {
            Found::Registered(tool) => {
                let context = ToolContext {
                    job_id: self.journal.run().job_id.as_str().into(),
                    bot: self.bot.clone(),
                    meter: meter.clone(),
                };
                vec![result(tool.call(context, arguments).await)]
            }
            Found::Own(OwnTool::SwitchAgent) => self.switch_agent(decode(arguments)?).await?,
            Found::Own(OwnTool::ToolSearch) => {
                vec![result(Ok(self.toolbelt.search(decode(arguments)?)))]
            }
            Found::Own(OwnTool::LoadTool) => {
                let name = self.toolbelt.load(decode(arguments)?)?;
                let mut step = vec![result(Ok(json!({ "loaded": name })))];
                if !conversation.loaded_tools.contains(&name) {
                    step.push(Entry::ToolLoaded(name));
                }
                step
            }
        })
    }
}

pub(super) fn result(outcome: Result<Value, ToolError>) -> Entry {
    let output = outcome.as_ref().map_or_else(ToolError::to_string, output_text);
    let output = storable(&elide(&output, MAX_OUTPUT_BYTES)).into_owned();
    Entry::ToolResult { output, succeeded: outcome.is_ok() }
}

//! What must hold before a run starts, since LibreChat itself would go ahead: the account's memory
//! is off, and the agent's model is on offer.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use monitor_core::Fault;
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::Client;
use super::content::Text;
use crate::http::permanent;
use crate::{Start, StartError};

/// Starts that come together share one look. LibreChat takes about this long to restart, which is
/// how its list of models changes.
const CLEARANCE_LIFE: Duration = Duration::from_secs(10);

/// What has been seen to hold.
pub(super) struct Clearance {
    since: Instant,
    /// Each provider's list of models.
    models: HashMap<String, Value>,
    agents: HashSet<String>,
}

/// The account's "Reference saved memories".
#[derive(PartialEq)]
pub(super) enum Memory {
    /// Or not available to the account at all.
    Off,
    Optional,
    Compulsory,
}

/// What any viewer of an agent sees of its model.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AgentModel {
    pub(super) provider: Text,
    model: Text,
}

impl Client {
    pub(super) async fn clear(&self, start: &Start<'_>) -> Result<(), StartError> {
        let clearance = timeout_at(start.send_by.into(), self.clearance.lock()).await;
        let mut clearance = clearance.map_err(|_| StartError::TooLate)?;
        clearance.take_if(|clearance| clearance.since.elapsed() > CLEARANCE_LIFE);
        let clearance = match &mut *clearance {
            Some(clearance) => clearance,
            none => none.insert(Box::pin(self.clear_account()).await?),
        };
        if !clearance.agents.contains(start.agent_id) {
            Box::pin(self.clear_agent(start.agent_id, clearance)).await?;
        }
        Ok(())
    }

    async fn clear_account(&self) -> Result<Clearance, Fault> {
        let ((), models) = tokio::try_join!(self.turn_memory_off(), self.get("models"))?;
        Ok(Clearance { since: Instant::now(), models, agents: HashSet::new() })
    }

    /// Stock LibreChat bans the account at the fourth start of a model that its provider lacks.
    /// An unknown agent or provider costs nothing, and is left for the start to report.
    async fn clear_agent(&self, id: &str, clearance: &mut Clearance) -> Result<(), Fault> {
        let Some(AgentModel { provider, model }) = self.agent(id).await? else { return Ok(()) };
        let (Text(provider), Text(model)) = (provider, model);
        let offered = clearance.models.get(&provider).and_then(Value::as_array);
        if offered.is_some_and(|offered| !offered.iter().any(|name| *name == model)) {
            return Err(permanent(format!(
                "LibreChat does not offer this agent's model, `{model:.200}` of {provider:.200}; \
                 choose another in the agent builder"
            )));
        }
        clearance.agents.insert(id.to_owned());
        Ok(())
    }

    /// Reads `agents/<path>`. `None` if there is no such agent, or the account may not see that.
    pub(super) async fn agent<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Fault> {
        let mut reply = self.call(|| self.http.get(&format!("agents/{path}"))).await?;
        match reply.status {
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Ok(None),
            _ => reply.success().map(Some),
        }
    }

    /// All users' jobs run in the one account, so its memory would carry one's work into another's.
    async fn turn_memory_off(&self) -> Result<(), Fault> {
        match self.memory().await? {
            Memory::Off => Ok(()),
            Memory::Optional => {
                let body = json!({ "memories": false });
                let reply = self.call(|| self.http.patch("memories/preferences").json(&body)).await;
                reply?.success::<IgnoredAny>().map(drop)
            }
            Memory::Compulsory => Err(permanent(
                "LibreChat does not let Forge's account turn its memory off, which would carry one \
                 user's work into another's; under Admin Settings in LibreChat's Memories panel, \
                 let its role opt out",
            )),
        }
    }

    /// Whatever LibreChat does not state counts as the worse case.
    pub(super) async fn memory(&self) -> Result<Memory, Fault> {
        let user: Value = self.get("user").await?;
        if user["personalization"]["memories"] == false {
            return Ok(Memory::Off);
        }
        let role = user["role"].as_str().unwrap_or("USER");
        let role: Value = self.get(&format!("roles/{role}")).await?;
        let may = |permission| role["permissions"]["MEMORIES"][permission].as_bool();
        Ok(match (may("USE"), may("OPT_OUT")) {
            (Some(false), _) => Memory::Off,
            (_, Some(true)) => Memory::Optional,
            _ => Memory::Compulsory,
        })
    }
}

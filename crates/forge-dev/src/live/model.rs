//! LibreChat's model during the live suite. Each task names the script that answers it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::Value;
use test_kit::model::{ModelRequest, Reply, ScriptedModel};
use uuid::Uuid;

type Script = Arc<dyn Fn(&ModelRequest) -> Reply + Send + Sync>;

pub(super) struct Model {
    server: ScriptedModel,
    scripts: Arc<Mutex<HashMap<String, Script>>>,
}

impl Model {
    pub(super) async fn start(port: u16) -> Result<Self> {
        let scripts = Arc::new(Mutex::new(HashMap::<String, Script>::new()));
        let known = scripts.clone();
        let server = ScriptedModel::start_on(port, move |request| {
            let known = known.lock();
            let script = known.iter().find(|(task, _)| request.task().contains(*task));
            let unknown = || Reply::http_error(400, "no script has this task");
            std::future::ready(script.map_or_else(unknown, |(_, script)| script(&request)))
        });
        let server = server.await.with_context(|| format!("cannot listen on port {port}"))?;
        Ok(Self { server, scripts })
    }

    /// A new task, which `script` answers in every conversation that begins with it.
    pub(super) fn task(
        &self,
        script: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static,
    ) -> String {
        let task = format!("Do task {}.", Uuid::new_v4());
        self.scripts.lock().insert(task.clone(), Arc::new(script));
        task
    }

    /// A new task that gets this answer at once.
    pub(super) fn task_answered(&self, answer: impl Into<String>) -> String {
        let reply = Reply::text(answer);
        self.task(move |_| reply.clone())
    }

    /// How often LibreChat has asked the model about `task`.
    pub(super) fn calls(&self, task: &str) -> usize {
        self.server.requests().iter().filter(|request| request.task().contains(task)).count()
    }
}

/// Calls `tool` under LibreChat's name for it, or says that it is not on offer.
pub(super) fn call(request: &ModelRequest, tool: &str, arguments: &Value) -> Reply {
    match request.offered(tool) {
        Some(name) => Reply::call(name, arguments),
        None => Reply::text(format!("{tool} is not among {:?}", request.tools)),
    }
}

/// Calls `tool` once in each turn, and answers with its result.
pub(super) fn relay(request: &ModelRequest, tool: &str, arguments: &Value) -> Reply {
    match request.tool_results().last() {
        Some(result) => Reply::text(*result),
        None => call(request, tool, arguments),
    }
}

//! A stand-in for LibreChat whose agents are Rust closures.
//!
//! It speaks the wire protocol of 0.8.7 or 0.8.8 over real sockets, traps included: see
//! `docs/librechat-protocol.md`.
//!
//! ```ignore
//! let chat = ScriptedLibreChat::start().await?;
//! let agent_id = chat.agent("Writer", |run: Run| async move {
//!     if run.earlier_runs() == 0 {
//!         run.hang().await;
//!     }
//!     run.use_tool("save_mcp_docs", "{}", "saved");
//!     run.say("Done.");
//! });
//! ```

mod account;
mod job;
mod listener;
mod record;
mod routes;
mod run;
mod wire;
mod world;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;

pub use self::account::Memory;
use self::listener::Port;
pub use self::record::{AbortRecord, Record, RunEnd, RunRecord};
pub use self::run::{Run, Turn};
pub use self::wire::HALF_SURROGATE;
use self::world::{Agent, Loss, Shared, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V087,
    V088,
}

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub version: Version,
    /// The limits of `.env.example`: 2 runs at once, 40 starts a minute, 7 logins in five
    /// minutes, and a ban at 20 violations.
    pub stock_limits: bool,
    /// Without it no run is recorded and only recent conversations are stored, so memory is flat.
    pub keep_history: bool,
    /// 0 picks a free port.
    pub port: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self { version: Version::V088, stock_limits: false, keep_history: true, port: 0 }
    }
}

/// The server. Dropping it closes its port and stops its runs.
pub struct ScriptedLibreChat {
    world: Shared,
    port: Port,
}

impl ScriptedLibreChat {
    pub const EMAIL: &str = "forge@example.com";
    pub const PASSWORD: &str = "scripted-password";
    /// The service account's user id, under which its agents call MCP tools.
    pub const USER_ID: &str = "5c21b7ed0000000000000001";

    /// Version 0.8.8, with no limits.
    pub async fn start() -> anyhow::Result<Self> {
        Self::start_with(Options::default()).await
    }

    pub async fn start_with(options: Options) -> anyhow::Result<Self> {
        let world = Arc::new(Mutex::new(World::new(options)));
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
        let port = Port::open(address, routes::router(world.clone())).await?;
        Ok(Self { world, port })
    }

    /// `http://127.0.0.1:<port>`, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// The variables that point Forge at this server.
    pub fn env(&self) -> [(&'static str, String); 3] {
        [
            ("LIBRECHAT_URL", self.url()),
            ("LIBRECHAT_EMAIL", Self::EMAIL.to_owned()),
            ("LIBRECHAT_PASSWORD", Self::PASSWORD.to_owned()),
        ]
    }

    /// Adds an agent and returns its id. A run ends when `script` does; an abort drops its future.
    pub fn agent<S, F>(&self, name: &str, script: S) -> String
    where
        S: Fn(Run) -> F + Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let id = format!("agent_{:016x}", fastrand::u64(..));
        self.world.lock().agents.push(Agent {
            id: id.clone(),
            name: name.to_owned(),
            script: Arc::new(move |run| script(run).boxed()),
            runs: 0,
            tools: None,
            provider: routes::CUSTOM_PROVIDER,
            model: routes::MODEL,
        });
        id
    }

    /// Makes the account an editor of the agent, who sees that it has these tools.
    pub fn set_tools(&self, id: &str, tools: &[&str]) {
        self.change_agent(id, |agent| {
            agent.tools = Some(tools.iter().map(ToString::to_string).collect())
        });
    }

    /// The providers are `openAI` and the custom `Scripted`. Each offers only the model `scripted`.
    pub fn set_model(&self, id: &str, provider: &'static str, model: &'static str) {
        self.change_agent(id, |agent| (agent.provider, agent.model) = (provider, model));
    }

    fn change_agent(&self, id: &str, change: impl FnOnce(&mut Agent)) {
        self.world.lock().agents.iter_mut().find(|agent| agent.id == id).map(change);
    }

    pub fn memory(&self) -> Memory {
        self.world.lock().account.memory
    }

    pub fn set_memory(&self, memory: Memory) {
        self.world.lock().account.memory = memory;
    }

    /// Bans the account for good.
    pub fn ban(&self) {
        self.world.lock().record.bans += 1;
    }

    /// What the server has seen so far.
    pub fn record(&self) -> Record {
        Record { connections: self.port.connections(), ..self.world.lock().record.clone() }
    }

    pub fn live_runs(&self) -> usize {
        self.world.lock().live().len()
    }

    /// The number of live runs that somebody is subscribed to.
    pub fn watched_runs(&self) -> usize {
        self.world.lock().live().filter(|job| job.is_watched()).count()
    }

    /// Breaks the connection of every stream. The runs go on.
    pub fn cut_streams(&self) {
        self.world.lock().live().for_each(|job| job.cut_streams());
    }

    /// The next start runs, but its connection breaks before the reply.
    pub fn lose_next_start_reply(&self) {
        self.world.lock().next_start_loses = Some(Loss::Reply);
    }

    /// The next start's connection breaks, and nothing runs.
    pub fn lose_next_start(&self) {
        self.world.lock().next_start_loses = Some(Loss::Request);
    }

    /// The next abort's target finishes just before it arrives. On 0.8.7 another run is then hit.
    pub fn miss_next_abort(&self) {
        self.world.lock().next_abort_misses = true;
    }

    /// Stops a run as a person in LibreChat would, and says whether there was one.
    pub fn abort_as_person(&self, conversation_id: &str) -> bool {
        self.world.lock().end_current(conversation_id, RunEnd::Aborted)
    }

    /// Applies to tokens issued from now on. It is rounded down to seconds; the default is 900.
    pub fn set_token_life(&self, life: Duration) {
        self.world.lock().account.token_seconds = life.as_secs();
    }

    /// Invalidates every token and refresh cookie, so that only a new login helps.
    pub fn revoke_logins(&self) {
        self.world.lock().account.revoke();
    }

    /// Breaks every connection and refuses new ones, as a network fault does. The runs go on.
    pub async fn go_down(&self) -> anyhow::Result<()> {
        self.port.close().await
    }

    /// Listens again, on the same port.
    pub async fn come_up(&self) -> anyhow::Result<()> {
        self.port.reopen().await
    }

    /// Goes down as if killed: live runs vanish. Stored messages and logins survive.
    pub async fn crash(&self) -> anyhow::Result<()> {
        self.go_down().await?;
        self.world.lock().crash();
        Ok(())
    }

    pub async fn crash_and_restart(&self) -> anyhow::Result<()> {
        self.crash().await?;
        self.come_up().await
    }
}

impl Drop for ScriptedLibreChat {
    fn drop(&mut self) {
        let mut world = self.world.lock();
        world.crash();
        world.agents.clear();
    }
}

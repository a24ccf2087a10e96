//! What all services share: listening, auth, health, telemetry and shutdown.
//!
//! A service is a library whose `main.rs` is one call of [`main`]:
//!
//! ```ignore
//! fn main() -> ExitCode {
//!     service_kit::main(Threads::One, async |settings: Settings, stop| {
//!         let server = Server::bind(&settings.listen)?;
//!         Ok(server.readiness(|| async { Ok(()) }).serve(routes(), stop).await?)
//!     })
//! }
//! ```

mod guard;
mod keys;
mod listen;
mod logs;
mod metrics;
mod process;
mod server;
mod settings;

pub use guard::{bearer_token, refusal};
pub use keys::{ApiKeys, InvalidKeys};
pub use listen::{ListenError, ListenSettings};
pub use logs::init_logs;
pub use process::{Running, Threads, main, main_with, run};
pub use server::Server;
pub use settings::{parse_settings, try_parse_settings};
pub use tokio_util::sync::CancellationToken;

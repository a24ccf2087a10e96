//! The Runtime trait and its remote back ends.

mod bot_api;
mod classify;
mod http;
mod json;
mod librechat;
mod login_store;
mod runtime;
pub mod sse;

pub use bot_api::BotApi;
pub use classify::classify_error;
pub use json::read_json;
pub use librechat::{Checkup, LibreChat, LibreChatConfig};
pub use login_store::{LoginLock, LoginStore, UnsharedLogin};
pub use runtime::{
    AbortVerdict, Agent, Attachment, Capabilities, Directory, Limit, Overrides, Run, Runtime,
    Start, StartError,
};

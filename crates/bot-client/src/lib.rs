//! The Runtime trait and its remote back ends.

mod login_store;
mod runtime;

pub use login_store::{LoginLock, LoginStore};
pub use runtime::{
    AbortVerdict, Agent, Attachment, Capabilities, Directory, Limit, Overrides, Run, Runtime,
    Start, StartError,
};

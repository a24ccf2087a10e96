//! Where replicas keep the one login that they share.

use async_trait::async_trait;
use monitor_core::Fault;

/// LibreChat limits logins and retires a refresh cookie on use, so one process renews at a time.
#[async_trait]
pub trait LoginStore: Send + Sync + 'static {
    /// Waits until no other process holds the login.
    async fn lock(&self) -> Result<Box<dyn LoginLock>, Fault>;
}

/// Dropping it lets go and changes nothing.
#[async_trait]
pub trait LoginLock: Send {
    /// What was last saved. Its form is the back end's own affair.
    fn saved(&self) -> Option<&str>;

    async fn save(self: Box<Self>, login: String) -> Result<(), Fault>;
}

/// Keeps nothing, so the process logs in for itself. For a short command that has no database.
pub struct UnsharedLogin;

#[async_trait]
impl LoginStore for UnsharedLogin {
    async fn lock(&self) -> Result<Box<dyn LoginLock>, Fault> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl LoginLock for UnsharedLogin {
    fn saved(&self) -> Option<&str> {
        None
    }

    async fn save(self: Box<Self>, _login: String) -> Result<(), Fault> {
        Ok(())
    }
}

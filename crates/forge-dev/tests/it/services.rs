//! The program stands in for each service.

use forge_dev::ServiceName;

use crate::FORGE_DEV;

#[tokio::test]
async fn a_service_takes_its_own_flags_and_stops_on_sigterm() -> anyhow::Result<()> {
    let repo = tempfile::tempdir()?;
    let command = ServiceName::Discovery.command(FORGE_DEV).arg("--repo").arg(repo.path());
    assert!(command.start().await?.terminate().await.success());
    Ok(())
}

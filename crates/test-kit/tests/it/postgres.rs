//! The private Postgres, through a real client.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use sqlx::{Connection, PgConnection};
use test_kit::{Postgres, Proxy, cpu_time, eventually};
use tokio::io::{AsyncBufReadExt, BufReader};

async fn run(url: &str, statement: &'static str) -> sqlx::Result<Option<String>> {
    let mut connection = PgConnection::connect(url).await?;
    sqlx::query_scalar(statement).fetch_optional(&mut connection).await
}

#[tokio::test]
async fn each_database_is_empty_and_knows_unicode() -> anyhow::Result<()> {
    let postgres = Postgres::shared().await;
    for url in [postgres.database().await, postgres.database().await] {
        run(&url, "CREATE TABLE note (body text)").await?;
        assert_eq!(run(&url, "SELECT lower('É😀')").await?.unwrap(), "é😀");
    }
    assert!(!cpu_time(postgres.pid().unwrap())?.is_zero());
    Ok(())
}

#[tokio::test]
async fn tcp_needs_the_password_and_works_through_a_proxy() -> anyhow::Result<()> {
    let postgres = Postgres::shared().await;
    let proxy = Proxy::start(postgres.address()).await?;
    let url = postgres.url_via(&postgres.url(), proxy.address());
    assert_eq!(run(&url, "SHOW fsync").await?.unwrap(), "off");

    let guessed = format!("postgres://forge:guess@{}/postgres", postgres.address());
    let refusal = run(&guessed, "SHOW fsync").await.unwrap_err().to_string();
    assert!(refusal.contains("password authentication failed"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn persistent_data_below_a_closed_folder_survives_everything() -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    std::fs::set_permissions(&home, std::fs::Permissions::from_mode(0o700))?;
    let folder = home.path().join("my project/.forge");
    let postgres = Postgres::persistent(&folder).await?;
    let url = postgres.url();
    run(&url, "CREATE TABLE note AS SELECT 'kept' AS body").await?;
    assert_eq!(run(&url, "SHOW fsync").await?.unwrap(), "on");

    let second = Postgres::persistent(&folder).await.err().unwrap();
    assert!(format!("{second:#}").contains("another process is using"), "{second:#}");

    postgres.crash().await;
    assert!(run(&url, "SELECT body FROM note").await.is_err());
    postgres.start().await?;
    assert!(postgres.log().contains("automatic recovery"), "{}", postgres.log());
    postgres.stop().await;
    postgres.start().await?;
    assert_eq!(run(&url, "SELECT body FROM note").await?.unwrap(), "kept");

    drop(postgres);
    let postgres = Postgres::persistent(&folder).await?;
    let url = postgres.url_via(&postgres.url(), postgres.address());
    assert_eq!(run(&url, "SELECT body FROM note").await?.unwrap(), "kept");
    Ok(())
}

/// Runs itself in a second process, which holds a server until it is killed.
#[tokio::test]
async fn a_killed_owner_leaves_nothing_behind() -> anyhow::Result<()> {
    const IS_OWNER: &str = "TEST_KIT_IS_OWNER";
    if std::env::var_os(IS_OWNER).is_some() {
        let postgres = Postgres::shared().await;
        let url = postgres.url();
        eprintln!("{} {}", postgres.pid().unwrap(), url.split_once("host=").unwrap().1);
        tokio::time::sleep(test_kit::PATIENCE).await;
        return Ok(());
    }
    let mut owner = tokio::process::Command::new(std::env::current_exe()?)
        .args(["a_killed_owner_leaves_nothing_behind", "--nocapture"])
        .env(IS_OWNER, "1")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(owner.stderr.take().unwrap()).lines();
    let line = lines.next_line().await?.unwrap();
    let (pid, folder) = line.split_once(' ').unwrap();
    let is_running = || test_kit::resident_memory(pid.parse().unwrap()).is_ok();
    assert!(is_running() && Path::new(folder).exists());

    owner.kill().await?;
    let is_gone = || !is_running() && !Path::new(folder).exists();
    eventually("the server and its folder are gone", async || is_gone().then_some(())).await;
    Ok(())
}

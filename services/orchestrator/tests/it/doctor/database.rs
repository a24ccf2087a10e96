use std::net::SocketAddr;

use jobs_store::Store;
use sqlx::{Connection, PgConnection};
use test_kit::{Postgres, free_port};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Doctor;

pub(super) async fn migrated() -> String {
    let url = Postgres::shared().await.database().await;
    Store::new(&url).unwrap().migrate().await.unwrap();
    url
}

async fn execute(url: &str, sql: &'static str) {
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
}

#[tokio::test]
async fn a_new_database_is_no_fault_and_is_left_empty() {
    let url = Postgres::shared().await.database().await;
    assert!(Doctor::on(&url).finds(&[]).await.contains("will run when a service next starts"));
    let mut connection = PgConnection::connect(&url).await.unwrap();
    let tables = sqlx::query("SELECT FROM pg_tables WHERE schemaname = 'public'");
    assert_eq!(tables.fetch_all(&mut connection).await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_database_that_cannot_be_reached_is_named_without_its_password() {
    for url in [
        format!("postgres://me:s3cret@127.0.0.1:{}/x", free_port()),
        "postgres://me:s3cret/@x".into(),
    ] {
        let all = Doctor::on(&url).finds(&[("", "")]).await;
        assert!(all.contains("FORGE_DB_URL") && !all.contains("s3cret"), "{all}");
    }
}

#[tokio::test]
async fn a_newer_schema_is_a_note_and_a_foreign_one_a_fault() {
    let url = migrated().await;
    assert!(Doctor::on(&url).finds(&[]).await.contains("up to date"));
    execute(&url, "INSERT INTO _sqlx_migrations VALUES (9999, '', now(), true, '', 0)").await;
    assert!(Doctor::on(&url).finds(&[]).await.contains("newer release"));
    execute(&url, "UPDATE _sqlx_migrations SET checksum = 'other' WHERE version = 1").await;
    Doctor::on(&url).finds(&[("migration 1 ", "a database of its own")]).await;
}

#[tokio::test]
async fn a_role_that_cannot_migrate_is_named() {
    let url = Postgres::shared().await.database().await;
    let doctor = Doctor::on(&url).env("PGOPTIONS", "-c role=pg_monitor");
    doctor.finds(&[("may not create tables", "GRANT CREATE")]).await;
}

/// Passes on everything but notifications, as a pooler in transaction mode does.
async fn relay(client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_server, mut to_server) = TcpStream::connect(server).await?.into_split();
    let replies = async {
        while let Ok(kind) = from_server.read_u8().await {
            let length = from_server.read_u32().await?;
            let mut body = vec![0; length as usize - 4];
            from_server.read_exact(&mut body).await?;
            if kind != b'A' {
                to_client.write_all(&[&[kind][..], &length.to_be_bytes(), &body].concat()).await?;
            }
        }
        io::Result::Ok(())
    };
    tokio::try_join!(io::copy(&mut from_client, &mut to_server), replies).map(drop)
}

#[tokio::test]
async fn a_pooler_that_loses_notifications_is_named() {
    let (postgres, url) = (Postgres::shared().await, migrated().await);
    let pooler = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = postgres.url_via(&url, pooler.local_addr().unwrap()) + "?sslmode=disable";
    let _pooler = JoinSet::from_iter([async move {
        let mut relays = JoinSet::new();
        while let Ok((client, _)) = pooler.accept().await {
            relays.spawn(relay(client, postgres.address()));
        }
    }]);
    Doctor::on(&url).finds(&[("NOTIFY", "direct address")]).await;
}

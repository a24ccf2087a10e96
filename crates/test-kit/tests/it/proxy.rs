//! Each of the proxy's faults, seen from both ends.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::Result;
use test_kit::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

async fn start() -> Result<(Proxy, TcpListener)> {
    let upstream = TcpListener::bind("127.0.0.1:0").await?;
    Ok((Proxy::start(upstream.local_addr()?).await?, upstream))
}

/// The client's end and the server's end of one connection.
async fn connect(proxy: &Proxy, upstream: &TcpListener) -> Result<(TcpStream, TcpStream)> {
    Ok((TcpStream::connect(proxy.address()).await?, upstream.accept().await?.0))
}

async fn passes(from: &mut TcpStream, to: &mut TcpStream) -> bool {
    from.write_u8(7).await.is_ok() && to.read_u8().await.is_ok_and(|byte| byte == 7)
}

#[tokio::test]
async fn refusing_closes_connections_and_the_port_until_restored() -> Result<()> {
    let (proxy, upstream) = start().await?;
    let (mut client, mut server) = connect(&proxy, &upstream).await?;
    proxy.refuse().await;
    assert!(!passes(&mut client, &mut server).await);
    let refused = TcpStream::connect(proxy.address()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);

    proxy.restore().await;
    let (mut client, mut server) = connect(&proxy, &upstream).await?;
    assert!(passes(&mut client, &mut server).await);
    Ok(())
}

#[tokio::test]
async fn a_held_reply_is_lost_in_a_cut() -> Result<()> {
    let (proxy, upstream) = start().await?;
    let (mut client, mut server) = connect(&proxy, &upstream).await?;
    proxy.hold_replies();
    assert!(passes(&mut client, &mut server).await);
    server.write_u8(1).await?;
    proxy.cut().await;
    assert!(client.read_u8().await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_black_hole_delivers_nothing_until_restored() -> Result<()> {
    let (proxy, upstream) = start().await?;
    let (mut client, mut server) = connect(&proxy, &upstream).await?;
    proxy.black_hole();
    client.write_u8(1).await?;
    assert!(timeout(Duration::from_millis(100), server.read_u8()).await.is_err());
    proxy.restore().await;
    assert_eq!(server.read_u8().await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_delay_is_never_shorter_than_asked() -> Result<()> {
    let (proxy, upstream) = start().await?;
    let (mut client, mut server) = connect(&proxy, &upstream).await?;
    let (delay, started) = (Duration::from_millis(100), Instant::now());
    proxy.delay(delay);
    assert!(passes(&mut server, &mut client).await && started.elapsed() >= delay);
    Ok(())
}

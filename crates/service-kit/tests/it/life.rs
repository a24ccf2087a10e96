//! Starting, stopping and starting again.

use std::net::{Ipv6Addr, TcpListener};

use anyhow::Result;
use test_kit::{eventually, http_client, resident_memory};

use crate::sample::service;

#[tokio::test]
async fn a_bad_setting_stops_start_up_with_its_name_and_cure() -> Result<()> {
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let cases = [
        ("HOST", "0.0.0.0", "Set FORGE_API_KEY"),
        ("HOST", "::", "Set FORGE_API_KEY"),
        ("HOST", "my-laptop", "<HOST>': give an IP address"),
        ("PORT", "eighty", "'eighty' for '--port <PORT>'"),
        ("PORT", &taken.local_addr()?.port().to_string(), "is in use"),
        ("FORGE_API_KEY", ",", "<FORGE_API_KEY>': it holds no key"),
        ("FORGE_API_KEY", "s3cret one", "separate keys with commas"),
    ];
    for (name, value, cure) in cases {
        let command = service().env("FORGE_API_KEY", "").env(name, value);
        let error = command.start().await.unwrap_err().to_string();
        assert!(error.contains(cure) && error.contains("ended with"), "{error}");
        assert!(!error.contains("s3cret") && !error.contains("exit status: 0"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_variable_is_unset_and_no_filter_hides_the_address() -> Result<()> {
    let empty = [("HOST", ""), ("FORGE_API_KEY", " "), ("NOT_READY_BECAUSE", "")];
    let service = service().envs(empty).env("RUST_LOG", "off").start().await?;
    assert_eq!(http_client().get(service.url("/hello")).send().await?.status(), 200);
    assert!(!service.log().contains("greeting"));
    Ok(())
}

#[tokio::test]
async fn every_address_means_both_ip_versions() -> Result<()> {
    let service = service().env("HOST", "::").env("FORGE_API_KEY", "s3cret").start().await?;
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    for host in std::iter::once("127.0.0.1").chain(has_ipv6.then_some("[::1]")) {
        let url = format!("http://{host}:{}/health", service.address().port());
        assert_eq!(http_client().get(url).send().await?.status(), 200);
    }
    Ok(())
}

#[tokio::test]
async fn sigterm_stops_it_cleanly_though_a_request_never_ends() -> Result<()> {
    let mut service = service().start().await?;
    let request = tokio::spawn(http_client().get(service.url("/hang")).send());
    eventually("the request hangs", async || service.log().contains("hanging").then_some(())).await;
    assert!(service.terminate().await.success());
    assert!(request.await?.is_err());
    Ok(())
}

#[tokio::test]
async fn it_comes_back_at_its_address_and_ends_with_its_test() -> Result<()> {
    let mut service = service().port(test_kit::free_port()).start().await?;
    let (first, address) = (service.pid(), service.address());
    service.restart().await?;
    assert!(service.pid() != first && service.address() == address);

    let pid = service.pid();
    let is_stopped =
        || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T");
    service.freeze();
    eventually("it is frozen", async || is_stopped().then_some(())).await;
    service.thaw();
    service.ready().await?;
    assert!(service.resident_memory()? > 1 << 20);

    drop(service);
    assert!(resident_memory(pid).is_err());
    Ok(())
}

//! The login that replicas share.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bot_client::{LibreChat, LibreChatConfig, Runtime, Start, StartError};
use futures::future::join_all;
use monitor_core::FaultKind;
use test_kit::eventually;
use test_kit::librechat::{ScriptedLibreChat, Version};

use crate::harness::*;

const PASSWORD: &str = ScriptedLibreChat::PASSWORD;

async fn all_work(replicas: &[LibreChat]) -> bool {
    let calls = replicas.iter().flat_map(|it| [it.directory(), it.directory()]);
    join_all(calls).await.iter().all(Result::is_ok)
}

#[tokio::test]
async fn replicas_share_one_login_and_one_more_once_it_is_revoked() {
    let h = Harness::stock(Version::V087).await;
    let replicas: Vec<_> = (0..10).map(|_| h.replica(PASSWORD)).collect();
    assert_eq!(h.chat.record().logins, 0);
    assert!(all_work(&replicas).await);
    assert_eq!(h.chat.record().logins, 1);
    h.chat.revoke_logins();
    assert!(all_work(&replicas).await);
    assert_eq!(h.chat.record().logins, 2);
}

#[tokio::test]
async fn tokens_are_renewed_with_the_newest_cookie_and_no_further_login() {
    let h = Harness::stock(Version::V088).await;
    h.chat.set_token_life(Duration::from_secs(2));
    let replicas = [h.replica(PASSWORD), h.replica(PASSWORD)];
    eventually("two refreshes", async || {
        assert!(all_work(&replicas).await);
        (h.chat.record().refreshes >= 2).then_some(())
    })
    .await;
    assert_eq!(h.chat.record().logins, 1);
}

#[tokio::test]
async fn a_token_that_is_due_for_renewal_keeps_working_while_the_store_is_down() {
    let h = Harness::new(Version::V088).await;
    h.runtime.directory().await.unwrap();
    {
        let mut stored = h.store.saved.lock().await;
        let mut saved: serde_json::Value = stored.as_ref().unwrap().parse().unwrap();
        saved["session"][1]["renew_at"]["secs_since_epoch"] = 0.into();
        *stored = Some(saved.to_string());
    }
    let replica = h.replica(PASSWORD);
    // One request, which only fetches the session from the store.
    replica.abort(&new_run(), far_off()).await.unwrap();

    h.store.is_down.store(true, Ordering::Relaxed);
    assert!(all_work(&[replica]).await);
    assert_eq!(h.chat.record().refreshes, 0);
    assert_eq!(h.replica(PASSWORD).directory().await.unwrap_err().kind, DOWN);

    h.store.is_down.store(false, Ordering::Relaxed);
    h.replica(PASSWORD).directory().await.unwrap();
    assert_eq!(h.chat.record().refreshes, 1, "the token was due");
}

#[tokio::test]
async fn a_wrong_password_is_named_and_tried_once_and_a_corrected_one_works_at_once() {
    let h = Harness::stock(Version::V087).await;
    for _ in 0..10 {
        let fault = h.replica("hunter2").directory().await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Permanent);
        assert!(fault.message.contains("LIBRECHAT_PASSWORD") && !fault.message.contains("hunter2"));
    }
    assert_eq!(h.chat.record().logins, 1);
    h.runtime.directory().await.unwrap();
    let saved = h.store.saved.lock().await.clone().unwrap();
    assert!(!saved.contains("hunter2") && !saved.contains(PASSWORD));
}

#[tokio::test]
async fn logins_that_keep_being_revoked_stop_short_of_that_servers_limit() {
    let h = Harness::stock(Version::V087).await;
    for _ in 0..10 {
        h.runtime.directory().await.ok();
        h.chat.revoke_logins();
    }
    let fault = h.runtime.directory().await.unwrap_err();
    assert!(matches!(fault.kind, FaultKind::Unavailable { retry_after: Some(_) }));
    assert_eq!(h.chat.record().logins, 6);

    let other_server = Harness::stock(Version::V087).await;
    connect(&other_server.chat.url(), PASSWORD, h.store.clone()).directory().await.unwrap();
}

#[tokio::test]
async fn a_login_limit_that_others_used_up_is_waited_out() {
    let h = Harness::stock(Version::V087).await;
    for _ in 0..7 {
        connect(&h.chat.url(), PASSWORD, Default::default()).directory().await.unwrap();
    }
    for _ in 0..3 {
        let fault = h.replica(PASSWORD).directory().await.unwrap_err();
        assert!(matches!(fault.kind, FaultKind::Unavailable { retry_after: Some(_) }));
        assert!(fault.message.contains("too many logins"));
    }
    assert_eq!(h.chat.record().logins, 8);
}

#[tokio::test]
async fn an_outage_uses_up_no_logins() {
    let h = Harness::stock(Version::V088).await;
    h.chat.go_down().await.unwrap();
    for _ in 0..10 {
        assert_eq!(h.runtime.directory().await.unwrap_err().kind, DOWN);
    }
    h.chat.come_up().await.unwrap();
    h.runtime.directory().await.unwrap();
}

#[tokio::test]
async fn a_start_that_a_new_login_holds_up_past_its_time_is_not_sent() {
    let h = Harness::new(Version::V087).await;
    h.runtime.directory().await.unwrap();
    h.chat.revoke_logins();
    let (agent, run, lock) = (h.hanging_agent(), new_run(), h.store.saved.lock().await);
    let send_by = std::time::Instant::now() + Duration::from_millis(300);
    let start = Start { send_by, ..plain(&run, &agent) };
    let (result, ()) = tokio::join!(h.runtime.start(&start), async {
        tokio::time::sleep_until((send_by + Duration::from_millis(1)).into()).await;
        drop(lock);
    });
    assert_eq!(result, Err(StartError::TooLate));
    assert!(h.is_absent(&run).await);
}

#[test]
fn an_address_that_cannot_work_is_refused_without_being_repeated() {
    for url in ["localhost:3080", "http://me:hunter2@localhost"] {
        let (email, password) = (String::new(), "".into());
        let config =
            LibreChatConfig { url: url.parse().unwrap(), email, password, limits_messages: true };
        let store = std::sync::Arc::new(MemoryStore::default());
        let message = LibreChat::new(config, store).err().unwrap().message;
        assert!(message.contains("LIBRECHAT_URL") && !message.contains("hunter2"));
    }
}

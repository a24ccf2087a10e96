//! The faults, dealt from a shuffled deck so that even a short round meets every one.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use test_kit::Proxy;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::stack::{LEASE, Stack};
use super::witness::Witness;

const INTERVAL: Duration = Duration::from_millis(500);
const DRAWN_MILLIS: Range<u64> = 200..2000;
const CHUNK_DELAY: Duration = Duration::from_millis(40);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Redeploy,
    /// For less than a lease.
    Pause,
    /// For more than a lease, so that it thaws to find its jobs adopted.
    Freeze,
    DatabaseLink(LinkFault),
    LibreChatLink(LinkFault),
    PostgresCrash,
    LibreChatCrash,
    /// The next abort comes too late, and on 0.8.7 hits another run.
    MissedAbort,
    LostStartReply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkFault {
    Refused,
    Delayed,
    /// Nothing passes for longer than a lease, and then all that was held arrives.
    Stuck,
    /// Nothing passes, and what was held is lost.
    Severed,
    RepliesLate,
    RepliesLost,
}

/// One fault as it was dealt.
#[derive(Debug, Clone, Copy)]
pub(super) struct Blow {
    pub(super) fault: Fault,
    pub(super) at: Instant,
    /// The replica, for a fault that strikes one.
    pub(super) replica: usize,
    lasts: Duration,
}

impl Blow {
    pub(super) const LONGEST: Duration = past_lease(Duration::from_millis(DRAWN_MILLIS.end));
}

impl Fault {
    /// It has no stuck link to LibreChat: a start that the network holds for seconds and then
    /// delivers is outside what Forge promises.
    pub const DECK: &[Self] = &[
        Self::Kill,
        Self::Kill,
        Self::Kill,
        Self::Redeploy,
        Self::Pause,
        Self::Freeze,
        Self::Freeze,
        Self::DatabaseLink(LinkFault::Refused),
        Self::DatabaseLink(LinkFault::Delayed),
        Self::DatabaseLink(LinkFault::Stuck),
        Self::DatabaseLink(LinkFault::RepliesLost),
        Self::LibreChatLink(LinkFault::Delayed),
        Self::LibreChatLink(LinkFault::Severed),
        Self::LibreChatLink(LinkFault::RepliesLate),
        Self::LibreChatLink(LinkFault::RepliesLost),
        Self::PostgresCrash,
        Self::LibreChatCrash,
        Self::MissedAbort,
        Self::MissedAbort,
        Self::LostStartReply,
    ];
}

/// Deals `deck` over and over, and at least once, until `enough`. Returns with all mended.
///
/// The work sets the pace. By the clock alone, a slow machine would be broken faster than it mends.
pub(super) async fn rage(
    stack: &Stack,
    witness: &Witness,
    deck: &[Fault],
    jobs_per_fault: usize,
    mut rng: Rng,
    enough: &CancellationToken,
) -> Result<Vec<Blow>> {
    let (mut dealt, mut hand) = (Vec::new(), Vec::new());
    let mut under_way = FuturesUnordered::new();
    let mut beat = interval(INTERVAL);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while dealt.len() < deck.len() || !enough.is_cancelled() {
        tokio::select! {
            Some(mended) = under_way.next() => mended?,
            _ = beat.tick() => {
                let is_due = witness.notes().tasks.len() >= dealt.len() * jobs_per_fault;
                if !is_due && !enough.is_cancelled() {
                    continue;
                }
                if hand.is_empty() {
                    hand = deck.to_vec();
                    rng.shuffle(&mut hand);
                }
                let Some(fault) = hand.pop() else { break };
                let replica = rng.usize(..stack.replicas.len());
                let lasts = Duration::from_millis(rng.u64(DRAWN_MILLIS));
                let blow = Blow { fault, at: Instant::now(), replica, lasts };
                under_way.push(strike(stack, witness, blow));
                dealt.push(blow);
            }
        }
    }
    under_way.try_collect::<()>().await?;
    Ok(dealt)
}

async fn strike(stack: &Stack, witness: &Witness, blow: Blow) -> Result<()> {
    let Blow { fault, lasts, .. } = blow;
    let replica = &stack.replicas[blow.replica];
    match fault {
        Fault::Kill => {
            let service = &mut replica.lock().await.service;
            ensure!(service.exit_status().is_none(), "a replica died:\n{}", service.log());
            service.kill().await;
            sleep(lasts).await;
            service.restart().await?;
        }
        Fault::Redeploy => {
            let service = &mut replica.lock().await.service;
            service.terminate().await;
            service.restart().await?;
        }
        Fault::Pause | Fault::Freeze => {
            let service = &mut replica.lock().await.service;
            service.freeze();
            sleep(if fault == Fault::Freeze { past_lease(lasts) } else { lasts }).await;
            witness.notes().thaws.push(Instant::now());
            service.thaw();
        }
        Fault::DatabaseLink(fault) => {
            spoil(&replica.lock().await.database_link, fault, lasts).await
        }
        Fault::LibreChatLink(fault) => {
            spoil(&*stack.librechat_link.lock().await, fault, lasts).await
        }
        Fault::PostgresCrash => {
            let postgres = stack.postgres.lock().await;
            postgres.crash().await;
            sleep(lasts / 2).await;
            postgres.start().await?;
        }
        Fault::LibreChatCrash => {
            let link = stack.librechat_link.lock().await;
            link.refuse().await;
            stack.librechat.crash_and_restart().await?;
            sleep(lasts / 2).await;
            link.restore().await;
        }
        Fault::MissedAbort => stack.librechat.miss_next_abort(),
        Fault::LostStartReply => stack.librechat.lose_next_start_reply(),
    }
    Ok(())
}

async fn spoil(link: &Proxy, fault: LinkFault, lasts: Duration) {
    match fault {
        LinkFault::Refused => link.refuse().await,
        LinkFault::Delayed => link.delay(CHUNK_DELAY),
        LinkFault::Stuck | LinkFault::Severed => link.black_hole(),
        LinkFault::RepliesLate | LinkFault::RepliesLost => link.hold_replies(),
    }
    sleep(match fault {
        LinkFault::Stuck => past_lease(lasts),
        // Long enough, at times, for a healthy agent to seem stalled.
        LinkFault::RepliesLate => lasts * 2,
        _ => lasts,
    })
    .await;
    if matches!(fault, LinkFault::Severed | LinkFault::RepliesLost) {
        link.cut().await;
    }
    link.restore().await;
}

/// The others take a moment over an ended lease.
const fn past_lease(extra: Duration) -> Duration {
    Duration::from_secs(LEASE.as_secs() + 1).saturating_add(extra)
}

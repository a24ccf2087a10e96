//! A loopback TCP proxy that breaks connections in the ways that networks do.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::net::{free_port, rebind};

const BACKLOG: u32 = 1024;
const CHUNK_BYTES: usize = 16 * 1024;

/// Forwards to one upstream address until it is dropped. Each fault holds once its call returns.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    link: watch::Sender<Link>,
    orders: mpsc::Sender<(Order, oneshot::Sender<()>)>,
    _task: AbortOnDropHandle<()>,
}

/// How open connections carry bytes.
#[derive(Debug, Clone, Copy, Default)]
struct Link {
    holds_requests: bool,
    holds_replies: bool,
    delay: Duration,
}

#[derive(Debug)]
enum Order {
    Cut,
    Refuse,
    Listen,
}

impl Proxy {
    pub async fn start(upstream: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, free_port())).await?;
        let address = listener.local_addr()?;
        let (link, conditions) = watch::channel(Link::default());
        let (orders, inbox) = mpsc::channel(1);
        let task = tokio::spawn(run(listener, address, upstream, conditions, inbox));
        Ok(Self { address, link, orders, _task: AbortOnDropHandle::new(task) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL, where the upstream speaks HTTP.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Closes every open connection, losing what it holds. New ones are served.
    pub async fn cut(&self) {
        self.order(Order::Cut).await;
    }

    /// Closes every open connection, and refuses new ones.
    pub async fn refuse(&self) {
        self.order(Order::Refuse).await;
    }

    /// Keeps connections open and accepts new ones, but passes nothing on, not even a close.
    pub fn black_hole(&self) {
        self.link.send_modify(|link| (link.holds_requests, link.holds_replies) = (true, true));
    }

    /// Passes requests on but no replies. A [`cut`](Self::cut) then loses those replies.
    pub fn hold_replies(&self) {
        self.link.send_modify(|link| link.holds_replies = true);
    }

    /// Delays each chunk, in each direction.
    pub fn delay(&self, delay: Duration) {
        self.link.send_modify(|link| link.delay = delay);
    }

    /// Ends every fault. Bytes that were held are delivered.
    pub async fn restore(&self) {
        self.link.send_replace(Link::default());
        self.order(Order::Listen).await;
    }

    async fn order(&self, order: Order) {
        let (done, carried_out) = oneshot::channel();
        self.orders.send((order, done)).await.expect("the proxy runs");
        carried_out.await.expect("the proxy runs");
    }
}

async fn run(
    listener: TcpListener,
    address: SocketAddr,
    upstream: SocketAddr,
    link: watch::Receiver<Link>,
    mut orders: mpsc::Receiver<(Order, oneshot::Sender<()>)>,
) {
    let mut listener = Some(listener);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(client) = async { listener.as_ref()?.accept().await.ok() } => {
                connections.spawn(relay(client.0, upstream, link.clone()));
            }
            Some(_) = connections.join_next() => {}
            order = orders.recv() => {
                let Some((order, done)) = order else { return };
                match order {
                    Order::Cut => connections.shutdown().await,
                    Order::Refuse => {
                        listener = None;
                        connections.shutdown().await;
                    }
                    Order::Listen if listener.is_some() => {}
                    Order::Listen => {
                        let socket = rebind(address).await.expect("the port is free");
                        listener = Some(socket.listen(BACKLOG).expect("a bound socket can listen"));
                    }
                }
                let _ = done.send(());
            }
        }
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: SocketAddr,
    link: watch::Receiver<Link>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::try_join!(
        pump(from_client, to_server, link.clone(), |link| link.holds_requests),
        pump(from_server, to_client, link, |link| link.holds_replies),
    )
    .map(drop)
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut link: watch::Receiver<Link>,
    is_held: fn(&Link) -> bool,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let read = from.read(&mut chunk).await;
        let delay = link.wait_for(|link| !is_held(link)).await.map_err(io::Error::other)?.delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        match read? {
            0 => return to.shutdown().await,
            length => to.write_all(&chunk[..length]).await?,
        }
    }
}

//! A loopback port that can go down, taking its connections with it, and come up again.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use axum::Router;
use axum::serve::Listener;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};
use tokio_util::task::AbortOnDropHandle;

use crate::net::rebind;

/// Room for thousands of streams that connect at once.
const BACKLOG: u32 = 16_384;

pub(super) struct Port {
    address: SocketAddr,
    router: Router,
    connections: Arc<AtomicUsize>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    serving: Option<(AbortOnDropHandle<io::Result<()>>, DropGuard)>,
    /// Bound but not listening: it refuses connections and keeps others off the port.
    reserved: Option<TcpSocket>,
}

impl Port {
    pub(super) async fn open(address: SocketAddr, router: Router) -> anyhow::Result<Self> {
        let socket = rebind(address).await?;
        let address = socket.local_addr()?;
        let state = Mutex::new(State { serving: None, reserved: Some(socket) });
        let port = Self { address, router, connections: Arc::default(), state };
        port.reopen().await?;
        Ok(port)
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub(super) async fn close(&self) -> anyhow::Result<()> {
        let mut state = self.state.lock().await;
        if let Some((task, _breaks_connections)) = state.serving.take() {
            task.abort();
            task.await.ok();
            state.reserved = Some(rebind(self.address).await?);
        }
        Ok(())
    }

    pub(super) async fn reopen(&self) -> anyhow::Result<()> {
        let mut state = self.state.lock().await;
        if let Some(socket) = state.reserved.take() {
            let down = CancellationToken::new();
            let acceptor = Acceptor {
                listener: socket.listen(BACKLOG)?,
                down: down.clone(),
                connections: self.connections.clone(),
            };
            let serving = axum::serve(acceptor, self.router.clone().into_make_service());
            let task = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));
            state.serving = Some((task, down.drop_guard()));
        }
        Ok(())
    }
}

struct Acceptor {
    listener: TcpListener,
    down: CancellationToken,
    connections: Arc<AtomicUsize>,
}

impl Listener for Acceptor {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        stream.set_nodelay(true).ok();
        self.connections.fetch_add(1, Ordering::Relaxed);
        (Connection { stream, down: Box::pin(self.down.child_token().cancelled_owned()) }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

struct Connection {
    stream: TcpStream,
    down: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Connection {
    fn unless_down(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        match self.down.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionReset.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.unless_down(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.unless_down(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

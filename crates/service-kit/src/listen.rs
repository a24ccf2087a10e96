//! Where a service listens, and its socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::errno::Errno;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::ApiKeys;
use crate::guard::{host_address, is_loopback};

/// Room for thousands of clients that reconnect at once. The kernel may allow less.
const BACKLOG: i32 = 8192;

// A doc comment here would become the `--help` summary of each service that flattens this.
#[derive(Debug, Clone, clap::Args)]
pub struct ListenSettings {
    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "PORT", default_value_t = 8080)]
    pub port: u16,

    /// The address to listen on; `::` is every address, and needs a key
    #[arg(long, env = "HOST", default_value = "127.0.0.1", value_parser = parse_host)]
    pub host: IpAddr,

    /// The key that clients must send; give several, comma-separated, to rotate
    #[arg(long, env = "FORGE_API_KEY", hide_env_values = true)]
    pub api_key: Option<ApiKeys>,
}

/// Why a service cannot listen.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(
        "HOST is {0}, which other machines can reach, and FORGE_API_KEY is not set. \
         Set FORGE_API_KEY (make one with `openssl rand -hex 32`), or set HOST to 127.0.0.1"
    )]
    OpenWithoutKey(IpAddr),
    #[error("{0} is in use. Stop the program that listens there, or set PORT to another port")]
    InUse(SocketAddr),
    #[error("cannot listen on {address}: {cause}. Check HOST and PORT")]
    Bind { address: SocketAddr, cause: io::Error },
}

impl ListenSettings {
    /// A free loopback port with no key, for a service that runs inside another program.
    pub fn loopback() -> Self {
        Self { port: 0, host: Ipv4Addr::LOCALHOST.into(), api_key: None }
    }

    pub(crate) fn listen(&self) -> Result<(TcpListener, SocketAddr), ListenError> {
        if self.api_key.is_none() && !is_loopback(self.host) {
            return Err(ListenError::OpenWithoutKey(self.host));
        }
        let address = SocketAddr::new(self.host, self.port);
        listen(address).map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => ListenError::InUse(address),
            _ => ListenError::Bind { address, cause },
        })
    }
}

fn parse_host(host: &str) -> Result<IpAddr, &'static str> {
    host_address(host.trim())
        .ok_or("give an IP address, such as 127.0.0.1, or :: for every address")
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        // The images say `::`, and some container hosts have no IPv6 at all.
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED
                && error.raw_os_error() == Some(Errno::EAFNOSUPPORT as i32) =>
        {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from_std(socket.into())?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}

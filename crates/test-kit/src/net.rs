//! Loopback ports and clients.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use parking_lot::Mutex;
use tokio::net::TcpSocket;

use crate::eventually::poll;

/// Below the range from which the kernel hands out ports, so that no outgoing connection takes
/// one of these while its server is down.
const QUIET_PORTS: Range<u16> = 12_000..32_000;

/// A loopback port that is free now, for a server that must come back on the same one.
///
/// This process holds the UDP port of the same number from now on, so that no caller in any process
/// is given it again while its server is yet to start, or down.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |port: &u16| {
        let address = (Ipv4Addr::LOCALHOST, *port).into();
        let claim = UdpSocket::bind(address)?;
        bind(address).map(|_| CLAIMS.lock().push(claim))
    };
    std::iter::repeat_with(|| fastrand::u16(QUIET_PORTS))
        .take(QUIET_PORTS.len())
        .find(|port| claim(port).is_ok())
        .expect("a loopback port is free")
}

/// A child process that is being spawned holds a copy of every socket for a moment. A copy of this
/// one stands in nobody's way, until it listens.
fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).map(|()| socket)
}

/// Binds once no child process that is being spawned holds the port's last listener.
pub(crate) async fn rebind(address: SocketAddr) -> io::Result<TcpSocket> {
    poll(|| bind(address).ok()).await.map_or_else(|| bind(address), Ok)
}

/// A client for plain HTTP. It is cheap to build, since it loads no certificates, and it ignores
/// proxy variables.
pub fn http_client() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build();
    client.expect("a client with no certificates can be built")
}

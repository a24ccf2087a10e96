//! Loopback ports and clients.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use parking_lot::Mutex;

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
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, *port))?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).map(|_| CLAIMS.lock().push(claim))
    };
    std::iter::repeat_with(|| fastrand::u16(QUIET_PORTS))
        .take(QUIET_PORTS.len())
        .find(|port| claim(port).is_ok())
        .expect("a loopback port is free")
}

/// A client for plain HTTP. It is cheap to build, since it loads no certificates, and it ignores
/// proxy variables.
pub fn http_client() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build();
    client.expect("a client with no certificates can be built")
}

//! Loopback ports and clients.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

/// Below the range from which the kernel hands out ports, so that no outgoing connection takes
/// one of these while its server is down.
const QUIET_PORTS: Range<u16> = 12_000..32_000;

/// A loopback port that is free now, for a server that must come back on the same one.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(QUIET_PORTS))
        .take(QUIET_PORTS.len())
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .expect("a loopback port is free")
}

/// A client for plain HTTP. It is cheap to build, since it loads no certificates, and it ignores
/// proxy variables.
pub fn http_client() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build();
    client.expect("a client with no certificates can be built")
}

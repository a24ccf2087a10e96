//! Which addresses `http_fetch` may connect to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// IANA's special-purpose blocks that are not globally reachable, multicast, the reserved top of
/// the range, and Azure's host agent, which looks public but is not.
const NOT_PUBLIC_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// As the client's resolver it sees the very addresses that are connected to, so a name cannot
/// answer one thing to the check and another to the connection.
#[derive(Clone)]
pub(super) struct AddressGuard {
    allowed_hosts: Arc<[String]>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Forbidden {
    #[error("only http and https URLs can be fetched")]
    Scheme,
    #[error(
        "`{0:.100}` is not a public address. Only the operator can allow it, in FORGE_FETCH_ALLOWED_HOSTS"
    )]
    Private(String),
}

impl AddressGuard {
    pub(super) fn new(allowed_hosts: &[String]) -> Self {
        Self { allowed_hosts: allowed_hosts.into() }
    }

    /// An address that is written in the URL never reaches the resolver, so it is checked here.
    pub(super) fn check_url(&self, url: &Url) -> Result<(), Forbidden> {
        let address = match url.host() {
            _ if !http_kit::is_http(url) => return Err(Forbidden::Scheme),
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => IpAddr::from(address),
            Some(Host::Domain(_)) | None => return Ok(()),
        };
        self.check(&address.to_string(), address)
    }

    fn check(&self, host: &str, address: IpAddr) -> Result<(), Forbidden> {
        let is_host =
            |allowed: &String| allowed.trim_matches([' ', '[', ']']).eq_ignore_ascii_case(host);
        if is_public(address) || self.allowed_hosts.iter().any(is_host) {
            return Ok(());
        }
        Err(Forbidden::Private(host.to_owned()))
    }
}

impl Resolve for AddressGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| guard.check(name.as_str(), address.ip()))?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Whether the address is on the open internet.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let holds = |&(block, bits): &([u8; 4], u32)| {
        (address.to_bits() ^ u32::from_be_bytes(block)).leading_zeros() >= bits
    };
    !NOT_PUBLIC_V4.iter().any(holds)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 leads to the IPv4 address in its last four bytes.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            is_public_v4(Ipv4Addr::from_bits(address.to_bits() as u32))
        }
        // Teredo and other protocols, 6to4, and documentation.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: &str) -> bool {
        AddressGuard::new(&[]).check_url(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn only_public_addresses_pass_however_they_are_written() {
        let private = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 ①②⑦.0.0.1 0 10.1.2.3 172.31.255.255 \
            192.168.0.1 169.254.169.254 100.100.100.200 198.19.0.1 224.0.0.1 255.255.255.255 \
            8.8.8.8@10.0.0.1 [::] [::1] [::ffff:10.0.0.1] [::10.0.0.1] [::ffff:0:10.0.0.1] [fe80::1] \
            [fd12::1] [ff02::1] [64:ff9b::10.0.0.1] [64:ff9b:1::1] [2002:a00:1::] [2001::1] [2001:db8::1]";
        for host in private.split(' ') {
            assert!(!passes(host), "{host}");
        }
        let public = "8.8.8.8 172.32.0.1 100.128.0.1 223.255.255.255 [::ffff:8.8.8.8] \
            [64:ff9b::8.8.8.8] [2001:4860::1] [2606:4700::1]";
        for host in public.split(' ') {
            assert!(passes(host), "{host}");
        }
    }
}

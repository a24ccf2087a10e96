//! LibreChat's rule for the addresses of MCP servers.

use std::net::IpAddr;
use std::time::Duration;

use bot_engine::tools::is_public;
use serde_json::Value;
use tokio::net::lookup_host;
use tokio::time::timeout;
use url::Url;

const LOOKUP_DEADLINE: Duration = Duration::from_secs(5);
const PRIVATE_SUFFIXES: [&str; 3] = [".internal", ".local", ".localhost"];

/// What to add to `mcpSettings`, if LibreChat would refuse this address.
pub(super) async fn unblocking(url: &Url, mcp_settings: &Value) -> Option<String> {
    let (host, port) = (url.host_str()?, url.port_or_known_default()?);
    let list = |key: &str| -> Vec<String> {
        let entries = mcp_settings[key].as_array().into_iter().flatten();
        entries.filter_map(Value::as_str).map(|entry| entry.trim().to_lowercase()).collect()
    };

    let domains = list("allowedDomains");
    if !domains.is_empty() {
        return (!domains.iter().any(|domain| covers(domain, url))).then(|| {
            format!("Add '{host}' to mcpSettings.allowedDomains, which shuts out all that it does not list.")
        });
    }
    let address = format!("{host}:{port}");
    let is_blocked = !list("allowedAddresses").contains(&address) && is_private(host, port).await;
    is_blocked.then(|| format!("Add '{address}' to mcpSettings.allowedAddresses."))
}

/// An entry is a host or `*.domain`, and binds the scheme and the port only if it gives them.
fn covers(entry: &str, url: &Url) -> bool {
    let (scheme, rest) = entry.split_once("://").unwrap_or((url.scheme(), entry));
    let Ok(allowed) = Url::parse(&format!("any://{rest}")) else { return false };
    let (host, pattern) =
        (url.host_str().unwrap_or_default(), allowed.host_str().unwrap_or_default());
    let is_below = |domain: &str| host == domain || host.ends_with(&format!(".{domain}"));
    scheme == url.scheme()
        && allowed.port().is_none_or(|port| Some(port) == url.port())
        && pattern.strip_prefix("*.").map_or(host == pattern, is_below)
}

/// A name with no dot is a container's, which may resolve only where LibreChat runs.
async fn is_private(host: &str, port: u16) -> bool {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return !is_public(address);
    }
    if !host.contains('.') || PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix)) {
        return true;
    }
    let found = timeout(LOOKUP_DEADLINE, lookup_host((host, port))).await;
    found.into_iter().flatten().flatten().any(|address| !is_public(address.ip()))
}

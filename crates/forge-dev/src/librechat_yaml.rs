//! `deploy/librechat.yaml`, with the addresses of a local stack.

use crate::ServiceName;
use crate::stack::Ports;

const SHIPPED: &str = include_str!("../../../deploy/librechat.yaml");

/// `host` is this machine, as LibreChat reaches it.
pub(crate) fn render(host: &str, ports: Ports) -> String {
    [ServiceName::Spawn, ServiceName::Discovery].into_iter().fold(SHIPPED.into(), |yaml, name| {
        yaml.replace(&format!("{name}:8080"), &format!("{host}:{}", ports.get(name)))
    })
}

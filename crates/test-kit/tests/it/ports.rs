//! Ports for servers that are yet to start.

use std::collections::HashSet;

use test_kit::free_port;

/// Without a claim, so many draws would hold a repeat nineteen times in twenty.
#[test]
fn no_port_is_given_twice() {
    let ports: HashSet<_> = (0..350).map(|_| free_port()).collect();
    assert_eq!(ports.len(), 350);
}

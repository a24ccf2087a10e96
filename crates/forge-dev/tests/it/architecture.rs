//! The boundaries that docs/architecture.md describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A crate may depend only on those in the layers before its own.
const LAYERS: &[&[&str]] = &[
    &["monitor-core", "agent-tools", "service-kit", "http-kit"],
    &["bot-client", "jobs-store", "forge-repo"],
    &["supervisor", "bot-engine"],
    &["outbox", "telemetry"],
    &["orchestrator", "forge-spawn-mcp", "forge-discovery-mcp"],
    &["test-kit"],
    &["forge-dev"],
];

/// Each crate's dependencies, but for those of its tests.
fn dependencies() -> BTreeMap<String, Vec<String>> {
    let arguments = ["metadata", "--format-version", "1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(ROOT).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let name = |item: &Value| item["name"].as_str().unwrap().to_owned();
    let packages = metadata["packages"].as_array().unwrap().iter().map(|package| {
        let all = package["dependencies"].as_array().unwrap().iter();
        (name(package), all.filter(|dependency| dependency["kind"] != "dev").map(name).collect())
    });
    packages.collect()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn dependencies_between_crates_point_one_way() {
    let layer_of = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    for (name, dependencies) in dependencies() {
        let own = layer_of(&name).unwrap_or_else(|| panic!("{name} has no layer"));
        for dependency in dependencies {
            assert!(layer_of(&dependency) < Some(own), "{name} must not depend on {dependency}");
        }
    }
}

#[test]
fn sql_and_wire_protocols_stay_where_they_belong() {
    let homes = [
        ("sqlx", &["jobs-store"][..]),
        ("eventsource-stream", &["bot-client"]),
        ("rmcp", &["agent-tools", "bot-engine"]),
    ];
    let deployed = dependencies()
        .into_iter()
        .filter(|(name, _)| !["test-kit", "forge-dev"].contains(&name.as_str()));
    for (name, dependencies) in deployed {
        for (library, home) in homes {
            let is_used = dependencies.iter().any(|dependency| dependency == library);
            assert_eq!(is_used, home.contains(&name.as_str()), "{library} in {name}");
        }
    }
}

#[test]
fn the_monitor_does_no_io_and_reads_no_clock() {
    assert_eq!(
        dependencies()["monitor-core"],
        ["jsonschema", "schemars", "serde", "serde_json", "thiserror"]
    );
    for path in sources(&Path::new(ROOT).join("crates/monitor-core/src")) {
        let source = fs::read_to_string(&path).unwrap();
        for word in [
            "async fn",
            "Instant",
            "SystemTime",
            "std::env",
            "std::fs",
            "std::io",
            "std::net",
            "std::thread",
        ] {
            assert!(!source.contains(word), "{word} in {}", path.display());
        }
    }
}

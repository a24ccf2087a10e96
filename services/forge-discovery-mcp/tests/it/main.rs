//! The real program, over HTTP and stdio.

#![allow(clippy::unwrap_used)]

mod private_remote;
mod transports;

fn program() -> String {
    std::env::var("CARGO_BIN_EXE_forge-discovery-mcp").unwrap()
}

/// A repo with one department, one project and one skill.
fn sample_repo() -> tempfile::TempDir {
    let repo = tempfile::tempdir().unwrap();
    for (path, text) in [
        ("Sales/README.md", "# Sales\n\nWins customers."),
        ("Sales/Projects/Launch/Phase.md", "Phase: Spec"),
        ("Skills/pitch/SKILL.md", "---\ndescription: Writes a pitch\n---\nBe brief."),
    ] {
        let path = repo.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    repo
}

//! Start-up, memory, freshness and each discovery tool, on a generated repo.
//!
//! `cargo bench -p forge-repo -- [PROJECTS]`. There are 2,000 projects by default, and over four
//! times as many files. A tool's time runs from its JSON arguments to its JSON text.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use forge_repo::{Repo, RepoSettings, discovery_tools};
use serde_json::{Value, json};
use test_kit::repo::{TOPICS, department, generate, name, word};
use test_kit::{cpu_time, resident_memory};

const CALLS: usize = 500;
const IDLE: Duration = Duration::from_secs(30);

#[tokio::main]
async fn main() -> Result<()> {
    let projects = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(2000);
    let folder = tempfile::tempdir()?;
    let bytes = generate(folder.path(), projects)?;
    // A repo at rest: files written in the last two seconds are read again by the next scan.
    tokio::time::sleep(Duration::from_secs(3)).await;

    let pid = std::process::id();
    let (started, memory_before) = (Instant::now(), resident_memory(pid)?);
    let repo = Repo::open(&RepoSettings::new(folder.path())).await?.context("no repo")?;
    let ready = started.elapsed();
    repo.search("billing", 0, 1).await;
    let searchable = started.elapsed();
    let files = repo.snapshot().files_in("").count();
    println!("{projects} projects, {files} files, {} MB of markdown", bytes / 1_000_000);
    println!("ready after {ready:.1?}, first search answered after {searchable:.1?}");
    println!("memory: {} MB", resident_memory(pid)?.saturating_sub(memory_before) / 1_000_000);

    time_tools(&repo, projects).await?;
    time_changes(&repo).await?;
    let cpu_before = cpu_time(pid)?;
    tokio::time::sleep(IDLE).await;
    println!("CPU in {IDLE:?} of rest: {:?}", cpu_time(pid)? - cpu_before);
    Ok(())
}

async fn time_tools(repo: &Repo, projects: usize) -> Result<()> {
    type Arguments<'a> = &'a dyn Fn(usize) -> Value;
    let mistyped = |number| name(number).replacen('i', "", 1).replace('_', " ");
    let cases: [(&str, &str, Arguments<'_>); 10] = [
        ("list_departments", "", &|_| json!({})),
        ("list_dept_projects", "", &|number| json!({ "department": department(number) })),
        ("get_project", "", &|number| json!({ "name": name(number) })),
        ("get_project", "unknown", &|number| json!({ "name": format!("{}_Old", name(number)) })),
        ("list_skills", "", &|number| json!({ "offset": number / 5 })),
        ("get_skill", "", &|number| json!({ "name": format!("{}-skill", name(number / 4)) })),
        ("find", "mistyped", &|number| json!({ "query": mistyped(number) })),
        ("find", "broad", &|number| json!({ "query": TOPICS[number % TOPICS.len()] })),
        ("search", "", &|number| json!({ "query": format!("{} {}", name(number), word(number)) })),
        (
            "search",
            "common words",
            &|_| json!({ "query": (1..9).map(word).collect::<Vec<_>>().join(" ") }),
        ),
    ];
    let tools = discovery_tools(repo);
    let mut random = Rng::with_seed(2);
    for (tool, case, arguments) in cases {
        let mut times = Vec::new();
        for _ in 0..CALLS {
            let arguments = arguments(random.usize(..projects));
            let started = Instant::now();
            let answer = tools.call(tool, (), arguments).await.map(|answer| answer.to_string());
            times.push(started.elapsed());
            let found = answer.as_ref().is_ok_and(|answer| !answer.contains("\"total\":0"));
            ensure!(found == (case != "unknown"), "{tool} answered {answer:?}");
        }
        times.sort();
        let (median, p99) = (times[CALLS / 2], times[CALLS * 99 / 100]);
        println!("{tool:<19}{case:<13} median {median:>9.1?}   p99 {p99:>9.1?}");
    }
    Ok(())
}

async fn time_changes(repo: &Repo) -> Result<()> {
    let started = Instant::now();
    repo.sync().await;
    println!("a scan of everything: {:.1?}", started.elapsed());

    let (mut changes, mut slowest) = (repo.changes(), Duration::ZERO);
    for number in 0..10 {
        let started = Instant::now();
        let path = format!("{}/Projects/{}/Phase.md", department(number), name(number));
        fs::write(repo.root().join(path), "Phase: Done")?;
        let shown =
            changes.wait_for(|it| it.project(&name(number), None).is_ok_and(|it| it.finished));
        drop(shown.await?);
        slowest = slowest.max(started.elapsed());
    }
    println!("a change shows after {slowest:.1?}, at worst of 10");
    Ok(())
}

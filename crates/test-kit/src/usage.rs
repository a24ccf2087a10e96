//! What a process costs, from Linux's `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The unit of times in `/proc`, whatever the kernel's own clock rate.
const TICK: Duration = Duration::from_millis(10);

/// The process's resident memory, in bytes.
pub fn resident_memory(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes = line.context("the process has ended")?.trim_end_matches("kB").trim();
    Ok(kibibytes.parse::<u64>()? * 1024)
}

/// The CPU time of the process and of its children, living or ended.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let own = Stat::of(pid).with_context(|| format!("process {pid} is not in /proc"))?;
    let children = fs::read_dir("/proc")?
        .filter_map(|entry| Stat::of(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|process| process.parent == pid);
    Ok(TICK * (own.ticks + children.map(|child| child.ticks).sum::<u32>()))
}

struct Stat {
    parent: u32,
    ticks: u32,
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The name may hold spaces and brackets. proc(5) numbers the fields after it from 3.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u32>().ok();
        Some(Self { parent: field(4)?, ticks: (14..=17).map(field).sum::<Option<u32>>()? })
    }
}

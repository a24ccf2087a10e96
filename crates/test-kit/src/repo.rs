//! A generated markdown repo of any size, for benchmarks. Four projects make 17 files.

use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use fastrand::Rng;

const DEPARTMENTS: usize = 20;
/// What projects and sections are named after.
pub const TOPICS: [&str; 12] = [
    "Billing",
    "Onboarding",
    "Migration",
    "Analytics",
    "Security",
    "Website",
    "Support",
    "Pricing",
    "Automation",
    "Research",
    "Hiring",
    "Launch",
];

/// Writes the repo, and gives its size. Every fourth project has a skill in place of a plan.
pub fn generate(root: &Path, projects: usize) -> io::Result<usize> {
    let mut random = Rng::with_seed(1);
    let mut bytes = 0;
    let mut write = |folder: &str, file: &str, text: String| {
        bytes += text.len();
        fs::create_dir_all(root.join(folder))?;
        fs::write(root.join(folder).join(file), text)
    };
    for number in 0..DEPARTMENTS {
        write(&department(number), "README.md", prose(&mut random))?;
    }
    for number in 0..projects {
        let folder = format!("{}/Projects/{}", department(number), name(number));
        write(&folder, "Phase.md", "**Phase:** Execute_1_Started\n".into())?;
        let mut document = |fields: &str| format!("---\n{fields}\n---\n{}", prose(&mut random));
        for file in ["Vision.md", "Spec.md", "Plan.md"].iter().take(2 + usize::from(number % 4 > 0))
        {
            write(&folder, file, document("title: A document\nstatus: draft\ntags: [one, two]"))?;
        }
        if number % 4 == 0 {
            let skill = format!("{}-skill", name(number / 4));
            let fields =
                format!("name: {skill}\ndescription: Use when: {}", "it helps. ".repeat(20));
            write(&format!("Skills/{skill}"), "SKILL.md", document(&fields))?;
            write(&format!("Skills/{skill}"), "run.sh", String::new())?;
        }
    }
    Ok(bytes)
}

/// The department of the project with this number.
pub fn department(number: usize) -> String {
    format!("Department_{}", number % DEPARTMENTS)
}

/// The name of the project with this number.
pub fn name(number: usize) -> String {
    let count = TOPICS.len();
    format!("{}_{}_{number}", TOPICS[number % count], TOPICS[number / count % count])
}

/// Four sections of 80 words, from a vocabulary of 30,000 with the skew of real text.
fn prose(random: &mut Rng) -> String {
    let mut text = String::new();
    for _ in 0..4 {
        let words = (0..80).map(|_| word(30_000_f64.powf(random.f64()) as usize));
        let topic = words.collect::<Vec<_>>().join(" ");
        writeln!(text, "## {}\n\n{topic}.\n", TOPICS[random.usize(..TOPICS.len())]).ok();
    }
    text
}

/// The word of this rank in the vocabulary. The lowest ranks are the commonest.
pub fn word(rank: usize) -> String {
    let mut random = Rng::with_seed(rank as u64);
    (0..2 + rank.max(1).ilog2() / 2).map(|_| random.lowercase()).collect()
}

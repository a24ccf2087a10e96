//! Markdown files, damaged.

use forge_repo::{Document, Frontmatter, passages, read_phase};
use test_kit::fuzz;

use crate::fixture::Folder;

const SAMPLES: [&str; 5] = [
    "---\nname: café\ndescription: Use when: it breaks # why\ncron: */5 * * * *\ntags: [a, \"b\", {c: 1}]\n---\n# Title\n\nBody.\n",
    "<!-- MIT -->\n---\nsummary: >-\n  one\n  two\nnotes: |\n  x\ntools:\n  - *\n  - 'it''s'\nwhen:\n  phase: Plan\n...\nText",
    "# Phase: Billing\n\n```\nPhase: Example\n```\n1. **Current phase:** `Plan_1` <!-- set by the runner -->\n",
    "---\nPhase: \"Done\"\n---\n> - quoted\n\nHeading\n=======\n\n| a | b |\n",
    "<!-- include: Shared/a.md -->\n`<!-- include: no.md -->` <!-- Include: \"./b.txt\" -->\n~~~\n<!-- include: no.md -->\n~~~\n",
];

#[test]
fn frontmatter_keeps_the_body_and_points_at_real_lines() {
    for case in fuzz::cases(&SAMPLES, 2000) {
        let (frontmatter, body) = Frontmatter::parse(&case);
        assert!(case.ends_with(body));
        let lines = frontmatter.iter().filter_map(|(key, _)| frontmatter.line(key));
        let mut lines = lines.chain(frontmatter.problems().iter().map(|problem| problem.line));
        assert!(lines.all(|line| (1..=case.lines().count()).contains(&line)), "{frontmatter:?}");
        assert!(passages(body).iter().all(|passage| body.contains(passage.text)));
    }
}

#[test]
fn a_file_reads_the_same_as_windows_saves_it() {
    for case in fuzz::cases(&SAMPLES, 1000) {
        let plain = case.replace('\r', "");
        let saved = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        assert_eq!(read_phase(&saved), read_phase(&plain));
        let (plain, saved) = (Document::parse("a.md", &plain), Document::parse("a.md", &saved));
        assert_eq!((saved.frontmatter(), saved.body()), (plain.frontmatter(), plain.body()));
    }
}

#[tokio::test]
async fn includes_stay_inside_the_repo_and_leave_other_text_alone() {
    let folder = Folder::with(&[("Shared/a.md", "A <!-- include: b.txt -->"), ("b.txt", "B")]);
    folder.write("../b.txt", "outside");
    let snapshot = folder.open().await.snapshot();
    for case in fuzz::cases(&SAMPLES[4..], 2000) {
        let document = Document::parse("bot.md", &case);
        match snapshot.expand(&document) {
            Ok(expansion) if expansion.included.is_empty() => {
                assert_eq!(expansion.text, document.body())
            }
            Ok(expansion) => assert!(!expansion.text.contains("outside")),
            Err(error) => {
                let line = document.text().lines().nth(error.line - 1);
                assert!(line.is_some_and(|line| line.contains("<!--")), "{error:?}");
            }
        }
    }
}

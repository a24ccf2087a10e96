//! What is read from the disk, and what is warned about.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use forge_repo::{MAX_FILE_BYTES, Repo, RepoSettings, SCHEDULES_FOLDER};
use serde_json::json;

use crate::fixture::{Folder, call, column, open};

fn skills(repo: &Repo) -> Vec<String> {
    let snapshot = repo.snapshot();
    snapshot.skills().iter().map(|it| format!("{}: {}", it.name, it.description)).collect()
}

fn unread(repo: &Repo) -> Vec<String> {
    repo.snapshot().unread().iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn skills_load_as_people_write_them() {
    let folder = Folder::with(&[
        (
            "a/SKILL.md",
            "\u{feff}--- \r\nName: a\r\nDESCRIPTION: Use when: asked\r\n---\r\nx\r\n---\r\n",
        ),
        ("a/b/skill.md", "---\nargument-hint: [a] | [b]\ntools: *\ndescription: `b` it\n---\n"),
        (".claude/skills/c/Skill.MD", "# Title\n\nFirst\nparagraph.\n\nSecond."),
        ("folder/SKILL.md", "---\nname: d\ndescription: >\n  Two\n  lines\n---"),
        ("e/SKILL.md", "---\rname: e\rdescription: [TODO: say]\r---\r"),
        ("SKILL.md", "At the root."),
    ]);
    let utf16 = "\u{feff}---\nname: f\ndescription: Café\n---".encode_utf16();
    folder.write("f/SKILL.md", utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let repo = folder.open().await;
    let expected = [
        "a: Use when: asked",
        "b: `b` it",
        "c: First paragraph.",
        "d: Two lines",
        "e: [TODO: say]",
        "f: Café",
        "repo: At the root.",
    ];
    assert_eq!(skills(&repo), expected);
    assert_eq!(call(&repo, "list_skills", json!({})).await["warnings"], json!([]));
}

#[tokio::test]
async fn a_bad_file_is_named_and_hides_no_other() {
    let folder = Folder::with(&[("good/SKILL.md", "Fine."), ("binary/SKILL.md", "\0\0")]);
    folder.write("empty/SKILL.md", "");
    folder.write("huge/SKILL.md", "x".repeat(MAX_FILE_BYTES + 1));
    folder.write("latin/SKILL.md", b"\nCaf\xe9");
    folder.write(OsStr::from_bytes(b"name\xff/SKILL.md"), "x");
    folder.write("open/SKILL.md", "---\ndescription: Open\n\nBody");
    nix::unistd::mkfifo(&folder.root().join("SKILL.md"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let answer = call(&folder.open().await, "list_skills", json!({})).await;
    assert_eq!(column(&answer["skills"], "name"), ["empty", "good", "latin", "open"]);
    let expected = json!([
        "SKILL.md: not read: it is not a regular file",
        "name\u{fffd}: not read: its name is not UTF-8; rename it",
        "binary/SKILL.md: not read: it is not text; save it as UTF-8",
        "huge/SKILL.md: not read: it is larger than 2 MiB; split it",
        "empty/SKILL.md: it has no `description` and no paragraph",
        "latin/SKILL.md:2: some characters are lost; save the file as UTF-8",
        "open/SKILL.md:1: the frontmatter has no closing `---` line",
    ]);
    assert_eq!(answer["warnings"], expected);
}

#[tokio::test]
async fn gitignore_is_honoured_without_a_git_repo() {
    let folder = Folder::with(&[
        (".gitignore", "\u{feff}node_modules/\r\n/top\r\ndraft-*\r\n"),
        ("x/.gitignore", "!draft-kept\n"),
        ("x/node_modules/a/SKILL.md", "No."),
        ("top/SKILL.md", "No."),
        ("x/top/SKILL.md", "Yes."),
        ("x/draft-kept/SKILL.md", "Yes."),
        ("x/draft-other/SKILL.md", "No."),
        (".git/SKILL.md", "No."),
    ]);
    assert_eq!(skills(&folder.open().await), ["draft-kept: Yes.", "top: Yes."]);
}

#[tokio::test]
async fn links_are_followed_only_inside_the_repo() {
    let folder = Folder::with(&[
        ("../outside/SKILL.md", "Secret."),
        (".git/config", "Secret."),
        ("real/SKILL.md", "Once."),
        ("Eng/Projects/Shared/Phase.md", "Phase: Spec"),
    ]);
    folder.link(".claude/alias", "../real");
    folder.link("Ops/Projects/Shared", "../../Eng/Projects/Shared");
    folder.link("config.md", ".git/config");
    folder.link("out", "../outside");
    folder.link("real/up", "..");
    folder.link("self", "self");
    let repo = folder.open().await;
    assert_eq!(skills(&repo), ["real: Once."]);
    assert_eq!(repo.snapshot().skill(".claude/alias").unwrap().name, "real");
    assert_eq!(
        repo.snapshot().project("shared", Some("ops")).unwrap().phase.as_deref(),
        Some("Spec")
    );
    assert_eq!(repo.search("once", 0, 9).await.total, 1);
    assert_eq!(repo.search("secret", 0, 9).await.total, 0);
    let unread = unread(&repo).join("\n");
    for expected in [
        "config.md: not read: it is a link that leads into .git",
        "out: not read: it is a link that leads outside the repo",
        "real/up: not read: it is a link that leads round in a cycle",
        "self: not read: it is a broken link",
    ] {
        assert!(unread.contains(expected), "{unread}");
    }
}

#[tokio::test]
async fn folders_that_all_link_to_each_other_are_read_in_bounded_time() {
    let folder = Folder::with(&[]);
    for from in 0..12 {
        folder.write(format!("{from}/SKILL.md"), "A skill.");
        (0..12).for_each(|to| folder.link(&format!("{from}/to-{to}"), &format!("../{to}")));
    }
    assert_eq!(skills(&folder.open().await).len(), 12);
}

#[tokio::test]
async fn departments_and_phases_are_found_in_any_letter_case() {
    let folder = Folder::with(&[
        (".github/README.md", "No department."),
        ("assets/logo.svg", ""),
        ("Sales/readme.md", "# Sales\n\nSells."),
        ("eng/projects/A/phase.md", "**Phase:** shipped"),
        ("eng/projects/b c/B_C_Phase.md", "---\nphase: Spec\n---"),
        ("eng/projects/b c/Next_Phase.md", "Phase: Plan"),
        ("eng/projects/Renamed/Old_Phase.md", "- Phase: Done"),
        ("eng/projects/Twice/Phase.md", "Phase: One"),
        ("eng/projects/Twice/Twice_Phase.md", "Phase: Two"),
        ("eng/projects/Vague/Phase.md", "Nearly there, we hope."),
        ("eng/projects/Without/Spec.md", ""),
    ]);
    let finished_phases = vec!["Done".into(), " Shipped".into()];
    let repo = open(&RepoSettings { finished_phases, ..RepoSettings::new(folder.root()) }).await;
    let expected = json!([{"name": "eng", "summary": ""}, {"name": "Sales", "summary": "Sells."}]);
    assert_eq!(call(&repo, "list_departments", json!({})).await["departments"], expected);

    let answer = call(&repo, "list_dept_projects", json!({"department": "ENG"})).await;
    assert_eq!(column(&answer["projects"], "phase"), ["shipped", "Spec", "Done", "One", "-", "-"]);
    let expected = json!([
        "eng/projects/Twice/Twice_Phase.md: it disagrees with Phase.md, which is used; keep one",
        "eng/projects/Vague/Phase.md: it gives no phase; add a `Phase: …` line",
        "eng/projects/Without: it has no Phase.md, so its phase is unknown",
    ]);
    assert_eq!(answer["warnings"], expected);
    let snapshot = repo.snapshot();
    let finished = snapshot.projects().iter().filter(|it| it.finished).map(|it| &it.name);
    assert_eq!(finished.collect::<Vec<_>>(), ["A", "Renamed"]);
}

#[tokio::test]
async fn a_folder_gives_its_documents_and_its_unreadable_files() {
    let folder = Folder::with(&[
        ("forge/configs/SCHEDULES/a.md", "---\nBot: x\ncron: */5 * * * *\n---\nGo."),
        ("forge/configs/SCHEDULES/b.md", "\0"),
        ("forge/configs/SCHEDULES/notes.txt", ""),
    ]);
    let snapshot = folder.open().await.snapshot();
    let found: Vec<_> = snapshot.documents_in(SCHEDULES_FOLDER).collect();
    let [Ok(good), Err(bad)] = found[..] else { panic!("{found:?}") };
    assert_eq!(json!(good.frontmatter()), json!({"bot": "x", "cron": "*/5 * * * *"}));
    assert_eq!((good.frontmatter().line("cron"), good.body()), (Some(3), "Go."));
    assert_eq!(bad.path, "forge/configs/SCHEDULES/b.md");
}

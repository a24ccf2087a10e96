//! Names, paging and refusals, as an agent meets them.

use serde_json::json;

use crate::fixture::{Folder, call, column, refusal};

fn sample() -> Folder {
    Folder::with(&[
        ("Eng/Projects/Launch/Phase.md", "Phase: Spec"),
        ("Eng/Projects/Project_Automation/Phase.md", "Phase: Plan"),
        ("Eng/Projects/Project_Automation/Plans/One.md", "---\nStatus: draft\n---\nText"),
        ("Eng/Projects/Project_Automation/chart.png", ""),
        ("E\u{301}quipe/Projects/Launch/Phase.md", "Phase: Done"),
        ("a/pdf/SKILL.md", "---\nname: pdf\n---\nFirst."),
        ("a/pdf/scripts/fill.py", ""),
        ("b/pdf/SKILL.md", "Second."),
        ("b/automate/SKILL.md", "---\nname: Task Automation\n---\nThird."),
    ])
}

#[tokio::test]
async fn a_project_comes_with_its_files_and_their_frontmatter() {
    let folder = sample();
    let answer =
        call(&folder.open().await, "get_project", json!({"name": "project automation"})).await;
    let path = |name| format!("Eng/Projects/Project_Automation{name}");
    let expected = json!({
        "name": "Project_Automation", "department": "Eng", "phase": "Plan", "finished": false,
        "path": path(""),
        "files": [
            {"name": "Phase.md", "path": path("/Phase.md"), "frontmatter": {}},
            {"name": "chart.png", "path": path("/chart.png")},
            {"name": "Plans/One.md", "path": path("/Plans/One.md"), "frontmatter": {"status": "draft"}},
        ],
        "total": 3, "warnings": [],
    });
    assert_eq!(answer, expected);
}

#[tokio::test]
async fn a_shared_name_gets_candidates_and_a_way_to_choose() {
    let folder = sample();
    let repo = folder.open().await;
    assert_eq!(
        refusal(&repo, "get_project", json!({"name": "launch", "department": ""})).await,
        "2 projects are named `launch`. To choose one, give its department, or its path as the \
         name: Eng/Projects/Launch, E\u{301}quipe/Projects/Launch"
    );
    for choice in [
        json!({"name": "LAUNCH", "department": "éQUIPE"}),
        json!({"name": "équipe/projects/launch"}),
    ] {
        assert_eq!(call(&repo, "get_project", choice).await["phase"], "Done");
    }
    let message = refusal(&repo, "get_skill", json!({"name": "PDF"})).await;
    assert!(message.ends_with("a/pdf/SKILL.md, b/pdf/SKILL.md"), "{message}");
    for choice in ["a/pdf/SKILL.md", "a/pdf"] {
        let skill = call(&repo, "get_skill", json!({"name": choice})).await;
        assert_eq!(skill["content"], "---\nname: pdf\n---\nFirst.");
        assert_eq!(skill["files"], json!(["scripts/fill.py"]));
    }
    for name in ["task-automation", "automate"] {
        assert_eq!(call(&repo, "get_skill", json!({"name": name})).await["description"], "Third.");
    }
}

#[tokio::test]
async fn an_unknown_name_gets_the_nearest_matches() {
    let folder = sample();
    folder.write("broken/SKILL.md", "\0");
    let repo = folder.open().await;
    for (tool, arguments, expected) in [
        (
            "get_project",
            json!({"name": "Projet Automaton"}),
            "Nearest matches: Project_Automation (in Eng)",
        ),
        (
            "get_project",
            json!({"name": "Project_Automation", "department": "Equipe"}),
            "no department is named",
        ),
        ("list_dept_projects", json!({"department": "Engineering"}), "Nearest matches: Eng"),
        ("get_skill", json!({"name": "../../etc/passwd"}), "no skill is named"),
        ("get_skill", json!({"name": "broken"}), "broken/SKILL.md: not read"),
        ("get_skill", json!({"name": "é".repeat(100_000)}), "no skill is named"),
        ("get_skill", json!({"name": ""}), "no skill is named"),
        ("find", json!({"query": " "}), "`query` is empty"),
        ("search", json!({"query": "x".repeat(1001)}), "over 1000 characters"),
        ("list_skills", json!({"offset": -1}), "`offset`"),
    ] {
        let message = refusal(&repo, tool, arguments).await;
        assert!(message.contains(expected) && message.len() < 400, "{message}");
    }
}

#[tokio::test]
async fn find_spans_all_kinds_and_lists_each_once() {
    let folder = sample();
    let repo = folder.open().await;
    let answer = call(&repo, "find", json!({"query": "automaton"})).await;
    assert_eq!(column(&answer["matches"], "name"), ["Task Automation", "Project_Automation"]);
    assert_eq!(column(&answer["matches"], "kind"), ["skill", "project"]);
    let answer = call(&repo, "find", json!({"query": "equipe"})).await;
    assert_eq!(column(&answer["matches"], "kind"), ["department"]);
}

#[tokio::test]
async fn a_long_list_is_paged_in_order_and_a_long_description_is_cut() {
    let folder = Folder::with(&[]);
    let names: Vec<_> = (0..230).map(|number| format!("skill-{number:03}")).collect();
    for name in &names {
        folder.write(format!("{name}/SKILL.md"), "é".repeat(2000));
    }
    let repo = folder.open().await;
    let (mut listed, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page = call(&repo, "list_skills", json!({"offset": offset})).await;
        assert_eq!(page["total"], 230);
        assert_eq!(column(&page["skills"], "description")[0].chars().count(), 1024);
        listed.extend(column(&page["skills"], "name").into_iter().map(str::to_owned));
        offset = page["next_offset"].clone();
    }
    assert_eq!(listed, names);
    assert_eq!(call(&repo, "list_skills", json!({"limit": "999"})).await["next_offset"], 200);
    assert_eq!(call(&repo, "list_skills", json!({"offset": u64::MAX})).await["skills"], json!([]));
    let whole = call(&repo, "get_skill", json!({"name": "skill 007"})).await;
    assert_eq!(whole["description"], "é".repeat(2000));
}

#[tokio::test]
async fn the_pages_of_skills_name_every_unread_one_however_many() {
    let folder = Folder::with(&[("good/SKILL.md", "Fine.")]);
    (0..120).for_each(|number| folder.link(&format!("{number}/SKILL.md"), "../moved.md"));
    let repo = folder.open().await;
    let (mut counts, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page = call(&repo, "list_skills", json!({"offset": offset})).await;
        counts.push(page["warnings"].as_array().unwrap().len());
        offset = page["next_offset"].clone();
    }
    assert_eq!(counts, [50, 50, 20]);
    let found = call(&repo, "find", json!({"query": "good"})).await;
    assert_eq!(found["warnings"][10], "110 more were not read; the log names them");
}

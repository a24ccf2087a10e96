use std::os::unix::fs::symlink;
use std::sync::Arc;

use bot_engine::Bot;
use bot_engine::tools::ROUTING_TABLE;
use serde_json::json;

use super::Workshop;

#[tokio::test]
async fn a_file_is_written_read_edited_moved_and_deleted_in_any_letter_case() {
    let shop = Workshop::new().await;
    let written =
        shop.call("write_file", json!({ "path": "operations/a.md", "content": "x x y" })).await;
    assert_eq!(written["written"], "Operations/a.md");
    let edit = |old| json!({ "path": "Operations/A.md", "old_text": old, "new_text": "" });
    shop.refuses("edit_file", edit("x"), "2 times").await;
    shop.refuses("edit_file", edit("z"), "not in the file").await;
    shop.call("edit_file", edit(" y")).await;
    shop.call("move_file", json!({ "from": "Operations/a.md", "to": "Operations/A.md" })).await;
    assert_eq!(shop.read("Operations/A.md"), "x x");
    shop.call("move_file", json!({ "from": "Operations/A.md", "to": "New/b.md" })).await;
    assert_eq!(
        shop.call("read_file", json!({ "path": "new/B.md" })).await,
        json!({ "text": "x x" })
    );
    assert_eq!(
        shop.call("list_files", json!({ "path": "New" })).await["files"],
        json!(["New/b.md"])
    );
    shop.call("delete_file", json!({ "path": "New/b.md" })).await;
    shop.refuses("read_file", json!({ "path": "New/b.md" }), "not a file").await;
}

#[tokio::test]
async fn an_edit_keeps_a_files_mark_and_line_endings_and_a_long_file_is_read_in_pages() {
    let shop = Workshop::new().await;
    shop.save("a.txt", "\u{feff}one\r\ntwo\r\nthree\r\n").await;
    assert_eq!(
        shop.call("read_file", json!({ "path": "a.txt" })).await["text"],
        "one\ntwo\nthree\n"
    );
    shop.call("edit_file", json!({ "path": "a.txt", "old_text": "one\ntwo", "new_text": "1\n2" }))
        .await;
    assert_eq!(shop.read("a.txt"), "\u{feff}1\r\n2\r\nthree\r\n");

    let long = "語".repeat(20_000);
    shop.save("long.txt", &long).await;
    let first = shop.call("read_file", json!({ "path": "long.txt" })).await;
    let rest =
        shop.call("read_file", json!({ "path": "long.txt", "offset": first["next_offset"] })).await;
    assert_eq!([&first, &rest].map(|page| page["text"].as_str().unwrap()).concat(), long);
    assert!(rest.get("next_offset").is_none());
}

#[tokio::test]
async fn nothing_outside_the_repo_in_git_or_ignored_is_reached() {
    let shop = Workshop::new().await;
    shop.save("../outside.txt", "secret").await;
    shop.save(".git/config", "secret").await;
    shop.save("App/.env", "secret").await;
    symlink("..", shop.path("up")).unwrap();
    shop.save(".gitignore", "/App/.env").await;
    let absolute = shop.path("../outside.txt").display().to_string();
    for (path, why) in [
        ("../outside.txt", "outside the repo"),
        (&absolute, "outside the repo"),
        ("up/outside.txt", "outside the repo"),
        (".GIT/config", "inside .git"),
        ("App/.env", "git-ignored"),
    ] {
        shop.refuses("read_file", json!({ "path": path }), why).await;
        shop.refuses("write_file", json!({ "path": path, "content": "" }), why).await;
        shop.refuses("edit_file", json!({ "path": path, "old_text": "s", "new_text": "" }), why)
            .await;
        shop.refuses("move_file", json!({ "from": path, "to": "mine" }), why).await;
        shop.refuses("delete_file", json!({ "path": path }), why).await;
    }
    shop.refuses("move_file", json!({ "from": "App", "to": "Shown" }), "git-ignored").await;
    assert_eq!(shop.read("../outside.txt"), "secret");
}

#[tokio::test]
async fn what_steers_bots_is_changed_only_with_a_grant() {
    let mut shop = Workshop::new().await;
    let includes = "<!-- include: Docs/Missing.md -->\n<!-- include: Docs/Outer.md -->";
    shop.save("Forge/Configs/Schedules/Broken.md", includes).await;
    shop.save("Docs/Outer.md", "<!-- include: Linked.md -->").await;
    shop.save("Docs/Inner.md", "Be kind.").await;
    symlink("Docs/Inner.md", shop.path("Linked.md")).unwrap();
    symlink("Forge/Configs", shop.path("Shortcut")).unwrap();
    shop.save("free.md", "x").await;
    let guarded = [
        ("forge/CONFIGS/agents/New.md", "edit-configs"),
        ("Shortcut/New.md", "edit-configs"),
        ("Operations/.gitignore", "edit-configs"),
        ("docs/missing.md", "edit-includes"),
        ("Docs/Inner.md", "edit-includes"),
        (ROUTING_TABLE, "edit-routing"),
    ];
    for (path, grant) in guarded {
        shop.refuses("write_file", json!({ "path": path, "content": "x" }), grant).await;
        shop.refuses("move_file", json!({ "from": "free.md", "to": path }), grant).await;
    }
    shop.refuses("delete_file", json!({ "path": "Docs/Outer.md" }), "edit-includes").await;
    shop.refuses("move_file", json!({ "from": "Forge/Skills", "to": "Old" }), "edit-routing").await;

    for (path, grant) in guarded {
        shop.context.bot = Arc::new(Bot { grants: vec![grant.into()], ..Bot::default() });
        shop.call("write_file", json!({ "path": path, "content": "x" })).await;
    }
}

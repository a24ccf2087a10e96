//! Bots' files, as people write them and as they break.

use bot_client::Runtime;
use bot_engine::{Bot, Strategy};
use serde_json::json;
use test_kit::model::Reply;

use crate::rig::Rig;

#[tokio::test]
async fn the_directory_lists_bots_with_their_policy_and_the_general_agents() {
    let master = "description: Runs: all\nrequiredTools: note, wait\nmax-duration-seconds: \"60\"\n\
                  max_retries: 0\nresult_schema: {type: object}\nfallbacks: [clone, dormant, broken]";
    let bots = [
        ("a", master),
        ("clone", ""),
        ("dormant", "model: alias:second"),
        ("broken", "strategy: x"),
    ];
    let rig = Rig::new(&bots, []).await;
    let agents = rig.engine.directory().await.unwrap().agents;

    let ids: Vec<_> = agents.iter().map(|agent| agent.id.as_str()).collect();
    let general = ["critic", "plan-and-execute", "react", "reflexion", "router", "web"];
    assert_eq!(ids[..2], ["forge/a", "forge/clone"]);
    assert_eq!(ids[2..], general.map(|handle| format!("general/{handle}")));
    assert_eq!(agents[0].description, "Runs: all");
    let defaults = json!({
        "max_duration_seconds": 60,
        "max_retries": 0,
        "result_schema": { "type": "object" },
        "required_tools": ["note", "wait"],
        "fallback_agents": ["forge/clone"],
    });
    assert_eq!(json!(agents[0].defaults), defaults);
    assert_eq!(rig.engine.bots().warnings().len(), 1);
}

#[tokio::test]
async fn a_file_gives_the_same_bot_however_it_was_saved() {
    let rig = Rig::new(&[], []).await;
    rig.write("Shared.md", "---\ntitle: a snippet\n---\nBe kind.");
    let clean = "---\ngroup: ops\nhandle: a\nstrategy: plan-and-execute\nmax_steps: 7\n\
                 tools: [note, wait]\ngrants: [configs]\nshelf: 3\n---\nHello.\n<!-- include: Forge/Configs/Agents/Shared.md -->\n";
    let read = async |text: &str| {
        rig.write("A.md", text);
        rig.repo.sync().await;
        Bot::clone(&rig.engine.bots().find("ops/a").unwrap())
    };
    let bot = read(clean).await;
    assert_eq!((&*bot.prompt, bot.strategy), ("Hello.\nBe kind.", Strategy::PlanAndExecute));
    assert_eq!((bot.max_steps, bot.has_grant("Configs")), (Some(7), true));

    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("[note, wait]", "note, wait"),
        clean.replace("[note, wait]", "\n  - note\n  - wait"),
        clean.replace("plan-and-execute", "Plan and Execute"),
        clean.replace("max_steps: 7", "maxSteps: '7'").replace("handle", "Handle"),
    ] {
        assert_eq!(read(&variant).await, bot, "{variant}");
    }
}

#[tokio::test]
async fn what_is_wrong_with_a_file_is_named_and_stops_no_other_bot() {
    let bots =
        [("a", "tool: note"), ("b", "max_steps: many"), ("c", "tools: a\ntools: b"), ("d e", "")];
    let rig = Rig::new(&bots, []).await;
    rig.write("f.md", "---\nhandle: f\n---\n<!-- include: gone.md -->");
    rig.write("g.md", "---\nhandle: A\n---\n");
    rig.repo.sync().await;

    let bots = rig.engine.bots();
    let expected = [
        "a.md:3: `tool` is ignored; did you mean `tools`?",
        "b.md:3: `max_steps` cannot be",
        "c.md:4: `tools` is given twice",
        "d e.md:2: `group` and `handle` take only",
        "f.md:4: cannot include",
        "g.md: an earlier file is `forge/A` already",
    ];
    assert_eq!(bots.warnings().len(), expected.len(), "{:#?}", bots.warnings());
    for (warning, words) in bots.warnings().iter().zip(expected) {
        assert!(warning.to_string().contains(words), "{warning}");
    }
    assert_eq!(bots.iter().filter(|bot| bot.path.is_some()).count(), 1);
    assert!(bots.find("forge/b").unwrap_err().message.contains("max_steps"));
}

#[tokio::test]
async fn a_start_sees_the_latest_file_and_a_file_can_replace_a_general_agent() {
    let rig = Rig::new(&[("a", "")], [Reply::text("1"), Reply::text("2"), Reply::text("3")]).await;
    rig.run("a", "Go.").await;
    rig.write("a.md", "---\nhandle: a\n---\nYou have changed.");
    rig.write("b.md", "---\ngroup: general\nhandle: react\ntools: note, nope\n---\nYou are ours.");
    rig.run("a", "Go.").await;
    rig.run("general/react", "Go.").await;

    let sent = rig.model.requests();
    assert_eq!((sent[1].system(), sent[2].system()), ("You have changed.", "You are ours."));
    let react = rig.engine.bots().find("react").unwrap();
    assert_eq!(react.capabilities(&rig.tools()).tools, ["note"]);
    assert_eq!(react.missing_tools(&rig.tools()), ["nope"]);
}

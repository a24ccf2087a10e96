use bot_engine::tools::{RoutingTable, ToolSettings, writes_to_repo};
use bot_engine::{Bots, ModelSettings, Models};
use forge_repo::SCHEDULES_FOLDER;

use super::Workshop;

/// The tools that the supervisor adds.
const SUPERVISED: [&str; 4] = ["spawnAgent", "createTodoItem", "findTodoItems", "updateTodoItem"];

#[tokio::test]
async fn everything_in_the_starter_repo_loads_and_names_only_what_exists() {
    let settings = ToolSettings { commands: Some("build=true".into()), ..ToolSettings::default() };
    let shop = Workshop::with(settings, ModelSettings::default()).await;
    let snapshot = shop.repo.snapshot();
    let read = |aliases: &str| {
        let settings =
            ModelSettings { model_aliases: Some(aliases.into()), ..ModelSettings::default() };
        Bots::read(Some(&snapshot), &Models::new(&settings).unwrap())
    };
    let bots = read("second=b,third=c");
    assert_eq!(bots.warnings(), []);
    let own = || bots.iter().filter(|bot| bot.group() == "forge");
    assert_eq!(own().count(), 14);
    for bot in own() {
        let missing = bot.missing_tools(&shop.tools.toolbox());
        assert!(missing.iter().all(|tool| SUPERVISED.contains(tool)), "{}: {missing:?}", bot.id);
        assert!(bot.grants.is_empty() && !bot.description.is_empty(), "{}", bot.id);
        for clone in bot.fallbacks.iter().map(|name| bots.find(name).unwrap()) {
            assert_eq!((&clone.prompt, &clone.tools), (&bot.prompt, &bot.tools));
        }
    }
    let writes = |name| writes_to_repo(&bots.find(name).unwrap());
    assert!(writes("project-bot") && !writes("task-runner"));

    let unconfigured = read("");
    assert_eq!(unconfigured.warnings(), []);
    assert_eq!(unconfigured.iter().filter(|bot| bot.group() == "forge").count(), 10);

    let table = RoutingTable::read(&snapshot).unwrap();
    let schedules = snapshot.documents_in(SCHEDULES_FOLDER).map(Result::unwrap);
    let named = schedules.map(|schedule| schedule.frontmatter().text("bot").unwrap());
    for bot in named.chain(table.phases().iter().filter_map(|phase| phase.bot.clone())) {
        unconfigured.find(&bot).unwrap();
    }
    for document in snapshot.documents_in("").map(Result::unwrap) {
        assert_eq!(document.warnings(), []);
        snapshot.expand(document).unwrap();
    }
    assert!(snapshot.projects().iter().all(|project| project.warnings.is_empty()));
    assert!(snapshot.skills().iter().all(|skill| skill.warnings().is_empty()));
}

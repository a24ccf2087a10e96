//! `bots`: lists the agents of a running orchestrator, or shows one bot.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Client, ClientSettings, cell, facts, items, note, table, text};

#[derive(Debug, clap::Args)]
pub struct Bots {
    /// A built-in bot to show with its resolved prompt: group/handle, or a handle or name
    bot: Option<String>,
    #[command(flatten)]
    client: ClientSettings,
}

impl Bots {
    pub(super) async fn run(self) -> Result<()> {
        let client = Client::new(self.client)?;
        if let Some(bot) = self.bot.filter(|bot| !bot.trim().is_empty()) {
            client.show(&client.get(&["agents", &bot], &json!({})).await?, describe);
            return Ok(());
        }
        let list = client.get(&["agents"], &json!({})).await?;
        let columns = [
            ("ID", "/id"),
            ("RUNTIME", "/runtime"),
            ("STRATEGY", "/strategy"),
            ("DESCRIPTION", "/description"),
        ];
        client.show(&list, |list| table(&list["agents"], &columns));
        for warning in items(&list["warnings"]) {
            note(&format!("warning: {}", cell(warning)));
        }
        Ok(())
    }
}

fn describe(bot: &Value) -> String {
    let fields = [
        ("Id", "/id"),
        ("Name", "/name"),
        ("File", "/path"),
        ("Model", "/model"),
        ("Strategy", "/strategy"),
        ("Tools", "/tools"),
        ("Missing", "/missingTools"),
    ];
    format!("{}\n\n{}", facts(bot, &fields), text(&bot["prompt"]))
}

//! `bots`: lists the agents of a running orchestrator, or shows one bot.

use anyhow::Result;
use serde_json::{Value, json};

use super::follow::note;
use super::{Client, ClientSettings, Table, cell, printable};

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
            ("ID", "id"),
            ("RUNTIME", "runtime"),
            ("STRATEGY", "strategy"),
            ("DESCRIPTION", "description"),
        ];
        client.show(&list, |list| Table::of(&list["agents"], &columns).to_string());
        for warning in list["warnings"].as_array().into_iter().flatten() {
            note(&format!("warning: {}", cell(warning)));
        }
        Ok(())
    }
}

fn describe(bot: &Value) -> String {
    let fields = [
        ("Id", "id"),
        ("Name", "name"),
        ("File", "path"),
        ("Model", "model"),
        ("Strategy", "strategy"),
        ("Tools", "tools"),
        ("Missing", "missingTools"),
    ];
    let mut text = String::new();
    for (label, field) in fields {
        let value = match &bot[field] {
            Value::Null => continue,
            Value::Array(items) if items.is_empty() => continue,
            Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
            value => cell(value),
        };
        text += &format!("{label:10}{value}\n");
    }
    format!("{text}\n{}", printable(bot["prompt"].as_str().unwrap_or_default()))
}

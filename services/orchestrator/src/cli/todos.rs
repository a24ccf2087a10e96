//! `todos`: shows what needs a person, and takes their answers.

use anyhow::Result;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Client, ClientSettings, ProjectLabels, cell, facts, items, note_next_page, printable, table,
};

#[derive(Debug, Args)]
pub struct Todos {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: ClientSettings,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List items, newest first (the default)
    List(Filter),
    /// Show one item whole
    Show { id: String },
    /// Add an item
    Add(NewItem),
    /// Mark an item as done
    Done(Target),
    /// Close an item that will not be done
    Cancel(Target),
    /// Open an item that is blocked or closed
    Reopen(Target),
    /// Mark an item as blocked
    Block {
        id: String,
        /// What stands in the way
        blocker: String,
    },
    /// Approve a gate, or what a paused run wants to do
    Approve(Target),
    /// Reject a gate, or what a paused run wants to do
    Reject(Target),
    /// Run a failed job again, which closes its todo
    Retry(Target),
    /// Abort a run that waits for approval
    Abort(Target),
    /// List the todo lists
    Lists {
        /// Make a list of this name first
        #[arg(long, value_name = "NAME")]
        add: Option<String>,
        /// Where the last page ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// List the webhooks, events and lines that are still to be delivered
    Deliveries {
        /// Give up on this one first
        #[arg(long, value_name = "ID")]
        drop: Option<String>,
    },
}

#[derive(Debug, Default, Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    /// open, in_progress, blocked, done, cancelled or any [default: unfinished]
    #[arg(long)]
    status: Option<String>,
    /// task, gate, failure, approval or notice
    #[arg(long)]
    kind: Option<String>,
    /// Only items that this job raised or has held
    #[arg(long = "job")]
    job_id: Option<String>,
    /// Only this owner's items
    #[arg(long)]
    owner: Option<String>,
    /// Only items whose title holds this text
    #[arg(long = "search", value_name = "TEXT")]
    query: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    place: Place,
    /// How many to list, up to 200 [default: 50]
    #[arg(long)]
    limit: Option<u32>,
    /// Where the last page ended
    #[arg(long)]
    cursor: Option<String>,
}

#[derive(Debug, Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct NewItem {
    /// What is to be done, in one line
    title: String,
    /// All that whoever does it needs to know
    #[arg(long)]
    description: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    place: Place,
    /// What stands in the way
    #[arg(long)]
    blocker: Option<String>,
    /// A link or path to what it is about
    #[arg(long)]
    work_product: Option<String>,
    /// Make it a human gate; needs --department, --project and --phase
    #[arg(long)]
    gate: bool,
}

#[derive(Debug, Default, Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    /// person or agent
    #[arg(long = "for")]
    assignee: Option<String>,
    /// A list's id or name
    #[arg(long = "list")]
    list_id: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    labels: ProjectLabels,
}

#[derive(Debug, Args)]
struct Target {
    id: String,
    /// What was done, or why
    #[arg(long)]
    note: Option<String>,
}

impl Todos {
    pub(super) async fn run(self) -> Result<()> {
        let client = Client::new(self.client)?;
        let change = async |Target { id, note }, field: &str, value: &str| {
            client.patch(&["todos", &id], &json!({ field: value, "note": note })).await
        };
        let item = match self.action.unwrap_or_else(|| Action::List(Filter::default())) {
            Action::List(filter) => return list(&client, filter).await,
            Action::Lists { add, cursor } => return lists(&client, add, cursor).await,
            Action::Deliveries { drop } => return deliveries(&client, drop).await,
            Action::Show { id } => client.get(&["todos", &id], &json!({})).await,
            Action::Add(item) => client.post(&["todos"], &item).await,
            Action::Block { id, blocker } => {
                client
                    .patch(&["todos", &id], &json!({ "status": "blocked", "blocker": blocker }))
                    .await
            }
            Action::Done(target) => change(target, "status", "done").await,
            Action::Cancel(target) => change(target, "status", "cancelled").await,
            Action::Reopen(target) => change(target, "status", "open").await,
            Action::Approve(target) => change(target, "action", "approve").await,
            Action::Reject(target) => change(target, "action", "reject").await,
            Action::Retry(target) => change(target, "action", "retry").await,
            Action::Abort(target) => change(target, "action", "abort").await,
        };
        client.show(&item?, describe);
        Ok(())
    }
}

async fn list(client: &Client, filter: Filter) -> Result<()> {
    let status = filter.status.or(Some("unfinished".into())).filter(|status| status != "any");
    let page = client.get(&["todos"], &Filter { status, ..filter }).await?;
    let columns = [
        ("ID", "/id"),
        ("STATUS", "/status"),
        ("KIND", "/kind"),
        ("FOR", "/assignee"),
        ("PROJECT", "/project"),
        ("CREATED", "/createdAt"),
        ("TITLE", "/title"),
    ];
    show_page(client, &page, "items", &columns, "No todos match.");
    Ok(())
}

async fn lists(client: &Client, add: Option<String>, cursor: Option<String>) -> Result<()> {
    if let Some(name) = add {
        client.post(&["todo-lists"], &json!({ "name": name })).await?;
    }
    let page = client.get(&["todo-lists"], &json!({ "cursor": cursor })).await?;
    let columns = [("ID", "/id"), ("OWNER", "/owner"), ("PROJECT", "/project"), ("NAME", "/name")];
    show_page(client, &page, "lists", &columns, "There are no lists.");
    Ok(())
}

async fn deliveries(client: &Client, drop: Option<String>) -> Result<()> {
    if let Some(id) = drop {
        client.send(client.request(Method::DELETE, &["deliveries", &id])).await?;
    }
    let page = client.get(&["deliveries"], &json!({})).await?;
    let columns = [
        ("ID", "/id"),
        ("TO", "/destination"),
        ("SINCE", "/createdAt"),
        ("TRIES", "/attempts"),
        ("NEXT", "/dueAt"),
        ("LAST ERROR", "/lastError"),
    ];
    show_page(client, &page, "deliveries", &columns, "All has been delivered.");
    Ok(())
}

fn show_page(client: &Client, page: &Value, rows: &str, columns: &[(&str, &str)], if_empty: &str) {
    let rows = &page[rows];
    client.show(page, |_| if rows[0].is_null() { if_empty.into() } else { table(rows, columns) });
    note_next_page(page);
}

fn describe(item: &Value) -> String {
    let fields = [
        ("Id", "/id"),
        ("Status", "/status"),
        ("Answer", "/resolution"),
        ("Kind", "/kind"),
        ("For", "/assignee"),
        ("Owner", "/owner"),
        ("Department", "/department"),
        ("Project", "/project"),
        ("Phase", "/phase"),
        ("Blocker", "/blocker"),
        ("Note", "/note"),
        ("Job", "/jobId"),
        ("Claimed by", "/claimedBy"),
        ("Link", "/link"),
        ("Created", "/createdAt"),
    ];
    let mut lines = vec![cell(&item["title"]), facts(item, &fields)];
    lines.extend(item["description"].as_str().map(|text| format!("\n{}", printable(text))));
    let actions: Vec<_> = items(&item["actions"]).map(cell).collect();
    if !actions.is_empty() {
        let (actions, id) = (actions.join("|"), cell(&item["id"]));
        lines.push(format!("\nTo answer: orchestrator todos {actions} {id}"));
    }
    lines.join("\n")
}

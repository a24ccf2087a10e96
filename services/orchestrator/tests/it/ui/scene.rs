//! A morning's work, in which every page has something to show.

use std::fs;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use test_kit::librechat::Run;
use test_kit::model::{MODEL_NAME, ModelRequest, Reply, ScriptedModel};
use tokio::time::sleep;

use super::{Visitor, spawn};
use crate::harness::Forge;

const FILES: [(&str, &str); 12] = [
    (
        "Forge/Skills/project-phases/SKILL.md",
        "| Phase | Gate |\n| - | - |\n| Spec | human |\n| Research | |",
    ),
    ("Product/Projects/Pricing_Page/Phase.md", "Phase: Spec"),
    ("Product/Projects/Mobile_Checkout/Phase.md", "Phase: Research"),
    ("Marketing/Projects/Spring_Launch/Phase.md", "Phase: research"),
    ("Operations/Projects/Billing_Export/Phase.md", "Phase: Done"),
    ("Operations/Projects/Vendor_Review/Notes.md", "Nothing yet."),
    (
        "Forge/Configs/Agents/Chat.md",
        "---\nhandle: chat\nname: Forge Chat\ndescription: Answers questions, and hands over to the right bot.\n\
         tools: [switchAgent]\n---\nYou are the front desk.",
    ),
    (
        "Forge/Configs/Agents/Planner.md",
        "---\nhandle: planner\nname: Planner\ndescription: Turns a goal into a plan.\n---\nYou plan.",
    ),
    (
        "Forge/Configs/Agents/Lead.md",
        "---\nhandle: lead\nname: Lead\ndescription: Splits work among other bots.\ntools: [spawnAgent]\n---\nYou delegate.",
    ),
    (
        "Forge/Configs/Schedules/Yearly_Plan.md",
        "---\ncron: 0 9 1 1 *\ntimezone: Europe/Berlin\nbot: forge/planner\ndescription: Drafts the plan for the year.\n---\nPlan the year.",
    ),
    (
        "Forge/Configs/Schedules/Task_Runner.md",
        "---\ncron: '* * * * * *'\nbot: forge/planner\nwhen: open-todos\n---\nWork through the open todos.",
    ),
    (
        "Forge/Configs/Schedules/Typo.md",
        "---\ncron: every day\nbot: forge/planner\n---\nNever runs.",
    ),
];

const REPORT: &str = "## Pricing of the three closest rivals\n\nAll three charge **per seat**, and two raised \
    prices this year.\n\n| Rival | Entry plan | Change |\n| --- | ---: | --- |\n| Alder | $12 | +20% |\n\
    | Birch | $15 | none |\n| Cedar | $9 | +12% |\n\nThe notes are in `Pricing_Page/Research.md`.";

/// Its strings are the paths of pages.
pub(super) struct Scene {
    pub forge: Forge,
    pub operator: Visitor,
    pub repaired: String,
    pub failed: String,
    pub running: String,
    pub paused: String,
    pub parent: String,
    pub chat: String,
    _model: ScriptedModel,
    _repo: TempDir,
}

impl Scene {
    pub(super) async fn set() -> Self {
        let repo = TempDir::new().unwrap();
        for (path, text) in FILES {
            let path = repo.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let model = ScriptedModel::start(async |request| reply(&request)).await;
        let forge = Forge::start_with(|command| {
            command.env("FORGE_REPO", repo.path()).envs([
                ("OPENAI_BASE_URL", model.base_url().as_str()),
                ("FORGE_MODEL", MODEL_NAME),
                ("FORGE_PUBLIC_URL", "https://forge.test"),
            ])
        })
        .await;
        let operator = Visitor::signed_in(&forge.service).await;

        let researcher = forge.chat.agent("Researcher", research);
        let publisher = forge.chat.agent("Publisher", async |run| {
            run.use_tool("read_file", r#"{"path":"Spring_Launch/Post.md"}"#, "Error: no such file");
            run.usage(5200, 310);
            run.say("The post is published.");
        });
        let auditor = forge.chat.agent("Auditor", async |run| {
            run.usage(8400, 120);
            run.say("I have the list of vendors, and am now reading their invoices.");
            run.call_tool(
                "query_invoices",
                r#"{"quarter":"Q4"}"#,
                std::future::pending::<String>(),
            )
            .await;
        });
        let mailer = forge.chat.agent("Mailer", async |run| {
            let was_sent =
                run.ask_approval("send_email", r#"{"to":"all-customers"}"#, "sent").await;
            run.say(if was_sent { "The newsletter is out." } else { "Nothing was sent." });
        });

        let terms = json!({ "project": "Pricing_Page", "phase": "Research", "requiredTools": ["save_notes"], "maxDurationSeconds": 3 });
        let repaired =
            spawn(&forge, &researcher, "Compare our pricing with the three closest rivals", terms)
                .await;
        let terms = json!({ "project": "Spring_Launch", "requiredTools": ["publish_post"], "maxRetries": 1 });
        let failed = spawn(&forge, &publisher, "Publish the launch post", terms).await;
        let terms = json!({ "project": "Vendor_Review" });
        let running = spawn(&forge, &auditor, "Audit last quarter’s vendor invoices", terms).await;
        let paused = spawn(&forge, &mailer, "Send the January newsletter", json!({})).await;
        let parent = spawn(&forge, "forge/lead", "Prepare the checkout redesign", json!({})).await;
        let gate = json!({
            "title": "Approve the spec of Pricing_Page", "gate": true, "department": "Product",
            "project": "Pricing_Page", "phase": "Spec", "workProduct": "Product/Projects/Pricing_Page/Spec.md",
        });
        forge.post("/todos", gate).await.ok();
        let chat =
            operator.post("/ui/chat", &[("text", "Can you plan the pricing page?")]).await.onward();

        for (path, text) in [
            (repaired.as_str(), "met the contract"),
            (&failed, "Why it failed"),
            (&running, "open for"),
            (&paused, "The agent asks for approval"),
            (&parent, "met the contract"),
            (&chat, "<ol>"),
            ("/ui/schedules", "Skipped"),
        ] {
            operator.see(path, text).await;
        }
        Self {
            forge,
            operator,
            repaired,
            failed,
            running,
            paused,
            parent,
            chat,
            _model: model,
            _repo: repo,
        }
    }
}

/// Goes silent in its first run.
async fn research(run: Run) {
    let slowly = async |output: &str| {
        sleep(Duration::from_millis(400)).await;
        output.to_owned()
    };
    run.usage(14_200, 860);
    if run.earlier_runs() == 0 {
        run.call_tool(
            "web_search",
            r#"{"query":"team planning software pricing"}"#,
            slowly("3 results"),
        )
        .await;
        run.use_tool("fetch_page", r#"{"url":"https://alder.test/pricing"}"#, "Error: 503");
        run.hang().await;
    }
    run.call_tool("fetch_page", r#"{"url":"https://alder.test/pricing"}"#, slowly("$12 a seat"))
        .await;
    run.use_tool("save_notes", r#"{"path":"Pricing_Page/Research.md"}"#, "saved");
    run.say(REPORT);
}

fn reply(request: &ModelRequest) -> Reply {
    if request.system().contains("front desk") {
        Reply::call(
            "switchAgent",
            json!({ "botId": "forge/planner", "reason": "this needs a plan" }),
        )
    } else if !request.system().contains("delegate") {
        Reply::text(
            "Here is a plan:\n\n1. Compare rivals.\n2. Write the spec.\n3. Test two layouts.",
        )
    } else if request.tool_results().is_empty() {
        let child =
            json!({ "botId": "forge/planner", "message": "Plan the redesign", "mode": "sync" });
        Reply::call("spawnAgent", child)
    } else {
        Reply::text("The plan is ready.")
    }
}

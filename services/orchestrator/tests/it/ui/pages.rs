//! What the pages say, and what their forms do.

use serde_json::json;
use test_kit::librechat::Run;
use test_kit::{Postgres, seed_jobs};

use super::scene::Scene;
use super::{Visitor, spawn};
use crate::harness::Forge;
use crate::schedules::{Rig, SELDOM};

#[tokio::test]
async fn the_pages_tell_what_happened_and_why() {
    let scene = Scene::set().await;
    let page = async |path: &str| scene.operator.get(path).await;

    let home = scene.operator.see("/ui", "All todos (4)").await;
    home.has(&["Approve the spec", "LibreChat", "Built-in", "Healthy", "1 failed"]);
    assert!(home.html.find("Needs you") < home.html.find("Running now"));
    page(&scene.repaired).await.has(&[
        "The agent went silent, so Forge started again in a fresh conversation.",
        "<dd>max_duration_seconds: 3</dd>",
        "<dd>no progress for ",
        "<title>Silence: 3 s</title>",
        "<code>save_notes</code></span><span class=\"badge good\">Met",
        "<td>Alder</td>",
    ]);
    page(&scene.failed).await.has(&[
        "<code>publish_post</code></span><span class=\"badge bad\">Not met",
        "<dd>10,400</dd>",
    ]);
    let tree = page(&scene.parent).await.between("<ul class=\"tree\">", "</ul>");
    page(tree.split('"').nth(3).unwrap()).await.has(&["Plan the redesign", &scene.parent]);
    page(&scene.chat).await.has(&[
        "forge/chat to forge/planner",
        "Chat with Planner",
        "Approve the spec",
    ]);
    page("/ui/schedules").await.has(&["Europe/Berlin", "Typo.md", "no agent has a todo"]);

    let projects = page("/ui/projects").await;
    projects.has(&["Waits for approval", "No phase"]);
    assert!(
        projects.html.find("<h2>Spec") < projects.html.find("<h2>research"),
        "as in the repo’s table"
    );
    let research = projects.between("<h2>research</h2>", "</section>");
    assert!(research.contains("Spring_Launch") && research.contains("Mobile_Checkout"));
}

#[tokio::test]
async fn the_forms_act() {
    let scene = Scene::set().await;
    let Scene { forge, operator, .. } = &scene;
    let post =
        async |path: &str, fields: &[(&str, &str)]| operator.post(path, fields).await.onward();

    let asking = operator.see(&scene.paused, "/ui/todos/").await.between("/ui/todos/", "\"");
    post(&format!("/ui/todos/{asking}"), &[("answer", "approve")]).await;
    operator.see(&scene.paused, "The newsletter is out.").await;
    let retry = post(&format!("{}/retry", scene.failed), &[]).await;
    assert_eq!(post(&format!("{}/retry", scene.failed), &[]).await, retry);
    operator.get(&retry).await.has(&["Retry of", &scene.failed]);
    operator.get("/ui/todos?tab=closed").await.has(&["Retried"]);
    let late = operator.post(&format!("{}/message", scene.failed), &[("text", "Hello")]).await;
    assert_eq!(late.has(&["has ended"]).status, 409);

    let gate = forge.get("/todos?kind=gate").await.ok()["items"][0]["id"].take();
    let answer =
        [("gate", gate.as_str().unwrap()), ("verdict", "approve"), ("text", "Looks right")];
    post(&scene.chat, &answer).await;
    operator
        .get(&scene.chat)
        .await
        .has(&["I have approved Spec of Product/Pricing_Page", "Looks right"]);
    operator.get("/ui/projects").await.lacks(&["Waits for approval"]);

    post("/ui/schedules/Yearly_Plan/pause", &[]).await;
    operator.get("/ui/schedules/Yearly_Plan").await.has(&["Not until it is resumed"]);
    operator.see(&post("/ui/schedules/Yearly_Plan/run", &[]).await, "Here is a plan").await;
    post("/ui/schedules/Yearly_Plan/resume", &[]).await;
    operator.get("/ui/schedules/Yearly_Plan").await.has(&["Active", "on request"]);

    let run = [("task", "Plan\r\nlunch"), ("project", "Canteen"), ("once", "one-form")];
    let job = post("/ui/bots/forge%2Fplanner", &run).await;
    assert_eq!(post("/ui/bots/forge%2Fplanner", &run).await, job);
    assert_eq!(operator.get(&format!("{job}/task")).await.html, "Plan\nlunch");
}

#[tokio::test]
async fn jobs_are_filtered_searched_and_paged() {
    let forge = Forge::start().await;
    let echo =
        forge.chat.agent("Echo", async |run| run.say(format!("Heard {}", run.prompt().len())));
    let sleeper = forge.chat.agent("Sleeper", async |run| run.hang().await);
    let operator = Visitor::signed_in(&forge.service).await;
    let oldest = spawn(&forge, &sleeper, "Raise 100% of Prices", json!({ "project": "R&D" })).await;
    let mut newest = String::new();
    for _ in 0..51 {
        newest = spawn(&forge, &echo, "Count", json!({})).await;
    }
    operator.see("/ui", "1 running, 0 queued").await;
    let found = async |query: &str| {
        let page = operator.get(&format!("/ui/jobs?{query}")).await;
        (page.html.matches("<tr id=").count(), page.html.contains(&oldest))
    };

    for query in ["q=0%25+of+pRICES", "status=running&q=", "agent=sleeper", "project=R%26D"] {
        assert_eq!(found(query).await, (1, true), "{query}");
    }
    for query in ["q=%25%25", "q=%00", "owner=nobody", "status=failed", "agent=Echo&q=raise"] {
        assert_eq!(found(query).await, (0, false), "{query}");
    }
    for (query, rest) in [("owner=operator", (2, true)), ("q=heard+5", (1, false))] {
        assert_eq!(found(query).await, (50, false));
        let page = operator.get(&format!("/ui/jobs?{query}")).await;
        assert_eq!(found(&page.between("rel=\"next\" href=\"/ui/jobs?", "\"")).await, rest);
    }
    let id = newest.rsplit('/').next().unwrap();
    assert_eq!(operator.get(&format!("/ui/jobs?q={id}")).await.onward(), newest);
    for (path, status) in [
        ("/ui/jobs?status=odd", 400),
        ("/ui/jobs?before=x", 400),
        ("/ui/jobs/agt_%00", 404),
        ("/ui/odd", 404),
    ] {
        assert_eq!(operator.get(path).await.has(&["Go to the dashboard"]).status, status);
    }
}

#[tokio::test]
async fn a_search_says_how_far_it_reached_and_goes_on_from_there() {
    let database = Postgres::shared().await.database().await;
    let forge = Forge::start_with(|command| command.env("FORGE_DB_URL", &database)).await;
    seed_jobs(&database, 2100).await.unwrap();
    let operator = Visitor::signed_in(&forge.service).await;

    let last_within_reach = operator.get("/ui/jobs?q=part+2000+of").await;
    last_within_reach.has(&["Review part 2000 of", "Searched 2,000 jobs"]);
    let first = operator.get("/ui/jobs?q=part+2001+of").await;
    first.has(&["No match so far", "Search older jobs"]);
    let second = operator.get(&first.between("rel=\"next\" href=\"", "\"")).await;
    second.has(&["Review part 2001 of"]).lacks(&["Search older jobs"]);
}

#[tokio::test]
async fn what_agents_and_users_wrote_stays_text() {
    const MARKUP: &str = "\"><u>x</u> <script>go()</script> [a](javascript:go()) ![b](/health)";
    let forge = Forge::start().await;
    let bot = forge.chat.agent(MARKUP, async |run| {
        run.use_tool(MARKUP, json!({ "text": MARKUP }), MARKUP);
        run.say(MARKUP);
    });
    let fields = json!({ "project": MARKUP, "workProduct": "javascript:go()", "requiredTools": ["<u>"], "maxRetries": 1 });
    let job = spawn(&forge, &bot, MARKUP, fields).await;
    let operator = Visitor::signed_in(&forge.service).await;
    operator.see(&job, "Why it failed").await;

    let chat = job.replace("jobs", "chat");
    for path in
        [&job, &chat, "/ui", "/ui/jobs", "/ui/jobs?q=%22%3E%3Cu%3E", "/ui/todos", "/ui/bots"]
    {
        let page = operator.get(path).await;
        page.has(&["&lt;u&gt;x"]).lacks(&["<u>", "<script>", "\"javascript:", "\"/health"]);
    }
    for path in ["task", "answer", "steps/3"] {
        let text = operator.get(&format!("{job}/{path}")).await;
        assert!(text.header("content-type").starts_with("text/plain"));
        assert_eq!(text.header("x-content-type-options"), "nosniff");
    }
}

#[tokio::test]
async fn a_long_job_is_read_a_page_at_a_time_and_nothing_is_out_of_reach() {
    let forge = Forge::start().await;
    let bot = forge.chat.agent("Busy", async |run: Run| {
        for call in 0..200 {
            run.use_tool(
                &format!("tool_{call}_"),
                "{}",
                format!("{}end of {call}", "é".repeat(1500)),
            );
        }
        run.say(format!("{}the end", "word ".repeat(8000)));
    });
    let job = spawn(&forge, &bot, "Work", json!({})).await;
    let operator = Visitor::signed_in(&forge.service).await;

    let latest = operator.see(&job, "met the contract").await;
    latest.has(&["tool_199_", "Read all 40,007 characters"]).lacks(&["tool_0_", "the end"]);
    assert!(operator.get(&format!("{job}/answer")).await.html.ends_with("the end"));

    let mut page = operator.get(&format!("{job}?until=1")).await;
    assert!(operator.get(&format!("{job}/steps/3")).await.html.ends_with("end of 0"));
    let mut read = page.html.clone();
    while page.html.contains("rel=\"next\"") {
        page = operator.get(&format!("{job}{}", page.between("rel=\"next\" href=\"", "\""))).await;
        read += &page.html;
    }
    assert!(
        (0..200).all(|call| read.contains(&format!("<summary class=\"call\"><code>tool_{call}_")))
    );
}

#[tokio::test]
async fn many_schedules_come_in_pages() {
    let rig = Rig::start().await;
    (0..60).for_each(|number| rig.schedule(&format!("s{number:02}"), "Writer", SELDOM));
    let operator = Visitor::signed_in(&rig.service).await;

    let first = operator.see("/ui/schedules", "1–50 of 60 schedules").await;
    first.has(&["schedule-s49"]).lacks(&["schedule-s50", "Previous"]);
    let next = first.between("rel=\"next\" href=\"", "\"");
    let second = operator.get(&format!("/ui/schedules{next}")).await;
    second.has(&["51–60 of", "schedule-s50", "schedule-s59"]).lacks(&["schedule-s49", ">Next<"]);
}

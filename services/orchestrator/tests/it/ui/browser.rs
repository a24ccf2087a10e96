//! The dashboard in headless Chromium. `.ci/run` installs the browser and runs these.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use test_kit::{Browser, Service, free_port};
use tokio::sync::watch;

use super::scene::Scene;
use super::spawn;
use crate::harness::{Forge, KEY, orchestrator};

const SCREENS: [(&str, (u32, u32)); 2] = [("wide", (1280, 800)), ("narrow", (360, 740))];

async fn sign_in(browser: &Browser, service: &Service, path: &str) -> Result<()> {
    browser.open(&service.url(path)).await?;
    browser.type_into("#key", &format!("{KEY}\n")).await?;
    browser.see("nav", "Home").await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn an_operator_watches_a_stall_recover_aborts_a_job_and_resolves_a_todo() -> Result<()> {
    let port = free_port();
    let mut forge = Forge::start_with(|command| command.port(port)).await;
    let browser = Browser::start().await?;
    browser.emulate(SCREENS[0].1, "light").await?;
    sign_in(&browser, &forge.service, "/ui").await?;
    assert_eq!(browser.evaluate("document.cookie").await?, "");

    // Each run waits in a tool call, which is no stall, until the test moves to the next act.
    let act = watch::Sender::new(0);
    let acts = act.subscribe();
    let flaky = forge.chat.agent("Flaky", move |run| {
        let mut acts = acts.clone();
        async move {
            let earlier = run.earlier_runs();
            run.use_tool("look_up", "{}", "what it found");
            let cue = async {
                acts.wait_for(|act| *act > earlier).await.map(|_| "go".to_owned()).unwrap()
            };
            run.call_tool(&format!("wait_{earlier}"), "{}", cue).await;
            if earlier == 0 {
                run.hang().await;
            }
            run.say("Recovered.");
        }
    });
    let job = spawn(&forge, &flaky, "Stall once", json!({ "maxDurationSeconds": 3 })).await;
    browser.click(&format!("#running a[href='{job}']")).await?;
    browser.see("#transcript", "wait_0").await;
    browser.evaluate("window.isSamePage = true").await?;
    browser.click("#transcript summary").await?;
    browser.type_into("#message textarea", "half a thou").await?;

    act.send_replace(1);
    browser.see("#interventions", "The agent went silent").await;
    browser.see("#attempt-2", "wait_1").await;
    assert_eq!(browser.evaluate("document.activeElement.value").await?, "half a thou");
    browser.see("#transcript details[open]", "what it found").await;
    act.send_replace(2);
    browser.see("#answer", "Recovered.").await;
    assert_eq!(browser.evaluate("window.isSamePage").await?, true);

    let sleeper = forge.chat.agent("Sleeper", async |run| run.hang().await);
    let job = spawn(&forge, &sleeper, "Sleep", json!({})).await;
    browser.open(&forge.service.url(&job)).await?;
    browser.click("#abort summary").await?;
    browser.type_into("#abort input", "wrong project").await?;
    browser.click("#abort button").await?;
    browser.see("#error", "Aborted by operator: wrong project").await;

    browser.click("nav a[href='/ui/todos']").await?;
    browser.see("#todos", "Nothing needs you").await;
    let lazy = forge.chat.agent("Lazy", async |run| run.say("Done."));
    spawn(&forge, &lazy, "Save it", json!({ "requiredTools": ["save"], "maxRetries": 0 })).await;
    browser.see("#todos", "Save it").await;
    browser.click("#todos button[value=done]").await?;
    browser.see("#todos", "Nothing needs you").await;
    assert_eq!(forge.get("/todos").await.ok()["items"][0]["status"], "done");
    assert_eq!(browser.errors().await?, [""; 0]);

    forge.service.kill().await;
    browser.see("#offline:not([hidden])", "Not connected").await;
    forge.service.restart().await?;
    forge.post("/todos", json!({ "title": "After the restart" })).await.ok();
    browser.see("#todos", "After the restart").await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn a_refusal_keeps_what_was_typed_and_forms_work_without_the_script() -> Result<()> {
    let forge = Forge::start().await;
    let bot = forge.chat.agent("Echo", async |run| run.say(format!("You said {}.", run.prompt())));
    let browser = Browser::start().await?;
    browser.emulate(SCREENS[0].1, "light").await?;
    sign_in(&browser, &forge.service, &format!("/ui/chat?bot={bot}")).await?;

    browser.type_into("#say textarea", " \n").await?;
    browser.see("#notice", "The message is empty").await;
    assert_eq!(browser.evaluate("document.activeElement.value").await?, " ");
    for word in ["one", "two"] {
        browser.type_into("#say textarea", &format!("{word}\n")).await?;
        browser.see(".theirs .prose", &format!("{word}.")).await;
    }
    assert_eq!(browser.evaluate("document.activeElement.value").await?, "");

    browser.disable_scripts().await?;
    browser.open(&forge.service.url(&format!("/ui/bots/{bot}"))).await?;
    browser.type_into("#run textarea", "Say three").await?;
    browser.click("#run button").await?;
    browser.see("h1", "Say three").await;
    Ok(())
}

/// With `FORGE_SCREENSHOTS` set to a folder, it also leaves a picture of each there.
#[tokio::test]
#[ignore = "needs chromedriver"]
async fn every_page_fits_wide_and_narrow_screens_and_logs_no_error() -> Result<()> {
    let browser = Browser::start().await?;
    let sections = ["", "/jobs", "/todos", "/schedules", "/projects", "/bots", "/chat"];
    let name = |section: &str| section.strip_prefix('/').unwrap_or("home").to_owned();

    let empty = orchestrator().await.start().await?;
    inspect(&browser, &empty.url("/ui"), "sign-in").await?;
    sign_in(&browser, &empty, "/ui").await?;
    for section in sections {
        inspect(
            &browser,
            &empty.url(&format!("/ui{section}")),
            &format!("empty-{}", name(section)),
        )
        .await?;
    }

    // The session holds here too, since cookies take no notice of ports.
    let scene = Scene::set().await;
    let details = [
        ("job-repaired", scene.repaired.as_str()),
        ("job-failed", &scene.failed),
        ("job-running", &scene.running),
        ("job-paused", &scene.paused),
        ("job-parent", &scene.parent),
        ("chat-begun", &scene.chat),
        ("schedule", "/ui/schedules/Task_Runner"),
        ("bot", "/ui/bots/forge%2Fplanner"),
    ];
    let pages = sections.map(|section| (name(section), format!("/ui{section}"))).into_iter();
    for (name, path) in pages.chain(details.map(|(name, path)| (name.into(), path.into()))) {
        inspect(&browser, &scene.forge.service.url(&path), &name).await?;
    }

    browser.click("[action='/ui/sign-out'] button").await?;
    browser.see("h1", "Sign in").await;
    let link = scene.operator.get(&scene.repaired).await.between("https://forge.test", "\"");
    inspect(&browser, &scene.forge.service.url(&link), "job-shared").await?;
    browser.see("h1", "Compare our pricing").await;
    assert_eq!(browser.evaluate("location.search").await?, "");
    Ok(())
}

async fn inspect(browser: &Browser, url: &str, name: &str) -> Result<()> {
    browser.open(url).await?;
    for (screen, (width, height)) in SCREENS {
        browser.emulate((width, height), "light").await?;
        let excess = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
        assert_eq!(browser.evaluate(excess).await?, 0, "{name} is wider than a {screen} screen");

        let Some(folder) = std::env::var_os("FORGE_SCREENSHOTS").map(PathBuf::from) else {
            continue;
        };
        let whole = serde_json::from_value(
            browser.evaluate("document.documentElement.scrollHeight").await?,
        )?;
        for scheme in ["light", "dark"] {
            browser.emulate((width, whole), scheme).await?;
            std::fs::write(
                folder.join(format!("{name}.{screen}.{scheme}.png")),
                browser.screenshot().await?,
            )?;
        }
    }
    assert_eq!(browser.errors().await?, [""; 0], "{name}");
    Ok(())
}

//! Bots' files, their manifests, and the commands `bots` and `init`.

use serde_json::json;
use test_kit::eventually;
use test_kit::model::{Api as ModelApi, ScriptedModel};

use super::rig::{Folder, Rig, assert_has, column, puppet, text};
use crate::harness::{Api, orchestrator};

#[tokio::test]
async fn files_are_reloaded_and_a_broken_one_costs_only_its_own_bot() {
    let bots = [("a", "tags: [x]\ntools: read_file, nope"), ("b", "strategy: guesswork")];
    let rig = Rig::new(&bots, &[]).await;
    let list = rig.get("/agents").await.ok();
    let a = &list["agents"][0];
    assert_eq!((&a["id"], &a["runtime"]), (&json!("forge/a"), &json!("built-in")));
    assert_eq!((&a["tags"], &a["tools"]), (&json!(["x"]), &json!(["read_file"])));
    assert!(!column(&list["agents"], "id").contains(&"forge/b"));
    assert_has(text(&list["warnings"][0]), "Forge/Configs/Agents/b.md:3");
    assert_has(&rig.service.log(), "b.md:3");
    let refusal = rig.post("/agent/run", json!({ "agent": "forge/b", "task": "Hi." })).await;
    assert_has(text(&refusal.problem(400)["detail"]), "b.md:3");
    assert_eq!(rig.run_bot("forge/a", "Hi.").await["result"], "You are a. Hi.");

    rig.repo.write("Shared/Tone.md", "---\ntitle: Tone\n---\nBe brief.");
    let mended = "---\nhandle: b\n---\n<!-- include: Shared/Tone.md -->";
    rig.repo.write("Forge/Configs/Agents/b.md", mended);
    eventually("b to be mended", async || (rig.get("/agents/b").await.status == 200).then_some(()))
        .await;
    assert_eq!(rig.run_bot("forge/b", "Hi.").await["result"], "Be brief. Hi.");
    rig.repo.write("Shared/Tone.md", "Be kind.");
    assert_eq!(rig.run_bot("forge/b", "Hi.").await["result"], "Be kind. Hi.");

    assert_has(&rig.cli(&["bots"]).await.stdout, "general/react");
    assert!(rig.cli(&["bots", "forge/b"]).await.stdout.ends_with("\nBe kind.\n"));
    assert_has(&rig.cli(&["bots", "a"]).await.stdout, "Missing   nope");
    assert_eq!(rig.cli(&["bots", "c"]).await.code, 1);
    rig.as_user("ann").get("/agents/a").await.problem(403);
}

#[tokio::test]
async fn a_model_is_found_at_its_provider_and_every_override_reaches_it() {
    let other = ScriptedModel::start(async |request| puppet(&request)).await;
    let providers = format!("other={}", other.base_url());
    let settings = [("FORGE_PROVIDERS", &*providers), ("FORGE_PROVIDER_APIS", "other=responses")];
    let rig = Rig::new(&[("a", "model: llama3.2:3b\ntools: list_files")], &settings).await;
    rig.run_bot("forge/a", "Hi.").await;
    let own = &rig.model.requests()[0];
    assert_eq!((&*own.model, own.api), ("llama3.2:3b", ModelApi::Chat));

    let overrides = json!({
        "modelOverride": "other:big", "systemPromptOverride": "Be new.", "systemPromptAppend": "Now.",
        "temperature": 0.5, "reasoningEffort": "low", "maxSteps": 2,
    });
    let task = json!([["list_files", {}], ["list_files", { "path": "Forge" }]]).to_string();
    let order = json!({ "botId": "forge/a", "message": task, "overrides": overrides });
    let job = rig.await_job(&rig.post("/orchestrator/run", order).await.ok()).await;
    assert_eq!((&job["status"], &job["steps"]), (&json!("failed"), &json!(2)));
    assert_has(text(&job["error"]), "maxSteps");
    let sent = &other.requests()[0];
    assert_eq!(
        (&*sent.model, sent.api, sent.system()),
        ("big", ModelApi::Responses, "Be new.\n\nNow.")
    );
    assert_eq!(
        (&sent.body["temperature"], &sent.body["reasoning"]["effort"]),
        (&json!(0.5), &json!("low"))
    );
}

#[tokio::test]
async fn without_a_model_each_route_that_needs_one_names_the_setting() {
    let service = orchestrator().await.start().await.unwrap();
    let api = Api::of(&service);
    for path in ["/agent/run", "/chat", "/rag/ask"] {
        let body = json!({ "task": "Hi.", "message": "Hi.", "query": "Hi." });
        assert_has(text(&api.post(path, body).await.problem(503)["detail"]), "FORGE_MODEL");
    }
}

#[tokio::test]
async fn init_overwrites_nothing_and_writes_bots_that_all_load() {
    let rig = Rig::new(&[], &[]).await;
    let folder = Folder::with(&[]);
    let init = ["init", folder.root().to_str().unwrap()];
    assert_eq!(rig.cli(&init).await.code, 0);
    folder.write("README.md", "Mine.");
    std::fs::remove_file(folder.root().join(bot_engine::tools::ROUTING_TABLE)).unwrap();
    assert_has(&rig.cli(&init).await.stdout, "Wrote 1 of");
    assert_eq!(folder.read("README.md").unwrap(), "Mine.");

    let rig = Rig::of_puppets(folder, &[("FORGE_MODEL_ALIASES", "second=other")]).await;
    let list = rig.get("/agents").await.ok();
    assert_eq!(list["warnings"], json!([]));
    let ids = column(&list["agents"], "id");
    let handles = "chat project-bot task-runner page-manager project-worker project-evaluator \
                   project-thinker memory-compactor";
    for handle in handles.split(' ') {
        assert!(ids.contains(&&*format!("forge/{handle}")), "{handle} is not in {ids:?}");
    }
    let schedules = rig.get("/schedules").await.ok();
    assert_eq!(
        (column(&schedules["schedules"], "name").len(), &schedules["broken"]),
        (4, &json!([]))
    );
}

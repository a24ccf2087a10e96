use std::os::unix::fs::symlink;

use bot_engine::tools::ROUTING_TABLE;
use serde_json::{Value, json};
use supervisor::Caller;
use supervisor::tools::todo_tools;

use super::Workshop;
use crate::supervised::supervisor_of;

const FOLDER: &str = "Operations/Projects/Onboarding_Guide";
const PHASE_FILE: &str = "Operations/Projects/Onboarding_Guide/Phase.md";
const WAITS: &str = "past the human gate Vision_Eval";

fn to(phase: &str) -> Value {
    json!({ "project": "onboarding guide", "to": phase })
}

fn write(path: &str, phase: &str) -> Value {
    json!({ "path": path, "content": format!("Phase: {phase}") })
}

fn moving(from: &str, to: &str) -> Value {
    json!({ "from": from, "to": to })
}

impl Workshop {
    async fn at(phase: &str) -> Self {
        let shop = Self::new().await;
        shop.save(PHASE_FILE, &format!("Phase: {phase}")).await;
        shop
    }

    fn phase(&self) -> Option<String> {
        self.repo.snapshot().project("Onboarding_Guide", None).unwrap().phase.clone()
    }

    async fn open_gates(&self) -> Vec<String> {
        let gates = self.store.open_gates().await.unwrap();
        gates.iter().map(|gate| format!("{} {}", gate.project, gate.phase)).collect()
    }

    /// As a person would.
    async fn approve(&self) {
        let (supervisor, person) =
            (supervisor_of(Vec::new(), &self.db_url).await, Caller::operator());
        let tools = todo_tools(&supervisor);
        let open = json!({ "kind": "gate", "status": "unfinished" });
        let gates = tools.call("findTodoItems", person.clone(), open).await.unwrap();
        let approval = json!({ "id": gates["items"][0]["id"], "action": "approve" });
        tools.call("updateTodoItem", person, approval).await.unwrap();
        supervisor.shut_down().await;
    }
}

#[tokio::test]
async fn a_project_goes_from_creation_to_done_stopping_at_each_gate() {
    let shop = Workshop::new().await;
    let project = json!({ "department": "operations", "name": "Survey", "brief": "Phase: Done" });
    assert_eq!(shop.call("create_project", project.clone()).await["now"]["phase"], "Vision");
    shop.refuses("create_project", project, "exists already").await;

    let table = bot_engine::tools::RoutingTable::read(&shop.repo.snapshot()).unwrap();
    let mut stops = Vec::new();
    for phase in &table.phases()[1..] {
        let step = json!({ "project": "Survey", "to": phase.name });
        if shop.try_call("advance_phase", step.clone()).await.is_err() {
            stops.extend(shop.open_gates().await);
            shop.approve().await;
            shop.call("advance_phase", step).await;
        }
    }
    assert_eq!(stops, ["Survey Vision_Eval", "Survey Plan_Eval", "Survey Verify"]);
    assert!(shop.repo.snapshot().project("Survey", None).unwrap().finished);
}

#[tokio::test]
async fn every_way_to_change_a_phase_meets_the_same_gate() {
    let shop = Workshop::at("Vision_Eval").await;
    shop.save("Draft/Phase.md", "Phase: Research").await;
    let edit = json!({ "path": PHASE_FILE, "old_text": "Vision_Eval", "new_text": "Research" });
    for (tool, arguments) in [
        ("advance_phase", to("Research")),
        ("advance_phase", to("done")),
        ("edit_file", edit),
        ("write_file", write(PHASE_FILE, "**research**")),
        ("write_file", write(PHASE_FILE, "Execute_2_Started")),
        ("write_file", write(&PHASE_FILE.to_uppercase(), "Research")),
        ("write_file", write(&format!("{FOLDER}/Onboarding_Guide_Phase.md"), "Research")),
        (
            "write_file",
            json!({ "path": PHASE_FILE, "content": "---\rphase: Spec\r---\rPhase: Vision_Eval" }),
        ),
        ("move_file", moving("Draft/Phase.md", PHASE_FILE)),
        ("move_file", moving("Draft/Phase.md", &format!("{FOLDER}/x-phase.MDX"))),
    ] {
        shop.refuses(tool, arguments, WAITS).await;
    }
    shop.refuses("move_file", moving(FOLDER, "Operations/Projects/B"), "stands at the human gate")
        .await;
    shop.refuses("write_file", write(PHASE_FILE, "Finished"), "not in the routing table").await;
    shop.refuses("write_file", write(PHASE_FILE, ""), "would give no phase").await;
    shop.refuses(
        "write_file",
        write(&format!("{FOLDER}/A_Phase.md"), "Vision"),
        "Phase file already",
    )
    .await;
    shop.refuses(
        "write_file",
        write("Operations/Projects/Onboarding-Guide/Phase.md", "Vision"),
        "that name",
    )
    .await;
    assert_eq!(shop.phase().unwrap(), "Vision_Eval");
    assert_eq!(shop.open_gates().await, ["Onboarding_Guide Vision_Eval"]);

    shop.call("delete_file", json!({ "path": PHASE_FILE })).await;
    shop.refuses("write_file", write(PHASE_FILE, "Research"), WAITS).await;
    shop.refuses("advance_phase", to("Research"), WAITS).await;
    shop.refuses("move_file", moving("Draft", "Operations/Projects/New"), WAITS).await;
}

#[tokio::test]
async fn a_phase_cannot_come_from_a_hidden_file_or_through_a_link() {
    let shop = Workshop::at("Vision").await;
    shop.save(&format!("{FOLDER}/Old_Phase.md"), "Phase: Done").await;
    shop.refuses("delete_file", json!({ "path": PHASE_FILE }), WAITS).await;
    shop.refuses("move_file", moving(FOLDER, "Operations/Projects/Old"), WAITS).await;

    shop.save("Elsewhere/state.txt", "Phase: Vision").await;
    symlink("state.txt", shop.path("Elsewhere/Phase.md")).unwrap();
    symlink("../../Elsewhere", shop.path("Operations/Projects/Linked")).unwrap();
    shop.repo.sync().await;
    shop.refuses("write_file", write("Elsewhere/state.txt", "Spec"), WAITS).await;
    shop.refuses("delete_file", json!({ "path": "Elsewhere/state.txt" }), "only a person").await;
}

#[tokio::test]
async fn an_approval_serves_one_gate_once_and_not_after_rework() {
    let shop = Workshop::at("Vision_Eval").await;
    shop.refuses("advance_phase", to("Research"), WAITS).await;
    shop.approve().await;
    shop.refuses("advance_phase", to("Execute"), "Plan_Eval is a human gate too").await;
    shop.call("advance_phase", to("Research")).await;
    shop.call("advance_phase", to("Research")).await;

    shop.call("advance_phase", to("Vision_Eval")).await;
    shop.refuses("advance_phase", to("Research"), WAITS).await;
    shop.approve().await;
    shop.call("advance_phase", to("Vision")).await;
    shop.call("advance_phase", to("Vision_Eval")).await;
    shop.refuses("advance_phase", to("Research"), WAITS).await;
    shop.call("advance_phase", to("Vision")).await;
    assert_eq!(shop.open_gates().await, [""; 0]);
}

#[tokio::test]
async fn between_gates_a_project_is_renamed_and_its_phase_file_keeps_its_dress() {
    let shop = Workshop::new().await;
    shop.save(PHASE_FILE, "\u{feff}# Spec notes\r\n- **Phase:** `Spec`\r\n").await;
    shop.call("advance_phase", to("spec eval")).await;
    assert_eq!(shop.read(PHASE_FILE), "\u{feff}# Spec notes\r\n- **Phase:** `Spec_Eval`\r\n");
    shop.call("move_file", moving("Operations", "Office")).await;
    assert_eq!(shop.phase().unwrap(), "Spec_Eval");
}

#[tokio::test]
async fn the_table_is_the_users_and_a_broken_one_stops_every_phase_change() {
    let shop = Workshop::at("Vision").await;
    shop.save(ROUTING_TABLE, "|Phase|Gate|\n|Vision|yes|\n|Done||").await;
    shop.refuses("advance_phase", to("Done"), "past the human gate Vision.").await;

    shop.save(ROUTING_TABLE, "|Phase|Gate|\n|Vision|yse|\n|Done||").await;
    shop.refuses("write_file", write(PHASE_FILE, "Done"), "SKILL.md:2: the gate `yse`").await;
    std::fs::remove_file(shop.path(ROUTING_TABLE)).unwrap();
    shop.refuses("advance_phase", to("Done"), "it is missing").await;
    shop.call("write_file", write(PHASE_FILE, "Vision\n\nA note.")).await;
}

#[tokio::test]
async fn in_a_managed_clone_the_remotes_phase_counts_and_a_failed_push_keeps_the_approval() {
    let origin = Workshop::at("Vision").await;
    let git = |arguments: &str| {
        let mut git = std::process::Command::new("git");
        git.args(["-c", "user.name=t", "-c", "user.email=t@t"]).args(arguments.split(' '));
        assert!(
            git.current_dir(origin.repo.root()).output().unwrap().status.success(),
            "{arguments}"
        );
    };
    ["init", "add .", "commit -m first"].into_iter().for_each(git);
    let url = format!("file://{}", origin.repo.root().display());
    let shop = Workshop::on(&url, Default::default(), Default::default()).await;
    origin.save(PHASE_FILE, "Phase: Plan_Eval").await;
    git("commit -am later");

    shop.refuses("advance_phase", to("Execute"), "past the human gate Plan_Eval").await;
    shop.approve().await;
    shop.refuses("advance_phase", to("Execute"), "nothing was saved").await;
    git("config receive.denyCurrentBranch updateInstead");
    shop.call("advance_phase", to("Execute")).await;
    assert_eq!(origin.read(PHASE_FILE), "Phase: Execute");
}

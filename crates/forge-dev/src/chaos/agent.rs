//! The one scripted agent, which does what the plan says of the task that it is given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use test_kit::librechat::Run;
use tokio::time::sleep;

use super::callers::Callers;
use super::plan::{Conduct, REQUIRED_TOOL, Task};
use super::witness::{RunNotes, Status};

pub(super) const NAME: &str = "Worker";
const THOUGHT_INTERVAL: Duration = Duration::from_millis(400);

struct Agent<'a> {
    run: Run,
    task: &'a Task,
    callers: &'a Callers,
}

pub(super) async fn run(run: Run, callers: Arc<Callers>) {
    let history = run.history().into_iter().filter(|turn| turn.from_user).map(|turn| turn.text);
    let prompts = history.chain([run.prompt().to_owned()]).collect();
    let (task, is_first_run) = {
        let mut testimony = callers.witness.notes();
        let known = testimony.conversations.get(run.conversation_id()).copied();
        // The checker reports a run that belongs to no task.
        let Some(task) = known.or_else(|| Task::set_by(run.prompt())) else { return };
        testimony.conversations.insert(run.conversation_id().to_owned(), task);
        let notes = RunNotes {
            task,
            prompts,
            heard: Vec::new(),
            did_the_work: false,
            silent_since: Some(Instant::now()),
            longest_silence: Duration::ZERO,
        };
        testimony.runs.insert(run.earlier_runs(), notes);
        testimony.task(task).runs += 1;
        (task, testimony.task(task).runs == 1)
    };
    Agent { run, task: &callers.plan[task], callers: &callers }.act(is_first_run).await;
}

impl Agent<'_> {
    async fn act(&self, is_first_run: bool) {
        self.think();
        for child in &self.task.children {
            self.delegate(&self.callers.plan[*child]).await;
        }
        self.work(self.task.effort).await;
        self.run.usage(100, 10);

        match (self.task.conduct, is_first_run) {
            (Conduct::StallsOnce, true) => self.run.hang().await,
            (Conduct::SkipsToolOnce, true) => self.run.say(self.task.answer()),
            (Conduct::ErrsOnce, true) | (Conduct::Hopeless, _) => {
                self.run.use_tool("read", "{}", "a page");
                self.run.fail("terminated");
            }
            (Conduct::RateLimitedOnce, true) => self.run.fail("429 Rate limit reached"),
            (Conduct::OutOfCredit, _) => self.run.fail("402 Insufficient credits"),
            (Conduct::Endless, _) if self.task.children.is_empty() => {
                self.work(Duration::MAX).await;
            }
            // A parent claims to be done whatever its children are doing. Forge must know better.
            _ => self.finish(),
        }
    }

    async fn work(&self, effort: Duration) {
        let began = Instant::now();
        while let Some(left) = effort.checked_sub(began.elapsed()) {
            sleep(left.min(THOUGHT_INTERVAL)).await;
            self.think();
        }
    }

    fn think(&self) {
        self.run.think(format!("Step {}. ", fastrand::u32(..)));
        self.break_silence(Some(Instant::now()));
    }

    async fn delegate(&self, child: &Task) {
        if !self.callers.witness.notes().task(child.id).job_ids.is_empty() {
            return;
        }
        let call = async {
            self.break_silence(None);
            let report = self.callers.spawn(child, Some(self.run.conversation_id())).await;
            if report.status != Status::Running {
                self.note(|notes| notes.heard.push(report.job_id.clone()));
            }
            let status = format!("{:?}", report.status).to_lowercase();
            json!({"job_id": report.job_id, "status": status, "end_turn": report.end_turn})
                .to_string()
        };
        self.run.call_tool("spawn_agent_mcp_forge", json!({"task": child.id}), call).await;
        self.think();
    }

    fn finish(&self) {
        self.run.use_tool(&format!("{REQUIRED_TOOL}_mcp_docs"), "{}", "saved");
        self.run.say(self.task.answer());
        let steers = self.run.steers();
        self.note(|notes| {
            notes.heard.extend(steers);
            notes.did_the_work = true;
        });
    }

    /// A starved machine can silence a healthy agent, so silence is measured and not assumed.
    fn break_silence(&self, next: Option<Instant>) {
        self.note(|notes| {
            let since = std::mem::replace(&mut notes.silent_since, next);
            let silence = since.map(|since| since.elapsed()).unwrap_or_default();
            notes.longest_silence = notes.longest_silence.max(silence);
        });
    }

    fn note(&self, change: impl FnOnce(&mut RunNotes)) {
        self.callers.witness.notes().runs.get_mut(&self.run.earlier_runs()).map(change);
    }
}

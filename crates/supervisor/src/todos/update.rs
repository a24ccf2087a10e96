//! Changing a todo: who may, what follows, and a person's answers.

use std::time::Duration;

use jobs_store::{Assignee, JobId, Resolution, ResultPage, Saved, Todo, TodoKind, TodoStatus};
use tokio::time::{Instant, sleep};

use super::{Action, MAX_TEXT_BYTES, TodoChange, TodoItem, actions, required};
use crate::bus::Hint;
use crate::fields::{MAX_LABEL_BYTES, MAX_LINK_BYTES, check_label};
use crate::{Caller, Error, Result, Supervisor};

/// How often an edit is made afresh because another got in first.
const MAX_TRIES: usize = 20;
/// An approval's todo is stored a moment before the job's record of that approval.
const RECORD_WAIT: Duration = Duration::from_secs(3);
const RECORD_POLL: Duration = Duration::from_millis(25);

impl Supervisor {
    pub async fn update_todo(
        &self,
        caller: &Caller,
        id: &str,
        change: TodoChange,
    ) -> Result<TodoItem> {
        let todo = self.reach_todo(caller, id).await?;
        let Some(action) = asked_action(caller, &todo, &change)? else {
            let revise = |todo: &mut Todo| {
                edit(caller, todo, &change)?;
                if todo.status.is_finished() {
                    Ok(())
                } else {
                    self.check_author(caller, todo.assignee)
                }
            };
            return self.revise(caller, todo, revise).await;
        };

        let note = check_label("note", change.note, MAX_TEXT_BYTES)?;
        check_offered(&todo, action)?;
        if let Some(job) = todo.job_id.as_ref().filter(|_| todo.kind != TodoKind::Gate) {
            self.act_on_job(caller, &todo, job, action, note.as_deref()).await?;
        }
        self.revise(caller, todo, |todo| {
            // The others have been answered above, and may have closed themselves since.
            if todo.kind == TodoKind::Gate {
                check_offered(todo, action)?;
            }
            let is_refused_gate = todo.kind == TodoKind::Gate && action == Action::Reject;
            todo.status = if is_refused_gate { TodoStatus::Cancelled } else { TodoStatus::Done };
            todo.resolution = Some(action.resolution());
            todo.closed_by = Some(caller.owner.to_string());
            todo.note = note.clone().or(todo.note.take());
            Ok(())
        })
        .await
    }

    async fn act_on_job(
        &self,
        caller: &Caller,
        todo: &Todo,
        job: &JobId,
        action: Action,
        note: Option<&str>,
    ) -> Result<()> {
        match action {
            Action::Retry => self.retry(caller, job.as_str()).await.map(drop),
            Action::Abort => self.abort(caller, job.as_str(), note).await.map(drop),
            Action::Approve | Action::Reject => {
                self.await_record_of_approval(todo, job).await?;
                self.answer_approval(caller, job.as_str(), action == Action::Approve)
                    .await
                    .map(drop)
            }
        }
    }

    /// So that the answer goes to the request that the person has read, and to no other.
    async fn await_record_of_approval(&self, todo: &Todo, job: &JobId) -> Result<()> {
        let until = Instant::now() + RECORD_WAIT;
        while Instant::now() < until {
            let record = self.store.job(job, ResultPage::NONE).await?;
            let pending = record.as_ref().and_then(|job| job.ledger.pending_approval());
            if pending.is_some_and(|pending| Some(pending.id.as_str()) == todo.approval_id()) {
                return Ok(());
            }
            sleep(RECORD_POLL).await;
        }
        Err(Error::Conflict(format!("Job {job} no longer waits for this approval.")))
    }

    async fn revise(
        &self,
        caller: &Caller,
        mut before: Todo,
        revise: impl Fn(&mut Todo) -> Result<()>,
    ) -> Result<TodoItem> {
        for _ in 0..MAX_TRIES {
            let mut after = before.clone();
            revise(&mut after)?;
            let tell = needs_person(&after) && !needs_person(&before);
            match self.store.save_todo(&before, &after, tell, self.todo_quota(caller)).await? {
                Saved::Yes(todo) => {
                    self.hint(Hint::Todos);
                    return Ok(self.show_todo(*todo));
                }
                Saved::Stale => before = self.reach_todo(caller, before.id.as_str()).await?,
                Saved::OverQuota => return Err(self.over_todo_quota()),
                Saved::HolderEnded => {
                    let message = "Your own job has ended, so it can claim nothing. End your turn.";
                    return Err(Error::Conflict(message.into()));
                }
            }
        }
        Err(Error::Conflict(format!("Todo {} keeps being changed. Try again.", before.id)))
    }
}

impl Action {
    fn resolution(self) -> Resolution {
        match self {
            Self::Approve => Resolution::Approved,
            Self::Reject => Resolution::Rejected,
            Self::Retry => Resolution::Retried,
            Self::Abort => Resolution::Aborted,
        }
    }
}

/// No runner takes up a blocked item, so it too waits for a person.
fn needs_person(todo: &Todo) -> bool {
    let is_theirs = todo.assignee == Assignee::Person && !todo.status.is_finished();
    is_theirs || todo.status == TodoStatus::Blocked
}

/// The answer that a change amounts to, or `None` if it is an edit.
fn asked_action(caller: &Caller, todo: &Todo, change: &TodoChange) -> Result<Option<Action>> {
    let is_question = matches!(todo.kind, TodoKind::Gate | TodoKind::Approval);
    if !is_question && change.action.is_none() {
        return Ok(None);
    }
    // A chat agent may start a job, so it may also run one again.
    if is_question || caller.job.is_some() {
        caller.require_person(&format!("answer todo {}", todo.id))?;
    }
    let action = change.action.or(match (todo.kind, change.status) {
        (TodoKind::Gate, Some(TodoStatus::Done)) => Some(Action::Approve),
        (TodoKind::Gate, Some(TodoStatus::Cancelled)) => Some(Action::Reject),
        _ => None,
    });
    let rest = TodoChange { action: None, status: None, note: None, ..change.clone() };
    if action.is_none() || rest != TodoChange::default() {
        let message = format!("Send an action and nothing else but a note. {}", offer(todo));
        return Err(Error::invalid("action", message));
    }
    Ok(action)
}

fn check_offered(todo: &Todo, action: Action) -> Result<()> {
    if actions(todo).contains(&action) { Ok(()) } else { Err(Error::Conflict(offer(todo))) }
}

fn offer(todo: &Todo) -> String {
    let Todo { id, kind, status, .. } = todo;
    match (actions(todo), todo.resolution) {
        ([], Some(resolution)) => format!("Todo {id} is already {resolution}."),
        ([], None) if status.is_finished() => format!("Todo {id} is already {status}."),
        ([], None) => {
            format!("Todo {id} is a {kind}, which takes no action. Set its status instead.")
        }
        (actions, _) => format!("Todo {id} takes one of {}.", serde_json::json!(actions)),
    }
}

fn edit(caller: &Caller, todo: &mut Todo, change: &TodoChange) -> Result<()> {
    if let (Some(holder), Some(job)) = (todo.holder(), &caller.job)
        && holder != job
    {
        return Err(taken(todo));
    }
    if change.title.as_ref().is_some_and(|title| !title.trim().is_empty()) {
        todo.title = required("title", change.title.clone())?;
    }
    if let Some(assignee) = change.assignee.filter(|assignee| *assignee != todo.assignee) {
        if todo.kind != TodoKind::Task {
            let message =
                format!("A {} is for a person. Create a new item for an agent.", todo.kind);
            return Err(Error::invalid("assignee", message));
        }
        todo.assignee = assignee;
        if todo.status == TodoStatus::InProgress {
            todo.status = TodoStatus::Open;
        }
    }
    if let Some(status) = change.status {
        set_status(caller, todo, status)?;
    }
    // Models send "" for what they mean to leave alone, so a blank changes nothing.
    for (field, text, sent, limit) in [
        ("description", &mut todo.description, &change.description, MAX_TEXT_BYTES),
        ("blocker", &mut todo.blocker, &change.blocker, MAX_TEXT_BYTES),
        ("note", &mut todo.note, &change.note, MAX_TEXT_BYTES),
        ("department", &mut todo.department, &change.department, MAX_LABEL_BYTES),
        ("project", &mut todo.project, &change.project, MAX_LABEL_BYTES),
        ("phase", &mut todo.phase, &change.phase, MAX_LABEL_BYTES),
        ("work_product", &mut todo.work_product, &change.work_product, MAX_LINK_BYTES),
    ] {
        *text = check_label(field, sent.clone(), limit)?.or(text.take());
    }
    if todo.status == TodoStatus::Blocked && todo.blocker.is_none() {
        return Err(Error::invalid(
            "blocker",
            "Send a `blocker` that says what stands in the way.",
        ));
    }
    Ok(())
}

fn set_status(caller: &Caller, todo: &mut Todo, status: TodoStatus) -> Result<()> {
    if status == TodoStatus::InProgress {
        let is_held_by_caller = caller.job.is_some() && todo.holder() == caller.job.as_ref();
        if todo.status != TodoStatus::Open && !is_held_by_caller {
            return Err(taken(todo));
        }
        if caller.job.is_some() && todo.assignee == Assignee::Person {
            let message = format!("Todo {} is for a person, so no job can claim it.", todo.id);
            return Err(Error::Forbidden(message));
        }
        todo.claimed_by = caller.job.clone();
    }
    if status == TodoStatus::Open && todo.status != TodoStatus::Open {
        reopen(caller, todo)?;
    }
    if !status.is_finished() {
        (todo.closed_by, todo.resolution) = (None, None);
    } else if status != todo.status {
        let job = caller.job.as_ref();
        todo.closed_by = Some(job.map_or_else(|| caller.owner.to_string(), JobId::to_string));
    }
    todo.status = status;
    Ok(())
}

/// No job gives an item more tries, or a runner could dispatch it for ever.
fn reopen(caller: &Caller, todo: &mut Todo) -> Result<()> {
    if caller.job.is_none() {
        todo.unfinished_jobs = 0;
    } else if todo.unfinished_jobs >= Todo::MAX_UNFINISHED_JOBS {
        caller.require_person(&format!("reopen todo {} after so many tries", todo.id))?;
    }
    if todo.status == TodoStatus::Blocked {
        todo.blocker = None;
    }
    Ok(())
}

fn taken(todo: &Todo) -> Error {
    let state = match todo.holder() {
        Some(holder) => format!("held by job {holder}"),
        None => format!("{}, not open", todo.status),
    };
    Error::Conflict(format!("Todo {} is {state}. Leave it, and take another.", todo.id))
}

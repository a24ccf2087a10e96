//! The parts of a spawn that concern a todo or a completion event.

use jobs_store::{Assignee, Destination, Idempotency, Ties, TodoId};

use crate::{Caller, Error, Mode, Result, SpawnRequest, Supervisor};

const MAX_EVENT_NAME_BYTES: usize = 200;
const MAX_EVENT_DATA_BYTES: usize = 64 * 1024;

impl Supervisor {
    /// Finds the todo that a spawn dispatches, and gives the job that item's owner and labels.
    pub(crate) async fn bind_to_todo(
        &self,
        caller: &Caller,
        request: &mut SpawnRequest,
        idempotency: Option<&Idempotency>,
    ) -> Result<()> {
        request.todo.take_if(|id| id.as_str().trim().is_empty());
        if let (None, Some(runner)) = (&request.todo, &caller.job) {
            // The claim has passed on with the first call, so a repeat cannot be told by it.
            if let Some(Idempotency { key, .. }) = idempotency
                && let Some(owner) = self.store.keyed_child_owner(runner, key).await?
            {
                request.owner = Some(owner);
                return Ok(());
            }
            request.todo = only_claim(self.store.claims_to_dispatch(runner).await?)?;
        }
        let Some(id) = &request.todo else { return Ok(()) };

        let todo = self.reach_todo(caller, id.as_str()).await?;
        if todo.assignee != Assignee::Agent {
            let message = format!("Todo {id} is for a person, so no job can be given it.");
            return Err(Error::invalid("todo_id", message));
        }
        request.owner = Some(todo.owner);
        let labels = &mut request.labels;
        for (label, of_todo) in [
            (&mut labels.title, Some(todo.title)),
            (&mut labels.department, todo.department),
            (&mut labels.project, todo.project),
            (&mut labels.phase, todo.phase),
            (&mut labels.work_product, todo.work_product),
        ] {
            *label = label.take().or(of_todo);
        }
        Ok(())
    }

    pub(crate) async fn check_completion_event(
        &self,
        caller: &Caller,
        request: &SpawnRequest,
    ) -> Result<()> {
        let Some(event) = &request.completion_event else { return Ok(()) };
        caller.require_operator("send a completionEvent")?;
        let data_bytes = serde_json::to_string(&event.data).map_or(usize::MAX, |data| data.len());
        let fault = if request.mode == Mode::Awaited {
            "A completionEvent is for mode async. Leave it out, or send that mode.".into()
        } else if event.name.trim().is_empty() || event.name.len() > MAX_EVENT_NAME_BYTES {
            format!("Give the completionEvent a name of 1 to {MAX_EVENT_NAME_BYTES} bytes.")
        } else if event.name.starts_with("inngest/") {
            "Inngest keeps names that begin with inngest/ for itself. Choose another.".into()
        } else if data_bytes > MAX_EVENT_DATA_BYTES {
            format!("The completionEvent's data is over {MAX_EVENT_DATA_BYTES} bytes. Send less.")
        } else if !self.store.is_advertised(Destination::Inngest).await? {
            "Inngest is not configured, so the completionEvent could not be sent. Set \
             INNGEST_EVENT_KEY or INNGEST_DEV on a Forge service, or leave the event out."
                .into()
        } else {
            return Ok(());
        };
        Err(Error::invalid("completion_event", fault))
    }
}

/// With several, any guess could run one owner's work with another's rights.
fn only_claim(mut claims: Vec<TodoId>) -> Result<Option<TodoId>> {
    if claims.len() <= 1 {
        return Ok(claims.pop());
    }
    let claims: Vec<_> = claims.iter().map(TodoId::as_str).collect();
    let message = format!(
        "You hold several todos ({}). Send the id of the one that this job is to do.",
        claims.join(", ")
    );
    Err(Error::invalid("todo_id", message))
}

/// Tells the agent which item it holds, since the item reopens unless the agent finishes it.
pub(crate) fn mention_todo(task: String, ties: &Ties) -> String {
    let Some(todo) = &ties.todo else { return task };
    format!(
        "{task}\n\nThis work is todo item {todo}. If you have updateTodoItem, set its status to done \
         when you have finished, or to blocked, with a blocker, if you cannot."
    )
}

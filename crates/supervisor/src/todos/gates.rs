//! Human gates, for the code that moves a project from one phase to the next.

use jobs_store::{GateKey, NewTodo, Todo, TodoId};

use crate::spawn::check_labels;
use crate::{Caller, Result, Supervisor};

#[derive(Debug)]
pub enum Passage {
    /// The approval is now spent. If the transition fails, give it back with `Store::return_approval`.
    Approved(TodoId),
    /// The open gate. A person has been told.
    Waiting(Box<Todo>),
}

impl Supervisor {
    /// Spends the gate's approval, or else sees that the gate is open. A new gate belongs to the
    /// caller's owner, who may approve it, so call this only for a bot that may move the project.
    pub async fn pass_gate(
        &self,
        caller: &Caller,
        gate: &GateKey,
        work_product: Option<String>,
    ) -> Result<Passage> {
        loop {
            if let Some(approval) = self.store.spend_approval(gate).await? {
                return Ok(Passage::Approved(approval));
            }
            let todo = self.open_gate(caller, gate, work_product.clone()).await?;
            if !todo.status.is_finished() {
                return Ok(Passage::Waiting(Box::new(todo)));
            }
        }
    }

    /// The gate that is open, or approved and not yet passed; failing those, a new one.
    pub async fn open_gate(
        &self,
        caller: &Caller,
        gate: &GateKey,
        work_product: Option<String>,
    ) -> Result<Todo> {
        let mut todo = NewTodo::gate(caller.owner.clone(), caller.job.clone(), gate, work_product);
        todo.labels = check_labels(todo.labels)?;
        Ok(self.store.add_todo(&todo).await?.0)
    }
}

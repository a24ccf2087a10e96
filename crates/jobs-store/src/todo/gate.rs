//! Human gates. A gate is a todo whose cause is its department, project and phase, so that one at
//! a time is either open or approved and not yet passed.

use crate::store::to_json;
use crate::{JobId, Labels, NewTodo, Owner, Result, Store, TodoId, TodoKind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateKey {
    pub department: String,
    pub project: String,
    /// The phase that the project may not leave without approval.
    pub phase: String,
}

impl GateKey {
    /// The same whatever the letter case of the names.
    pub fn cause(&self) -> String {
        let names = [&self.department, &self.project, &self.phase];
        format!("gate:{}", to_json(&names.map(|name| name.trim().to_lowercase())))
    }
}

impl NewTodo {
    /// Adding it gives the gate that is open, or approved and not yet passed, if there is one.
    pub fn gate(
        owner: Owner,
        job: Option<JobId>,
        gate: &GateKey,
        work_product: Option<String>,
    ) -> Self {
        let GateKey { department, project, phase } = gate;
        Self {
            kind: TodoKind::Gate,
            blocker: format!("The project cannot leave {phase} until a person approves."),
            job,
            labels: Labels {
                title: None,
                department: Some(department.clone()),
                project: Some(project.clone()),
                phase: Some(phase.clone()),
                work_product,
            },
            cause: Some(gate.cause()),
            ..Self::task(owner, format!("🚫 Approve {phase} of {department}/{project}"))
        }
    }
}

impl Store {
    /// Cancels these gates where they are open, and voids the approvals that are not yet spent.
    pub async fn withdraw_gates(&self, gates: &[GateKey]) -> Result<()> {
        let causes: Vec<_> = gates.iter().map(GateKey::cause).collect();
        let query = sqlx::query!(
            r#"UPDATE "TodoItem" SET "cause" = NULL, "updatedAt" = clock_timestamp(),
                "status" = CASE WHEN "closedAt" IS NULL THEN 'cancelled' ELSE "status" END,
                "closedAt" = coalesce("closedAt", now()),
                "note" = concat_ws(' ', "note", '(Withdrawn: the project went back, or was moved.)')
            WHERE "cause" = ANY($1)"#,
            &causes,
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// The gates that wait for a person, with the names as they were given.
    pub async fn open_gates(&self) -> Result<Vec<GateKey>> {
        let query = sqlx::query_as!(
            GateKey,
            r#"SELECT "department" AS "department!", "project" AS "project!", "phase" AS "phase!" FROM "TodoItem"
            WHERE "cause" >= 'gate:' AND "cause" < 'gate;' AND "closedAt" IS NULL"#,
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// Uses up the gate's approval, if it has one. Of any number of callers, one gets it.
    pub async fn spend_approval(&self, gate: &GateKey) -> Result<Option<TodoId>> {
        let query = sqlx::query_scalar!(
            r#"UPDATE "TodoItem" SET "cause" = NULL, "updatedAt" = clock_timestamp()
            WHERE "cause" = $1 AND "resolution" = 'approved' RETURNING "id" AS "id: TodoId""#,
            gate.cause(),
        );
        self.bounded(query.fetch_optional(&self.pool)).await
    }
}

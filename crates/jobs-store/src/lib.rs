//! All of Forge's SQL.
//!
//! Each transition is one function, guarded in its `WHERE` clause, with constraints as the
//! backstop. Nothing here decides anything. After changing a query, run `just prepare-sql`.

mod abort_turn;
mod accept;
mod attempt;
mod batch;
mod budget;
mod checkpoint;
mod claim;
mod close;
mod conclude;
mod conversations;
mod cursor;
mod display;
mod error;
mod gauges;
mod hints;
mod ids;
mod insert;
mod inspection;
mod job;
mod job_list;
mod journal;
mod knowledge;
mod link;
mod login;
mod mail;
mod outbox;
mod overview;
mod presence;
mod prune;
mod result_parts;
mod runtime;
mod schedule;
mod store;
mod ties;
mod timestamp;
mod todo;
mod tree;
mod unheard;
mod upkeep;
mod wait;
mod warehouse;

pub use abort_turn::AbortTurn;
pub use accept::{Acceptance, Idempotency, Labels, Limits, NewJob, Parent, Refusal};
pub use attempt::{Attempt, ConversationEnd, PlannedAttempt};
pub use budget::{Budget, Overspend};
pub use checkpoint::Checkpoint;
pub use claim::{Claim, Fence, QueuePass, SEND_WINDOW, Stage};
pub use conclude::{Concluded, Conclusion, Escalation, Sequel};
pub use conversations::{NewRun, NewStep, RunAbort, RunLegacy, RunRecord};
pub use cursor::Cursor;
pub use error::{Error, Result};
pub use gauges::{Gauges, RuntimeGauges};
pub use hints::HintListener;
pub use ids::{JobId, MemoryId, Owner, ReplicaId, TodoId, TodoListId};
pub use inspection::Inspection;
pub use job::{Job, ResultPage, Status};
pub use job_list::{JobFilter, JobSearch, JobSummary};
pub use knowledge::{Embedding, NewPassage, Shelf, ShelfKind, StoredPassage};
pub use login::LockedLogin;
pub use mail::{ApprovalAnswer, Letter, Mailbox, Posting};
pub use outbox::{Backlog, Content, Destination, JobEnd, Parcel, PendingDelivery};
pub use overview::{RuntimeLoad, Tally};
pub use presence::{Presence, RollCall};
pub use prune::Pruned;
pub use runtime::{Advertisement, LearnedLimit, RuntimeRecord};
pub use schedule::{
    KEPT_SLOTS, Notices, Pause, ScheduleRecord, Slot, SlotJob, SlotOrigin, SlotState,
};
pub use store::{Store, name_of, storable};
pub use ties::{CompletionEvent, Ties};
pub use timestamp::Timestamp;
pub use todo::{
    Assignee, GateKey, NewTodo, NewTodoList, Resolution, Saved, Todo, TodoFilter, TodoKind,
    TodoList, TodoQuota, TodoStatus,
};
pub use tree::TreeNode;
pub use upkeep::{Hindrance, HindranceKind};
pub use wait::WaitId;
pub use warehouse::{QueryRows, Warehouse, WarehouseError};

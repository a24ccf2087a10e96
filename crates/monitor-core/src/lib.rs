//! The Ralph Wiggum monitor: observations and time in, decisions out.
//!
//! Nothing here does I/O, reads a clock or is async, so a six-hour run is a test of microseconds.
//! Start at [`Monitor`].

mod contract;
mod decision;
mod journal;
mod ledger;
mod loops;
mod mail;
mod moment;
mod monitor;
mod policy;
mod prompt;
mod run;
mod text;
mod turn;
mod verdict;

pub use contract::{InvalidSchema, ResultSchema};
pub use decision::{Action, Decision, Intervention, NextAttempt, Rule, Thread, Wait};
pub use journal::{Entry, Step};
pub use ledger::Ledger;
pub use mail::{Child, ChildOutcome, Mail, Message, Stop};
pub use moment::Moment;
pub use monitor::{Activity, Monitor};
pub use policy::Policy;
pub use prompt::Assignment;
pub use run::{
    Approval, Ending, Fault, FaultKind, Outcome, RunEvent, ToolCall, ToolResult, Usage, Work,
};
pub use text::clip;
pub use verdict::back_off;

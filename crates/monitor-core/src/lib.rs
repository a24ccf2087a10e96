//! The monitor that decides what happens to a run: observations and time in, decisions out.

mod run;

pub use run::{
    Approval, Ending, Fault, FaultKind, Outcome, RunEvent, ToolCall, ToolResult, Usage, Work,
};

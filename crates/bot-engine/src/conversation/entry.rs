//! What is stored of a run. A step is a list of entries that are written together.
//!
//! A run that one release began may be resumed by the next, so this format only ever gains.

use monitor_core::{Ending, ResultSchema, Usage};
use serde::{Deserialize, Serialize};

use crate::model::Turn;
use crate::strategy::Stage;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// The message that opens the run.
    Prompt(String),
    Steered {
        id: String,
        text: String,
    },
    Stage(Stage),
    ModelCall {
        model: String,
        usage: Usage,
        streamed_bytes: u64,
    },
    /// The model's turn. If it has calls, the first counts as begun.
    Said(Turn),
    /// The result of the call that was begun. The turn's next call counts as begun.
    ToolResult {
        output: String,
        succeeded: bool,
    },
    ToolLoaded(String),
    HandedOver {
        bot: String,
        /// By the router, as opposed to `switchAgent`.
        routed: bool,
    },
    /// The `required_tools` of the bot that the router chose.
    ToolsRequired(Vec<String>),
    /// Its `result_schema`.
    SchemaRequired(Option<ResultSchema>),
    /// The summary stands for all but the last `kept` messages.
    Compacted {
        summary: String,
        kept: usize,
    },
    Note {
        label: String,
        text: String,
    },
    Ended {
        ending: Ending,
        answer: Option<String>,
    },
}

impl Entry {
    pub(crate) fn note(label: &str, text: impl Into<String>) -> Self {
        Self::Note { label: label.to_owned(), text: text.into() }
    }
}

//! The markdown repo: departments, projects, skills, bots, schedules, includes and search.
//!
//! A [`Repo`] keeps a folder or a git clone fresh, and publishes what it holds as immutable
//! [`Snapshot`]s. Broken input is ordinary: whatever could be read is served, and the rest is named
//! in [`Warning`]s. This crate does not know what the fields of a bot or a schedule mean.

mod catalog;
mod document;
mod include;
mod names;
mod paths;
mod repo;
mod scan;
mod search;
mod settings;
mod snapshot;
mod text;
mod tools;
mod tree;

pub use catalog::{Department, Kind, Project, Skill, is_phase_file};
pub use document::{Document, MAX_FILE_BYTES, Warning};
pub use include::{Expansion, IncludeError, IncludeFault};
pub use names::{fold, same_name};
pub use paths::{PathError, RepoPath};
pub use repo::{Change, GitError, OpenError, Repo, WriteError};
pub use search::{Hit, SearchEngine, SearchResults, bm25};
pub use settings::{RepoSettings, TypesenseSettings};
pub use snapshot::{Found, LookupError, Snapshot};
pub use text::frontmatter::{Frontmatter, Problem};
pub use text::markdown::{Passage, passages};
pub use text::phase::read_phase;
pub use text::words::{stem, words};
pub use tools::discovery_tools;
pub use tree::File;

/// The folder that holds the bots and the schedules.
pub const CONFIGS_FOLDER: &str = "Forge/Configs";
/// The folder of bots and of the snippets that they include.
pub const AGENTS_FOLDER: &str = "Forge/Configs/Agents";
/// The folder of schedules.
pub const SCHEDULES_FOLDER: &str = "Forge/Configs/Schedules";

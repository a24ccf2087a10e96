//! The files that steer bots, which a bot changes only if its own file grants that.

use std::collections::HashSet;

use agent_tools::ToolError;
use forge_repo::{AGENTS_FOLDER, CONFIGS_FOLDER, SCHEDULES_FOLDER, Snapshot, fold};

use super::ROUTING_TABLE;
use super::footprint::{Footprint, rest_of};
use crate::Bot;

pub(super) fn check(
    snapshot: &Snapshot,
    bot: &Bot,
    footprint: &Footprint,
) -> Result<(), ToolError> {
    let prompts = [AGENTS_FOLDER, SCHEDULES_FOLDER].into_iter();
    let included = snapshot.included_by(prompts.flat_map(|it| snapshot.documents_in(it)).flatten());
    let included: HashSet<_> = included.iter().map(|path| fold(path)).collect();

    for path in footprint.paths() {
        let folded = fold(path);
        let (what, grant) = if folded == fold(ROUTING_TABLE) {
            ("is the phase routing table", "edit-routing")
        } else if rest_of(&folded, &fold(CONFIGS_FOLDER)).is_some() {
            ("is part of Forge's configuration", "edit-configs")
        } else if folded
            .rsplit('/')
            .next()
            .is_some_and(|name| [".gitignore", ".gitattributes"].contains(&name))
        {
            // They can hide a bot or a Phase file, or change what is read from one.
            ("decides how the repo is read", "edit-configs")
        } else if included.contains(&folded) {
            ("is included in a bot or a schedule", "edit-includes")
        } else {
            continue;
        };
        if !bot.has_grant(grant) {
            return Err(ToolError::new(format!(
                "`{path}` {what}, and your file does not have `grants: [{grant}]`. Nothing was \
                 changed. Ask a person to make this change."
            )));
        }
    }
    Ok(())
}

//! Keeps a bot from moving a project past a gate that no person has approved.
//!
//! The check compares a project's phase before and after a change, so it does not matter how the
//! change is made. A project without a phase stands before the first one.

use std::collections::BTreeSet;

use agent_tools::ToolError;
use forge_repo::{Project, Snapshot, read_phase, same_name};
use jobs_store::{GateKey, NewTodo, Store, Todo};

use super::RoutingTable;
use super::footprint::{Footprint, Place};
use super::routing::Phase;
use crate::ToolContext;
use crate::tools::owner_of;

/// What a change does to one project's Phase files.
struct Shift<'a> {
    place: Place<'a>,
    /// Where the project was, if the change renames it.
    renamed_from: Option<Place<'a>>,
    before: Option<&'a str>,
    files_before: usize,
    /// Each Phase file afterwards, with the phase that it gives.
    after: Vec<(&'a str, Option<String>)>,
}

pub(super) struct Gatekeeper<'a> {
    pub(super) store: &'a Store,
    pub(super) context: &'a ToolContext,
    pub(super) snapshot: &'a Snapshot,
}

pub(super) fn routing_table(snapshot: &Snapshot) -> Result<RoutingTable, ToolError> {
    RoutingTable::read(snapshot).map_err(|warning| {
        ToolError::new(format!(
            "No phase can change until a person mends the routing table. {warning}"
        ))
    })
}

impl Gatekeeper<'_> {
    /// Refuses the change, or gives the approved gates that it passes.
    pub(super) async fn check(&self, footprint: &Footprint) -> Result<Vec<GateKey>, ToolError> {
        let places: BTreeSet<_> = footprint.paths().filter_map(Place::of_phase_file).collect();
        let shifts = places.into_iter().map(|place| Shift::new(self.snapshot, footprint, place));
        let mut shifts = shifts.collect::<Result<Vec<_>, _>>()?;
        let renamed: Vec<_> = shifts.iter().filter_map(|shift| shift.renamed_from).collect();
        shifts.retain(|shift| !renamed.contains(&shift.place) && !shift.changes_nothing());
        if shifts.is_empty() {
            return Ok(Vec::new());
        }

        let table = routing_table(self.snapshot)?;
        let (mut passed, mut outdated) = (Vec::new(), Vec::new());
        for shift in &shifts {
            let (from, to) = shift.span(&table)?;
            passed.extend(self.pass(shift, &table, from, to).await?);
            if shift.after.len() > shift.files_before.max(1) {
                return Err(ToolError::new(format!(
                    "`{}` has a Phase file already. Change that one, with advance_phase.",
                    shift.place.folder
                )));
            }
            // An answer about work that is to be redone, or about a namesake, must not count later.
            if to < from || shift.renamed_from.is_some() {
                let gated = table.phases().iter().filter(|phase| phase.gate);
                outdated.extend(gated.map(|phase| key(shift.place, phase)));
            }
        }
        outdated.retain(|gate| !passed.contains(gate));
        self.store.withdraw_gates(&outdated).await.map_err(ToolError::new)?;
        Ok(passed)
    }

    async fn pass(
        &self,
        shift: &Shift<'_>,
        table: &RoutingTable,
        from: Option<usize>,
        to: Option<usize>,
    ) -> Result<Option<GateKey>, ToolError> {
        let ahead = &table.phases()[from.unwrap_or(0)..];
        // Approvals go by the project's name, so it keeps its name while it stands at a gate.
        if let Some(place) = shift.renamed_from.filter(|_| from.is_some() && ahead[0].gate) {
            let todo = self.open(place, &ahead[0]).await?;
            return Err(ToolError::new(format!(
                "`{}` stands at the human gate {} (todo {}), and cannot be renamed or moved until \
                 it has left that phase. Nothing was changed.",
                place.folder, ahead[0].name, todo.id
            )));
        }

        let steps = to.unwrap_or(0).saturating_sub(from.unwrap_or(0));
        let mut gates = ahead[..steps].iter().filter(|phase| phase.gate);
        let Some(gate) = gates.next() else { return Ok(None) };
        let place = shift.renamed_from.unwrap_or(shift.place);
        let todo = self.open(place, gate).await?;
        let (project, target) = (place.folder, &ahead[steps].name);
        match gates.next() {
            _ if !todo.status.is_finished() => Err(ToolError::new(format!(
                "This would move `{project}` to {target}, past the human gate {}. Nothing was \
                 changed. Todo {} now asks a person for approval. Say so and stop; try again once \
                 it is approved.",
                gate.name, todo.id
            ))),
            Some(next) => Err(ToolError::new(format!(
                "This would move `{project}` to {target}. {} is approved, but {} is a human gate \
                 too. Nothing was changed. Go one phase at a time.",
                gate.name, next.name
            ))),
            None => Ok(Some(key(place, gate))),
        }
    }

    /// The gate's todo: open, or else approved and not yet used.
    async fn open(&self, place: Place<'_>, phase: &Phase) -> Result<Todo, ToolError> {
        let owner = owner_of(self.store, self.context).await?;
        let file = phase.work_product.as_ref().map(|file| format!("{}/{file}", place.folder));
        let work_product = file.unwrap_or_else(|| place.folder.to_owned());
        let job = Some(self.context.job_id.clone());
        let todo = NewTodo::gate(owner, job, &key(place, phase), Some(work_product));
        Ok(self.store.add_todo(&todo).await.map_err(ToolError::new)?.0)
    }
}

impl<'a> Shift<'a> {
    fn new(
        snapshot: &'a Snapshot,
        footprint: &'a Footprint,
        place: Place<'a>,
    ) -> Result<Self, ToolError> {
        let is_here = |path: &str| Place::of_phase_file(path) == Some(place);
        let written = footprint.written.iter().filter(|file| is_here(&file.path));
        let renamed_from =
            written.clone().find_map(|file| Place::of_phase_file(file.carried_from.as_deref()?));
        if renamed_from.is_none()
            && let Some(file) = written.clone().find(|file| file.phase.is_none())
        {
            return Err(ToolError::new(format!(
                "`{}` would give no phase. Write `phase: …` in its frontmatter.",
                file.path
            )));
        }

        let origin = renamed_from.unwrap_or(place);
        let project = snapshot.projects().iter().find(|project| project.path == origin.folder);
        let before = project.and_then(|project| project.phase.as_deref());
        if written.clone().next().is_some() && (before.is_none() || renamed_from.is_some()) {
            refuse_namesake(snapshot, place, origin)?;
        }

        let files = project.into_iter().flat_map(Project::files);
        let files: Vec<_> =
            files.filter(|file| Place::of_phase_file(file.path()).is_some()).collect();
        let untouched =
            files.iter().filter(|file| footprint.paths().all(|path| path != file.path()));
        let untouched = untouched
            .map(|file| (file.path(), file.document().and_then(|it| read_phase(it.text()))));
        let after = written.map(|file| (file.path.as_str(), file.phase.clone())).chain(untouched);
        Ok(Self { place, renamed_from, before, files_before: files.len(), after: after.collect() })
    }

    fn changes_nothing(&self) -> bool {
        let is_as_before = |phase: &Option<String>| {
            phase
                .as_deref()
                .zip(self.before)
                .is_some_and(|(after, before)| same_name(after, before))
        };
        self.renamed_from.is_none()
            && self.after.len() == self.files_before
            && self.after.iter().all(|(_, phase)| is_as_before(phase))
    }

    /// The project's place in the table, before and after. Of several Phase files the furthest
    /// counts, since removing or renaming the others would make it the one that is read.
    fn span(&self, table: &RoutingTable) -> Result<(Option<usize>, Option<usize>), ToolError> {
        let position = |phase: &str, whose: String| {
            table.position(phase).ok_or_else(|| {
                ToolError::new(format!(
                    "{whose} `{phase:.100}`, which is not in the routing table, so only a person \
                     can make this change. The phases are: {}.",
                    table.names()
                ))
            })
        };
        let from =
            self.before.map(|phase| position(phase, "The project is in".into())).transpose()?;
        let mut to = None;
        for (path, phase) in &self.after {
            let whose = format!("`{path}` would give the phase");
            to = to.max(phase.as_deref().map(|phase| position(phase, whose)).transpose()?);
        }
        Ok((from, to))
    }
}

/// Two projects that answer to one name would share their approvals.
fn refuse_namesake(
    snapshot: &Snapshot,
    place: Place<'_>,
    origin: Place<'_>,
) -> Result<(), ToolError> {
    let namesake = snapshot.projects().iter().find(|other| {
        ![place.folder, origin.folder].contains(&other.path.as_str())
            && same_name(&other.department, place.department)
            && same_name(&other.name, place.project)
    });
    namesake.map_or(Ok(()), |other| {
        Err(ToolError::new(format!("`{}` has that name already. Choose another.", other.path)))
    })
}

fn key(place: Place<'_>, phase: &Phase) -> GateKey {
    let (department, project) = (place.department.to_owned(), place.project.to_owned());
    GateKey { department, project, phase: phase.name.clone() }
}

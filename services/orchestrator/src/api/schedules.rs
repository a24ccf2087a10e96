//! Schedules: what they have done, and pausing, resuming and running them.

use axum::Json;
use axum::extract::State;
use jobs_store::KEPT_SLOTS;
use schemars::JsonSchema;
use serde::Deserialize;
use supervisor::Caller;

use super::{Api, Path, Query, Result};
use crate::App;
use crate::schedules::{ScheduleList, ScheduleView, SlotView};

const DEFAULT_SLOTS: u32 = 20;

pub(super) fn routes(api: &mut Api) {
    api.get("/schedules", "listSchedules", "List schedules, and the files that are broken", list);
    api.get("/schedules/{name}", "getSchedule", "Show a schedule and its slots", show);
    api.post("/schedules/{name}/pause", "pauseSchedule", "Skip its slots from now on", pause);
    api.post("/schedules/{name}/resume", "resumeSchedule", "End a pause", resume);
    api.post("/schedules/{name}/run", "runSchedule", "Run it now, even if it is paused", run);
}

#[derive(Deserialize, JsonSchema)]
struct History {
    /// How many of the latest slots to show. Default 20.
    #[schemars(range(min = 1, max = KEPT_SLOTS))]
    limit: Option<u32>,
}

async fn list(State(app): State<App>, caller: Caller) -> Result<Json<ScheduleList>> {
    Ok(Json(app.schedules.list(&caller, 0..usize::MAX).await?))
}

async fn show(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Query(History { limit }): Query<History>,
) -> Result<Json<ScheduleView>> {
    Ok(Json(app.schedules.show(&caller, &name, limit.unwrap_or(DEFAULT_SLOTS)).await?))
}

async fn pause(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<ScheduleView>> {
    Ok(Json(app.schedules.pause(&caller, &name).await?))
}

async fn resume(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<ScheduleView>> {
    Ok(Json(app.schedules.resume(&caller, &name).await?))
}

async fn run(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<SlotView>> {
    Ok(Json(app.schedules.run_now(&caller, &name).await?))
}

//! The service: its settings, its shared state, and the order in which its parts start and stop.

use std::sync::Arc;

use bot_engine::knowledge::Knowledge;
use bot_engine::tools::{ToolSettings, writes_to_repo};
use bot_engine::{Engine, ModelSettings, Models};
use forge_repo::{Repo, RepoSettings};
use outbox::Outbox;
use service_kit::{ApiKeys, CancellationToken, ListenSettings, Server};
use supervisor::{ServedRuntime, Supervisor};
use telemetry::Telemetry;

use crate::inngest;
use crate::retention::{self, Age};
use crate::schedules::Schedules;
use crate::{NAME, api, built_in};

#[derive(Debug, Clone, clap::Args)]
#[group(id = "serve")]
pub struct Settings {
    #[command(flatten)]
    pub listen: ListenSettings,
    /// Remove jobs that ended longer ago than this, such as 90d [default: keep them all]
    #[arg(long, env = "FORGE_RETENTION")]
    pub retention: Option<Age>,
    #[command(flatten)]
    pub repo: RepoSettings,
    #[command(flatten)]
    pub supervision: supervisor::Settings,
    #[command(flatten)]
    pub models: ModelSettings,
    #[command(flatten)]
    pub tools: ToolSettings,
    #[command(flatten)]
    pub outbox: outbox::Settings,
    #[command(flatten)]
    pub inngest: inngest::ServeSettings,
    #[command(flatten)]
    pub telemetry: telemetry::Settings,
}

/// What routes and loops share. Cheap to clone.
#[derive(Clone)]
pub(crate) struct App {
    pub supervisor: Supervisor,
    pub repo: Option<Repo>,
    /// It runs jobs only if a model is configured.
    pub engine: Engine,
    pub has_model: bool,
    pub knowledge: Knowledge,
    pub schedules: Schedules,
    pub keys: Option<ApiKeys>,
    /// Cancelled when the service is told to stop. Streams end on it, so that they move to a replica.
    pub stop: CancellationToken,
}

pub(crate) async fn serve(settings: Settings, stop: CancellationToken) -> anyhow::Result<()> {
    let server = Server::bind(&settings.listen)?;
    let inngest = inngest::Endpoint::new(&settings, server.address())?;
    let store = settings.supervision.store()?;
    let mut runtimes = settings.supervision.remote_runtimes(&store)?;
    let models = Arc::new(Models::new(&settings.models)?);
    let Some(repo) = stop.run_until_cancelled(Repo::open(&settings.repo)).await.transpose()? else {
        return Ok(());
    };
    let knowledge = Knowledge::new(store.clone(), repo.clone(), models.clone());
    let engine = Engine::new(store.clone(), repo.clone(), models);
    let has_model = settings.models.is_configured();
    if has_model {
        runtimes.push(ServedRuntime::unlimited(Arc::new(engine.clone())));
    }
    let outbox = Outbox::new(&settings.outbox, repo.as_ref())?;
    let collectors = settings.telemetry.collectors(NAME)?;
    let supervisor =
        Supervisor::start(NAME, settings.supervision, store, runtimes, stop.clone()).await?;
    let telemetry = Telemetry::start(&supervisor, collectors);
    outbox.start(&supervisor).await;
    let bots = engine.clone();
    let writes =
        Arc::new(move |id: &str| bots.bots().find(id).is_ok_and(|bot| writes_to_repo(&bot)));
    let schedules = Schedules::start(supervisor.clone(), repo.clone(), writes).await;
    let keys = settings.listen.api_key;
    let app = App { supervisor, repo, engine, has_model, knowledge, schedules, keys, stop };
    let equipping = Box::pin(built_in::equip(&app, &settings.tools));
    app.stop.run_until_cancelled(equipping).await.transpose()?;

    if let Some(age) = settings.retention {
        app.supervisor.spawn_loop(retention::run(app.supervisor.store().clone(), age));
    }

    let (routes, document) = api::routes().finish();
    let supervisor = app.supervisor.clone();
    let served = server
        .metrics(telemetry.scraper())
        .readiness(move || std::future::ready(supervisor.readiness()))
        .keyless_routes(document)
        .keyless_routes(inngest.start(app.clone()))
        .keyless_routes(crate::ui::routes(&app))
        .keyless_routes(api::sockets(&app))
        .serve(routes.with_state(app.clone()), app.stop.clone())
        .await;

    telemetry.flush().await;
    app.supervisor.shut_down().await;
    if let Some(repo) = &app.repo {
        repo.close().await;
    }
    Ok(served?)
}

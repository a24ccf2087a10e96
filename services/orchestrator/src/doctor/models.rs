//! Each model that a bot uses, tried with a few tokens.

use std::collections::BTreeSet;
use std::time::Duration;

use bot_engine::model::{Message, Request};
use bot_engine::{Bots, Models};
use tokio::time::timeout;

use super::report::Report;

/// A local server may have to load the model first.
const DEADLINE: Duration = Duration::from_secs(120);
const CURE: &str = "Check the model's name, and its provider's address and key: OPENAI_BASE_URL \
    and OPENAI_API_KEY, or FORGE_PROVIDERS and FORGE_PROVIDER_KEYS.";

pub(super) async fn check(report: &mut Report, models: &Models, bots: &Bots) {
    report.topic("Models");
    let default =
        report.unless_failed(models.resolve(None), "The general agents run on that model.");
    let of_bots = bots.iter().filter_map(|bot| models.resolve(bot.model.as_deref()).ok());
    let names: BTreeSet<_> = of_bots.chain(default).collect();
    let messages = [Message::User("Say OK.".into())];
    for name in &names {
        let request = Request {
            model: Some(name),
            system: "Be brief.",
            messages: &messages,
            ..Request::default()
        };
        match timeout(DEADLINE, models.complete(request)).await {
            Ok(Ok(_)) => report.ok(format!("{name} answers")),
            Ok(Err(fault)) => report.fault(format!("{name}: {fault}"), CURE),
            Err(_) => report.fault(format!("{name} did not answer within {DEADLINE:?}"), CURE),
        }
    }
    if let Some(name) = models.embeddings_model() {
        match models.embed(&["OK"], &bot_engine::Meter::default()).await {
            Ok(_) => report.ok(format!("{name} embeds")),
            Err(fault) => report.fault(format!("FORGE_EMBEDDINGS_MODEL: {fault}"), CURE),
        }
    }
}

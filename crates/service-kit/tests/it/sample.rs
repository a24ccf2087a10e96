//! The service under test. This test binary runs itself to start one.

use std::process::ExitCode;

use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use service_kit::{ListenSettings, Server};
use test_kit::{Service, ServiceCommand};

const IS_SERVICE: &str = "SERVICE_KIT_IS_SERVICE";

#[derive(clap::Parser)]
struct Settings {
    #[command(flatten)]
    listen: ListenSettings,
    #[arg(long, env = "NOT_READY_BECAUSE")]
    not_ready_because: Option<String>,
    /// The test harness's own arguments.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    harness: Vec<String>,
}

pub(crate) fn service() -> ServiceCommand {
    let this = std::env::current_exe().expect("the test binary has a path");
    let arguments = ["sample::main", "--exact", "--ignored", "--nocapture", "--quiet"];
    arguments.into_iter().fold(Service::command(this), ServiceCommand::arg).env(IS_SERVICE, "1")
}

#[test]
#[ignore = "not a test, but the entry point of the service that the tests start"]
fn main() -> ExitCode {
    if std::env::var_os(IS_SERVICE).is_none() {
        return ExitCode::SUCCESS;
    }
    service_kit::main(
        service_kit::Threads::One,
        async |Settings { listen, not_ready_because, .. }, stop| {
            let server = Server::bind(&listen)?
                .readiness(move || {
                    std::future::ready(not_ready_because.clone().map_or(Ok(()), Err))
                })
                .keyless_routes(Router::new().route("/sign-in", get("sign in")));
            Ok(server.serve(routes(), stop).await?)
        },
    )
}

fn routes() -> Router {
    async fn hello(request: Request) -> &'static str {
        tracing::info!(?request, "greeting");
        "hello"
    }
    async fn panic() {
        panic!("on purpose");
    }
    async fn hang() {
        tracing::info!("hanging");
        std::future::pending::<()>().await;
    }
    Router::new().route("/hello", get(hello)).route("/panic", get(panic)).route("/hang", get(hang))
}

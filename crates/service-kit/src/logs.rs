//! Logs: on stderr, readable on a terminal and JSON elsewhere, filtered by `RUST_LOG`.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{IsTerminal, stderr};

use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

/// The target of the line that states the bound address. No filter hides that line, since with
/// `PORT=0` nothing else tells the port.
pub(crate) const ADDRESS_TARGET: &str = "service_kit::address";

/// rmcp reports each request at `info`, and a caller that hangs up as an error. sqlx reports each
/// notice from Postgres.
const DEFAULT_FILTER: &str = "info,rmcp=warn,rmcp::service=off,sqlx=warn";

/// Sends logs and panics to stderr. A second call does nothing.
pub fn init_logs() {
    let wanted = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let filter = EnvFilter::builder()
        .parse_lossy(format!("{DEFAULT_FILTER},{wanted},{ADDRESS_TARGET}=info"));
    let lines = fmt::layer().with_writer(stderr).log_internal_errors(false);
    let lines = if stderr().is_terminal() {
        lines.compact().with_target(false).boxed()
    } else {
        lines.json().flatten_event(true).with_span_list(false).boxed()
    };
    // Not a filter on the layer: when such a one refuses a bare `enabled!`, as sqlx makes for each
    // notice, it drops the thread's next event too.
    if tracing_subscriber::registry().with(lines).with(filter).try_init().is_err() {
        return;
    }
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        let captured = backtrace.status() == BacktraceStatus::Captured;
        tracing::error!(backtrace = captured.then(|| backtrace.to_string()), "{panic}");
    }));
}

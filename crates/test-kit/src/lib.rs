//! A private Postgres, a scripted LibreChat and a scripted model, with the means to run services
//! as real processes and to break their connections. It is never linked into a service.

pub mod fuzz;
pub mod librechat;
pub mod model;
pub mod repo;

mod browser;
mod eventually;
mod history;
mod log_file;
mod mcp_client;
mod net;
mod postgres;
mod proxy;
mod server;
mod service;
mod tether;
mod usage;

pub use browser::Browser;
pub use eventually::{PATIENCE, eventually};
pub use history::{run_sql, seed_jobs, seed_todos};
pub use mcp_client::{McpClient, RefusalKind, ToolRefusal};
pub use net::{free_port, http_client};
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use server::LocalServer;
pub use service::{Service, ServiceCommand};
pub use usage::{cpu_time, resident_memory};

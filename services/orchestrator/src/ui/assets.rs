//! The files that pages load. They are part of the binary.

use std::sync::OnceLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
use sha2::{Digest, Sha256};

use crate::App;

pub(super) static ICON: Asset =
    Asset::new("/ui/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg"));
pub(super) static SCRIPT: Asset =
    Asset::new("/ui/assets/live.js", "text/javascript", include_str!("assets/live.js"));
pub(super) static STYLES: Asset = Asset::new(
    "/ui/assets/styles.css",
    "text/css",
    concat!(
        include_str!("assets/base.css"),
        include_str!("assets/parts.css"),
        include_str!("assets/pages.css"),
    ),
);

pub(super) struct Asset {
    path: &'static str,
    media_type: &'static str,
    content: &'static str,
    address: OnceLock<String>,
}

impl Asset {
    const fn new(path: &'static str, media_type: &'static str, content: &'static str) -> Self {
        Self { path, media_type, content, address: OnceLock::new() }
    }

    /// It changes with the content, so that no browser keeps the file of an earlier release.
    pub(super) fn address(&self) -> &str {
        let version = || hex::encode(&Sha256::digest(self.content)[..6]);
        self.address.get_or_init(|| format!("{}?v={}", self.path, version()))
    }
}

pub(super) fn routes() -> Router<App> {
    [&ICON, &SCRIPT, &STYLES].into_iter().fold(Router::new(), |routes, asset| {
        let headers = [(CONTENT_TYPE, asset.media_type), (CACHE_CONTROL, "max-age=86400")];
        routes.route(asset.path, get((headers, asset.content)))
    })
}

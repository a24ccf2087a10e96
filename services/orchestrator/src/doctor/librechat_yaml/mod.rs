//! Forge's entries in a `librechat.yaml`. LibreChat passes over most of these faults in silence.

mod address;
mod headers;

use std::path::Path;

use forge_repo::Document;
use serde_json::Value;
use service_kit::ApiKeys;
use url::Url;

use super::report::Report;

const PATHS: [&str; 3] = ["/mcp", "/mcp/agents", "/mcp/todos"];

/// One of `mcpServers`.
struct Entry<'a> {
    name: &'a str,
    fields: &'a Value,
}

pub(super) async fn check(report: &mut Report, path: &Path, keys: Option<&ApiKeys>) {
    report.topic("librechat.yaml");
    let text = Document::read("", path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()));
    let Some(text) =
        report.unless_failed(text, "Give --librechat-yaml the file that LibreChat reads.")
    else {
        return;
    };
    // A snippet in the error could show a key.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let file = serde_saphyr::from_str_with_options::<Value>(text.text(), options);
    let file = file.map_err(|error| format!("it is not valid YAML: {error}"));
    let cure = "Mend that line. Use plain spaces, give each key once, and quote a value that begins with {.";
    let Some(file) = report.unless_failed(file, cure) else { return };

    let servers = file["mcpServers"].as_object().into_iter().flatten();
    let entries: Vec<_> =
        servers.map(|(name, fields)| Entry { name, fields }).filter(Entry::is_forge).collect();
    if entries.is_empty() {
        report.fault(
            "`mcpServers` has no entry for Forge",
            "Add those of deploy/librechat.yaml, at the top level of the file.",
        );
    }
    for entry in &entries {
        let faults = report.faults();
        entry.check_transport(report, &file["mcpSettings"]).await;
        headers::check(report, entry, keys);
        if report.faults() == faults {
            report.ok(entry.name);
        }
    }
}

impl Entry<'_> {
    fn is_forge(&self) -> bool {
        let has_header = self.headers().any(|(name, _)| name.to_lowercase().contains("forge"));
        self.fields["command"].is_null() && (has_header || self.is_called("forge"))
    }

    fn is_called(&self, word: &str) -> bool {
        let host = self.url().and_then(|url| url.host_str().map(str::to_lowercase));
        [self.name.to_lowercase(), host.unwrap_or_default()]
            .iter()
            .any(|name| name.split(|c: char| !c.is_alphanumeric()).any(|part| part == word))
    }

    fn url(&self) -> Option<Url> {
        http_kit::http_url(self.fields["url"].as_str()?).ok()
    }

    fn headers(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.fields["headers"].as_object().into_iter().flatten()
    }

    fn fault(&self, report: &mut Report, finding: &str, cure: &str) {
        report.fault(format!("{}: {finding}", self.name), cure);
    }

    async fn check_transport(&self, report: &mut Report, mcp_settings: &Value) {
        if !matches!(self.fields["type"].as_str(), Some("streamable-http" | "http")) {
            self.fault(
                report,
                "its `type` is not one that Forge speaks",
                "Set `type: streamable-http`.",
            );
        }
        if self.fields["requiresOAuth"] != false {
            let finding = "LibreChat will take Forge's 401 for a call to OAuth, and load no tools";
            self.fault(report, finding, "Add `requiresOAuth: false`.");
        }
        if self.fields["url"].as_str().is_some_and(|url| url.contains("${")) {
            return report
                .note(format!("{}: its `url` holds a variable, and was not checked", self.name));
        }
        let cure = "Set `url` to http://HOST:PORT/mcp, or to /mcp/agents or /mcp/todos there.";
        let Some(url) = self.url() else { return self.fault(report, "it has no HTTP `url`", cure) };
        if !PATHS.iter().any(|path| url.path().ends_with(path)) {
            self.fault(report, "Forge serves no MCP at the path in its `url`", cure);
        }
        if let Some(cure) = address::unblocking(&url, mcp_settings).await {
            self.fault(report, "LibreChat blocks its address", &cure);
        }
    }
}

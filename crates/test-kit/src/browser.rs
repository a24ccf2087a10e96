//! Headless Chromium, driven through chromedriver's WebDriver protocol.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::eventually::poll;
use crate::log_file::LogFile;
use crate::tether::Tether;
use crate::{PATIENCE, eventually, http_client};

/// The name under which WebDriver gives an element's reference.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// One tab. Elements are named by CSS selectors, and waited for. Dropping it ends the browser.
pub struct Browser {
    session: String,
    client: reqwest::Client,
    _tether: Tether,
    _profile: TempDir,
}

impl Browser {
    /// Needs `chromedriver` on the `PATH`.
    pub async fn start() -> Result<Self> {
        let (tether, log) = (Tether::new("kill -s KILL 0", &[])?, LogFile::new()?);
        let profile = TempDir::new()?;
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", profile.path()).stdin(Stdio::null());
        log.attach(&mut command)?;
        tether.spawn(&mut command).context("cannot run chromedriver; install chromium-driver")?;
        let stated_port = || {
            let text = log.text_from(0);
            let (_, rest) = text.split_once("successfully on port ")?;
            rest.split_once('.')?.0.parse::<u16>().ok()
        };
        let port = poll(stated_port).await.with_context(|| log.text_from(0))?;

        let mut flags = FLAGS.to_vec();
        // Chromium refuses to start as root with its sandbox on.
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "timeouts": { "implicit": PATIENCE.as_millis() / 2 },
        } } });
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser =
            Self { session, client: http_client(), _tether: tether, _profile: profile };
        let opened = browser.send("", wanted).await?;
        browser.session += &format!("/{}", opened["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.send("/url", json!({ "url": url })).await.map(drop)
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        self.send(&format!("{}/click", self.find(selector).await?), json!({})).await.map(drop)
    }

    /// A line break presses Enter.
    pub async fn type_into(&self, selector: &str, text: &str) -> Result<()> {
        let field = self.find(selector).await?;
        self.send(&format!("{field}/value"), json!({ "text": text })).await.map(drop)
    }

    /// The value of a JavaScript expression in the page.
    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.send("/execute/sync", script).await
    }

    /// Waits until an element shows `text`.
    pub async fn see(&self, selector: &str, text: &str) {
        let expression = format!(
            "[...document.querySelectorAll({})].some((it) => it.innerText.includes({}))",
            json!(selector),
            json!(text),
        );
        let is_shown = async || self.evaluate(&expression).await.ok().filter(|shown| shown == true);
        eventually(&format!("`{selector}` shows {text:?}"), is_shown).await;
    }

    /// Becomes a screen of this size, whose user prefers this colour scheme.
    pub async fn emulate(&self, (width, height): (u32, u32), scheme: &str) -> Result<()> {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await?;
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.devtools("Emulation.setEmulatedMedia", media).await.map(drop)
    }

    pub async fn disable_scripts(&self) -> Result<()> {
        self.devtools("Emulation.setScriptExecutionDisabled", json!({ "value": true }))
            .await
            .map(drop)
    }

    /// The screen, as a PNG.
    pub async fn screenshot(&self) -> Result<Vec<u8>> {
        let shot = self.devtools("Page.captureScreenshot", json!({})).await?;
        Ok(BASE64_STANDARD.decode(shot["data"].as_str().context("no picture")?)?)
    }

    /// What the console has logged as errors since the last call, such as a breach of the content policy.
    pub async fn errors(&self) -> Result<Vec<String>> {
        let log = self.send("/se/log", json!({ "type": "browser" })).await?;
        Ok(log.as_array().into_iter().flatten().map(|line| line["message"].to_string()).collect())
    }

    async fn find(&self, selector: &str) -> Result<String> {
        let found =
            self.send("/element", json!({ "using": "css selector", "value": selector })).await?;
        Ok(format!("/element/{}", found[ELEMENT].as_str().context("no element")?))
    }

    async fn devtools(&self, method: &str, parameters: Value) -> Result<Value> {
        self.send("/goog/cdp/execute", json!({ "cmd": method, "params": parameters })).await
    }

    async fn send(&self, path: &str, body: Value) -> Result<Value> {
        let request = self.client.post(format!("{}{path}", self.session)).json(&body);
        let response = request.timeout(PATIENCE).send().await?;
        let status = response.status();
        let value = response.json::<Value>().await?["value"].take();
        ensure!(status.is_success(), "{path} {body}: {}", value["message"]);
        Ok(value)
    }
}

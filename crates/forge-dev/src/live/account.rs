//! A LibreChat account, used as its web client would: to build and share agents, and to chat.

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Method, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use test_kit::PATIENCE;
use uuid::Uuid;

use super::{ENDPOINT, until};

/// LibreChat bans an account for one request that does not seem to come from a browser.
const BROWSER: &str = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0";

pub(super) struct Account {
    http: Client,
    api: String,
    token: SecretString,
    pub(super) id: String,
}

pub(super) struct Agent {
    pub(super) id: String,
    /// What LibreChat's permissions know it by.
    record_id: String,
}

impl Account {
    pub(super) async fn log_in(url: &Url, email: &str, password: &SecretString) -> Result<Self> {
        let http = Client::builder().user_agent(BROWSER).timeout(PATIENCE).build()?;
        let api = format!("{}/api", url.as_str().trim_end_matches('/'));
        let account = Self { http, api, token: SecretString::default(), id: String::new() };
        let credentials = json!({ "email": email, "password": password.expose_secret() });
        let login = account.call(Method::POST, "auth/login", Some(credentials)).await;
        let login = login.with_context(|| format!("cannot log in as {email}"))?;
        Ok(Self {
            token: text(&login["token"])?.into(),
            id: text(&login["user"]["_id"])?,
            ..account
        })
    }

    /// An agent on the scripted endpoint, with all the tools of these entries of `librechat.yaml`.
    pub(super) async fn create_agent(
        &self,
        name: &str,
        model: &str,
        servers: &[&str],
    ) -> Result<Agent> {
        let tools: Vec<_> = servers.iter().map(|key| format!("sys__all__sys_mcp_{key}")).collect();
        let agent = json!({
            "name": name,
            "provider": ENDPOINT,
            "model": model,
            // LibreChat does not otherwise ask a custom endpoint for usage.
            "model_parameters": { "streamUsage": true },
            "tools": tools,
        });
        let agent = self.call(Method::POST, "agents", Some(agent)).await?;
        ensure!(
            agent["tools"] == json!(tools),
            "LibreChat lacks one of {servers:?}; give it what `live --print-yaml` prints"
        );
        Ok(Agent { id: text(&agent["id"])?, record_id: text(&agent["_id"])? })
    }

    pub(super) async fn share(&self, agent: &Agent, user_id: &str) -> Result<()> {
        let viewer = json!({ "type": "user", "id": user_id, "accessRoleId": "agent_viewer" });
        let path = format!("permissions/agent/{}", agent.record_id);
        let change = json!({ "updated": [viewer], "removed": [] });
        self.call(Method::PUT, &path, Some(change)).await.map(drop)
    }

    pub(super) async fn delete(&self, agent: &Agent) -> Result<()> {
        self.call(Method::DELETE, &format!("agents/{}", agent.id), None).await.map(drop)
    }

    /// Says `prompt` in a new conversation, and returns the text of the answer.
    pub(super) async fn chat(&self, agent: &Agent, prompt: &str) -> Result<String> {
        let start = json!({
            "endpoint": "agents",
            "agent_id": agent.id,
            "text": prompt,
            "messageId": Uuid::new_v4(),
            "parentMessageId": Uuid::nil(),
        });
        let started = self.call(Method::POST, "agents/chat/agents", Some(start)).await?;
        let path = format!("messages/{}", text(&started["conversationId"])?);
        until("the chat's answer", async || {
            let messages = self.call(Method::GET, &path, None).await.ok()?;
            let parts = messages[1]["content"].as_array()?;
            Some(parts.iter().filter_map(|part| part["text"].as_str()).collect())
        })
        .await
    }

    /// Whether the server can steer a run and pause it for approval, as 0.8.8 can.
    pub(super) async fn can_steer(&self) -> Result<bool> {
        let status = self.status(&Uuid::new_v4().to_string()).await?;
        Ok(status.get("generationProtocolVersion").is_some())
    }

    pub(super) async fn abort(&self, conversation_id: &str) -> Result<()> {
        let run = json!({ "conversationId": conversation_id });
        self.call(Method::POST, "agents/chat/abort", Some(run)).await.map(drop)
    }

    pub(super) async fn status(&self, conversation_id: &str) -> Result<Value> {
        self.call(Method::GET, &format!("agents/chat/status/{conversation_id}"), None).await
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let mut request = self.http.request(method, format!("{}/{path}", self.api));
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.bearer_auth(self.token.expose_secret()).send().await?;
        let (status, body) = (response.status(), response.text().await?);
        let json = serde_json::from_str(&body).ok().filter(|_| status.is_success());
        json.with_context(|| format!("LibreChat answered {path} with {status}: {body:.300}"))
    }
}

fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).context("LibreChat's answer lacks a field")
}

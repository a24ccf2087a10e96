//! Where deliveries go.

use std::str::FromStr;

use clap::Args;
use http_kit::http_url;
use secrecy::SecretString;
use url::Url;

use crate::WebhookSecret;

#[derive(Debug, Clone, Default, Args)]
#[group(id = "outbox")]
#[command(next_help_heading = "Telling people", about = None, long_about = None)]
pub struct Settings {
    /// Where to post each todo for a person, such as a Slack incoming webhook
    #[arg(long, env = "FORGE_WEBHOOK_URL", hide_env_values = true, value_parser = http_url)]
    pub webhook_url: Option<Url>,

    /// Signs those posts as Standard Webhooks: whsec_ and a key in base64
    #[arg(long, env = "FORGE_WEBHOOK_SECRET", hide_env_values = true)]
    pub webhook_secret: Option<WebhookSecret>,

    /// A markdown file that gets a line for each todo for a person; relative to FORGE_REPO, if that is set
    #[arg(long, env = "FORGE_TODO_FILE")]
    pub todo_file: Option<String>,

    #[command(flatten)]
    pub inngest: InngestSettings,
}

/// Where Inngest is. Sending events and serving functions both go by it.
#[derive(Debug, Clone, Default, Args)]
#[group(id = "inngest-server")]
#[command(next_help_heading = "Inngest", about = None, long_about = None)]
pub struct InngestSettings {
    /// The key with which completion events are sent
    #[arg(long, env = "INNGEST_EVENT_KEY", hide_env_values = true)]
    pub inngest_event_key: Option<SecretString>,

    /// 1, or the address of an Inngest dev server, which needs no keys
    #[arg(long, env = "INNGEST_DEV")]
    pub inngest_dev: Option<InngestDev>,

    /// The branch environment, if any
    #[arg(long, env = "INNGEST_ENV")]
    pub inngest_env: Option<String>,

    /// The address of a self-hosted Inngest
    #[arg(long, env = "INNGEST_BASE_URL", value_parser = http_url)]
    pub inngest_base_url: Option<Url>,

    /// The address of Inngest's API, if it differs [default: https://api.inngest.com]
    #[arg(long, env = "INNGEST_API_BASE_URL", value_parser = http_url)]
    pub inngest_api_base_url: Option<Url>,

    /// The address that events go to, if it differs [default: https://inn.gs]
    #[arg(long, env = "INNGEST_EVENT_API_BASE_URL", value_parser = http_url)]
    pub inngest_event_api_base_url: Option<Url>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InngestDev {
    Off,
    At(Url),
}

impl FromStr for InngestDev {
    type Err = String;

    fn from_str(value: &str) -> Result<Self, String> {
        let server = match value.trim().to_ascii_lowercase().as_str() {
            "0" | "false" => return Ok(Self::Off),
            "1" | "true" => "http://localhost:8288",
            _ => value,
        };
        http_url(server).map(Self::At).map_err(|cure| format!("{cure}, or 1, or 0"))
    }
}

impl InngestSettings {
    /// Whether Inngest is a dev server, which neither signs nor wants keys.
    pub fn is_dev(&self) -> bool {
        self.dev_server().is_some()
    }

    /// With no slash at its end.
    pub fn api_origin(&self) -> &str {
        self.origin(self.inngest_api_base_url.as_ref(), "https://api.inngest.com")
    }

    /// With no slash at its end.
    pub fn event_origin(&self) -> &str {
        self.origin(self.inngest_event_api_base_url.as_ref(), "https://inn.gs")
    }

    fn dev_server(&self) -> Option<&Url> {
        match &self.inngest_dev {
            Some(InngestDev::At(server)) => Some(server),
            Some(InngestDev::Off) | None => None,
        }
    }

    fn origin<'a>(&'a self, own: Option<&'a Url>, cloud: &'a str) -> &'a str {
        let origin = own.or(self.inngest_base_url.as_ref()).or(self.dev_server());
        origin.map_or(cloud, Url::as_str).trim_end_matches('/')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_particular_address_wins() {
        let url = |host: &str| http_url(&format!("http://{host}")).ok();
        let mut settings = InngestSettings { inngest_dev: "0".parse().ok(), ..Default::default() };
        let origins = |it: &InngestSettings| format!("{} {}", it.api_origin(), it.event_origin());
        assert_eq!(origins(&settings), "https://api.inngest.com https://inn.gs");
        assert!(!settings.is_dev());

        settings.inngest_dev = "1".parse().ok();
        assert_eq!(origins(&settings), "http://localhost:8288 http://localhost:8288");
        settings.inngest_dev = "http://dev:1/".parse().ok();
        assert_eq!(origins(&settings), "http://dev:1 http://dev:1");
        (settings.inngest_base_url, settings.inngest_event_api_base_url) = (url("all"), url("e"));
        assert_eq!(origins(&settings), "http://all http://e");
        assert!("dev:8288".parse::<InngestDev>().is_err());
    }
}

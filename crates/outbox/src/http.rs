//! Posting to a receiver whose address is a secret.

use std::time::Duration;

use http_kit::root_cause;
use reqwest::{Client, RequestBuilder, StatusCode, redirect};

use crate::courier::Outcome;

const DEADLINE: Duration = Duration::from_secs(10);

/// A redirect would turn the post into a GET, whose success would lose the delivery.
pub fn client() -> reqwest::Result<Client> {
    Client::builder()
        .user_agent(concat!("forge/", env!("CARGO_PKG_VERSION")))
        .timeout(DEADLINE)
        .redirect(redirect::Policy::none())
        .build()
}

/// The body of a refusal is left unread, since servers repeat the path in it.
pub(crate) async fn send(request: RequestBuilder) -> Outcome {
    send_expecting(request, |status| status.is_success()).await
}

pub(crate) async fn send_expecting(
    request: RequestBuilder,
    is_good: fn(StatusCode) -> bool,
) -> Outcome {
    match request.send().await {
        Ok(response) if is_good(response.status()) => Ok(()),
        Ok(response) => Err(format!("the receiver answered {}", response.status())),
        Err(error) if error.is_timeout() => {
            Err(format!("the receiver did not answer within {} s", DEADLINE.as_secs()))
        }
        Err(error) => Err(format!("the receiver cannot be reached: {}", root_cause(error))),
    }
}

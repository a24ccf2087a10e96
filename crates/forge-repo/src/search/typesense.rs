//! Searches an existing Typesense index of the repo.

use std::time::Duration;

use http_kit::{BodyError, http_url, read_body};
use reqwest::header::{HeaderMap, HeaderValue};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::{Hit, SearchEngine, SearchResults};
use crate::settings::{TypesenseSettings, given};
use crate::text::shorten;

const DEADLINE: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;
/// An index may hold whole files, where the built-in one holds passages.
const MAX_TEXT_CHARS: usize = 1200;

pub(crate) struct Typesense {
    client: reqwest::Client,
    search_url: Url,
    query_by: String,
    path_field: String,
    heading_field: String,
    text_field: String,
}

/// Why the built-in index must answer. It completes the sentence "Typesense …".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("did not answer within {DEADLINE:?}")]
    TimedOut,
    #[error("could not be reached")]
    Unreachable,
    #[error("answered {status}: {message}")]
    Refused { status: u16, message: String },
    #[error("sent a reply that is no search result")]
    Malformed,
    #[error("found nothing")]
    Empty,
    #[error("has no text in the field `{field}` (set {setting})")]
    NoField { field: String, setting: &'static str },
}

impl From<reqwest::Error> for Unavailable {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() { Self::TimedOut } else { Self::Unreachable }
    }
}

#[derive(Deserialize)]
struct Reply {
    found: usize,
    hits: Vec<ReplyHit>,
}

#[derive(Deserialize)]
struct ReplyHit {
    document: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct Refusal {
    message: String,
}

impl Typesense {
    /// `None` if no server is set. The error names the setting that is wrong.
    pub(crate) fn new(settings: &TypesenseSettings) -> Result<Option<Self>, String> {
        let Some(url) = given(settings.typesense_url.as_deref()) else { return Ok(None) };
        let or = |value: &Option<String>, default: &str| {
            given(value.as_deref()).unwrap_or(default).to_owned()
        };
        let bad_url = "TYPESENSE_URL is not an address such as http://typesense:8108";
        let mut search_url = http_url(url).map_err(|_| bad_url)?;
        let collection = or(&settings.typesense_collection, "forge");
        (search_url.path_segments_mut().map_err(|()| bad_url)?).pop_if_empty().extend([
            "collections",
            &collection,
            "documents",
            "search",
        ]);

        let key = given(settings.typesense_api_key.as_ref().map(ExposeSecret::expose_secret));
        let mut key = HeaderValue::from_str(key.unwrap_or_default())
            .map_err(|_| "TYPESENSE_API_KEY holds a character that no key has")?;
        key.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert("x-typesense-api-key", key);
        // A redirect would take the key along, to wherever it leads.
        let client = (reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()))
            .default_headers(headers)
            .timeout(DEADLINE)
            .build()
            .map_err(|error| format!("cannot make a client for Typesense: {error}"))?;

        let text_field = or(&settings.typesense_text_field, "content");
        Ok(Some(Self {
            client,
            search_url,
            query_by: or(&settings.typesense_query_by, &text_field),
            path_field: or(&settings.typesense_path_field, "path"),
            heading_field: or(&settings.typesense_heading_field, "heading"),
            text_field,
        }))
    }

    pub(crate) async fn search(
        &self,
        query: &str,
        offset: usize,
        limit: usize,
    ) -> Result<SearchResults, Unavailable> {
        let fields = format!("{},{},{}", self.path_field, self.heading_field, self.text_field);
        let request = (self.client.get(self.search_url.clone()))
            .query(&[("q", query), ("query_by", &self.query_by), ("include_fields", &fields)])
            .query(&[("offset", offset), ("per_page", limit)])
            // Remote embedders refuse a prefix search.
            .query(&[("prefix", false)]);
        let response = request.send().await?;
        let status = response.status();
        let body = read_body(response, MAX_REPLY_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => Unavailable::Malformed,
            BodyError::Broken(error) => error.into(),
        })?;
        if !status.is_success() {
            let Refusal { message } = serde_json::from_slice(&body).unwrap_or_default();
            let status = status.as_u16();
            return Err(Unavailable::Refused { status, message: shorten(&message, 200) });
        }
        let reply: Reply = serde_json::from_slice(&body).map_err(|_| Unavailable::Malformed)?;
        if reply.found == 0 {
            return Err(Unavailable::Empty);
        }
        let hits = reply.hits.iter().take(limit).map(|hit| self.hit(&hit.document));
        let hits = hits.collect::<Result<_, _>>()?;
        Ok(SearchResults {
            hits,
            total: reply.found,
            engine: SearchEngine::Typesense,
            fallback: None,
        })
    }

    fn hit(&self, document: &Map<String, Value>) -> Result<Hit, Unavailable> {
        let text = |field: &str| document.get(field).and_then(Value::as_str);
        let required = |field: &str, setting| {
            text(field).ok_or_else(|| Unavailable::NoField { field: field.to_owned(), setting })
        };
        Ok(Hit {
            path: required(&self.path_field, "TYPESENSE_PATH_FIELD")?.to_owned(),
            heading: text(&self.heading_field).unwrap_or_default().to_owned(),
            text: shorten(required(&self.text_field, "TYPESENSE_TEXT_FIELD")?, MAX_TEXT_CHARS),
        })
    }
}

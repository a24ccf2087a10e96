//! What all HTTP clients share: addresses, bounded bodies and the causes of errors.

use std::error::Error;
use std::iter::successors;

use reqwest::Response;
use url::Url;

/// It does not repeat the text, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("give an address that begins with http:// or https://")]
pub struct NotHttp;

pub fn http_url(text: &str) -> Result<Url, NotHttp> {
    Url::parse(text).ok().filter(is_http).ok_or(NotHttp)
}

pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

#[derive(Debug)]
pub enum BodyError {
    TooLarge,
    Broken(reqwest::Error),
}

/// Reads a whole body of at most `limit` bytes. The deadline is the caller's to set.
pub async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, BodyError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(BodyError::Broken)? {
        if body.len() + chunk.len() > limit {
            return Err(BodyError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// What went wrong underneath. The URL is left out, since it may hold a password or a key.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_http_addresses_are_taken() {
        assert_eq!(http_url(" HTTPS://a.test/b\n").unwrap().as_str(), "https://a.test/b");
        for text in ["", "a.test", "localhost:8080", "ftp://a.test", "javascript:alert(1)"] {
            assert_eq!(http_url(text), Err(NotHttp), "{text}");
        }
    }

    #[tokio::test]
    async fn a_body_is_read_whole_or_not_at_all() {
        let response = || http::Response::new("four").into();
        assert_eq!(read_body(response(), 4).await.unwrap(), b"four");
        assert!(matches!(read_body(response(), 3).await, Err(BodyError::TooLarge)));
    }

    #[test]
    fn a_cause_never_holds_the_address() {
        let refusal = http::Response::builder().status(500).body("").unwrap();
        let error = Response::from(refusal).error_for_status().unwrap_err();
        let cause = root_cause(error.with_url(http_url("http://a.test/secret").unwrap()));
        assert!(cause.contains("500") && !cause.contains("secret"), "{cause}");
    }
}

//! Inngest's signing keys: `X-Inngest-Signature` on calls and replies, and the token for its API.

use std::str::FromStr;

use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// How far a signature's time may be from ours, either way.
const WINDOW_SECONDS: u64 = 300;

/// `signkey-<environment>-<hex>`, or the bare hex of a self-hosted server.
#[derive(Debug, Clone)]
pub struct SigningKey {
    prefix: String,
    secret: SecretString,
}

impl FromStr for SigningKey {
    type Err = std::convert::Infallible;

    fn from_str(key: &str) -> Result<Self, Self::Err> {
        let key = key.trim();
        let secret = key.strip_prefix("signkey-").and_then(|rest| rest.split_once('-'));
        let secret = secret.map_or(key, |(_, secret)| secret);
        Ok(Self { prefix: key[..key.len() - secret.len()].into(), secret: secret.into() })
    }
}

impl SigningKey {
    pub(super) fn is_well_formed(&self) -> bool {
        hex::decode(self.secret.expose_secret()).is_ok_and(|bytes| !bytes.is_empty())
    }

    /// The header for `body`, at a time in Unix seconds.
    pub fn sign(&self, body: &[u8], time: i64) -> String {
        format!("t={time}&s={}", hex::encode(self.mac(body, time).finalize().into_bytes()))
    }

    /// What Inngest's API takes as a bearer token.
    pub(super) fn token(&self) -> String {
        format!("{}{}", self.prefix, self.hash())
    }

    /// Here the key is decoded from hex, which for signing it is not.
    pub(super) fn hash(&self) -> String {
        hex::encode(Sha256::digest(hex::decode(self.secret.expose_secret()).unwrap_or_default()))
    }

    fn mac(&self, body: &[u8], time: i64) -> Hmac<Sha256> {
        mac(&self.secret).chain_update(body).chain_update(time.to_string())
    }
}

pub(super) fn mac(secret: &SecretString) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret.expose_secret().as_bytes()).expect("HMAC takes a key of any length")
}

/// The key that signed `body`, if one did so lately.
pub(super) fn signer<'a>(
    keys: &'a [SigningKey],
    header: &str,
    body: &[u8],
    now: i64,
) -> Option<&'a SigningKey> {
    let field = |name| header.split('&').find_map(|pair| pair.strip_prefix(name));
    let time =
        field("t=")?.parse::<i64>().ok().filter(|time| time.abs_diff(now) <= WINDOW_SECONDS)?;
    let signature = hex::decode(field("s=")?).ok()?;
    let signer_of =
        |body: &[u8]| keys.iter().find(|key| key.mac(body, time).verify_slice(&signature).is_ok());
    // Inngest signs a sync's canonical JSON, but sends another spelling of it.
    signer_of(body).or_else(|| {
        let mut canonical = serde_json::from_slice::<Value>(body).ok()?;
        canonical.sort_all_objects();
        signer_of(canonical.to_string().as_bytes())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vectors() -> Value {
        serde_json::from_str(include_str!("../../tests/vectors/inngest/signatures.json")).unwrap()
    }

    fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_default()
    }

    fn key(value: &Value) -> SigningKey {
        text(value).parse().unwrap()
    }

    #[test]
    fn signatures_and_tokens_are_the_sdks() {
        let vectors = vectors();
        for case in vectors["signing"].as_array().unwrap() {
            let time = case["timestamp"].as_i64().unwrap();
            let header = key(&case["key"]).sign(text(&case["body"]).as_bytes(), time);
            assert_eq!(header, case["header"], "{}", case["name"]);
        }
        for case in vectors["bearer"].as_array().unwrap() {
            assert_eq!(key(&case["key"]).token(), case["token"]);
        }
    }

    #[test]
    fn it_accepts_what_the_sdk_does_and_also_raw_bytes() {
        let vectors = vectors();
        let keys = [key(&vectors["signing_key"]), key(&vectors["signing_key_fallback"])];
        let now = vectors["now"].as_i64().unwrap();
        for case in vectors["verify"].as_array().unwrap() {
            let signer = signer(&keys, text(&case["header"]), text(&case["body"]).as_bytes(), now);
            let expected =
                case["sdk_accepts"] == true || text(&case["name"]).ends_with("raw bytes");
            assert_eq!(signer.is_some(), expected, "{}", case["name"]);
        }
    }
}

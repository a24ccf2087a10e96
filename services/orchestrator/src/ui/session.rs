//! Cookies, and the sessions that one of them holds.
//!
//! A session is an expiry, signed with the key that opened it. So it holds on every replica with
//! nothing stored, and ends when that key is removed.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, ORIGIN};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use service_kit::ApiKeys;
use sha2::Sha256;

const NAME: &str = "forge_session";
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The `Set-Cookie` value that opens a session.
pub(super) fn open(key: &str, request: &HeaderMap) -> String {
    let token = token(key, (Timestamp::now() + LIFETIME).as_second());
    set_cookie(NAME, &token, "/", LIFETIME, request)
}

pub(super) fn close(request: &HeaderMap) -> String {
    set_cookie(NAME, "", "/", Duration::ZERO, request)
}

pub(super) fn is_open(keys: &ApiKeys, request: &HeaderMap) -> bool {
    cookies(request, NAME).any(|token| is_valid(keys, token, Timestamp::now().as_second()))
}

pub(super) fn cookies<'a>(request: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    // Another application on the host may have set a cookie that is not even text.
    let lines = request.get_all(COOKIE).iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    pairs.filter(move |(found, _)| *found == name).map(|(_, value)| value)
}

/// `Lax`, so that a link in a chat or an email opens its page and not the sign-in.
pub(super) fn set_cookie(
    name: &str,
    value: &str,
    path: &str,
    lifetime: Duration,
    request: &HeaderMap,
) -> String {
    let says_https = |name| request.get(name).is_some_and(|it| it.as_bytes().starts_with(b"https"));
    let is_https = says_https(ORIGIN.as_str()) || says_https("x-forwarded-proto");
    let (seconds, secure) = (lifetime.as_secs(), if is_https { "; Secure" } else { "" });
    format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}

fn mac(key: &str, expiry: i64) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(NAME).chain_update(expiry.to_be_bytes())
}

fn token(key: &str, expiry: i64) -> String {
    format!("{expiry}-{}", hex::encode(mac(key, expiry).finalize().into_bytes()))
}

fn is_valid(keys: &ApiKeys, token: &str, now: i64) -> bool {
    let Some((expiry, signature)) = token.split_once('-') else { return false };
    let (Ok(expiry), Ok(signature)) = (expiry.parse(), hex::decode(signature)) else {
        return false;
    };
    now < expiry
        && keys
            .secrets()
            .any(|key| mac(key.expose_secret(), expiry).verify_slice(&signature).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_lasts_until_it_expires_or_its_key_is_removed() {
        let keys = |list: &str| list.parse::<ApiKeys>().expect("these are keys");
        let token = token("old", 1000);

        assert!(is_valid(&keys("new,old"), &token, 999));
        assert!(!is_valid(&keys("new,old"), &token, 1000));
        assert!(!is_valid(&keys("new"), &token, 999));
        assert!(!is_valid(&keys("old"), &token.replacen("1000", "2000", 1), 999));
        assert!(!is_valid(&keys("old"), "1000-", 999));
    }
}

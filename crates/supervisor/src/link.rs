//! Links that let their holder read one job, for a limited time.
//!
//! A link's token is its expiry and a signature over that and the job's id. Nothing is stored for
//! it, and every process that shares the database accepts it.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use jobs_store::{JobId, Store, Timestamp};
use sha2::Sha256;
use url::Url;

use crate::{Error, Result, Supervisor};

const DAY_SECONDS: i64 = 24 * 60 * 60;
/// Half of the digest is past guessing, and a model has to copy each character of it.
const SIGNATURE_BYTES: usize = 16;

pub(crate) struct LinkSigner(Hmac<Sha256>);

impl Supervisor {
    /// `None` without `FORGE_PUBLIC_URL`, or until the database is first reached. Never log it.
    pub fn job_link(&self, job: &JobId) -> Option<String> {
        let mut link = self.public_url()?.clone();
        link.path_segments_mut().ok()?.pop_if_empty().extend(["ui", "jobs", job.as_str()]);
        let expiry = expiry(Timestamp::now().0.as_second(), self.settings.link_days);
        link.query_pairs_mut().append_pair("link", &self.link_signer.get()?.token(job, expiry));
        Some(link.into())
    }

    /// For how much longer a link's token admits its holder to this job, if it does.
    pub fn link_lifetime(&self, job: &JobId, token: &str) -> Result<Option<Duration>> {
        let signer = self.link_signer.get().ok_or_else(|| {
            Error::Unavailable("Forge has not reached its database yet. Try again shortly.".into())
        })?;
        Ok(signer.lifetime(job, token, Timestamp::now().0.as_second()))
    }

    pub fn public_url(&self) -> Option<&Url> {
        self.settings.public_url.as_ref()
    }
}

impl LinkSigner {
    pub(crate) async fn load(store: &Store) -> jobs_store::Result<Self> {
        Ok(Self::new(&store.link_secret().await?))
    }

    fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    fn mac(&self, job: &JobId, expiry: i64) -> Hmac<Sha256> {
        self.0.clone().chain_update(expiry.to_be_bytes()).chain_update(job.as_str())
    }

    fn token(&self, job: &JobId, expiry: i64) -> String {
        let signature = self.mac(job, expiry).finalize().into_bytes();
        format!("{expiry}-{}", hex::encode(&signature[..SIGNATURE_BYTES]))
    }

    fn lifetime(&self, job: &JobId, token: &str, now: i64) -> Option<Duration> {
        let (expiry, signature_text) = token.split_once('-')?;
        let expiry = expiry.parse().ok()?;
        let mut signature = [0; SIGNATURE_BYTES];
        hex::decode_to_slice(signature_text, &mut signature).ok()?;
        self.mac(job, expiry).verify_truncated_left(&signature).ok()?;
        (now < expiry).then(|| Duration::from_secs(expiry.abs_diff(now)))
    }
}

/// The end of a UTC day, so that a job's report does not differ from one check to the next.
fn expiry(now: i64, days: u16) -> i64 {
    (now / DAY_SECONDS + 1 + i64::from(days)) * DAY_SECONDS
}

/// The dashboard's own paths begin at the root, so the address can have no path.
pub(crate) fn parse_public_url(text: &str) -> Result<Url, &'static str> {
    let is_origin = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
    let url = http_kit::http_url(text).ok().filter(is_origin);
    url.ok_or("give a scheme and a host, and no path, such as https://forge.example.com")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_admits_to_one_job_until_it_expires() {
        let (signer, job) = (LinkSigner::new(b"secret"), JobId::from("agt_a"));
        let token = signer.token(&job, 1000);

        assert_eq!(signer.lifetime(&job, &token, 400), Some(Duration::from_secs(600)));
        assert_eq!(signer.lifetime(&job, &token, 1000), None);
        assert_eq!(signer.lifetime(&"agt_b".into(), &token, 400), None);
        assert_eq!(LinkSigner::new(b"another").lifetime(&job, &token, 400), None);
        for altered in [&token.replacen("1000", "9000", 1), &token[..token.len() - 2], "1000-", ""]
        {
            assert_eq!(signer.lifetime(&job, altered, 400), None, "{altered}");
        }
    }

    #[test]
    fn links_of_one_day_expire_together_and_none_early() {
        assert_eq!(expiry(0, 7), 8 * DAY_SECONDS);
        assert_eq!(expiry(DAY_SECONDS - 1, 7), 8 * DAY_SECONDS);
    }

    #[test]
    fn the_public_address_is_an_origin() {
        for good in ["https://forge.example.com", "http://localhost:8080/", " https://Forge.test "]
        {
            assert!(parse_public_url(good).is_ok(), "{good}");
        }
        for bad in ["forge.test", "localhost:8080", "https://a.test/ui", "https://u:p@a.test"] {
            assert!(parse_public_url(bad).is_err(), "{bad}");
        }
    }
}

//! The keys that admit a client.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use secrecy::SecretString;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// One or more keys, parsed from a comma-separated list. Several serve a rotation.
#[derive(Clone)]
pub struct ApiKeys {
    keys: Arc<[Key]>,
}

struct Key {
    secret: SecretString,
    /// Digests have one length, so comparing them gives away not even the key's length.
    digest: [u8; 32],
}

/// Why a list of keys was refused. It never repeats a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidKeys {
    #[error("it holds no key; make one with `openssl rand -hex 32`")]
    Empty,
    #[error("a key holds a space or a character outside ASCII; separate keys with commas")]
    NotSendable,
}

impl ApiKeys {
    /// Whether `candidate` is one of the keys, in constant time.
    pub fn admits(&self, candidate: &str) -> bool {
        let candidate = digest(candidate);
        let matches = self.keys.iter().map(|key| key.digest.ct_eq(&candidate));
        matches.fold(Choice::from(0), |any, this| any | this).into()
    }

    /// The keys in the order given, for signing and for calling another service.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretString> {
        self.keys.iter().map(|key| &key.secret)
    }
}

impl FromStr for ApiKeys {
    type Err = InvalidKeys;

    fn from_str(list: &str) -> Result<Self, InvalidKeys> {
        let keys = list.split(',').map(str::trim).filter(|key| !key.is_empty()).map(|key| {
            let sendable = key.bytes().all(|byte| byte.is_ascii_graphic());
            sendable.then(|| Key { secret: key.into(), digest: digest(key) })
        });
        let keys: Arc<[Key]> = keys.collect::<Option<_>>().ok_or(InvalidKeys::NotSendable)?;
        if keys.is_empty() { Err(InvalidKeys::Empty) } else { Ok(Self { keys }) }
    }
}

impl fmt::Debug for ApiKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ApiKeys({} hidden)", self.keys.len())
    }
}

fn digest(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

//! The secret that an aggregator and its learners share, and how each proves it without sending it.

use crate::Packed;
use fedclock_base::{Error, Result};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// The environment variable that can hold a token.
pub const TOKEN_VARIABLE: &str = "FEDCLOCK_TOKEN";

/// It differs from the byte of either [`Side`]. Builds without TLS prove any nonce with the token itself, and must not be
/// led to give away a session's token in that way.
const SESSION_BYTE: u8 = 3;

#[derive(Clone)]
pub struct Token(String);

/// Who gives a proof. Each side has its own, so that neither can send the other's back.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    Learner = 1,
    Aggregator = 2,
}

/// 32 bytes that nobody can guess.
pub fn nonce() -> Result<Packed<u8>> {
    let mut bytes = vec![0; 32];
    getrandom::fill(&mut bytes).map_err(|cause| Error::Run(format!("the system gives no random numbers: {cause}")))?;
    Ok(Packed(bytes))
}

impl Token {
    /// `text` without the white space around it, unless that leaves nothing.
    pub fn new(text: &str) -> Option<Self> {
        Some(Self(text.trim().to_owned())).filter(|token| !token.0.is_empty())
    }

    pub fn random() -> Result<Self> {
        Ok(Self(fedclock_base::digest(&nonce()?)))
    }

    /// The secret itself, for a private file or a child's environment.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// The token for one link, whose TLS session has this `binding`. A proof made with it holds in no other session.
    #[doc(hidden)]
    pub fn for_session(&self, binding: &[u8]) -> Self {
        let key = self.mac(SESSION_BYTE, binding).finalize().into_bytes();
        Self(fedclock_base::hexadecimal(&key))
    }

    /// HMAC-SHA-256 of the side's byte and the nonce that the other side sent.
    pub fn prove(&self, side: Side, nonce: &[u8]) -> Packed<u8> {
        Packed(self.mac(side as u8, nonce).finalize().into_bytes().to_vec())
    }

    /// Takes the same time wherever a wrong proof differs.
    pub fn accepts(&self, side: Side, nonce: &[u8], proof: &[u8]) -> bool {
        self.mac(side as u8, nonce).verify_slice(proof).is_ok()
    }

    fn mac(&self, first_byte: u8, rest: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.0.as_bytes()).expect("HMAC takes a key of any length");
        mac.chain_update([first_byte]).chain_update(rest)
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_is_an_hmac_that_fits_one_token_side_and_nonce() {
        let token = Token::new(" secret\r\n").unwrap();
        let proof = token.prove(Side::Learner, b"nonce");
        // From Python: hmac.digest(b"secret", b"\1nonce", "sha256").hex()
        let hex: String = proof.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "b4bafe98d521e27c14d35645f8236b5b3981885ff1d17153c435ba79ceba3037");
        assert!(token.accepts(Side::Learner, b"nonce", &proof));
        assert!(!token.accepts(Side::Aggregator, b"nonce", &proof) && !token.accepts(Side::Learner, b"other", &proof));
        assert!(!Token::new("other").unwrap().accepts(Side::Learner, b"nonce", &proof));
        assert!(!token.accepts(Side::Learner, b"nonce", &[]) && !format!("{token:?}").contains("secret"));
        // From Python: hmac.digest(b"secret", b"\3binding", "sha256").hex()
        let for_session = "11cf221503f2f767ab584d922f0f351862b0b3592f4e63d36fab3ea558e98f36";
        assert_eq!(token.for_session(b"binding").reveal(), for_session);
    }
}

//! TLS 1.3 without certificates.
//!
//! The listening side makes up a key, and the connecting side takes any key. That alone would let someone in between
//! hold one session with each side. But each session has a secret of its own, its *binding*, which goes into the proofs
//! of the token. A proof from one session is therefore worthless in another.

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::sign::any_eddsa_type;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{ClientConfig, ConnectionCommon, DigitallySignedStruct, ServerConfig, SignatureScheme};
use std::io;
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

/// An encrypted connection, whose other end has yet to prove who it is.
pub(crate) struct Session {
    pub(crate) stream: TlsStream<TcpStream>,
    pub(crate) binding: Vec<u8>,
}

pub(crate) async fn accept(stream: TcpStream) -> io::Result<Session> {
    let config = server_config().map_err(io::Error::other)?;
    let stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
    Ok(Session { binding: binding_of(stream.get_ref().1)?, stream: stream.into() })
}

pub(crate) async fn connect(stream: TcpStream) -> io::Result<Session> {
    let config = client_config().map_err(io::Error::other)?;
    let name = ServerName::from(stream.peer_addr()?.ip());
    let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await?;
    Ok(Session { binding: binding_of(stream.get_ref().1)?, stream: stream.into() })
}

/// The `tls-exporter` channel binding of RFC 9266.
fn binding_of<Side>(connection: &ConnectionCommon<Side>) -> io::Result<Vec<u8>> {
    connection.export_keying_material(vec![0; 32], b"EXPORTER-Channel-Binding", None).map_err(io::Error::other)
}

#[allow(deprecated, reason = "rustls prefers AWS-LC for its post-quantum key exchange, but that is a large C build")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn server_config() -> Result<ServerConfig, rustls::Error> {
    let pair = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).or(Err(rustls::Error::FailedToGetRandomBytes))?;
    let key = any_eddsa_type(&pair.as_ref().into())?;
    let public_key = key.public_key().expect("an Ed25519 key knows its public half").to_vec();
    let keys = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(vec![public_key.into()], key)));
    let builder = ServerConfig::builder_with_provider(Arc::new(provider())).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(keys));
    // No session is ever resumed.
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn client_config() -> Result<ClientConfig, rustls::Error> {
    let provider = provider();
    let verifier = AnyKey(provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_protocol_versions(&[&TLS13])?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// Takes any key that the other side can sign with.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

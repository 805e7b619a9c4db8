//! TLS 1.2 and 1.3 with whoever answers. A probe goes by address and sends no secret, so any certificate will do.

mod p521;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, PeerMisbehaved, SignatureScheme,
    StreamOwned,
};

use super::connection::Connection;

/// `name` is sent as SNI, unless it is an address.
pub fn handshake(
    mut connection: Connection,
    name: ServerName<'static>,
) -> Result<StreamOwned<ClientConnection, Connection>> {
    // rustls prefers aws-lc for its post-quantum key exchange. A probe has no secret to protect, and aws-lc would
    // add a minute to each build.
    #[expect(deprecated)]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.push(&p521::P521);
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate))
        .with_no_client_auth();
    let mut session = ClientConnection::new(Arc::new(config), name)?;
    while session.is_handshaking() {
        session.complete_io(&mut connection).map_err(explain)?;
    }
    Ok(StreamOwned::new(session, connection))
}

fn explain(error: io::Error) -> anyhow::Error {
    let cause = match (error.kind(), error.get_ref().and_then(|inner| inner.downcast_ref())) {
        (_, Some(Error::InvalidMessage(_))) => {
            anyhow!("the answer is not TLS; the port may expect plain HTTP")
        }
        (_, Some(Error::PeerMisbehaved(PeerMisbehaved::SignedKxWithWrongAlgorithm))) => {
            anyhow!(
                "the probe cannot take the server's signature under TLS 1.2; an RSA-PSS key needs TLS 1.3"
            )
        }
        (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset, _) => {
            anyhow!("the server hung up; the port may expect plain HTTP")
        }
        _ => error.into(),
    };
    cause.context("the TLS handshake failed")
}

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![
            SignatureScheme::ECDSA_NISTP256_SHA256,
            SignatureScheme::ECDSA_NISTP384_SHA384,
            SignatureScheme::ECDSA_NISTP521_SHA512,
            SignatureScheme::ED25519,
            SignatureScheme::ED448,
            SignatureScheme::RSA_PSS_SHA256,
            SignatureScheme::RSA_PSS_SHA384,
            SignatureScheme::RSA_PSS_SHA512,
            SignatureScheme::RSA_PKCS1_SHA256,
            SignatureScheme::RSA_PKCS1_SHA384,
            SignatureScheme::RSA_PKCS1_SHA512,
            // rsa_pss_pss_sha256, 384 and 512, for a key that is itself RSA-PSS. rustls has no names for them.
            SignatureScheme::Unknown(0x0809),
            SignatureScheme::Unknown(0x080a),
            SignatureScheme::Unknown(0x080b),
        ]
    }
}

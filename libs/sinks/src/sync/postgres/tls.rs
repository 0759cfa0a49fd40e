//! libpq's `sslmode`, which says both whether to encrypt and how much of the server's certificate to check.

use std::sync::Arc;

use deltasplit_common::{Error, FailAs, FailureKind, Result, names};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(Debug)]
struct Verifier {
    /// Without these, any certificate passes.
    authorities: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn unreadable(path: &str, why: impl std::fmt::Display) -> Error {
    Error::request(format_args!("cannot read {path} as PEM: {why}"))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unreadable(path, error))
}

/// `identity` has the paths of a client's certificate and key.
pub fn connector(
    mode: &str,
    authority: Option<String>,
    identity: Option<(String, String)>,
) -> Result<(SslMode, MakeRustlsConnect)> {
    let (use_of_tls, verifies) = match mode {
        "disable" => (SslMode::Disable, false),
        "allow" | "prefer" => (SslMode::Prefer, false),
        "require" => (SslMode::Require, authority.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        _ => {
            let mode = names::excerpt(mode);
            return Err(Error::request(format_args!(
                "sslmode cannot be \"{mode}\"; give disable, prefer, require, verify-ca or verify-full"
            )));
        }
    };
    let (provider, mut authorities) = (Arc::new(aws_lc_rs::default_provider()), verifies.then(RootCertStore::empty));
    // The system's authorities sign anyone's certificate, so under those the name is all that counts.
    let own = authority.filter(|path| path != "system");
    if let Some(authorities) = &mut authorities {
        authorities.add_parsable_certificates(
            own.as_deref().map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
        );
    }
    let checks_name = mode == "verify-full" || own.is_none();
    let verifier = Verifier { authorities, checks_name, algorithms: provider.signature_verification_algorithms };
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config =
        config.fail_as(FailureKind::Internal)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity {
        None => config.with_no_client_auth(),
        Some((certificate, path)) => {
            let key = PrivateKeyDer::from_pem_file(&path).map_err(|error| unreadable(&path, error))?;
            config.with_client_auth_cert(certificates(&certificate)?, key).fail_as(FailureKind::Request)?
        }
    };
    Ok((use_of_tls, MakeRustlsConnect::new(config)))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(authorities) = &self.authorities {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                authorities,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            self.checks_name.then(|| verify_server_name(&certificate, name)).transpose()?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! Opens the socket, with TLS as `sslmode` says.

use std::sync::Arc;

use bytes::BytesMut;
use frazil_base::{Context, Error, Result};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::address::{Address, SslMode};
use super::frames::{Socket, lost};

pub(super) async fn open(address: &Address) -> Result<Box<dyn Socket>> {
    let Address { host, port, .. } = address;
    if let Some(network) = &address.network {
        return network.connect().await;
    } else if address.is_unix_socket() {
        let path = format!("{host}/.s.PGSQL.{port}");
        return Ok(Box::new(UnixStream::connect(path).await.map_err(Error::unavailable)?));
    }
    let mut socket = TcpStream::connect((&**host, *port)).await.map_err(Error::unavailable)?;
    socket.set_nodelay(true).map_err(lost)?;
    let mode = address.ssl_mode();
    if mode == SslMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(lost)?;
    match socket.read_u8().await.map_err(lost)? {
        b'S' => {}
        b'N' if mode == SslMode::Prefer => return Ok(Box::new(socket)),
        b'N' => {
            return Err(Error::denied(
                "it offers no TLS. Turn `ssl` on in the server, or add ?sslmode=disable to the URL \
                 if you trust the network.",
            ));
        }
        _ => return Err(Error::unavailable("it does not answer as PostgreSQL does")),
    }
    let name = ServerName::try_from(host.clone()).or_invalid("the database's host")?;
    match TlsConnector::from(Arc::new(config(address)?)).connect(name, socket).await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(error) => Err(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(why)) => Error::denied(format_args!(
                "its certificate cannot be trusted ({why}). Give the certificate of its authority \
                 with ?sslrootcert=FILE; that of RDS is Amazon's global-bundle.pem."
            )),
            _ => lost(error),
        }),
    }
}

fn config(address: &Address) -> Result<ClientConfig> {
    #[expect(deprecated, reason = "the other provider would be one more crypto stack")]
    let (provider, mode) = (Arc::new(crypto::ring::default_provider()), address.ssl_mode());
    let trusted = match &address.root_certificate {
        _ if mode < SslMode::VerifyCa => Vec::new(),
        Some(pem) => certificates(pem, "sslrootcert")?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let algorithms = provider.signature_verification_algorithms;
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .or_internal("cannot set up TLS")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { mode, trusted, roots, algorithms }));
    match (&address.certificate, &address.private_key) {
        (None, None) => Ok(config.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(&read_pem(key.expose(), "sslkey")?)
                .map_err(|_| Error::invalid("sslkey holds no unencrypted key in PEM"))?;
            config
                .with_client_auth_cert(certificates(certificate, "sslcert")?, key)
                .or_invalid("sslcert and sslkey")
        }
        _ => Err(Error::invalid("give both sslcert and sslkey, or neither")),
    }
}

fn read_pem(path_or_text: &str, name: &str) -> Result<Vec<u8>> {
    match path_or_text.contains("-----BEGIN") {
        true => Ok(path_or_text.into()),
        false => std::fs::read(path_or_text).or_invalid(format_args!("cannot read {name}")),
    }
}

fn certificates(path_or_text: &str, name: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read_pem(path_or_text, name)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| Error::invalid(format_args!("{name} holds no certificate in PEM")))
}

#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= SslMode::VerifyCa {
            let (parsed, all) = (ParsedCertificate::try_from(own)?, self.algorithms.all);
            // PostgreSQL's manual has servers sign their own certificate, and clients trust it.
            if !self.trusted.iter().any(|trusted| trusted == own) {
                let roots = &self.roots;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            }
            if self.mode == SslMode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

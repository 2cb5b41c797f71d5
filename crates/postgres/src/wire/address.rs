//! Where a database is, and how to sign in.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use frazil_base::{Context, Error, Result, Secret};
use percent_encoding::percent_decode_str;
use url::Url;

use super::frames::Socket;

/// Stands in for the way to a server. The simulation has one of its own.
#[async_trait]
pub trait Network: fmt::Debug + Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Socket>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug)]
pub struct Address {
    /// A name, an IP address, or the folder of a Unix socket.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) password: Option<Secret>,
    ssl_mode: Option<SslMode>,
    /// Each is a file's path, or PEM text.
    pub(crate) root_certificate: Option<String>,
    pub(crate) certificate: Option<String>,
    pub(crate) private_key: Option<Secret>,
    pub(crate) connect_timeout: Duration,
    pub(crate) network: Option<Arc<dyn Network>>,
}

impl Address {
    /// `parameters` have libpq's names, and override the URL. No error repeats either.
    pub fn new(url: Option<&str>, parameters: &[(&str, &str)]) -> Result<Self> {
        let mut address = Self {
            host: String::new(),
            port: 5432,
            database: String::new(),
            user: String::new(),
            password: None,
            ssl_mode: None,
            root_certificate: None,
            certificate: None,
            private_key: None,
            connect_timeout: Duration::from_secs(15),
            network: None,
        };
        if let Some(url) = url {
            address.read_url(url)?;
        }
        parameters.iter().try_for_each(|(name, value)| address.set(name, value))?;
        if address.host.is_empty() || address.user.is_empty() {
            return Err(Error::invalid(
                "the database needs a host and a user, as in postgres://user@host/database",
            ));
        }
        if address.database.is_empty() {
            address.database = address.user.clone();
        }
        Ok(address)
    }

    /// Gives the password to use if none was given.
    pub fn or_password(self, password: Option<String>) -> Self {
        Self { password: self.password.or(password.map(Secret::new)), ..self }
    }

    pub fn through(self, network: Option<Arc<dyn Network>>) -> Self {
        Self { network, ..self }
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        const FORM: &str = "the database's URL must look like postgres://user@host:5432/database, \
                            with special characters percent-encoded";
        let url = Url::parse(url.strip_prefix("jdbc:").unwrap_or(url)).or_invalid(FORM)?;
        // An `@` further on ended a password with a `/`, `?` or `#`, whose parts must not be shown.
        let has_stray_at = url.username().is_empty() && url.as_str().contains('@')
            || url.path().contains('@')
            || url.fragment().is_some();
        if !["postgres", "postgresql"].contains(&url.scheme()) || has_stray_at {
            return Err(Error::invalid(FORM));
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let path = url.path().trim_start_matches('/');
        let password = url.password().unwrap_or_default();
        let parts =
            [("host", host), ("user", url.username()), ("password", password), ("dbname", path)];
        let query = url.query().into_iter().flat_map(|query| query.split('&'));
        let query = query.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        self.port = url.port().unwrap_or(self.port);
        for (name, value) in parts.into_iter().chain(query).filter(|(_, value)| !value.is_empty()) {
            self.set(name, &percent_decode_str(value).decode_utf8().or_invalid(FORM)?)?;
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "host" => self.host = value.into(),
            "port" => self.port = value.parse().or_invalid("the database's port")?,
            "dbname" => self.database = value.into(),
            "user" => self.user = value.into(),
            "password" => self.password = Some(Secret::new(value)),
            "sslrootcert" => self.root_certificate = Some(value.into()).filter(|it| it != "system"),
            "sslcert" => self.certificate = Some(value.into()),
            "sslkey" => self.private_key = Some(Secret::new(value)),
            "connect_timeout" => {
                let seconds: u64 = value.parse().or_invalid("connect_timeout")?;
                self.connect_timeout = Duration::from_secs(seconds.clamp(1, 3600));
            }
            "sslmode" => {
                self.ssl_mode = Some(match value {
                    "disable" => SslMode::Disable,
                    "allow" | "prefer" => SslMode::Prefer,
                    "require" => SslMode::Require,
                    "verify-ca" => SslMode::VerifyCa,
                    "verify-full" => SslMode::VerifyFull,
                    _ => {
                        return Err(Error::invalid(
                            "sslmode is one of disable, prefer, require, verify-ca and verify-full",
                        ));
                    }
                })
            }
            _ => {
                return Err(Error::invalid(format_args!(
                    "Frazil does not know the URL's parameter {name}. It knows host, port, dbname, \
                     user, password, sslmode, sslrootcert, sslcert, sslkey and connect_timeout."
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn is_unix_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub(crate) fn ssl_mode(&self) -> SslMode {
        let is_loopback =
            self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        match (self.ssl_mode, &self.root_certificate) {
            _ if self.is_unix_socket() => SslMode::Disable,
            (Some(SslMode::Require), Some(_)) => SslMode::VerifyCa,
            (Some(mode), _) => mode,
            (None, None) if is_loopback => SslMode::Prefer,
            (None, _) => SslMode::VerifyFull,
        }
    }
}

impl Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "database {} at {}:{}", self.database, self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address> {
        Address::new(Some(url), &[])
    }

    #[test]
    fn a_url_is_decoded_and_parameters_override_it() {
        let url = "postgresql://a%40b:p%2Fw+d@[::1]:6543/my%20shop?connect_timeout=3";
        let address = Address::new(Some(url), &[("port", "1")]).unwrap();
        assert_eq!(address.to_string(), "database my shop at ::1:1");
        assert_eq!(address.user, "a@b");
        assert_eq!(address.or_password(Some("other".into())).password.unwrap().expose(), "p/w+d");
    }

    #[test]
    fn certificates_are_verified_by_default_off_loopback() {
        let mode = |rest: &str| parse(&format!("postgres://app@{rest}")).unwrap().ssl_mode();
        assert_eq!(mode("db.invalid/shop"), SslMode::VerifyFull);
        assert_eq!(mode("localhost.invalid/shop"), SslMode::VerifyFull);
        assert_eq!(mode("127.0.0.1/shop"), SslMode::Prefer);
        assert_eq!(mode("127.0.0.1/shop?sslrootcert=ca.pem"), SslMode::VerifyFull);
        assert_eq!(mode("db.invalid/shop?sslmode=require"), SslMode::Require);
    }

    #[test]
    fn no_error_shows_a_password() {
        for url in [
            "postgres://app:hunter2/x@host/db",
            "postgres://app:12/hunter2@host/db",
            "postgres://app:12?hunter2=1@host/db",
            "postgres://app:12#hunter2@host/db",
            "mysql://app:hunter2@host/db",
            "host=db password=hunter2",
        ] {
            let error = parse(url).unwrap_err().to_string();
            assert!(error.contains("must look like") && !error.contains("hunter2"), "{error}");
        }
    }
}

//! From a URL and the `PG*` variables to the settings of a connection. No message quotes the URL.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tiltyard_commit::{Error, Result};
use tokio_postgres::Config;
use url::Url;

/// The parameters that a URL may have, each with the variable that stands in for it.
const PARAMETERS: [(&str, &str); 12] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
];
const DEFAULTS: [(&str, &str); 4] =
    [("connect_timeout", "5"), ("host", "localhost"), ("port", "5432"), ("application_name", "tiltyard")];

type Parameters = BTreeMap<&'static str, String>;

pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) tls: ClientConfig,
    /// The URL without a password or parameters.
    pub(crate) name: String,
}

impl Settings {
    pub(crate) fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut given: Parameters = DEFAULTS.into_iter().map(|(key, value)| (key, value.into())).collect();
        let variables = PARAMETERS.into_iter().filter_map(|(key, name)| Some((key, variable(name)?)));
        given.extend(variables.chain(parse(url)?).filter(|(_, value)| !value.is_empty()));

        // Otherwise a standby that comes first would hide the primary.
        if given["host"].contains(',') {
            given.entry("target_session_attrs").or_insert_with(|| "read-write".into());
        }
        let mode = match given.get("sslmode").map(String::as_str) {
            None if given["host"].split(',').all(is_local) => "disable",
            None | Some("require" | "verify-ca" | "verify-full") => "require",
            Some("allow" | "prefer") => "prefer",
            Some("disable") => "disable",
            Some(_) => return Err(invalid("has an sslmode other than disable, prefer, require or verify-full")),
        };
        given.insert("sslmode", mode.into());
        let authorities = given.remove("sslrootcert");
        let roots = if mode == "disable" { RootCertStore::empty() } else { roots(authorities.as_deref())? };
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions().map_err(Error::internal)?.with_root_certificates(roots);

        let pair = |(key, value): (_, &String)| format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
        let config = given.iter().map(pair).collect::<String>().parse();
        let config =
            config.map_err(|error| invalid(&format!("is not valid: {}", tiltyard_commit::with_causes(&error))))?;
        let user = given.get("user").map(|user| format!("{user}@")).unwrap_or_default();
        let database = given.get("dbname").map_or("", String::as_str);
        let name = format!("postgres://{user}{}:{}/{database}", given["host"], given["port"]);
        Ok(Self { config, tls: tls.with_no_client_auth(), name })
    }
}

fn parse(text: &str) -> Result<Parameters> {
    let malformed =
        || invalid("must look like postgres://USER@HOST:PORT/DB, with a password percent-encoded or in PGPASSWORD");
    let url = Url::parse(text).map_err(|_| malformed())?;
    // A '/', '?' or '#' in a password would move the rest of it into a part that is shown.
    let is_cut = url[url::Position::BeforePath..].contains('@') || url.fragment().is_some();
    if !matches!(url.scheme(), "postgres" | "postgresql") || !url.has_authority() || is_cut {
        return Err(malformed());
    }
    let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let mut parameters = Parameters::from([
        ("host", decoded(url.host_str().unwrap_or_default().trim_matches(['[', ']']))),
        ("port", url.port().map(|port| port.to_string()).unwrap_or_default()),
        ("dbname", decoded(url.path().trim_start_matches('/'))),
        ("user", decoded(url.username())),
        ("password", decoded(url.password().unwrap_or_default())),
    ]);
    let keys = PARAMETERS.map(|(key, _)| key);
    // Not as a form, in which '+' is a space.
    for (key, value) in
        url.query().unwrap_or_default().split_terminator('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    {
        let known = keys.into_iter().find(|known| *known == key);
        parameters.insert(
            known.ok_or_else(|| invalid(&format!("takes only the parameters {}", keys.join(", "))))?,
            decoded(value),
        );
    }
    Ok(parameters)
}

fn is_local(host: &str) -> bool {
    host == "localhost" || host.starts_with('/') || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn roots(file: Option<&str>) -> Result<RootCertStore> {
    let certificates = match file.filter(|file| *file != "system") {
        Some(file) => (CertificateDer::pem_file_iter(file).and_then(Iterator::collect))
            .map_err(|error| Error::invalid_input(format!("cannot read the sslrootcert {file:?}: {error}")))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

fn invalid(fault: &str) -> Error {
    Error::invalid_input(format!("the store's URL {fault}"))
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    fn settings(url: &str) -> Result<Settings> {
        let variables =
            [("PGHOST", "db.invalid"), ("PGPORT", "6432"), ("PGUSER", "etl"), ("PGPASSWORD", r"it's \ odd")];
        Settings::new(url, |name| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| (*value).into()))
    }

    #[test]
    fn the_url_counts_before_the_variables() {
        let Settings { config, name, .. } = settings("postgres:///lake").unwrap();
        assert_eq!((&*name, config.get_password()), ("postgres://etl@db.invalid:6432/lake", Some(&br"it's \ odd"[..])));
        assert_eq!(config.get_ssl_mode(), SslMode::Require);

        let Settings { config, name, .. } = settings("postgresql://me:a%2Fb+c@127.0.0.1/x?port=1").unwrap();
        assert_eq!((&*name, config.get_password()), ("postgres://me@127.0.0.1:1/x", Some(&b"a/b+c"[..])));
        assert_eq!(config.get_ssl_mode(), SslMode::Disable);
    }

    #[test]
    fn a_bad_url_is_not_quoted() {
        for url in [
            "postgres://u:12/hunter@h/d",
            "postgres://u:1?hunter@h",
            "postgres://u:1#hunter@h",
            "mysql://u:hunter@h",
            "postgres://h?hunter",
            "postgres://u:hunter@h?sslmode=x",
        ] {
            assert!(!format!("{:?}", settings(url).err().unwrap()).contains("hunter"), "{url}");
        }
    }
}

//! Certificates for servers on this machine.

use serde_json::json;

use crate::python;

const SCRIPT: &str = "
import datetime, ipaddress
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string('CN=test')
now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address('127.0.0.1'))])
builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(hosts, False)
public = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
result = [public.decode(), key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()]
";

/// A certificate for 127.0.0.1 that signs itself, as PEM text. It needs the Python environment.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// What a client trusts.
    pub public: String,
    /// The private key.
    pub key: String,
}

impl Certificate {
    /// One with a new key.
    pub fn generate() -> Self {
        let (public, key) = serde_json::from_value(python::run(SCRIPT, json!({}))).expect("a certificate and a key");
        Self { public, key }
    }
}

//! PostgreSQL on 127.0.0.1, as a manifest store.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use super::Cluster;
use crate::Certificate;

/// A new server, which is stopped when dropped. It is set up carelessly: unless a client asks, commits stay in its
/// memory for ten seconds, and a crash loses them.
#[derive(Debug)]
pub struct PostgresServer {
    cluster: Cluster,
    address: SocketAddr,
}

impl PostgresServer {
    /// That of the user `tiltyard`.
    pub const PASSWORD: &str = "the-password-of-postgres";

    /// Starts it, with TLS if it is given a certificate.
    pub fn start(certificate: Option<&Certificate>) -> Self {
        let cluster = Cluster::create(&["--username=tiltyard", "--pwfile=password", "--auth=scram-sha-256"]);
        let address =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|free| free.local_addr()).expect("a free port");
        if let Some(Certificate { public, key }) = certificate {
            cluster.write("data/server.crt", public);
            cluster.write("data/server.key", key);
        }
        let (port, has_tls) = (address.port(), certificate.is_some());
        let settings = format!(
            "listen_addresses='127.0.0.1'\nport={port}\nssl={has_tls}\nunix_socket_directories=''\n\
             fsync=off\nsynchronous_commit=off\nwal_writer_delay=10s\n"
        );
        cluster.write("data/postgresql.auto.conf", &settings);
        cluster.run("pg_ctl", &["start", "--log=log"]);
        Self { cluster, address }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// With the password.
    pub fn url(&self) -> String {
        format!("postgres://tiltyard:{}@{}/postgres", Self::PASSWORD, self.address)
    }

    /// Runs SQL, and returns what it prints.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.cluster.run("psql", &["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, &self.url()])
    }

    /// Ends it without a shutdown, and returns once it has recovered.
    pub fn crash_and_restart(&self) {
        self.cluster.run("pg_ctl", &["restart", "--mode=immediate", "--log=log"]);
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        // It fails only if the server is not running.
        drop(self.cluster.command("pg_ctl").args(["stop", "--mode=immediate"]).output());
    }
}

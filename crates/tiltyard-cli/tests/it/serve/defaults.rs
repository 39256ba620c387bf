//! Who can use a server that was given no tokens.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use super::Served;
use crate::shell::{Ran, Shell};

/// `tiltyard`, as run by the account whose home is the folder `user`.
fn run_by(shell: &Shell, user: &str, line: &str) -> Command {
    let mut command = shell.command(line);
    command.env("HOME", shell.path(user)).env("USERPROFILE", shell.path(user));
    command
}

fn serve(shell: &Shell, listen: &str) -> Served {
    Served::spawn(&mut run_by(shell, "owner", &format!("serve --catalog lake --json --listen {listen}")))
}

fn token(shell: &Shell, server: &Served) -> std::path::PathBuf {
    shell.path("owner/.tiltyard/tokens").join(server.url.trim_start_matches("http://").replace(':', "-"))
}

/// The status of a listing that is sent with these header lines.
fn status(server: &Served, headers: &str) -> String {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(stream, "GET /v1/namespace/$/list HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

#[test]
fn only_the_owner_can_use_the_server() {
    let shell = Shell::with_cities();
    let server = serve(&shell, "127.0.0.1:0");
    let run =
        |user, line: &str, url: &str| Ran::from(run_by(&shell, user, line).args(["--catalog", url]).output().unwrap());
    run("owner", "write t cities.csv", &server.url).ok();
    run("neighbour", "drop t", &server.url).fails(1, &["needs a bearer token"]);
    assert_eq!(run("owner", "count t", &server.url.replace("127.0.0.1", "localhost")).ok(), "6\n");

    let file = token(&shell, &server);
    let secret = std::fs::read_to_string(&file).unwrap();
    let with_secret = format!("Host: localhost\r\nAuthorization: Bearer {secret}");
    assert_eq!(status(&server, &with_secret), "200");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);

    // Whoever is shown the token of a server that died can do nothing with it.
    let address = server.url.trim_start_matches("http://").to_owned();
    drop(server);
    let server = serve(&shell, &address);
    assert_eq!(status(&server, &with_secret), "401");
    assert_eq!(run("owner", "count t", &server.url).ok(), "6\n");
    #[cfg(unix)]
    {
        server.signal(&shell, "TERM").ok();
        assert!(!file.exists());
    }
}

#[test]
fn a_server_on_this_machine_answers_to_no_other_name() {
    let shell = Shell::new();
    let (own, open) = (serve(&shell, "127.0.0.1:0"), Served::start(&shell, "--catalog lake"));
    let secret = std::fs::read_to_string(token(&shell, &own)).unwrap();
    for server in [&own, &open] {
        let with_host = |host| status(server, &format!("Host: {host}\r\nAuthorization: Bearer {secret}"));
        assert_eq!(["localhost:2333", "127.0.0.1", "[::1]:80"].map(with_host), ["200"; 3]);
        assert_eq!(["rebound.example:2333", "localhost.example", "127.0.0.1.example"].map(with_host), ["403"; 3]);
    }
}

#[test]
fn a_server_with_nowhere_to_keep_its_token_does_not_start() {
    let shell = Shell::new();
    shell.file("owner", "a file, not a folder");
    let ran = Ran::from(run_by(&shell, "owner", "serve --catalog lake --listen 127.0.0.1:0").output().unwrap());
    ran.fails(1, &["cannot keep the server's token", "--tokens", "--allow-unauthenticated"]);
}

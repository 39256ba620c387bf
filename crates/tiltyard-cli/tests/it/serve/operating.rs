//! Flags, tokens and signals.

use super::Served;
use crate::shell::{Ran, Shell};

const WRITER: &str = "the-secret-of-etl";
const READER: &str = "the-secret-of-dashboards";

#[test]
fn the_commands_work_through_a_server() {
    let shell = Shell::with_cities();
    let server = Served::start(&shell, "--catalog lake");
    let run = |line: &str| shell.run(&format!("{line} --catalog {}", server.url));
    run("catalog create-namespace geo").ok();
    run("transact --append geo.a=cities.csv --append geo.b=cities.csv").ok();
    run("write geo.a cities.csv").ok();
    run("compact geo.a").ok();
    run("cleanup geo.a --older-than 0s").ok();
    run("catalog rename geo.b geo.c").ok();
    assert_eq!(run("count geo.c").ok(), shell.ok("count t"));
    assert_eq!(run("snapshot geo.a geo.c").ok(), shell.ok("snapshot geo.a geo.c --catalog lake"));
    run("drop geo.c").ok();
    run("count geo.c").fails(1, &["geo.c", "not found"]);
    run("write geo.a cities.csv --commit unsafe").fails(1, &["REST catalog"]);
    run("count geo.a -o catalog_timeout=soon").fails(1, &["catalog_timeout"]);
}

#[test]
fn only_tables_of_the_warehouse_can_be_registered() {
    let shell = Shell::with_cities();
    let server = Served::start(&shell, "--catalog lake");
    let register = |location: &str| shell.run(&format!("catalog register x \"{location}\" --catalog {}", server.url));
    shell.ok("write named cities.csv --catalog lake");
    #[cfg(unix)]
    std::os::unix::fs::symlink(shell.path("t"), shell.path("lake/link")).unwrap();
    for location in ["../t", shell.path("t").to_str().unwrap(), "__manifest", "link"] {
        register(location).fails(1, &[]);
    }
    shell.ok("write lake/old/cities cities.csv");
    register(shell.path("lake/old/cities").canonicalize().unwrap().to_str().unwrap()).ok();
}

#[cfg(unix)]
#[test]
fn tokens_are_checked_and_never_shown() {
    let shell = Shell::with_cities();
    shell.file("tokens", format!("# who may call\netl read-write {WRITER}\r\n\n  dashboards\tread-only {READER}"));
    let server = Served::start(&shell, "--catalog lake --tokens tokens -vv");
    let run = |token: &str, line: &str| {
        let mut command = shell.command(&format!("{line} -vv --catalog {}", server.url));
        let ran = Ran::from(command.env("TILTYARD_CATALOG_TOKEN", token).output().unwrap());
        assert!(!ran.stderr.contains("the-secret"), "{ran:#?}");
        ran
    };
    run("", "write t cities.csv").fails(1, &["needs a bearer token"]);
    run("the-secret-of-nobody", "write t cities.csv").fails(1, &["does not know the token"]);
    run(WRITER, "write t cities.csv").ok();
    run(READER, "write t cities.csv").fails(1, &["read-only"]);
    assert_eq!(run("", &format!("count t -o catalog_token={READER}")).ok(), shell.ok("count t"));

    let log = server.signal(&shell, "TERM").fails(0, &["audit", "dashboards"]).stderr;
    let audit = std::fs::read_to_string(shell.path("audit.jsonl")).unwrap();
    assert!(audit.contains(r#""caller":"etl""#) && !(log + &audit).contains("the-secret"));
}

#[cfg(unix)]
#[test]
fn ctrl_c_is_a_clean_end() {
    let shell = Shell::new();
    Served::start(&shell, "--catalog lake").signal(&shell, "INT").ok();
}

#[test]
fn bad_settings_stop_the_server_from_starting() {
    let shell = Shell::new();
    let serve = |flags: &str| shell.run(&format!("serve --catalog lake --listen 127.0.0.1:0 {flags}"));
    for (tokens, words) in [
        ("# none yet\n", "no token"),
        (WRITER, "line 1"),
        ("etl write read=crm.customers", "no secret"),
        ("\netl read-write the-secret", "line 2"),
    ] {
        shell.file("tokens", tokens);
        assert!(!serve("--tokens tokens").fails(1, &[words]).stderr.contains("the-secret"));
    }
    serve("--tokens missing").fails(1, &["missing"]);
    serve("--audit-log no/such/folder").fails(1, &["audit log"]);
    serve("--request-timeout 0s").fails(2, &["--request-timeout"]);
    shell.run("serve --listen 127.0.0.1:0").fails(2, &["--catalog"]);
    shell.run("serve --catalog lake --listen 2333").fails(2, &["127.0.0.1:2333"]);

    let running = Served::start(&shell, "--catalog lake");
    let taken = running.url.trim_start_matches("http://");
    shell.run(&format!("serve --catalog lake --listen {taken}")).fails(1, &["cannot listen", taken]);
}

#[cfg(unix)]
#[track_caller]
fn eventually(is_so: impl Fn() -> bool) {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(100));
    assert!((0..300).any(|_| {
        pause();
        is_so()
    }));
}

#[cfg(unix)]
#[test]
#[ignore = "needs pylance"]
fn tokens_and_the_audit_log_change_under_a_running_server_that_speaks_tls() {
    let (shell, certificate) = (Shell::new(), tiltyard_testkit::Certificate::generate());
    shell.file("cert.pem", certificate.public);
    shell.file("key.pem", certificate.key);
    shell.file("tokens", format!("etl administer=\"my sales\" read {WRITER}"));
    let server = Served::start(&shell, "--catalog lake --tokens tokens --tls-cert cert.pem --tls-key key.pem");
    let run = |key: &str, line: &str| {
        let mut command = shell
            .command(&format!("--catalog {} -o catalog_ca_file=cert.pem -o catalog_api_key={key} catalog", server.url));
        Ran::from(command.args(line.splitn(2, ' ')).output().unwrap())
    };
    run(WRITER, "create-namespace my sales").ok();

    std::fs::rename(shell.path("audit.jsonl"), shell.path("audit.1")).unwrap();
    shell.file("tokens", "half a");
    let id = server.process.as_ref().unwrap().id().to_string();
    assert!(shell.program("kill").args(["-HUP", &id]).status().unwrap().success());
    eventually(|| shell.path("audit.jsonl").exists());
    run(WRITER, "drop-namespace my sales").ok();
    assert_eq!(std::fs::read_to_string(shell.path("audit.jsonl")).unwrap().lines().count(), 1);

    shell.file("tokens", format!("dashboards read {READER}"));
    eventually(|| run(WRITER, "list").stderr.contains("does not know the token"));
    run(READER, "list").ok();
    shell.file("tokens", "");
    eventually(|| run(READER, "list").stderr.contains("does not know the token"));
    server.signal(&shell, "TERM").fails(0, &["not reloaded", "line 1"]);
}

#[cfg(unix)]
#[test]
fn idle_connections_do_not_use_up_the_open_files() {
    use std::io::{Read, Write};

    let shell = Shell::with_cities();
    let line = "ulimit -n 100; exec \"$0\" serve --catalog lake --listen 127.0.0.1:0 --json --allow-unauthenticated";
    let server = Served::spawn(shell.program("sh").args(["-c", line, crate::shell::BINARY]));
    let go_idle = |_| {
        let mut connection = std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        connection.write_all(b"GET /health HTTP/1.1\r\n\r\n").and(connection.read_exact(&mut [0; 12])).unwrap();
        connection
    };
    let _idle: Vec<_> = (0..150).map(go_idle).collect();
    shell.ok(&format!("write t cities.csv --deadline 20s --catalog {}", server.url));
}

#[tokio::test]
async fn a_catalog_that_has_gone_is_not_ready() {
    let shell = Shell::new();
    shell.ok("catalog create-namespace n --catalog lake");
    let server = Served::start(&shell, "--catalog lake");
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let status = async || http.get(format!("{}/ready", server.url)).send().await.unwrap().status();
    assert_eq!(status().await, 200);
    std::fs::rename(shell.path("lake"), shell.path("unmounted")).unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(status().await, 503);
}

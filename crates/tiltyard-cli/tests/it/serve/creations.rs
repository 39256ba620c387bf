//! Tables that are created through a server.

use tiltyard_testkit::{Gate, HttpFault, Proxy, When};

use super::{Served, connect};
use crate::names::tables;
use crate::shell::Shell;

#[tokio::test]
async fn a_creation_that_fails_or_is_killed_leaves_no_name() {
    let shell = Shell::with_cities();
    let server = Served::start(&shell, "--catalog lake");
    let (proxy, gate) = (Proxy::start(&server.url), Gate::new());
    let transact = |steps: &str| format!("transact --catalog {} --append new=cities.csv {steps}", proxy.url());
    shell.ok(&format!("write a cities.csv --catalog {}", server.url));
    connect(&server.url).await.declare_table("declared").await.unwrap();

    shell.run(&transact("--delete a=nope=1")).fails(1, &["nope"]);
    assert!(!shell.path("lake/new.lance").exists());
    proxy.inject(When::method("POST").target("batch-create").once(), HttpFault::Pause(gate.clone()));
    let mut writer = shell.command(&transact("--delete a=true")).spawn().unwrap();
    gate.reached().await;
    writer.kill().unwrap();
    writer.wait().unwrap();
    assert_eq!([tables(&shell, &server.url), tables(&shell, "lake")], [["a", "declared"]; 2]);

    shell.ok(&transact("--delete a=true"));
    assert_eq!(tables(&shell, &server.url), ["a", "declared", "new"]);
    assert_eq!(shell.ok("count new --catalog lake"), shell.ok("count t"));
}

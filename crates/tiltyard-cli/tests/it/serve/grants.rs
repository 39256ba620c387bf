//! Every route and every command, with each grant and with none.

use serde_json::json;

use super::Served;
use crate::shell::{Ran, Shell};

/// The last two are no grant on the namespace `s`, and no token.
const GRANTS: [&str; 8] = ["read=s", "read", "write=s", "write", "administer=s", "administer", "administer=other", ""];

/// The least grant that will do, for the routes that it is enough for.
const ROUTES: [(&str, &str); 6] = [
    ("read=s", "namespace/describe namespace/exists namespace/list namespace/table/list table/describe table/exists"),
    ("read=s", "table/count_rows table/tiltyard/columns table/version/list table/version/describe"),
    ("read", "tiltyard/log tiltyard/state tiltyard/tag/list"),
    (
        "write=s",
        "table/declare table/create table/insert table/merge_insert table/update table/delete table/tiltyard/append \
         table/version/create table/version/batch-create table/batch-commit tiltyard/commit table/tiltyard/permit-branch",
    ),
    (
        "administer=s",
        "namespace/create namespace/drop table/rename table/deregister table/drop table/version/delete \
         table/tiltyard/permit-maintenance",
    ),
    ("administer", "table/register tiltyard/tag/create tiltyard/tag/delete"),
];

/// In an order in which each succeeds when it is first allowed to.
const COMMANDS: &[(&str, &str)] = &[
    ("read=s", "scan s.t"),
    ("read=s", "count s.t"),
    ("read=s", "nearest s.t --column vector --vector 1,2"),
    ("read=s", "changes s.t --from 0"),
    ("read=s", "blob s.b data --where true"),
    ("read=s", "show s.t"),
    ("read=s", "log s.t"),
    ("read=s", "verify s.t"),
    ("administer=s", "verify s.torn --repair"),
    ("read=s", "snapshot s.t s.b"),
    ("read=s", "resolve s.t 7c9e6679-7425-40de-944b-e07fc1f90ae7 --version 1"),
    ("read=s", "tag list s.t"),
    ("read=s", "branch list s.t"),
    ("read=s", "index list s.t"),
    ("read=s", "catalog list s"),
    ("read=s", "catalog copy ./backup s.t"),
    ("read", "catalog log"),
    ("read", "catalog tag list"),
    ("write=s", "write s.t cities.csv"),
    ("write=s", "write s.new cities.csv"),
    ("write=s", "compact s.t"),
    ("write=s", "index create s.t id"),
    ("write=s", "upsert s.t cities.csv --on id"),
    ("write=s", "index update s.t"),
    ("write=s", "index drop s.t id_idx"),
    ("write=s", "update s.t --set population=0"),
    ("write=s", "delete s.t --where id=1"),
    ("write=s", "alter s.t --set-metadata a=b"),
    ("write=s", "restore s.t --version 1"),
    ("write=s", "transact --append s.t=cities.csv --append s.new=cities.csv"),
    ("write=s", "bench s.bench --writers 1 --appends 1"),
    ("administer=s", "tag create s.t first"),
    ("administer=s", "tag delete s.t first"),
    ("administer=s", "branch create s.t trial"),
    ("write=s", "write s.t cities.csv --branch trial"),
    ("administer=s", "cleanup s.t --older-than 0s --branch trial"),
    ("administer=s", "branch delete s.t trial"),
    ("administer=s", "clone s.t ./twin"),
    ("administer=s", "cleanup s.t --older-than 0s"),
    ("administer=s", "alter s.t --set-metadata maintain.older_than=0s"),
    ("administer=s", "maintain s.t"),
    ("administer", "catalog tag create all"),
    ("write=s", "write s.new cities.csv"),
    ("write=s", "catalog restore --tag all s.new"),
    ("administer", "catalog tag delete all"),
    ("administer=s", "catalog create-namespace s.inner"),
    ("administer=s", "catalog drop-namespace s.inner"),
    ("administer=s", "catalog rename s.new s.old"),
    ("administer=s", "catalog deregister s.old"),
    ("administer", "catalog register s.back old/cities"),
    ("administer=s", "drop s.back"),
];

/// These ask no server.
const LOCAL_COMMANDS: [&str; 4] = ["doctor", "serve", "completions", "help"];

fn suffices(grant: &str, least: &str) -> bool {
    let [own, needed] = [grant, least].map(|it| GRANTS[..6].iter().position(|known| *known == it));
    own.zip(needed).is_some_and(|(own, needed)| own / 2 >= needed / 2 && own % 2 >= needed % 2)
}

fn secret(grant: &str) -> String {
    if grant.is_empty() { String::new() } else { format!("the-secret-that-may-{grant}") }
}

async fn try_routes(server: &Served) {
    let source = include_str!("../../../../tiltyard-rest/src/server/routes/mod.rs");
    let routes: Vec<&str> = source.split(".route(\"/v1/").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(routes.len(), ROUTES.iter().flat_map(|(_, routes)| routes.split_whitespace()).count());
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let entry = json!({ "id": ["s", "x"], "version": 9, "manifest_path": "" });
    for route in routes {
        let short = route.replace("/{id}", "");
        let (least, _) =
            ROUTES.iter().find(|(_, routes)| routes.split_whitespace().any(|it| it == short)).expect(route);
        let body = json!({
            "version": 9, "manifest_path": "", "tag": "x", "new_table_name": "y", "predicate": "true", "ranges": [],
            "entries": [entry], "reads": [], "operations": [{ "create_table_version": entry }],
            "location": route.ends_with("register").then_some("nowhere"),
        });
        let url = format!("{}/v1/{}?when_matched_update_all=true", server.url, route.replace("{id}", "s$x"));
        for grant in GRANTS {
            let is_listing = route.starts_with("namespace") && route.ends_with("list");
            let request = if is_listing { http.get(&url) } else { http.post(&url).json(&body) };
            let status = request.bearer_auth(secret(grant)).send().await.unwrap().status().as_u16();
            assert_eq!(matches!(status, 401 | 403), !suffices(grant, least), "{route} with {grant:?}: {status}");
        }
    }
}

fn try_commands(shell: &Shell, server: &Served) {
    let help = shell.ok("help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !name.is_empty()) {
        assert!(LOCAL_COMMANDS.contains(&name) || COMMANDS.iter().any(|(_, line)| line.starts_with(name)), "{name}");
    }
    for (least, line) in COMMANDS {
        let run = |grant| {
            let variables = [("TILTYARD_CATALOG", server.url.clone()), ("TILTYARD_CATALOG_TOKEN", secret(grant))];
            Ran::from(shell.command(&format!("{line} --no-sync")).envs(variables).output().unwrap())
        };
        let before = shell.files("lake");
        for grant in GRANTS.into_iter().filter(|grant| !suffices(grant, least)) {
            let ran = run(grant);
            assert!(
                ran.status == Some(1) && ran.stderr.contains("permission denied"),
                "{line} with {grant:?}: {ran:#?}"
            );
        }
        assert_eq!(shell.files("lake"), before, "{line}");
        for grant in GRANTS.into_iter().filter(|grant| suffices(grant, least)) {
            let ran = run(grant);
            let is_done = ran.status == Some(0) || ran.stdout == "not committed\n";
            let is_allowed = is_done || grant != *least && !ran.stderr.contains("permission denied");
            assert!(is_allowed, "{line} with {grant:?}: {ran:#?}");
        }
    }
}

#[tokio::test]
async fn a_token_can_do_what_its_grants_say_and_no_more() {
    let shell = Shell::with_cities();
    shell.ok("catalog create-namespace s --catalog lake");
    shell.ok("write s.t cities.csv --stable-row-ids --catalog lake");
    shell.feed("write s.b - --type data=binary --catalog lake", "data\n00\n").ok();
    shell.ok("write lake/old/cities cities.csv");
    shell.ok("write s.torn cities.csv --catalog lake");
    let folder = shell.json("show s.torn --catalog lake")["location"].as_str().unwrap().to_owned();
    shell.file(&format!("{folder}/_versions/{}.manifest", u64::MAX - 2), "");
    shell.file(
        "tokens",
        GRANTS[..7].iter().map(|grant| format!("caller {grant} {}\n", secret(grant))).collect::<String>(),
    );
    let server = Served::start(&shell, "--catalog lake --tokens tokens");
    try_routes(&server).await;
    try_commands(&shell, &server);
}

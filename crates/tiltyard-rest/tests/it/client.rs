//! The client as a manifest store, over a network that fails.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::conformance::Suite;
use tiltyard_commit::{
    Catalog, CleanupPolicy, Committed, Error, Job, Name, Plan, ReadCheck, Resolution, Result, Snapshot, Staging,
    Subject, Table, TableRef, commit_together, run,
};
use tiltyard_rest::RestCatalog;
use tiltyard_testkit::{Certificate, Gate, HttpFault, Proxy, When};

use crate::rig::{Rig, append, appending, name, table_with};

/// The conformance kit, on tables that are declared through `catalog`.
fn suite(catalog: RestCatalog) -> Suite {
    Suite::with_tables(move |last| {
        let catalog = catalog.clone();
        async move { Ok(TableRef::new(catalog.plan_table(&name(&last)).await?.storage().clone(), Some(name(&last)))) }
    })
}

fn proxied(rig: &Rig) -> (RestCatalog, Proxy) {
    let proxy = Proxy::start(&rig.url());
    (RestCatalog::builder(proxy.url()).build(rig.bucket.clone()).unwrap(), proxy)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_conforms_through_two_servers() {
    let rig = Rig::new().await;
    let twin = rig.twin().await;
    suite(rig.client())
        .check_store([rig.client().store().clone(), twin.client().store().clone()])
        .await
        .assert_passed();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_lands_once_whatever_is_lost() {
    let rig = Rig::new().await;
    let (client, proxy) = proxied(&rig);
    let table = table_with(&client, "t", 1).await;
    let faults = [
        HttpFault::DropRequest,
        HttpFault::DropReply,
        HttpFault::ErrorBefore,
        HttpFault::ErrorAfter,
        HttpFault::Reply(429, r#"{"code":21}"#.into()),
        HttpFault::Reply(200, "<html>".into()),
        HttpFault::Reply(200, "{}".into()),
    ];
    for (version, fault) in (2..).zip(faults) {
        let injected = proxy.inject(When::method("POST").target("version/create").once(), fault.clone());
        assert_eq!((append(&table).await.unwrap(), injected.hits()), (version, 1), "{fault:?}");
        let direct = rig.catalog.table(&name("t")).await.unwrap().latest().await.unwrap();
        assert_eq!(direct.manifest().fragments.len() as u64, version, "{fault:?}");
        assert!(rig.events().iter().any(|event| event.reason.is_none()), "{fault:?} led around the server");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_text_of_a_server_error_fails_no_commit() {
    let rig = Rig::new().await;
    let (client, proxy) = proxied(&rig);
    let (a, b) = (table_with(&client, "a", 1).await, table_with(&client, "b", 1).await);
    let both = async || commit_together(vec![appending(&a).await, appending(&b).await]).await.unwrap();
    let fail = |route: &'static str| {
        let reply = HttpFault::Reply(500, r#"{"error":"Not supported: copy","code":18}"#.into());
        proxy.inject(When::method("POST").target(route).once(), reply)
    };
    both().await;

    let injected = fail("version/batch-create");
    assert_eq!((both().await[0].version, injected.hits()), (3, 1));
    let injected = fail("version/create");
    assert_eq!((append(&a).await.unwrap(), injected.hits()), (4, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_hangs_is_sent_again() {
    let rig = Rig::new().await;
    let (proxy, gate) = (Proxy::start(&rig.url()), Gate::new());
    let client = RestCatalog::builder(proxy.url()).timeout(Duration::from_secs(1)).build(rig.bucket.clone()).unwrap();
    table_with(&*rig.catalog, "t", 1).await;
    let table = client.table(&name("t")).await.unwrap();
    proxy.inject(When::method("POST").target("version/create").once(), HttpFault::Pause(gate.clone()));
    assert_eq!(append(&table).await.unwrap(), 2);
    gate.open();
    assert_eq!(append(&table).await.unwrap(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_is_held_up_is_pending_even_if_its_slot_is_taken() {
    let (rig, gate) = (Rig::new().await, Gate::new());
    let (client, proxy) = proxied(&rig);
    let (a, b) = (table_with(&client, "a", 1).await, table_with(&client, "b", 1).await);
    let asked = rig.client().table(&name("b")).await.unwrap();
    let resolve = async || asked.resolve(Default::default(), 2).await.unwrap();
    proxy.inject(When::method("POST").target("batch-create").once(), HttpFault::Pause(gate.clone()));
    let meanwhile = async {
        gate.reached().await;
        append(&Table::new(rig.files("b").await)).await.unwrap();
        assert_eq!(resolve().await, Resolution::Pending);
        gate.open();
    };
    let (committed, ()) = tokio::join!(commit_together(vec![appending(&a).await, appending(&b).await]), meanwhile);
    assert_eq!((committed.unwrap()[1].version, resolve().await), (3, Resolution::NotCommitted));
}

/// Runs `commit` on the tables `a` and `b` while its first request to `route` hangs and a writer goes around the
/// catalog in `b`. It must not go on before the catalog has decided a version of `decided`. Returns its versions.
async fn unanswered(
    commit: impl AsyncFnOnce(Table, Table) -> Result<Vec<Committed>>,
    route: &'static str,
    decided: &str,
) -> Vec<u64> {
    let (rig, held, resending) = (Rig::new().await, Gate::new(), Gate::new());
    let proxy = Proxy::start(&rig.url());
    let client = RestCatalog::builder(proxy.url()).timeout(Duration::from_secs(2)).build(rig.bucket.clone()).unwrap();
    let (a, b) = (table_with(&client, "a", 1).await, table_with(&client, "b", 1).await);
    proxy.inject(When::method("POST").target(route).once(), HttpFault::Pause(held.clone()));
    let mut committing = pin!(commit(a, b));
    let meanwhile = async {
        held.reached().await;
        append(&Table::new(rig.files("b").await)).await.unwrap();
        proxy.inject(When::method("POST").target("version/list").skip(10).once(), HttpFault::Pause(resending.clone()));
        resending.reached().await;
    };
    tokio::select! {
        ended = &mut committing => panic!("it went on while its first request could be granted: {ended:?}"),
        () = meanwhile => {}
    }
    append(&rig.client().table(&name(decided)).await.unwrap()).await.unwrap();
    resending.open();
    committing.await.unwrap().iter().map(|committed| committed.version).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unanswered_transaction_is_not_taken_for_lost_until_the_catalog_has_decided_something() {
    let both = async |a, b| commit_together(vec![appending(&a).await, appending(&b).await]).await;
    assert_eq!(unanswered(both, "batch-create", "a").await, [3, 3]);
}

/// Appends to the first table, provided that the second is there.
#[derive(Debug)]
struct AppendIfOtherExists;

#[async_trait]
impl Job for AppendIfOtherExists {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        Ok(Plan::default().write(0, appending(tables[0].table()).await.1).read(1, Arc::new(Self)))
    }
}

#[async_trait]
impl ReadCheck for AppendIfOtherExists {
    async fn holds(&self, _: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        Ok(head.is_some())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unanswered_commit_is_not_taken_for_lost_when_a_table_that_it_read_changes_around_the_catalog() {
    let checked = async |a, b| run(&mut AppendIfOtherExists, vec![Staging::new(a), Staging::new(b).only_read()]).await;
    assert_eq!(unanswered(checked, "tiltyard/commit", "b").await, [2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_catalogs_word_means_absent() {
    let rig = Rig::new().await;
    let (client, proxy) = proxied(&rig);
    let table = TableRef::new(table_with(&client, "t", 1).await.storage().clone(), Some(name("t")));
    let answers =
        [(404, "Not Found"), (404, r#"{"code":404}"#), (500, r#"{"code":4}"#), (403, ""), (200, "{}"), (302, "")];
    for (status, body) in answers {
        proxy.inject(When::any().times(2), HttpFault::Reply(status, body.into()));
        for error in
            [client.store().latest(&table).await.unwrap_err(), client.store().get(&table, 1).await.unwrap_err()]
        {
            assert!(!matches!(error, Error::NotFound { .. }), "{status} {body}: {error}");
        }
    }
}

#[tokio::test]
async fn a_handle_does_not_follow_its_name_to_another_table() {
    let rig = Rig::new().await;
    let client = rig.client();
    let (old, transaction) = appending(&table_with(&client, "t", 1).await).await;
    client.rename_table(&name("t"), &name("u")).await.unwrap();
    assert!(append(&old).await.unwrap_err().is_not_found(Subject::Table));
    table_with(&client, "t", 1).await;
    assert!(old.commit(transaction).await.unwrap_err().is_not_found(Subject::Table));
    assert_eq!([rig.version("t").await, rig.version("u").await], [Some(1); 2]);
}

#[tokio::test]
async fn cleanup_and_drop_work_through_a_handle() {
    let rig = Rig::new().await;
    let table = table_with(&rig.client(), "t", 4).await;
    table.create_tag("kept", 2).await.unwrap();
    table.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
    assert_eq!(table.versions().await.unwrap(), [2, 4]);
    table.drop_table().await.unwrap();
    assert_eq!(append(&table).await.unwrap(), 1);
}

#[tokio::test]
async fn bad_settings_are_refused_without_quoting_secrets() {
    let rig = Rig::new().await;
    let builders = [
        RestCatalog::builder("http://user:hunter2@127.0.0.1"),
        RestCatalog::builder("http://127.0.0.1/?token=hunter2"),
        RestCatalog::builder("ftp://127.0.0.1/hunter2"),
        RestCatalog::builder(rig.url()).token("hunter2\n"),
        RestCatalog::builder(rig.url()).root_certificates("hunter2"),
    ];
    for builder in builders {
        let shown = format!("{builder:?}");
        let error = builder.build(rig.bucket.clone()).unwrap_err();
        assert!(matches!(error, Error::InvalidInput(_)) && !format!("{shown}{error:?}").contains("hunter2"), "{error}");
    }
    assert!(matches!(rig.client().table(&Name::new([".."]).unwrap()).await, Err(Error::InvalidInput(_))));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pylance"]
async fn tls_needs_a_trusted_certificate() {
    let Certificate { public, key } = Certificate::generate();
    let rig = Rig::with(|server| server.tls(public.as_bytes(), key.as_bytes()).unwrap()).await;
    let client = |trusted: &str| {
        RestCatalog::builder(format!("https://{}", rig.address))
            .root_certificates(trusted)
            .build(rig.bucket.clone())
            .unwrap()
    };

    let table = TableRef::new(table_with(&client(&public), "t", 1).await.storage().clone(), Some(name("t")));
    let error = client(&Certificate::generate().public).store().latest(&table).await.unwrap_err();
    assert!(matches!(error, Error::Denied(_)) && error.to_string().contains("certificate"), "{error:?}");
    assert!(rig.request(reqwest::Method::GET, "/health").send().await.is_err());
}

//! The log, tags, earlier states and restores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use tiltyard::commit::{Clock, Entropy, Env};
use tiltyard::{Catalog, Change, CleanupPolicy, CommitOptions, Dataset, Options, Past, Result, Storage, Table};
use tiltyard_directory::DirectoryCatalog;
use tiltyard_testkit::{Fault, Gate, Op, When};

use super::{ROOT, append_to_both, client, fails, ids, names, rows, with_two_tables};

/// A machine whose clock is so many seconds ahead.
#[derive(Debug)]
struct Skewed(i64, Env);

#[async_trait]
impl Clock for Skewed {
    fn now(&self) -> SystemTime {
        let (now, skew) = (self.1.clock().now(), Duration::from_secs(self.0.unsigned_abs()));
        if self.0 < 0 { now - skew } else { now + skew }
    }

    fn monotonic(&self) -> Duration {
        self.1.clock().monotonic()
    }

    async fn sleep(&self, duration: Duration) {
        self.1.clock().sleep(duration).await;
    }
}

impl Entropy for Skewed {
    fn next_u64(&self) -> u64 {
        self.1.random()
    }
}

fn skewed_client(root: &Storage, seconds: i64) -> Catalog {
    let machine = Arc::new(Skewed(seconds, Env::default()));
    let root = root.clone().with_env(Env::new(machine.clone(), machine));
    Catalog::new(Arc::new(DirectoryCatalog::builder(root).build().unwrap()))
}

async fn last_time(catalog: &Catalog) -> SystemTime {
    catalog.log().next().await.unwrap().unwrap().time
}

async fn versions(catalog: &Catalog, past: impl Into<Past>, names: &[&str]) -> Result<Vec<(String, u64)>> {
    let state = catalog.snapshot_at(past, names).await?;
    Ok(state.into_iter().map(|(name, dataset)| (name.to_string(), dataset.version())).collect())
}

async fn clean_up(table: Table) {
    table.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
}

/// Makes random changes through clients whose clocks disagree, and then asks for the state after each.
async fn check_against_a_model(root: Storage, pool: &[&str], steps: usize, seed: u64) {
    let clients = [0, -3600, 600].map(|seconds| skewed_client(&root, seconds));
    clients[0].create_namespace("n").await.unwrap();
    let mut chance = StdRng::seed_from_u64(seed);
    // Each name's table, as the step that made it, and its version.
    let (mut tables, mut states) = (BTreeMap::<&str, (usize, u64)>::new(), Vec::new());
    for step in 0..steps {
        let catalog = clients.choose(&mut chance).unwrap();
        let taken = tables.keys().copied().choose(&mut chance);
        let free = pool.iter().copied().filter(|name| !tables.contains_key(name)).choose(&mut chance);
        match (chance.random_range(0..12), taken, free) {
            (0, Some(name), _) => {
                catalog.drop_table(name).await.unwrap();
                tables.remove(name);
            }
            (1 | 2, Some(name), Some(to)) => {
                catalog.rename_table(name, to).await.unwrap();
                let table = tables.remove(name).unwrap();
                tables.insert(to, table);
            }
            _ => {
                let mut transaction = catalog.transaction();
                for (index, name) in pool.choose_multiple(&mut chance, 2).enumerate() {
                    let (_, version) = tables.entry(name).or_insert((2 * step + index, 0));
                    *version += 1;
                    transaction = transaction.apply(*name, Change::overwrite(rows([0])));
                }
                transaction.await.unwrap();
            }
        }
        states.push((last_time(catalog).await, tables.clone()));
    }

    for (step, (time, then)) in states.into_iter().enumerate() {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            then.into_iter().partition(|(_, (id, _))| tables.values().any(|now| now.0 == *id));
        let wanted: Vec<&str> = kept.iter().map(|(name, _)| *name).filter(|_| !dropped.is_empty()).collect();
        if !dropped.is_empty() {
            fails(versions(&clients[0], time, &[]).await, "dropped since");
        }
        if !kept.is_empty() {
            let mut found = versions(&clients[0], time, &wanted).await.unwrap();
            found.sort();
            let expected: Vec<_> = kept.iter().map(|(name, (_, version))| (name.to_string(), *version)).collect();
            assert_eq!(found, expected, "seed {seed}, step {step}");
        }
    }
}

#[tokio::test]
async fn the_state_of_a_time_is_that_after_a_commit_whatever_the_clocks_say() {
    for seed in 0..4 {
        check_against_a_model(Storage::memory(), &["n.a", "n.b", "n.c", "n.d", "n.e", "n.f"], 40, seed).await;
    }
}

#[tokio::test]
async fn it_follows_folders_that_have_moved() {
    let folder = tempfile::tempdir().unwrap();
    let root = Options::new().sync(false).storage(folder.path()).unwrap();
    check_against_a_model(root, &["a", "b", "c", "d", "e", "n.f"], 30, 4).await;
}

#[tokio::test]
async fn a_long_log_is_not_read_page_by_page() {
    let (store, catalog) = with_two_tables().await;
    let (time, a) = (last_time(&catalog).await, catalog.dataset("a").await.unwrap());
    for number in 0..400 {
        a.apply(Change::set_metadata("number", number.to_string())).await.unwrap();
    }
    store.clear_log();
    assert_eq!(versions(&catalog, time, &[]).await.unwrap(), [("a".into(), 1), ("b".into(), 1)]);
    let pages: BTreeSet<_> =
        store.requests().into_iter().map(|it| it.path).filter(|it| it.ends_with(".manifest")).collect();
    assert!(pages.len() < 160, "{} manifests", pages.len());
    assert_eq!(catalog.log().count().await, 401);
}

#[tokio::test]
async fn the_log_has_authors_messages_versions_and_names() {
    let (store, _) = with_two_tables().await;
    let catalog = Options::new().object_store(store.shared()).author("ana").catalog(ROOT).await.unwrap();
    catalog.create_namespace("n").await.unwrap();
    let load = catalog.transaction().options(CommitOptions::default().tag("load").author("bo"));
    load.append("a", rows([1])).append("n.c", rows([1])).await.unwrap();
    catalog.rename_table("n.c", "n.d").await.unwrap();
    catalog.dataset("b").await.unwrap().delete("true").await.unwrap();
    catalog.drop_table("a").await.unwrap();

    let line = |commit: tiltyard::CatalogCommit| {
        let versions = commit.tables.iter().map(|(name, version)| format!("{name}@{version}"));
        let changes: Vec<String> = versions.chain(commit.names.iter().map(ToString::to_string)).collect();
        format!("{}|{}|{}", commit.author.unwrap_or_default(), commit.message.unwrap_or_default(), changes.join(", "))
    };
    let expected = [
        "ana||removed table a",
        "ana||b@2",
        "ana||renamed n.c to n.d",
        "bo|load|a@2, n.c@1, added table n.c",
        "ana||created namespace n",
        "||a@1, b@1, added table a, added table b",
    ];
    assert_eq!(catalog.log().map_ok(line).try_collect::<Vec<_>>().await.unwrap(), expected);
}

#[tokio::test]
async fn a_version_that_went_around_the_catalog_is_placed_by_its_own_time() {
    let (store, catalog) = with_two_tables().await;
    let before = last_time(&catalog).await;
    let folder = Options::new().object_store(store.inner()).storage(format!("{ROOT}/b.lance")).unwrap();
    let outsider = Dataset::open(Table::new(folder)).await.unwrap();
    outsider.append(rows([9])).await.unwrap();
    append_to_both(&catalog, 1).await.unwrap();
    assert_eq!(
        versions(&catalog, last_time(&catalog).await, &["b", "a"]).await.unwrap(),
        [("b".into(), 3), ("a".into(), 2)]
    );
    assert_eq!(versions(&catalog, before, &["a"]).await.unwrap(), [("a".into(), 1)]);
}

#[tokio::test]
async fn a_state_that_cleanup_has_removed_is_an_error_unless_it_is_tagged() {
    let (store, catalog) = with_two_tables().await;
    let first = last_time(&catalog).await;
    fails(versions(&catalog, first - Duration::from_secs(1), &[]).await, "made later");
    append_to_both(&catalog, 1).await.unwrap();
    let second = last_time(&catalog).await;
    catalog.create_tag("second").await.unwrap();
    append_to_both(&catalog, 2).await.unwrap();

    clean_up(catalog.table("a").await.unwrap()).await;
    fails(versions(&catalog, first, &[]).await, "cleanup");
    clean_up(Table::new(Options::new().object_store(store.inner()).storage(format!("{ROOT}/__manifest")).unwrap()))
        .await;
    fails(versions(&catalog, second, &[]).await, "cleanup");
    assert_eq!(versions(&client(&store).await, "second", &[]).await.unwrap(), [("a".into(), 2), ("b".into(), 2)]);
}

#[tokio::test]
async fn a_restore_keeps_names_spares_new_tables_and_refuses_to_miss_a_dropped_one() {
    let (_, catalog) = with_two_tables().await;
    catalog.create_namespace("n").await.unwrap();
    catalog.transaction().append("n.old", rows([0])).await.unwrap();
    catalog.create_tag("good").await.unwrap();
    catalog.rename_table("n.old", "n.new").await.unwrap();
    let load = |names: &[&str]| names.iter().fold(catalog.transaction(), |all, name| all.append(*name, rows([1])));
    load(&["a", "n.new", "n.old"]).await.unwrap();
    let bad = last_time(&catalog).await;
    let all = async || [ids(&catalog, "a").await, ids(&catalog, "n.new").await, ids(&catalog, "n.old").await];

    let restored = catalog.restore("good", &[], CommitOptions::default()).await.unwrap();
    let report = restored.iter().map(|it| format!("{} was {}: {} as {}", it.table, it.was, it.restored, it.version));
    assert_eq!(report.collect::<Vec<_>>(), ["a was a: 1 as 3", "b was b: 1 as 1", "n.new was n.old: 1 as 3"]);
    assert_eq!((all().await, names(&catalog, "n").await.len()), ([vec![0], vec![0], vec![1]], 2));
    catalog.restore(bad, &[], CommitOptions::default()).await.unwrap();
    assert_eq!(all().await, [vec![0, 1], vec![0, 1], vec![1]]);

    catalog.drop_table("b").await.unwrap();
    load(&["b"]).await.unwrap();
    fails(catalog.restore("good", &[], CommitOptions::default()).await, "b of tag good (it has been dropped since");
    catalog.restore("good", &["a"], CommitOptions::default()).await.unwrap();
    assert_eq!((all().await, ids(&catalog, "b").await), ([vec![0], vec![0, 1], vec![1]], vec![1]));
}

#[tokio::test]
async fn a_transaction_that_overtakes_a_restore_is_not_split_by_it() {
    let (store, catalog) = with_two_tables().await;
    catalog.create_tag("good").await.unwrap();
    catalog.transaction().append("a", rows([1])).await.unwrap();
    let (slow, gate) = (store.sibling(), Gate::new());
    slow.inject(When::op(Op::Put).path("__manifest/_versions/").create_only().once(), Fault::Pause(gate.clone()));
    let rival = async {
        gate.reached().await;
        append_to_both(&catalog, 2).await.unwrap();
        gate.open();
    };
    let restore = async { client(&slow).await.restore("good", &[], CommitOptions::default()).await };
    tokio::join!(restore, rival).0.unwrap();
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "b").await), (vec![0], vec![0]));
}

#[tokio::test]
async fn a_tag_whose_maker_dies_at_any_step_is_whole_or_absent_and_can_be_made_again() {
    for writes in 0.. {
        let (store, catalog) = with_two_tables().await;
        let (dying, gate) = (store.sibling(), Gate::new());
        dying.inject(When::write().skip(writes), Fault::Pause(gate.clone()));
        tokio::select! {
            result = async { client(&dying).await.create_tag("t").await } => {
                assert!(result.is_ok() && writes > 5);
                break;
            }
            () = gate.reached() => {}
        }
        if catalog.tags().await.unwrap().is_empty() {
            catalog.create_tag("t").await.unwrap();
        }
        assert_eq!(versions(&catalog, "t", &[]).await.unwrap(), [("a".into(), 1), ("b".into(), 1)]);
        catalog.delete_tag("t").await.unwrap();
        assert_eq!(catalog.table("a").await.unwrap().tags().await.unwrap().len(), 0, "at write {writes}");
    }
}

#[tokio::test]
async fn a_table_that_is_renamed_while_a_state_is_read_is_neither_left_out_nor_called_dropped() {
    let (store, catalog) = with_two_tables().await;
    catalog.create_namespace("n").await.unwrap();
    catalog.transaction().append("n.c", rows([1])).await.unwrap();
    let (slow, gate, then) = (store.sibling(), Gate::new(), SystemTime::now());
    let reader = client(&slow).await;
    // The reader has its version of the catalog, and has yet to open the tables by their names.
    slow.inject(When::op(Op::Get).path("__manifest/data/").once(), Fault::Pause(gate.clone()));
    let rename = async {
        gate.reached().await;
        catalog.rename_table("n.c", "n.d").await.unwrap();
        gate.open();
    };
    fails(tokio::join!(versions(&reader, then, &[]), rename).0, "renamed or dropped just now");
    assert_eq!(versions(&reader, then, &[]).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_plain_folder_that_has_been_renamed_or_dropped_since_is_not_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        Dataset::create(Options::new().table(folder.path().join(format!("{name}.lance"))).await.unwrap(), rows([0]))
            .await
            .unwrap();
    }
    let catalog = Options::new().sync(false).catalog(folder.path()).await.unwrap();
    catalog.create_namespace("n").await.unwrap();
    let before = last_time(&catalog).await;
    append_to_both(&catalog, 1).await.unwrap();
    catalog.rename_table("b", "c").await.unwrap();
    assert_eq!(versions(&catalog, before, &[]).await.unwrap(), [("a".into(), 1), ("b".into(), 1)]);
    catalog.drop_table("c").await.unwrap();
    fails(versions(&catalog, before, &[]).await, "dropped since");
}

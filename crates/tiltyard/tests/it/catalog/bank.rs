//! Eight processes move money between the accounts of three branches, and are killed at random.
//!
//! Each transfer also goes into a journal. So a snapshot is right only if replaying its journal gives its balances.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tiltyard::{Catalog, Error, Options, Update};
use tiltyard_testkit::isolate;

use super::{batch, read};

const BRANCHES: [&str; 3] = ["north", "south", "west"];
const ACCOUNTS: i64 = 4;
const OPENING_BALANCE: i64 = 1000;
const TELLERS: usize = 8;

/// A test that finds these set is a teller.
const CATALOG: &str = "BANK_CATALOG";
const NUMBER: &str = "BANK_TELLER";
const STORE: &str = "BANK_STORE";

/// What a bank has besides its location.
#[derive(Default)]
struct Setting<'a> {
    /// The tellers' further variables.
    variables: Vec<(&'a str, String)>,
    /// Happens after each kill.
    mishap: Option<&'a dyn Fn()>,
}

/// Reads two balances and writes new ones, so a lost update would show.
async fn transfer(catalog: &Catalog, id: i64, random: &mut StdRng) -> tiltyard::Result<()> {
    let from = random.random_range(0..BRANCHES.len());
    let branches = [from, (from + random.random_range(1..BRANCHES.len())) % BRANCHES.len()];
    let accounts = branches.map(|branch| branch as i64 * ACCOUNTS + random.random_range(0..ACCOUNTS));
    let amount = random.random_range(1..50);
    let mut transaction = catalog.transaction().append("journal", entry(id, accounts, amount)).without_redo();
    let tables = catalog.snapshot(branches.map(|branch| BRANCHES[branch])).await?;
    for ((table, account), change) in tables.iter().zip(accounts).zip([-amount, amount]) {
        let balance = read(table).await[(account % ACCOUNTS) as usize][1] + change;
        let update = Update::new().set("balance", balance.to_string()).filter(format!("id = {account}"));
        transaction = transaction.update(table, update);
    }
    transaction.await.map(drop)
}

fn entry(id: i64, [from, to]: [i64; 2], amount: i64) -> tiltyard::arrow::array::RecordBatch {
    batch([("id", vec![id]), ("from", vec![from]), ("to", vec![to]), ("amount", vec![amount])])
}

/// Works until it is killed, if this process is a teller.
async fn serve_as_teller() {
    let (Some(location), Ok(number)) = (std::env::var_os(CATALOG), std::env::var(NUMBER)) else { return };
    let store = std::env::var(STORE).ok();
    let options = store.iter().fold(Options::new(), |options, url| options.store(url).unwrap());
    let (catalog, number): (_, i64) = (options.catalog(location).await.unwrap(), number.parse().unwrap());
    let mut random = StdRng::seed_from_u64(number as u64);
    for id in number * 1_000_000.. {
        match transfer(&catalog, id, &mut random).await {
            Ok(()) => println!("\nacknowledged {id}"),
            Err(error) if error.is_retryable_conflict() => println!("\nrefused {id}"),
            Err(Error::Unavailable(_)) if store.is_some() => println!("\nrefused {id}"),
            Err(Error::OutcomeUnknown { .. }) if store.is_some() => {}
            Err(error) => panic!("{error}"),
        }
    }
}

struct Teller(Child);

impl Teller {
    fn start(location: &OsStr, setting: &Setting<'_>, number: usize, reports: Sender<String>) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
        isolate(&mut command)
            .envs(setting.variables.clone())
            .env(CATALOG, location)
            .env(NUMBER, number.to_string())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| reports.send(line)));
        Self(process)
    }
}

impl Drop for Teller {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Checks one snapshot, and returns the transfers in it.
async fn audit(catalog: &Catalog) -> BTreeSet<i64> {
    let tables = catalog.snapshot(BRANCHES.iter().chain(&["journal"])).await.unwrap();
    let mut balances = Vec::new();
    for branch in &tables[..BRANCHES.len()] {
        balances.extend(read(branch).await.iter().map(|account| account[1]));
    }
    let mut replayed = vec![OPENING_BALANCE; BRANCHES.len() * ACCOUNTS as usize];
    assert_eq!(balances.iter().sum::<i64>(), replayed.iter().sum::<i64>());
    let mut transfers = BTreeSet::new();
    for entry in read(&tables[BRANCHES.len()]).await {
        assert!(transfers.insert(entry[0]), "transfer {} is there twice", entry[0]);
        replayed[entry[1] as usize] -= entry[3];
        replayed[entry[2] as usize] += entry[3];
    }
    assert_eq!(balances, replayed);
    transfers
}

/// Runs until `target` transfers are acknowledged and a quarter as many tellers have been killed.
async fn run_bank(options: Options, location: impl AsRef<OsStr>, target: usize, setting: Setting<'_>) {
    let (location, mut random) = (location.as_ref(), StdRng::seed_from_u64(5));
    let catalog = options.catalog(location).await.unwrap();
    let mut opening = catalog.transaction().append("journal", entry(0, [0, 0], 0));
    for (branch, first) in BRANCHES.into_iter().zip((0..).step_by(ACCOUNTS as usize)) {
        let ids: Vec<i64> = (first..first + ACCOUNTS).collect();
        opening = opening.append(branch, batch([("id", ids), ("balance", vec![OPENING_BALANCE; ACCOUNTS as usize])]));
    }
    opening.await.unwrap();

    let (sender, reports) = mpsc::channel();
    let mut tellers: Vec<_> =
        (1..=TELLERS).map(|number| Teller::start(location, &setting, number, sender.clone())).collect();
    let (mut acknowledged, mut refused) = (BTreeSet::new(), BTreeSet::new());
    let mut settle = async |lines: Vec<String>| {
        let ids =
            |word: &str| Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix(word)?.parse::<i64>().ok()));
        acknowledged.extend(ids("acknowledged "));
        refused.extend(ids("refused "));
        let transfers = audit(&catalog).await;
        assert!(acknowledged.is_subset(&transfers) && refused.is_disjoint(&transfers));
        acknowledged.len()
    };
    let (started, mut kills) = (Instant::now(), 0);
    while kills < target / 4 {
        assert!(started.elapsed() < Duration::from_secs(900), "the bank is stuck");
        assert!(tellers.iter_mut().all(|teller| teller.0.try_wait().unwrap().is_none()), "a teller failed");
        let audit_began = Instant::now();
        let done = settle(reports.try_iter().collect()).await;
        // The tellers need the processor and the server more.
        tokio::time::sleep(audit_began.elapsed().min(Duration::from_secs(2))).await;
        while kills < done / 4 {
            tokio::time::sleep(Duration::from_millis(random.random_range(0..30))).await;
            kills += 1;
            tellers[random.random_range(0..TELLERS)] =
                Teller::start(location, &setting, TELLERS + kills, sender.clone());
            setting.mishap.inspect(|mishap| mishap());
        }
    }
    drop((tellers, sender));
    settle(reports.iter().collect()).await;
}

#[tokio::test]
async fn in_a_local_folder() {
    serve_as_teller().await;
    run_bank(Options::new(), tempfile::tempdir().unwrap().path(), 40, Setting::default()).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn on_exfat() {
    serve_as_teller().await;
    run_bank(Options::new(), tiltyard_testkit::exfat_dir().path(), 20, Setting::default()).await;
}

#[cfg(feature = "aws")]
#[tokio::test]
#[ignore = "needs moto"]
async fn on_s3() {
    serve_as_teller().await;
    let aws = tiltyard_testkit::Aws::new();
    run_bank(Options::new().storage_options(aws.storage_options()), aws.url("bank"), 12, Setting::default()).await;
}

#[cfg(feature = "dynamodb")]
#[tokio::test]
#[ignore = "needs moto"]
async fn on_s3_with_dynamodb() {
    serve_as_teller().await;
    let aws = tiltyard_testkit::Aws::with_dynamodb_table();
    run_bank(Options::new().storage_options(aws.storage_options()), aws.ddb_url("bank"), 12, Setting::default()).await;
}

#[cfg(all(feature = "aws", feature = "postgres", target_os = "linux"))]
#[tokio::test]
#[ignore = "needs moto, and PostgreSQL"]
async fn on_a_bucket_that_ignores_conditions_with_a_postgresql_that_crashes() {
    use tiltyard_testkit::{Aws, HttpFault, PostgresServer, When};

    serve_as_teller().await;
    let ((aws, proxy), database) = (Aws::new().proxied(), PostgresServer::start(None));
    let ignored = proxy.inject(When::any().conditional(), HttpFault::StripIfNoneMatch);
    let options = Options::new().storage_options(aws.storage_options()).store(&database.url()).unwrap();
    let variables = vec![("AWS_ENDPOINT", proxy.url()), (STORE, database.url())];
    run_bank(options, aws.url("bank"), 16, Setting { variables, mishap: Some(&|| database.crash_and_restart()) }).await;
    assert!(ignored.hits() > 48);
}

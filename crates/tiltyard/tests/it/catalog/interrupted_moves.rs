//! Moves and commits in other processes, which stall before each of their calls to the disk, and go on or are killed.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tempfile::tempdir;
use tiltyard::{Catalog, Error, LocalStore, Options, Verify};
use tiltyard_directory::DirectoryCatalog;
use tiltyard_local::power_loss::{Recorder, Survivors};

use super::moves::{fill, folders, open, swap};
use super::{ids, names, rows};

const STEP: &str = "TILTYARD_TEST_STEP";
const ROOT: &str = "TILTYARD_TEST_ROOT";
const SAYS: &str = "the process says: ";
/// How many steps are tried side by side. Most of each try is spent waiting.
const TOGETHER: usize = 12;

fn catalog_on(store: LocalStore, root: &Path) -> Catalog {
    Catalog::new(Arc::new(DirectoryCatalog::builder(store.storage(root).unwrap()).build().unwrap()))
}

/// The test that is running, run again as a process that has stalled.
struct Stalled {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Stalled {
    /// `None` if the process came to its end before that step.
    fn at(test: &str, step: usize, root: &Path) -> Option<Self> {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([test, "--exact", "--nocapture"]).env(STEP, step.to_string()).env(ROOT, root);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut stalled = Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        (stalled.hear() == "stalled").then_some(stalled)
    }

    fn hear(&mut self) -> String {
        self.output.find_map(|line| Some(line.unwrap().split_once(SAYS)?.1.to_owned())).unwrap()
    }

    fn resume(mut self) -> String {
        drop(self.process.stdin.take());
        self.hear()
    }
}

impl Drop for Stalled {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Has a process do `work` on a new catalog, and calls `check` while it stalls, once for each step. Returns the results.
fn at_each_step<T: Send>(
    work: impl AsyncFn(Catalog) -> tiltyard::Result<()>,
    check: impl AsyncFn(&Path, Stalled) -> T + Sync,
) -> Vec<T> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    if let (Ok(step), Some(root)) = (std::env::var(STEP), std::env::var_os(ROOT)) {
        let steps_left = Mutex::new(step.parse::<isize>().unwrap());
        let store = LocalStore::new().with_sync(false).with_fault(move |_, _| {
            let mut steps_left = steps_left.lock().unwrap();
            if *steps_left == 0 {
                println!("{SAYS}stalled");
                std::io::stdin().read_line(&mut String::new())?;
            }
            *steps_left -= 1;
            Ok(())
        });
        match runtime().block_on(work(catalog_on(store, root.as_ref()))) {
            Ok(()) => println!("{SAYS}done"),
            Err(Error::OutcomeUnknown { .. }) => println!("{SAYS}unknown"),
            Err(error) => println!("{SAYS}failed: {error}"),
        }
        std::process::exit(0);
    }

    let test = std::thread::current().name().unwrap().to_owned();
    let try_step = |step| {
        runtime().block_on(async {
            let root = tempdir().unwrap();
            fill(open(root.path()).await).await;
            Some(check(root.path(), Stalled::at(&test, step, root.path())?).await)
        })
    };
    let mut results = Vec::new();
    while results.iter().all(Option::is_some) {
        let (steps, try_step) = (results.len()..results.len() + TOGETHER, &try_step);
        std::thread::scope(|scope| {
            let tries: Vec<_> = steps.map(|step| scope.spawn(move || try_step(step))).collect();
            results.extend(tries.into_iter().map(|one| one.join().unwrap()));
        });
    }
    results.into_iter().flatten().collect()
}

async fn rename(catalog: Catalog) -> tiltyard::Result<()> {
    catalog.rename_table("a", "c").await
}

async fn append_to_all(catalog: Catalog) -> tiltyard::Result<()> {
    catalog.transaction().append("a", rows([9])).append("b", rows([9])).append("new", rows([9])).await.map(drop)
}

/// The one name that the table `a` has, which is that of its folder.
async fn only_name(catalog: &Catalog, root: &Path) -> &'static str {
    let (name, other) = if root.join("c.lance").exists() { ("c", "a") } else { ("a", "c") };
    let mut expected = [name, "b"];
    expected.sort_unstable();
    assert_eq!([names(catalog, "").await, folders(root)], [expected; 2]);
    assert!(catalog.describe_table(other).await.is_err());
    assert_eq!(ids(catalog, name).await, [1]);
    name
}

async fn fences(root: &Path) -> usize {
    let head = Options::new().table(root.join("__manifest")).await.unwrap().latest().await.unwrap();
    head.manifest().table_metadata.values().filter(|value| value.starts_with("moving ")).count()
}

#[test]
fn a_mover_that_is_killed_leaves_the_table_under_one_name() {
    let outcomes = at_each_step(rename, async |root, mover| {
        let earlier = open(root).await;
        names(&earlier, "").await;
        drop(mover);
        let was_fenced = fences(root).await > 0;
        let name = only_name(&earlier, root).await;

        let next = open(root).await;
        assert_eq!((only_name(&next, root).await, fences(root).await), (name, 0));
        next.transaction().append("a", rows([3])).append("c", rows([3])).await.unwrap();
        assert_eq!(ids(&earlier, name).await, [1, 3]);
        (name, was_fenced)
    });
    assert!([("a", false), ("a", true), ("c", true)].iter().all(|outcome| outcomes.contains(outcome)), "{outcomes:?}");
}

#[test]
fn a_writer_ends_the_move_of_a_mover_that_was_killed() {
    at_each_step(rename, async |root, mover| {
        let writer = open(root).await;
        let name = only_name(&writer, root).await;
        let handle = writer.dataset(name).await.unwrap();
        drop(mover);
        handle.append(rows([3])).await.unwrap();
        assert_eq!((ids(&writer, name).await, fences(root).await), (vec![1, 3], 0));
    });
}

#[test]
fn a_swap_comes_wholly_before_or_after_a_move_that_stalls() {
    let overtaken = at_each_step(rename, async |root, mover| {
        let rival = Options::new().sync(false).deadline(Duration::from_secs(1)).catalog(root).await.unwrap();
        only_name(&rival, root).await;
        let overtook = rival.rename_table("b", "spare").await.is_ok();
        if overtook {
            rival.rename_table("a", "b").await.unwrap();
            rival.rename_table("spare", "a").await.unwrap();
        }
        assert_eq!(mover.resume(), "done");

        let (catalog, [b, c]) = (open(root).await, if overtook { [1, 2] } else { [2, 1] });
        assert_eq!([names(&catalog, "").await, folders(root)], [["b", "c"]; 2]);
        assert_eq!((ids(&catalog, "b").await, ids(&catalog, "c").await), (vec![b], vec![c]));
        overtook
    });
    assert!(overtaken.contains(&true) && overtaken.contains(&false));
}

#[test]
fn a_state_by_time_leaves_out_no_table_whose_move_is_unfinished() {
    let outcomes = at_each_step(rename, async |root, mover| {
        drop(mover);
        let (catalog, now) = (open(root).await, SystemTime::now());
        assert_eq!(catalog.snapshot_at(now, &["b"]).await.unwrap().len(), 1);
        match catalog.snapshot_at(now, &[]).await {
            Err(Error::Unavailable(_)) => None,
            state => Some(state.unwrap().len()),
        }
    });
    assert!(outcomes.contains(&Some(2)) && outcomes.iter().flatten().all(|tables| *tables == 2), "{outcomes:?}");
}

/// Swaps `a` and `b`, and renames `new` if it has been created. Returns whether it has.
async fn rename_all(root: &Path) -> bool {
    let catalog = open(root).await;
    swap(&catalog).await;
    let is_created = catalog.describe_table("new").await.is_ok();
    if is_created {
        catalog.rename_table("new", "newer").await.unwrap();
    }
    is_created
}

async fn assert_whole(root: &Path, is_committed: bool) {
    let catalog = open(root).await;
    let expected: &[(&str, &[i64])] = match is_committed {
        true => &[("a", &[2, 9]), ("b", &[1, 9]), ("newer", &[9])],
        false => &[("a", &[2]), ("b", &[1])],
    };
    assert_eq!(names(&catalog, "").await, Vec::from_iter(expected.iter().map(|(name, _)| *name)));
    for (name, expected) in expected {
        assert_eq!(ids(&catalog, name).await, *expected);
        let problems = Verify::new(catalog.table(name).await.unwrap()).await.unwrap().problems;
        assert!(problems.is_empty(), "{problems:?}");
    }
}

#[test]
fn a_transaction_that_was_killed_moves_whole_or_not_at_all() {
    let outcomes = at_each_step(append_to_all, async |root, writer| {
        drop(writer);
        let is_committed = rename_all(root).await;
        assert_whole(root, is_committed).await;
        is_committed
    });
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_transaction_that_stalls_during_moves_damages_no_table_and_is_told_no_lie() {
    let outcomes = at_each_step(append_to_all, async |root, writer| {
        let is_committed = rename_all(root).await;
        let answer = writer.resume();
        assert!(answer == "unknown" || (answer == "done") == is_committed, "{answer}");
        assert_whole(root, is_committed).await;
        is_committed
    });
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[tokio::test]
async fn a_power_loss_leaves_the_table_under_one_name() {
    let disk = tempdir().unwrap();
    let recorder = Recorder::new(disk.path());
    let catalog = fill(catalog_on(recorder.attach(LocalStore::new()), disk.path())).await;
    let before = recorder.moments().len();
    rename(catalog).await.unwrap();

    let mut seen = Vec::new();
    for moment in &recorder.moments()[before..] {
        let left = tempdir().unwrap();
        moment.materialize(left.path(), &Survivors::Synced).unwrap();
        seen.push(only_name(&open(left.path()).await, left.path()).await);
    }
    seen.dedup();
    assert_eq!(seen, ["a", "c"]);
}

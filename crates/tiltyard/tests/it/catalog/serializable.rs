//! Transactions whose reads are checked.

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tiltyard::{
    Catalog, Change, CommitOptions, Dataset, Error, OpenTransaction, Options, Result, TransactionTable, Update,
};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, When};

use super::{append_to_both, batch, client, fails, ids, read, rows, with_two_tables};

/// The table `accounts`, with a balance of 100 for each of the ids 1 to 4.
async fn bank() -> (FaultyStore, Catalog) {
    let (store, catalog) = with_two_tables().await;
    let accounts = batch([("id", vec![1, 2, 3, 4]), ("balance", vec![100; 4])]);
    catalog.transaction().append("accounts", accounts).await.unwrap();
    (store, catalog)
}

fn withdrawal(id: i64, amount: i64) -> Update {
    Update::new().set("balance", format!("balance - {amount}")).filter(format!("id = {id}"))
}

/// How often a function is run that reads account 1 and appends to `a`, if `rival` comes before its first commit.
async fn attempts_beside(rival: impl Fn(Catalog) -> BoxFuture<'static, Result<()>> + Sync) -> u32 {
    let (store, catalog) = bank().await;
    let mut rival = Some(rival(client(&store).await));
    let function = |tx: OpenTransaction| {
        let rival = rival.take();
        async move {
            tx.table("accounts").await?.scan().columns(["balance"]).filter("id = 1").collect().await?;
            tx.append("a", rows([1])).await?;
            try_join_all(rival).await
        }
    };
    let ran = catalog.run_with(CommitOptions::default(), function).await.unwrap();
    assert_eq!(ids(&catalog, "a").await, [0, 1]);
    ran.attempts
}

#[tokio::test]
async fn only_a_change_to_what_was_read_is_a_conflict() {
    fn account(id: i64) -> tiltyard::arrow::array::RecordBatch {
        batch([("id", vec![id]), ("balance", vec![100])])
    }
    let rivals: [(fn() -> Change, u32); 8] = [
        (|| Change::update(withdrawal(2, 1)), 1),
        (|| Change::update(withdrawal(1, 0)), 1),
        (|| Change::append(account(5)), 1),
        (|| Change::delete("id > 1"), 1),
        (|| Change::update(withdrawal(1, 1)), 2),
        (|| Change::append(account(1)), 2),
        (|| Change::delete("id = 1"), 2),
        (|| Change::update(Update::new().set("id", "1").filter("id = 2")), 2),
    ];
    for (number, (change, expected)) in rivals.into_iter().enumerate() {
        let rival =
            |catalog: Catalog| async move { catalog.transaction().apply("accounts", change()).await.map(drop) }.boxed();
        assert_eq!(attempts_beside(rival).await, expected, "rival {number}");
    }
}

#[tokio::test]
async fn a_compaction_is_no_conflict_and_a_table_that_was_made_again_is_one() {
    let compact = |catalog: Catalog| {
        async move {
            let accounts = catalog.dataset("accounts").await?;
            accounts.update(withdrawal(2, 1)).await?;
            accounts.compact().await.map(drop)
        }
        .boxed()
    };
    assert_eq!(attempts_beside(compact).await, 1);
    let recreate = |catalog: Catalog| {
        async move {
            catalog.drop_table("accounts").await?;
            catalog.transaction().append("accounts", batch([("id", vec![1]), ("balance", vec![5])])).await.map(drop)
        }
        .boxed()
    };
    assert_eq!(attempts_beside(recreate).await, 2);
}

#[tokio::test]
async fn a_read_is_checked_at_the_commit_point_however_long_that_request_stalls() {
    let (store, catalog) = bank().await;
    let (slow, gate) = (store.sibling(), Gate::new());
    slow.inject(When::op(Op::Put).path("__manifest/_versions/").create_only().once(), Fault::Pause(gate.clone()));
    let note_the_rich = |tx: OpenTransaction| async move {
        let rich = tx.table("accounts").await?.scan().filter("balance >= 100").count().await?;
        tx.append("a", rows([rich as i64])).await
    };
    let rival = async {
        gate.reached().await;
        catalog.transaction().update("accounts", withdrawal(1, 60)).await.unwrap();
        gate.open();
    };
    tokio::join!(async { client(&slow).await.run(note_the_rich).await.unwrap() }, rival);
    assert_eq!(ids(&catalog, "a").await, [0, 3]);
}

#[tokio::test]
async fn the_function_sees_its_own_changes_which_become_one_version() {
    let (_, catalog) = bank().await;
    let function = |tx: OpenTransaction| async move {
        let accounts = tx.table("accounts").await?;
        accounts.append(batch([("id", vec![5]), ("balance", vec![10])])).await?;
        assert_eq!(accounts.update(withdrawal(5, 3)).await?.updated, 1);
        fails(accounts.apply([Change::delete("id = 1"), Change::delete("nope")]).await, "nope");
        assert_eq!(accounts.delete("id IN (2, 3)").await?.deleted, 2);
        tx.append("new", rows([7, 8])).await?;
        tx.delete("new", "id = 8").await?;
        Ok::<_, Error>((
            accounts.scan().filter("balance = 7").count().await?,
            tx.table("new").await?.count().await?,
            accounts,
        ))
    };
    let (poor, new, handle) = catalog.run(function).await.unwrap();
    let accounts = catalog.dataset("accounts").await.unwrap();
    assert_eq!((poor, new, accounts.version(), ids(&catalog, "new").await), (1, 1, 2, vec![7]));
    assert_eq!(read(&accounts).await, [[1, 100], [4, 100], [5, 7]]);
    fails(handle.count().await, "has ended");
    fails(handle.delete("true").await, "has ended");
}

#[tokio::test]
async fn an_error_of_the_function_commits_nothing_and_leaves_no_data_file() {
    let (_, catalog) = bank().await;
    let function = |tx: OpenTransaction| async move {
        tx.append("a", rows([1])).await?;
        Err::<(), _>(Error::invalid_input("too poor"))
    };
    fails(catalog.run(function).await, "too poor");
    let storage = catalog.table("a").await.unwrap().storage().clone();
    let left = storage.list(&storage.path("data").unwrap()).await.unwrap();
    assert_eq!((ids(&catalog, "a").await, left.len()), (vec![0], 1));
}

#[tokio::test]
async fn tables_that_are_opened_one_after_the_other_show_one_state() {
    let (store, catalog) = with_two_tables().await;
    let mut rival = Some(client(&store).await);
    let function = |tx: OpenTransaction| {
        let rival = rival.take();
        async move {
            let in_a = tx.table("a").await?.count().await?;
            try_join_all(rival.iter().map(|rival| append_to_both(rival, 1))).await?;
            assert_eq!(tx.table("b").await?.count().await?, in_a);
            Ok::<_, Error>(in_a)
        }
    };
    assert_eq!(catalog.run(function).await.unwrap(), 2);
}

#[tokio::test]
async fn that_a_table_was_missing_is_a_read() {
    let (store, catalog) = with_two_tables().await;
    let mut rival = Some(client(&store).await);
    let function = |tx: OpenTransaction| {
        let rival = rival.take();
        async move {
            let exists = tx.table("lock").await.is_ok();
            tx.append("a", rows([1 + i64::from(exists)])).await?;
            try_join_all(rival.map(|rival| rival.transaction().append("lock", rows([0])).into_future())).await
        }
    };
    catalog.run(function).await.unwrap();
    assert_eq!(ids(&catalog, "a").await, [0, 2]);
}

#[tokio::test]
async fn with_its_key_a_transaction_runs_once_whatever_it_would_do_now() {
    let (_, catalog) = bank().await;
    let function = |tx: OpenTransaction| async move {
        if tx.table("accounts").await?.scan().filter("id = 1 AND balance >= 60").count().await? == 0 {
            return Err(Error::invalid_input("too poor"));
        }
        tx.update("accounts", withdrawal(1, 60)).await.map(drop)
    };
    for is_first in [true, false] {
        let ran = catalog.run_with(CommitOptions::default().key("rent"), function).await.unwrap();
        assert_eq!(
            (ran.value.is_some(), ran.tables[0].already_applied, ran.tables[0].version),
            (is_first, !is_first, 2)
        );
    }
}

#[tokio::test]
async fn transactions_on_disjoint_keys_are_run_once_each() {
    let (store, catalog) = bank().await;
    let writers = (1..=4).map(async |id| {
        let catalog = client(&store).await;
        for _ in 0..5 {
            let function = |tx: OpenTransaction| async move {
                tx.table("accounts").await?.scan().filter(format!("id = {id}")).collect().await?;
                tokio::task::yield_now().await;
                tx.table("a").await?.scan().filter(format!("id = {id}")).count().await?;
                tx.update("accounts", withdrawal(id, 1)).await?;
                tx.append("a", rows([id])).await
            };
            assert_eq!(catalog.run_with(CommitOptions::default(), function).await?.attempts, 1);
        }
        Ok::<_, Error>(())
    });
    try_join_all(writers).await.unwrap();
    assert_eq!(read(&catalog.dataset("accounts").await.unwrap()).await, [[1, 95], [2, 95], [3, 95], [4, 95]]);
}

#[tokio::test]
async fn one_table_by_path_takes_no_phantom() {
    let table = Options::new().table("memory://").await.unwrap();
    let dataset = Dataset::create(table.clone(), rows([0])).await.unwrap();
    let mut rival = Some(Dataset::open(table).await.unwrap());
    let book = |bookings: TransactionTable| {
        let rival = rival.take();
        async move {
            let is_free = bookings.scan().filter("id = 7").count().await? == 0;
            try_join_all(rival.map(|rival| rival.append(rows([7])).into_future())).await?;
            bookings.append(rows([if is_free { 7 } else { 8 }])).await
        }
    };
    dataset.run(book).await.unwrap();
    assert_eq!(read(&dataset).await.concat(), [0, 7, 8]);
}

#[tokio::test]
async fn the_tables_of_a_snapshot_prevent_the_overdraft_by_default() {
    let (_, catalog) = bank().await;
    for (rivals_account, is_conflict) in [(2, false), (1, true)] {
        let [accounts, a] = &catalog.snapshot(["accounts", "a"]).await.unwrap()[..] else { panic!() };
        accounts.scan().filter("id = 1").collect().await.unwrap();
        catalog.transaction().update("accounts", withdrawal(rivals_account, 30)).await.unwrap();
        let results = [
            a.append(rows([1])).await.map(drop),
            catalog.transaction().update(accounts, withdrawal(1, 60)).append(a, rows([2])).await.map(drop),
        ];
        assert_eq!(results.map(|result| result.is_err_and(|error| error.is_retryable_conflict())), [is_conflict; 2]);
        accounts.refresh().await.unwrap();
        a.append(rows([3])).await.unwrap();
    }
    assert_eq!(ids(&catalog, "a").await, [0, 1, 2, 3, 3]);
    assert_eq!(read(&catalog.dataset("accounts").await.unwrap()).await[0], [1, 10]);
}

#[tokio::test]
async fn a_key_that_only_a_table_which_is_read_has_does_not_pass_for_a_repeat() {
    let (_, catalog) = bank().await;
    catalog.transaction().append("a", rows([1])).key("batch").await.unwrap();
    let copy =
        |tx: OpenTransaction| async move { tx.append("b", rows([tx.table("a").await?.count().await? as i64])).await };
    fails(catalog.run_with(CommitOptions::default().key("batch"), copy).await, "give it a key of its own");
}

#[tokio::test]
async fn a_repeat_does_not_spend_the_reads_of_a_snapshot() {
    let (_, catalog) = bank().await;
    catalog.dataset("accounts").await.unwrap().update(withdrawal(2, 1)).key("fee").await.unwrap();
    let accounts = catalog.snapshot(["accounts"]).await.unwrap().remove(0);
    accounts.scan().filter("id = 1").collect().await.unwrap();
    catalog.transaction().update("accounts", withdrawal(1, 100)).await.unwrap();
    assert!(accounts.update(withdrawal(2, 1)).key("fee").await.unwrap().already_applied);
    assert!(accounts.update(withdrawal(1, 100)).await.unwrap_err().is_retryable_conflict());
}

#[tokio::test]
async fn what_the_stream_of_a_write_reads_through_the_snapshot_is_checked() {
    let (_, catalog) = bank().await;
    let tables = catalog.snapshot(["a", "accounts"]).await.unwrap();
    catalog.transaction().delete("accounts", "id = 1").await.unwrap();
    let accounts = tables[1].clone();
    let counted = futures::stream::once(async move { accounts.count().await.map(|count| rows([count as i64])) });
    let write = tables[0].append(tiltyard::Rows::from_stream(tables[0].schema(), counted));
    assert!(write.await.unwrap_err().is_retryable_conflict());
}

#[tokio::test]
async fn a_read_does_not_hold_once_its_name_stands_for_another_table() {
    let (_, catalog) = bank().await;
    catalog.create_namespace("n").await.unwrap();
    catalog.transaction().append("n.prices", rows([1])).append("n.next", rows([2])).await.unwrap();
    let tables = catalog.snapshot(["a", "n.prices"]).await.unwrap();
    tables[1].count().await.unwrap();
    catalog.rename_table("n.prices", "n.last").await.unwrap();
    catalog.rename_table("n.next", "n.prices").await.unwrap();
    assert!(tables[0].append(rows([1])).await.unwrap_err().is_retryable_conflict());
}

#[tokio::test]
async fn a_count_and_a_limit_see_the_transaction_s_own_deletes() {
    let (_, catalog) = with_two_tables().await;
    catalog.transaction().append("a", rows([1, 2])).await.unwrap();
    let seen = catalog.run(|transaction| async move {
        let table = transaction.table("a").await?;
        table.delete("id < 2").await?;
        Ok::<_, Error>((table.count().await?, table.scan().limit(1).collect().await?))
    });
    assert_eq!(seen.await.unwrap(), (1, vec![rows([2])]));
}

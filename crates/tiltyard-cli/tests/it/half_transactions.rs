//! A transaction whose writer dies after its commit point, and pylance taking a version that it had reserved.

use serde_json::json;
use tiltyard_testkit::Aws;

use crate::held_up::{HeldUp, in_pylance, manifest_put, on_a_bucket};
use crate::shell::Shell;

const TRANSFER: &str =
    r#"--update "a:balance=balance - 10" --where "id = 1" --update "b:balance=balance + 10" --where "id = 1""#;

/// The tables `a` and `b`, with two accounts of 100 each.
struct Bank {
    shell: Shell,
    catalog: String,
}

impl Bank {
    /// In a directory catalog, and in one on DynamoDB.
    fn both() -> [Self; 2] {
        [Aws::url, Aws::ddb_url].map(|url| {
            let shell = on_a_bucket(Aws::with_dynamodb_table());
            let catalog = format!("--catalog {}", url(shell.aws(), "lake"));
            shell.file("accounts.csv", "id,balance\n1,100\n2,100\n");
            shell.ok(&format!("transact --append a=accounts.csv --append b=accounts.csv {catalog}"));
            Self { shell, catalog }
        })
    }

    fn line(&self, steps: &str) -> String {
        format!("transact {steps} --key k {}", self.catalog)
    }

    fn hold_up(&self, steps: &str) -> HeldUp {
        HeldUp::at(&self.shell, &self.line(steps), manifest_put("b.lance")).unwrap()
    }

    fn balances(&self, table: &str) -> Vec<[i64; 2]> {
        let rows = self.shell.rows(&format!("scan {table} {}", self.catalog));
        let mut rows: Vec<_> =
            rows.iter().map(|row| ["id", "balance"].map(|name| row[name].as_i64().unwrap())).collect();
        rows.sort_unstable();
        rows
    }

    fn assert_settled(&self, steps: &str, b: &[[i64; 2]]) {
        assert_eq!(self.balances("b"), b);
        assert_eq!(in_pylance(&self.shell, "lake/b.lance", "result = table.count_rows()"), json!(b.len()));
        assert_eq!(self.shell.ok(&self.line(steps)).matches("already applied").count(), 2);
        self.shell.ok(&format!("verify b {}", self.catalog));
    }
}

#[test]
#[ignore = "needs moto and pylance"]
fn the_next_client_finishes_the_transaction_on_top_of_pylances_versions() {
    for bank in Bank::both() {
        bank.hold_up(TRANSFER).kill();
        in_pylance(
            &bank.shell,
            "lake/b.lance",
            "table.insert(pa.table({'id': [3], 'balance': [7]})); table.delete('id = 2')",
        );

        assert_eq!(bank.shell.json(&format!("snapshot a b {}", bank.catalog)), json!({ "a": 2, "b": 4 }));
        assert_eq!(bank.balances("a"), [[1, 90], [2, 100]]);
        bank.assert_settled(TRANSFER, &[[1, 110], [3, 7]]);
    }
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_writer_that_lives_finishes_it_itself() {
    for bank in Bank::both() {
        let writer = bank.hold_up(TRANSFER);
        in_pylance(&bank.shell, "lake/b.lance", "table.insert(pa.table({'id': [3], 'balance': [7]}))");
        assert!(writer.resume().ok().contains("b version 3: 1 row updated"));
        bank.assert_settled(TRANSFER, &[[1, 110], [2, 100], [3, 7]]);
    }
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_merge_that_adds_a_column_is_finished_with_its_rows() {
    let ([bank, _], steps) = (Bank::both(), "--upsert a:id=new.csv --upsert b:id=new.csv --evolve");
    bank.shell.file("new.csv", "id,balance,note\n1,5,x\n4,1,y\n");
    bank.hold_up(steps).kill();
    in_pylance(&bank.shell, "lake/b.lance", "table.insert(pa.table({'id': [3], 'balance': [7]}))");
    bank.assert_settled(steps, &[[1, 5], [2, 100], [3, 7], [4, 1]]);
    assert_eq!(bank.shell.ids(&format!(r#"b --where "note IS NOT NULL" {}"#, bank.catalog)), [1, 4]);
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_repair_does_not_show_a_dropped_columns_values_in_a_new_one() {
    let ([bank, _], steps) = (Bank::both(), "--upsert a:id=new.csv --upsert b:id=new.csv --evolve");
    in_pylance(
        &bank.shell,
        "lake/b.lance",
        "table.add_columns(pa.field('secret', pa.string())); table.drop_columns(['secret'])",
    );
    bank.shell.file("new.csv", "id,balance,note\n4,1,y\n");
    bank.hold_up(steps).kill();
    let late = "table.checkout_version(2).insert(pa.table({'id': [3], 'balance': [7], 'secret': ['s']}))";
    in_pylance(&bank.shell, "lake/b.lance", late);
    assert!(bank.shell.ok(&format!("verify b --repair {}", bank.catalog)).contains("catalog: [4]"));
    assert_eq!(bank.shell.ids(&format!(r#"b --where "note IS NOT NULL" {}"#, bank.catalog)), [4]);
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_repair_does_not_show_a_dropped_struct_fields_values_in_a_new_one() {
    let ([bank, _], steps) = (Bank::both(), "--upsert a:id=new.jsonl --upsert b:id=new.jsonl --evolve");
    let add = |field| format!("table.add_columns(pa.field('owner', pa.struct([('{field}', pa.string())])))");
    let changes = format!("{}; {}; table.drop_columns(['owner.secret'])", add("name"), add("secret"));
    in_pylance(&bank.shell, "lake/b.lance", &changes);
    bank.shell.file("new.jsonl", r#"{"id": 4, "balance": 1, "owner": {"name": "n", "note": "y"}}"#);
    bank.hold_up(steps).kill();
    let row = "{'id': [3], 'balance': [7], 'owner': [{'name': 'n', 'secret': 's'}]}";
    in_pylance(&bank.shell, "lake/b.lance", &format!("table.checkout_version(3).insert(pa.table({row}))"));
    assert!(bank.shell.ok(&format!("verify b --repair {}", bank.catalog)).contains("catalog: [5]"));
    assert_eq!(bank.shell.ids(&format!(r#"b --where "owner.note IS NOT NULL" {}"#, bank.catalog)), [4]);
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_reload_is_finished_only_if_pylance_has_written_none_of_its_rows() {
    let steps = "--append a=new.csv --append b=new.csv --replace-where id>3";
    for (bank, theirs) in Bank::both().into_iter().zip([3, 5]) {
        bank.shell.file("new.csv", "id,balance\n4,1\n");
        bank.hold_up(steps).kill();
        in_pylance(
            &bank.shell,
            "lake/b.lance",
            &format!("table.insert(pa.table({{'id': [{theirs}], 'balance': [7]}}))"),
        );
        if theirs == 5 {
            bank.shell.run(&format!("count b {}", bank.catalog)).fails(1, &["to be replaced"]);
        } else {
            bank.assert_settled(steps, &[[1, 100], [2, 100], [3, 7], [4, 1]]);
        }
    }
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_real_conflict_is_shown_to_no_reader_and_a_repair_settles_it() {
    for bank in Bank::both() {
        bank.hold_up(TRANSFER).kill();
        let conflicting =
            "table.update({'balance': '0'}, 'id = 1'); table.insert(pa.table({'id': [3], 'balance': [7]}))";
        in_pylance(&bank.shell, "lake/b.lance", conflicting);

        for line in ["snapshot a b", "scan b", "write b accounts.csv"] {
            bank.shell.run(&format!("{line} {}", bank.catalog)).fails(1, &["verify --repair"]);
        }
        assert_ne!(bank.shell.run(&format!("verify b {}", bank.catalog)).status, Some(0));
        assert!(bank.shell.ok(&format!("verify b --repair {}", bank.catalog)).contains("undid the versions"));
        bank.assert_settled(TRANSFER, &[[1, 110], [2, 100], [3, 7]]);
        assert_eq!(bank.balances("b --tag displaced-3"), [[1, 0], [2, 100], [3, 7]]);
    }
}

#[test]
#[ignore = "needs moto and pylance"]
fn an_upsert_is_finished_only_if_pylance_has_not_written_its_key() {
    let steps = "--upsert a:id=new.csv --upsert b:id=new.csv";
    for (bank, their_key) in Bank::both().into_iter().zip([5, 4]) {
        bank.shell.file("new.csv", "id,balance\n4,1\n");
        bank.hold_up(steps).kill();
        let upsert = format!(
            "table.merge_insert('id').when_not_matched_insert_all().execute(pa.table({{'id': [{their_key}], 'balance': [2]}}))"
        );
        in_pylance(&bank.shell, "lake/b.lance", &upsert);
        if their_key == 4 {
            bank.shell.run(&format!("count b {}", bank.catalog)).fails(1, &["keys being upserted"]);
            bank.shell.ok(&format!("verify b --repair {}", bank.catalog));
            bank.assert_settled(steps, &[[1, 100], [2, 100], [4, 1]]);
        } else {
            bank.assert_settled(steps, &[[1, 100], [2, 100], [4, 1], [5, 2]]);
        }
    }
}

#[test]
#[ignore = "needs moto and pylance"]
fn an_overwrite_that_expected_its_version_does_not_go_on_top_of_another() {
    let ([bank, _], steps) = (Bank::both(), "--append a=accounts.csv --overwrite b=accounts.csv --expect-version b=1");
    bank.hold_up(steps).kill();
    in_pylance(&bank.shell, "lake/b.lance", "table.insert(pa.table({'id': [3], 'balance': [7]}))");

    bank.shell.run(&format!("count b {}", bank.catalog)).fails(1, &["exactly", "verify --repair"]);
    bank.shell.ok(&format!("verify b --repair {}", bank.catalog));
    assert_eq!(bank.balances("b"), [[1, 100], [2, 100], [3, 7]]);
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_repair_after_pylances_cleanup_finishes_the_transaction_if_its_files_are_there() {
    let clean_up =
        "lance.dataset(args['uri'], storage_options=args['options']).cleanup_old_versions(datetime.timedelta(0))";
    let ([bank, _], append) = (Bank::both(), "table.insert(pa.table({'id': [3], 'balance': [7]}))");
    bank.hold_up(TRANSFER).kill();
    in_pylance(&bank.shell, "lake/b.lance", &format!("{append}; {append}; {clean_up}"));
    assert!(bank.shell.ok(&format!("verify b --repair {}", bank.catalog)).contains("catalog: [2]"));
    bank.assert_settled(TRANSFER, &[[1, 110], [2, 100], [3, 7]]);
    assert_eq!(bank.balances("b --tag displaced-3"), [[1, 100], [2, 100], [3, 7], [3, 7]]);

    // The transaction's version still names the deletion file that pylance has replaced and removed.
    let [bank, _] = Bank::both();
    bank.shell.file("more.csv", "id,balance\n4,1\n5,1\n6,1\n");
    bank.shell.ok(&format!("write b more.csv {}", bank.catalog));
    bank.shell.ok(&format!("delete b --where id=4 {}", bank.catalog));
    bank.hold_up(TRANSFER).kill();
    in_pylance(&bank.shell, "lake/b.lance", &format!("table.delete('id = 5'); {clean_up}"));
    assert!(bank.shell.ok(&format!("verify b --repair {}", bank.catalog)).contains("gave up"));
    assert_eq!(bank.balances("b"), [[1, 100], [2, 100], [6, 1]]);
}

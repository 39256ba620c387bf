//! Folders and URLs as input, schemas that drift, the steps of merges, and what the log says of them.

use serde_json::{Value, json};
use tiltyard::object_store::ObjectStoreExt;
use tiltyard_testkit::Aws;

use crate::shell::{Ran, Shell};

fn in_folders(shell: &Shell, files: &[(&str, &str)]) {
    for (name, contents) in files {
        std::fs::create_dir_all(shell.path(name).parent().unwrap()).unwrap();
        shell.file(name, contents);
    }
}

fn types(shell: &Shell, table: &str) -> Vec<String> {
    let columns = shell.json(&format!("show {table}"))["columns"].take();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    columns.as_array().unwrap().iter().map(|it| format!("{} {}", text(&it["name"]), text(&it["type"]))).collect()
}

const DAYS: [(&str, &str); 5] = [
    ("in/day=2025-01-02/shop=a%2Cb/0.csv", "id\n1\n"),
    ("in/day=2025-01-03/shop=__HIVE_DEFAULT_PARTITION__/0.jsonl", r#"{"id":2}"#),
    ("in/day=2025-01-03/shop=007/0.csv", "ID\n3\n"),
    ("in/_SUCCESS", "done"),
    ("in/day=2025-01-02/.0.csv.crc", "\u{1}"),
];

fn days() -> Vec<Value> {
    let rows = [(1, "2025-01-02", Some("a,b")), (3, "2025-01-03", Some("007")), (2, "2025-01-03", None)];
    rows.map(|(id, day, shop)| json!({ "id": id, "day": day, "shop": shop })).into()
}

#[test]
fn the_names_of_folders_become_columns() {
    let shell = Shell::new();
    in_folders(&shell, &DAYS);
    assert!(shell.run("write t in").stderr.contains(r#"columns from the names of folders: "day", "shop""#));
    assert_eq!((shell.rows("scan t"), types(&shell, "t")[1].as_str()), (days(), "day date"));
    shell.ok(r#"write t in/day=2025-01-03/shop=007/0.csv --replace-where "day = '2025-01-03'""#);
    assert_eq!(shell.rows("scan t"), days()[..2]);
    shell.ok("upsert t in --on Day,id");
    assert_eq!(shell.rows("scan t").len(), 3);

    shell.ok("write plain in --no-folder-columns");
    shell.run("write plain in").fails(1, &["\"day\"", "--evolve"]);
    assert!(shell.run("write plain in/day=2025-01-03/shop=007").stderr.contains("left out"));
    shell.ok("write plain in --evolve");
    assert_eq!(types(&shell, "plain"), types(&shell, "t"));
    shell.run("write other t").fails(1, &["holds a table"]);
    std::fs::create_dir(shell.path("empty")).unwrap();
    shell.run("write t empty").fails(1, &["no file"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs moto"]
async fn a_file_or_a_folder_can_be_in_a_bucket() {
    let shell = Shell::on(Aws::new());
    for (name, contents) in DAYS {
        let path = tiltyard::object_store::path::Path::parse(name).unwrap();
        shell.aws().store().put(&path, contents.into()).await.unwrap();
    }
    shell.ok(&format!("write t {}", shell.aws().url("in")));
    assert_eq!(shell.rows("scan t"), days());
    shell.ok(&format!("delete t --keys {} --on id,shop", shell.aws().url("in/day=2025-01-03/shop=007/0.csv")));
    assert_eq!(shell.ids("t"), [1, 2]);
    shell.run(&format!("write t {}", shell.aws().url("nothing"))).fails(1, &["no file"]);
}

#[test]
fn text_widens_a_column_only_for_a_value_that_does_not_fit() {
    let shell = Shell::new();
    shell.feed("write t - --type a=int32 --type b=int32", r#"{"a":1,"b":1,"c":1,"s":{"x":1}}"#).ok();
    shell.file("new.jsonl", r#"{"A":2,"b":5000000000,"c":1.5,"s":{"x":2,"y":"z"},"d":"2025-01-02"}"#);
    shell.run("write t new.jsonl").fails(1, &["--evolve"]);
    assert_eq!(shell.json("write t new.jsonl --evolve")["version"], 2);
    let found = types(&shell, "t");
    assert_eq!([&found[..3], &found[4..]].concat(), ["a int32", "b int64", "c float64", "d date"]);
    assert_eq!(shell.rows("scan t")[0], json!({ "a": 1, "b": 1, "c": 1.0, "s": { "x": 1, "y": null }, "d": null }));
    shell.feed("write t - --evolve", "a\nmany\n").fails(1, &["many"]);
}

#[test]
fn a_transaction_takes_the_steps_of_merges_and_casts() {
    let shell = Shell::new();
    shell.file("old.csv", "id,Event Time,n\n1,5,1\n2,5,1\n3,5,1\n");
    shell.file("log.csv", "id,event_time,n,op\n1,4,2,u\n2,6,,d\n4,1,2,u\n4,2,3,u\n");
    shell.file("half.csv", "id,n\n3,0.5\n");
    shell.ok("transact --catalog lake --append a=old.csv --append b=old.csv");
    let steps = r#"--upsert a:ID=log.csv --latest-by event_time --delete-when "op = 'd'" --delete-keys a:id=half.csv
                   --cast-column b:n=float64 --append b=half.csv --replace-where id>1 --require-column b=n"#;
    shell.ok(&format!("transact --catalog lake {}", steps.replace('\n', " ")));
    let column = |table: &str| shell.ok(&format!("scan {table} --catalog lake --columns id,n --format csv"));
    assert_eq!([column("a"), column("b")], ["id,n\n1,1\n4,3\n", "id,n\n1,1.0\n3,0.5\n"]);
    shell.run("transact --catalog lake --delete a=true --latest-by n").fails(2, &["right after its --upsert"]);
}

#[test]
fn the_log_says_who_did_what_to_which_rows() {
    let shell = Shell::with_cities();
    let tried = shell.json("update t --set population=0 --where id<3 --dry-run");
    assert_eq!((&tried["updated"], &tried["dry_run"], shell.version("t")), (&json!(2), &json!(true), 1));
    shell.ok("update t --set population=0 --where id<3 --author ana --key reset");
    shell.ok("restore t --version 1");
    let log = shell.json("log t");
    let facts =
        |entry: &Value| json!(["author", "inserted", "updated", "filter", "keys", "restored"].map(|it| &entry[it]));
    let expected =
        json!([[null, null, null, null, [], 1], ["ana", 0, 2, "id<3", ["reset"], null], [null, 6, 0, null, [], null]]);
    assert_eq!(Value::from_iter(log.as_array().unwrap().iter().map(facts)), expected);
    assert!(shell.ok("log t").contains("ana     2 updated, where id<3, key reset"));
}

#[test]
fn a_dotted_name_needs_a_catalog_which_the_environment_can_give() {
    let shell = Shell::new();
    shell.file("a.csv", "id\n1\n");
    shell.run("write sales.orders a.csv").fails(2, &["--catalog", "./sales.orders"]);
    assert!(!shell.path("sales.orders").exists());
    for line in ["catalog create-namespace sales", "write sales.orders a.csv", "write ./own a.csv", "count own/"] {
        Ran::from(shell.command(line).env("TILTYARD_CATALOG", "lake").output().unwrap()).ok();
    }
    assert_eq!((shell.ids("sales.orders --catalog lake"), shell.ids("own")), (vec![1], vec![1]));
}

#[test]
fn errors_list_all_columns_and_name_the_repair() {
    let shell = Shell::new();
    let names: Vec<String> = (0..200).map(|number| format!("column_{number}")).collect();
    shell.feed("write t -", format!("{}\n{}\n", names.join(","), ["1"; 200].join(","))).ok();
    for line in ["scan t --columns other", "delete t --where other=1", "write t -", "upsert t - --on other"] {
        shell
            .feed(line, if line.contains("write") { "other\n1\n" } else { "column_0\n1\n" })
            .fails(1, &["other", "column_199"]);
    }
    shell.file("t/_versions/18446744073709551613.manifest", "torn");
    shell.run("count t").fails(1, &["verify --repair"]);
}

#[test]
fn folders_that_would_give_wrong_rows_are_refused() {
    let shell = Shell::new();
    in_folders(&shell, &[("in/month=10/0.csv", "id\n1\n"), ("in/month=01/0.csv", "id\n2\n"), ("flat.csv", "id\n3\n")]);
    for input in ["in/month=10", "in/month=01", "in/month=01/../../flat.csv"] {
        shell.ok(&format!("write t {input}"));
    }
    assert_eq!(shell.ok("scan t --format csv"), "id,month\n1,10\n2,1\n3,\n");
    shell.file("in/README.txt", "About these files\n");
    shell.run("write u in").fails(1, &["README.txt", "in no folder"]);
    in_folders(&shell, &[("in/_delta_log/0.json", "{}")]);
    shell.run("write t in/month=10").fails(1, &["_delta_log"]);
}

#[test]
fn a_change_log_may_be_quiet_or_lack_its_marker() {
    let shell = Shell::new();
    shell.feed("write t -", "id,seq\n1,1\n").ok();
    let logs = [("empty.csv", ""), ("dt=1/0.csv", "id,seq,gone\n2,1,\n"), ("0.jsonl", r#"{"id":3,"seq":1}"#)];
    in_folders(&shell, &logs);
    for log in ["empty.csv", "dt=1/0.csv", "0.jsonl --type gone=bool"] {
        shell.ok(&format!("upsert t {log} --on id --latest-by seq --delete-when gone"));
    }
    assert!(shell.feed("write t - --evolve", r#"{"id":4,"n":null}"#).stderr.contains("has no value"));
    assert_eq!((shell.ids("t"), types(&shell, "t").len()), (vec![1, 2, 3, 4], 2));
}

#[test]
fn the_steps_of_a_transaction_know_the_columns_and_rows_of_those_before() {
    let shell = Shell::new();
    in_folders(&shell, &[("1.csv", "id\n1\n"), ("2.csv", "id,zip\n2,01234\n"), ("3.csv", "id,zip\n3,5\n")]);
    shell.ok("transact --catalog lake --append a=1.csv --append b=1.csv --append c=3.csv");
    shell.ok(r#"transact --catalog lake --add-column "a:zip='x'" --append a=2.csv"#);
    shell.ok("transact --catalog lake --upsert b:id=2.csv --upsert b:id=3.csv --evolve");
    shell.ok("transact --catalog lake --append c=1.csv --append c=3.csv --replace-where id>0");
    let rows = ["a", "b", "c"].map(|table| shell.ok(&format!("scan {table} --catalog lake --format csv")));
    assert_eq!(rows, ["id,zip\n1,x\n2,01234\n", "id,zip\n1,\n2,01234\n3,5\n", "id,zip\n1,\n3,5\n"]);
}

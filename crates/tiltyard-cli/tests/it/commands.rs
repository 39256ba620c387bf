//! Each command does its job, and prints what the manual says.

use serde_json::json;

use crate::shell::Shell;

#[test]
fn write_creates_appends_and_overwrites() {
    let shell = Shell::new();
    shell.file("a.csv", "id,zip\n1,01067\n");
    shell.file("b.jsonl", r#"{"zip": 99, "id": 2}"#);
    assert_eq!(shell.ok("write t a.csv b.jsonl"), "version 1: 2 rows inserted\n");
    assert_eq!(shell.feed("write t -", "ZIP;ID\n12;3\n").ok(), "version 2: 1 row inserted\n");
    assert_eq!(shell.ok("scan t --format csv"), "id,zip\n1,01067\n2,99\n3,12\n");

    shell.run("write t a.csv --mode create").fails(1, &["already exists"]);
    let outcome = shell.json("write t b.jsonl --mode overwrite");
    assert_eq!(outcome, json!({"version": 3, "already_applied": false, "inserted": 1, "updated": 0, "deleted": 0}));
    assert_eq!(shell.rows("scan t"), [json!({"zip": 99, "id": 2})]);
    assert_eq!(shell.ids("t --version 2"), [1, 2, 3]);
}

#[test]
fn a_file_with_dots_in_its_header_is_written_and_appended() {
    let shell = Shell::new();
    shell.file("iris.csv", "Sepal.Length\n5.1\n");
    shell.ok("write t iris.csv");
    shell.ok("write t iris.csv");
    assert_eq!(shell.ok("scan t --format csv"), "Sepal_Length\n5.1\n5.1\n");
}

#[test]
fn input_flags_settle_what_a_file_leaves_open() {
    let shell = Shell::new();
    shell.file("odd.txt", b"skip me\nn:day:price:city\n007:01/02/2024:1.234:\xa3\xf3d\x9f\n-:03/04/2024:5:x\nend\n");
    let flags = "--header-line 2 --delimiter : --skip-footer 1 --encoding windows-1250 --null - --type n=int8";
    shell.run(&format!("write t odd.txt {flags}")).fails(1, &["odd.txt, line 3, column \"day\"", "--date-order"]);
    shell.ok(&format!("write t odd.txt {flags} --date-order mdy --decimal comma"));
    assert_eq!(shell.ok("scan t --format csv"), "n,day,price,city\n7,2024-01-02,1234,Łódź\n,2024-03-04,5,x\n");
}

#[test]
fn keys_and_sequences_apply_a_write_once() {
    let shell = Shell::with_cities();
    for terms in ["--key monday", "--sequence feed=5"] {
        let first = shell.json(&format!("write t cities.csv {terms}"));
        let again = shell.json(&format!("write t cities.csv {terms}"));
        assert_eq!((&first["already_applied"], &again["already_applied"]), (&json!(false), &json!(true)));
        assert_eq!(again["version"], first["version"]);
    }
    assert_eq!(shell.ok("count t"), "18\n");
}

#[test]
fn an_unmet_expected_version_is_a_conflict() {
    let shell = Shell::with_cities();
    shell.ok("write t cities.csv --expect-version 1");
    shell.run("write t cities.csv --expect-version 1").fails(3, &["conflict", "version 2"]);
    let failure = shell.run("delete t --where true --expect-version 0 --json").fails(3, &[]);
    let details: serde_json::Value = serde_json::from_str(&failure.stderr).unwrap();
    assert_eq!((&details["error"], &details["rival_version"]), (&json!("conflict"), &json!(2)));
    assert_eq!((failure.stdout.as_str(), shell.version("t")), ("", 2));
}

#[test]
fn scan_count_and_nearest_take_filters_and_versions() {
    let shell = Shell::with_cities();
    shell.ok(r#"delete t --where "id = 3""#);
    let german = r#"--where "country = 'Germany'""#;
    assert_eq!(
        shell.rows(&format!("scan t {german} --columns city,id --limit 1")),
        [json!({"city": "Dresden", "id": 1})]
    );
    assert_eq!(shell.ok(&format!("count t {german}")), "2\n");
    assert_eq!((shell.ok("count t --json"), shell.ok("count t --version 1")), ("5\n".into(), "6\n".into()));

    let nearest = |flags: &str| {
        let rows = shell.rows(&format!("nearest t --column vector --columns id --limit 2 {flags}"));
        rows.iter().map(|row| row["id"].as_i64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(nearest("--vector 47,8"), [5, 2]);
    assert_eq!(nearest("--vector [47,8] --version 1"), [3, 5]);
    assert_eq!(nearest(&format!("--vector -1,0 {german}")), [6, 1]);
}

#[test]
fn delete_update_and_upsert_are_one_commit_each() {
    let shell = Shell::with_cities();
    assert_eq!(shell.ok(r#"delete t --where "id > 2""#), "version 2: 4 rows deleted\n");
    let update = r#"update t --set "population=id * 10" --set "city=upper(city)" --where "id = 2""#;
    assert_eq!(shell.ok(update), "version 3: 1 row updated\n");
    let upsert = shell.feed("upsert t - --on id", "id,population\n1,5\n9,6\n");
    assert_eq!(upsert.ok(), "version 4: 1 row inserted, 1 row updated\n");

    let mut rows: Vec<_> =
        shell.ok("scan t --columns id,city,population --format csv").lines().map(String::from).collect();
    rows.sort();
    assert_eq!(rows, ["1,Dresden,5", "2,LYON,20", "9,,6", "id,city,population"]);
    assert_eq!(shell.run("delete t --where id=99").stderr, "note: no row matches\n");
}

#[test]
fn alter_changes_columns_and_settings() {
    let shell = Shell::new();
    shell.feed("write t -", "a,b\n1,x\n").ok();
    shell.ok(r#"alter t --add-column "c=a + 1" --add-null-column d=date --drop-column b --rename-column a=id"#);
    shell.ok("alter t --set-config k=v --set-config gone=1 --set-metadata owner=a=b");
    shell.ok("alter t --remove-config gone");
    assert_eq!(shell.rows("scan t"), [json!({"id": 1, "c": 2, "d": null})]);

    let shown = shell.json("show t");
    assert_eq!(shown["columns"][2], json!({"name": "d", "type": "date", "nullable": true}));
    assert_eq!((&shown["config"]["k"], shown["config"].get("gone")), (&json!("v"), None));
    assert_eq!((&shown["metadata"]["owner"], &shown["version"], &shown["rows"]), (&json!("a=b"), &json!(4), &json!(1)));
}

#[test]
fn log_lists_versions_and_restore_goes_back() {
    let shell = Shell::with_cities();
    shell.ok("delete t --where true -m oops --property ticket=7");
    assert_eq!(shell.ok("restore t --version 1"), "version 3\n");
    assert_eq!(shell.ok("count t"), "6\n");

    let log = shell.json("log t");
    let operations: Vec<_> = log.as_array().unwrap().iter().map(|entry| entry["operation"].as_str().unwrap()).collect();
    assert_eq!(operations, ["Restore", "Delete", "Overwrite"]);
    assert_eq!((&log[1]["message"], &log[1]["properties"]), (&json!("oops"), &json!({"ticket": "7"})));
    assert_eq!(shell.json("log t --version 2 --limit 1"), json!([log[1]]));
}

#[test]
fn bench_appends_every_row_once() {
    let shell = Shell::new();
    let report = shell.json("bench t --writers 4 --appends 5");
    assert_eq!((&report["acknowledged"], &report["failed"], &report["versions"]), (&json!(20), &json!(0), &json!(20)));
    let (slowest, seconds) = (report["slowest_seconds"].as_f64().unwrap(), report["seconds"].as_f64().unwrap());
    assert!(0.0 < slowest && slowest <= seconds, "{report}");
    assert_eq!(shell.ids("t"), Vec::from_iter(0..200));

    let grouped = shell.json("bench g --writers 16 --appends 3 --group");
    assert!(grouped["failed"] == 0 && grouped["versions"].as_u64() < Some(48), "{grouped}");
    assert_eq!(shell.ids("g"), Vec::from_iter(0..480));

    shell.feed("write other -", "name\nx\n").ok();
    let failed = shell.run("bench other --writers 2 --appends 1 --existing").fails(1, &["appends failed", "id"]);
    assert!(failed.stdout.contains("failed   2"), "{failed:?}");
}

#[test]
fn global_options_go_before_or_after_the_command() {
    let shell = Shell::with_cities();
    let before = shell.run("--json --no-sync --commit put -v write t cities.csv");
    assert!(before.stderr.contains("commit") && before.stdout.contains(r#""version":2"#), "{before:?}");
    assert_eq!(shell.json("write t cities.csv --no-sync --commit lock")["version"], 3);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for name in ["bash", "zsh", "fish", "powershell"] {
        let script = Shell::new().ok(&format!("completions {name}"));
        assert!(script.contains("upsert") && script.contains("expect-version"), "{name}");
    }
}

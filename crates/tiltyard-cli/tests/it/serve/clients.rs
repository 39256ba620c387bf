//! Unmodified pylance, LanceDB and Ray as clients.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tiltyard_testkit::{Aws, HttpFault, When, python};

use super::{Served, assert_all_audited, audited};
use crate::beside_pylance::{assert_every_listed_table_opens, with_awkward_names};
use crate::shell::{Ran, Shell, at_once};

const CONNECT: &str = r#"
    import lancedb
    from lance.namespace import RestNamespace
    import lance_namespace as ns
    catalog = RestNamespace(uri=args["url"])
    db = lancedb.connect_namespace("rest", {"uri": args["url"]}, storage_options=args.get("storage"))
    named = lambda *name: dict(namespace_client=catalog, table_id=list(name), storage_options=args.get("storage"))
    ids = lambda table: sorted(table["id"].to_pylist())
"#;

/// Runs `script` after [`CONNECT`], in an interpreter that the tests share: LanceDB is slow to import.
pub(super) fn connected(script: &str, args: &Value) -> Value {
    let prologue = CONNECT.replace('\n', "\n    ");
    python::run(&format!("{prologue}{script}"), args.clone())
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// pylance creates a table. pylance, LanceDB and the command line then race to append, and all three read it.
fn race_three_kinds_of_client(shell: &Shell, server: &Served, storage: Value) {
    let args = json!({ "url": server.url, "storage": storage });
    connected(
        r#"
        catalog.create_namespace(ns.CreateNamespaceRequest(id=["n"]))
        lance.write_dataset(pa.table({"id": [0]}), **named("n", "t"))
        "#,
        &args,
    );
    let appends = r#"
        from concurrent.futures import ThreadPoolExecutor
        table = db.open_table("t", namespace_path=["n"])
        clients = [table.add, lambda rows: lance.write_dataset(rows, mode="append", **named("n", "t"))]

        def append(id):
            while True:
                try:
                    return clients[id % 2](pa.table({"id": [id]}))
                except Exception as error:  # On a busy machine they give up, having committed nothing.
                    if "Too many concurrent writers" not in str(error):
                        raise

        list(ThreadPoolExecutor(2).map(append, range(1, 7)))
        "#;
    at_once(3, |writer| match writer {
        0 => drop(connected(appends, &args)),
        _ => drop(shell.feed(&format!("write n.t - --catalog {}", server.url), format!("id\n{}\n", 6 + writer)).ok()),
    });

    let all = Vec::from_iter(0..9);
    assert_eq!(shell.ids(&format!("n.t --catalog {}", server.url)), all);
    assert_all_audited(shell, "t", 9);
    shell.ok(&format!("verify n.t --catalog {}", server.url));
    let seen = connected(
        r#"
        table = db.open_table("t", namespace_path=["n"])
        result = {"pylance": ids(lance.dataset(**named("n", "t")).to_table()), "lancedb": ids(table.to_arrow())}
        table.checkout(3)
        result["past"] = [lance.dataset(version=2, **named("n", "t")).count_rows(), table.count_rows()]
        result["versions"] = [len(lance.dataset(**named("n", "t")).versions()), len(table.list_versions())]
        db.create_table("u", pa.table({"id": [1]}), namespace_path=["n"])
        result["tables"] = db.list_tables(namespace_path=["n"]).tables
        db.drop_table("t", namespace_path=["n"])
        catalog.drop_table(ns.DropTableRequest(id=["n", "u"]))
        result["left"] = catalog.list_tables(ns.ListTablesRequest(id=["n"])).tables
        "#,
        &args,
    );
    let expected =
        json!({ "pylance": all, "lancedb": all, "past": [2, 3], "versions": [9, 9], "tables": ["t", "u"], "left": [] });
    assert_eq!(seen, expected);
}

#[test]
#[ignore = "needs pylance"]
fn pylance_lancedb_and_tiltyard_share_a_table() {
    let shell = Shell::new();
    race_three_kinds_of_client(&shell, &Served::start(&shell, r#"--catalog "the lake é""#), json!(null));
}

#[test]
#[ignore = "needs pylance and moto"]
fn a_warehouse_needs_no_conditional_writes() {
    let (aws, proxy) = Aws::new().proxied();
    proxy.inject(When::method("PUT").conditional(), HttpFault::StripIfNoneMatch);
    let (flags, storage) = (format!("--catalog state --warehouse {}", aws.url("lake")), json!(aws.storage_options()));
    let shell = Shell::on(aws);
    race_three_kinds_of_client(&shell, &Served::start(&shell, &flags), storage);
}

#[test]
#[ignore = "needs pylance and moto"]
fn a_dynamodb_catalog_can_be_served() {
    let aws = Aws::with_dynamodb_table();
    let (flags, storage) = (format!("--catalog {}", aws.ddb_url("lake")), json!(aws.storage_options()));
    let shell = Shell::on(aws);
    race_three_kinds_of_client(&shell, &Served::start(&shell, &flags), storage);
}

#[test]
#[ignore = "needs pylance"]
fn pylances_other_operations_go_through_the_server() {
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake");
    let seen = connected(
        r#"
        from lance.namespace import DirectoryNamespace
        schema = pa.schema({
            "id": pa.int64(), "text": pa.string(), "score": pa.float64(), "at": pa.timestamp("us"), "on": pa.date32(),
            "vector": pa.list_(pa.float32(), 2), "tags": pa.list_(pa.struct({"flag": pa.bool_()})),
        })
        rows = lambda *ids: pa.Table.from_pylist([{"id": id} for id in ids], schema)
        table = lance.write_dataset(rows(1, 2), **named("t"))
        table.merge_insert("id").when_not_matched_insert_all().execute(rows(2, 3))
        table.delete("id = 1")
        table.optimize.compact_files()
        table.create_scalar_index("id", "BTREE")
        table.checkout_version(1).restore()
        table = lance.dataset(**named("t"))

        details = lambda source: source.describe_table(ns.DescribeTableRequest(id=["t"], load_detailed_metadata=True))
        ours, theirs = details(catalog), details(DirectoryNamespace(root=args["root"]))
        assert ours.var_schema.fields == theirs.var_schema.fields, (ours.var_schema, theirs.var_schema)
        assert (ours.version, ours.stats.num_fragments) == (table.version, 1)
        catalog.rename_table(ns.RenameTableRequest(id=["t"], new_table_name="u"))
        result = [table.version, ids(lance.dataset(**named("u")).to_table())]
        "#,
        &json!({ "url": server.url, "root": shell.path("lake") }),
    );
    assert_eq!(seen[1], json!([1, 2]));
    assert_all_audited(&shell, "t", seen[0].as_u64().unwrap());
}

#[test]
#[ignore = "needs pylance"]
fn pylance_presents_tokens() {
    let shell = Shell::new();
    shell.file("tokens", "etl read-write the-secret-of-etl\nviewer read-only the-secret-of-viewer");
    let server = Served::start(&shell, "--catalog lake --tokens tokens");
    let append = |caller: &str, mode: &str| {
        let script = r#"
            from lance.namespace import RestNamespace
            catalog = RestNamespace(uri=args["url"], **{"header.Authorization": "Bearer the-secret-of-" + args["caller"]})
            lance.write_dataset(pa.table({"id": [1]}), namespace_client=catalog, table_id=["t"], mode=args["mode"])
        "#;
        python::try_run(script, json!({ "url": server.url, "caller": caller, "mode": mode }))
    };
    append("etl", "create").unwrap();
    for (caller, words) in [("nobody", "does not know the token"), ("viewer", "unknown")] {
        let error = append(caller, "append").unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(shell.version("t --catalog lake"), 1);
}

#[test]
#[ignore = "needs pylance"]
fn a_program_of_release_0_1_commits_to_two_tables_at_once() {
    let shell = Shell::new();
    let secret = "the-secret-of-the-shop";
    shell.file("tokens", format!("shop read-write {secret}"));
    let server = Served::start(&shell, "--catalog lake --tokens tokens");
    let catalog = format!("--catalog {} -o catalog_token={secret}", server.url);
    shell.feed(&format!("write orders - {catalog}"), "id\n1\n").ok();
    shell.feed(&format!("write payments - {catalog}"), "id,cents\n1,5\n").ok();
    at_once(2, |_| {
        let mut python = python::command();
        python.arg(example("two_tables.py")).arg(&server.url).env("TILTYARD_CATALOG_TOKEN", secret);
        Ran::from(python.output().unwrap()).ok()
    });

    let mut commits = audited(&shell).split_off(2);
    commits.sort();
    assert_eq!(commits, [2, 3].map(|version| vec![("orders".to_owned(), version), ("payments".to_owned(), version)]));
    assert_eq!([shell.ids("orders --catalog lake"), shell.ids("payments --catalog lake")], [[1, 17, 17]; 2]);
}

/// `TILTYARD_TEST_RAY_PYTHON`, or a new environment. It needs another pylance than all tests share.
fn python_with_ray(shell: &Shell) -> String {
    std::env::var("TILTYARD_TEST_RAY_PYTHON").unwrap_or_else(|_| {
        Ran::from(python::command().args(["-m", "venv"]).arg(shell.path("ray")).output().unwrap()).ok();
        let python = shell.path("ray/bin/python").display().to_string();
        // This lance-ray cannot be imported beside pylance 15.
        let install = ["-m", "pip", "install", "pylance==9.0.1", "lance-ray==0.5.0", "ray==2.61.0"];
        Ran::from(shell.program(&python).args(install).output().unwrap()).ok();
        python
    })
}

#[test]
#[ignore = "needs pylance, and installs Ray"]
fn opt_in_lance_ray_writes_through_the_server() {
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake");
    let python = python_with_ray(&shell);
    Ran::from(shell.program(&python).arg(example("ray_write.py")).arg(&server.url).output().unwrap()).ok();
    assert_eq!(shell.ids("numbers --catalog lake"), Vec::from_iter(0..1000));
    assert_all_audited(&shell, "numbers", 2);
}

#[test]
#[ignore = "needs pylance"]
fn a_handle_on_a_dropped_table_cannot_commit_to_the_one_that_took_its_name() {
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake");
    let seen = connected(
        r#"
        result = []
        for name, change in [("a", lambda old: old.insert(pa.table({"id": [9]}))), ("b", lambda old: old.delete("id = 1"))]:
            old = lance.write_dataset(pa.table({"id": [1, 2]}), **named(name))
            catalog.drop_table(ns.DropTableRequest(id=[name]))
            lance.write_dataset(pa.table({"id": [3, 4]}), **named(name))
            try:
                change(old)
            except Exception:
                result.append(ids(lance.dataset(**named(name)).to_table()))
        "#,
        &json!({ "url": server.url }),
    );
    assert_eq!(seen, json!([[3, 4], [3, 4]]));
}

#[test]
#[ignore = "needs pylance"]
fn names_with_escapes_and_dots_pass_through_a_server() {
    let shell = with_awkward_names();
    assert_every_listed_table_opens(&shell, &Served::start(&shell, "--catalog lake").url);
}

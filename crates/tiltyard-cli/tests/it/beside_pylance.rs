//! Maintenance and names, on what pylance and LanceDB have made.

use serde_json::json;

use crate::shell::{Ran, Shell};

#[test]
#[ignore = "needs pylance"]
fn compaction_takes_no_row_out_of_pylances_indices() {
    for remap in ["", "table.optimize.compact_files(target_rows_per_fragment=480, defer_index_remap=True)"] {
        let shell = Shell::new();
        shell.python(&format!(
            r#"
            def rows(ids):
                vectors = pa.array([[n, n % 7, n % 5, 1] for n in ids], pa.list_(pa.float32(), 4))
                return pa.table({{"kind": [n % 3 for n in ids], "text": [f"row {{n}}" for n in ids], "vector": vectors}})
            table = lance.write_dataset(rows(range(960)), at("t.lance"), max_rows_per_file=240)
            table.create_index("vector", "IVF_FLAT", num_partitions=2)
            table.create_scalar_index("text", "INVERTED")
            table.create_scalar_index("kind", "BITMAP")
            {remap}
            "#
        ));
        assert_eq!(shell.json("compact t.lance")["version"], json!(null));
        shell.python(r#"[lance.write_dataset(lance.dataset(at("t.lance")).head(1), at("t.lance"), mode="append") for _ in "ab"]"#);
        assert_eq!(shell.json("compact t.lance")["fragments_removed"], 2);
        shell.ok("cleanup t.lance --older-than 0s");
        let covered = shell.python(
            r#"
            table = lancedb.connect(at("")).open_table("t")
            result = [table.index_stats(f"{column}_idx").num_indexed_rows for column in ["vector", "text", "kind"]]
            result.append(len(table.search([5, 5, 0, 1]).fast_search().limit(10).to_list()))
            "#,
        );
        assert_eq!(covered, json!([960, 960, 960, 10]), "{remap}");
    }
}

#[test]
#[ignore = "needs pylance"]
fn a_tag_opens_after_pylance_rewound_the_tables_metadata_and_we_cleaned_up() {
    for rewind in ["table.checkout_version(1).restore()", "table.update_metadata({'owner': 'me'}, replace=True)"] {
        let shell = Shell::with_cities();
        shell.ok("write t cities.csv");
        shell.ok("tag create t twice");
        shell.python(&format!("table = lance.dataset(at('t')); {rewind}"));
        shell.ok("delete t --where id=1");
        shell.ok("cleanup t --older-than 0s");
        assert_eq!(shell.ok("count t --tag twice"), "12\n");
        assert_eq!(shell.json("verify t")["versions"], 2);
        shell.ok("restore t --tag twice");
        assert_eq!(shell.ok("count t"), "12\n");
    }
}

#[test]
#[ignore = "needs pylance"]
fn a_table_that_pylance_wrote_over_another_is_not_cleaned_up() {
    let shell = Shell::new();
    shell.python(
        r#"
        import shutil
        for name, versions in [("long", 3), ("short", 2)]:
            [lance.write_dataset(pa.table({"id": [n]}), at(name), mode="append") for n in range(versions)]
        shutil.copytree(at("short"), at("long"), dirs_exist_ok=True)
        "#,
    );
    let before = shell.files("long/data");
    shell.run("cleanup long --older-than 0s").fails(1, &["two histories", "version 3"]);
    assert!(shell.run("verify long").fails(1, &[]).stdout.contains("two histories"));
    assert_eq!(shell.files("long/data"), before);
}

/// A catalog `lake` of pylance's and LanceDB's. Each table has one row, whose `name` is its parts joined by slashes.
pub(crate) fn with_awkward_names() -> Shell {
    let shell = Shell::new();
    shell.python(
        r#"
        from lance.namespace import DirectoryNamespace
        from lance_namespace import CreateNamespaceRequest
        catalog = DirectoryNamespace(root=at("lake"))
        for namespace in ["n", "n$1.0"]:
            catalog.create_namespace(CreateNamespaceRequest(id=[namespace]))
        for name in ["a%b", "a$b", "n/top10%", "n/a%b", "n/a%25b", "n/x$y", "n/v1.2", "n/v1", "n$1.0/t"]:
            lance.write_dataset(pa.table({"name": [name]}), namespace_client=catalog, table_id=name.split("/"))
        for name in ["docs.v3", "n.v1", "odd."]:
            lancedb.connect(at("lake")).create_table(name, pa.table({"name": [name]}))
        "#,
    );
    shell
}

/// Runs a command on a table whose name may hold double quotes.
fn on_table(shell: &Shell, command: &str, name: &str, catalog: &str) -> Ran {
    shell.command(&format!("{command} --catalog {catalog}")).arg(name).output().unwrap().into()
}

pub(crate) fn assert_every_listed_table_opens(shell: &Shell, catalog: &str) {
    let listed = shell.json(&format!("catalog list --catalog {catalog}"));
    let tables = listed.as_array().unwrap().iter().filter(|entry| entry["kind"] == "table");
    let read = |name: &str| format!("{name} {}", on_table(shell, "scan --json", name, catalog).ok().trim());
    let expected = [
        ("a$b", "a$b"),
        ("a%b", "a%b"),
        ("docs.v3", "docs.v3"),
        ("n.a%25b", "n/a%25b"),
        ("n.a%b", "n/a%b"),
        ("n.top10%", "n/top10%"),
        ("n.v1", "n/v1"),
        ("n.v1.2", "n/v1.2"),
        ("n.x$y", "n/x$y"),
        (r#""n$1.0".t"#, "n$1.0/t"),
        (r#""n.v1""#, "n.v1"),
        (r#""odd.""#, "odd."),
    ];
    assert_eq!(
        tables.map(|entry| read(entry["name"].as_str().unwrap())).collect::<Vec<_>>(),
        expected.map(|(shown, own)| format!("{shown} {}", json!({ "name": own })))
    );
}

#[test]
#[ignore = "needs pylance"]
fn names_with_escapes_and_dots_lead_to_their_own_tables() {
    let shell = with_awkward_names();
    assert_every_listed_table_opens(&shell, "lake");

    shell.run("drop a%25b --catalog lake").fails(1, &["not found"]);
    shell.ok("drop n.a%25b --catalog lake");
    assert_eq!(shell.rows("scan n.a%b --catalog lake"), [json!({ "name": "n/a%b" })]);
    shell.ok("drop n.v1 --catalog lake");
    shell.run("drop n.v1 --catalog lake").fails(1, &["not found"]);

    shell.file("row.csv", "name\nnew\n");
    shell.ok("transact --catalog lake --append docs.v3=row.csv --append n.top10%=row.csv");
    on_table(&shell, "catalog create-namespace", r#""n$1.0".inner"#, "lake").ok();
    shell.ok("catalog rename n.x$y n.plain --catalog lake");
    let seen = shell.python(
        r#"
        from lance.namespace import DirectoryNamespace
        from lance_namespace import ListNamespacesRequest, ListTablesRequest
        catalog = DirectoryNamespace(root=at("lake"))
        result = [
            sorted(catalog.list_tables(ListTablesRequest(id=["n"])).tables),
            catalog.list_namespaces(ListNamespacesRequest(id=["n$1.0"])).namespaces,
            [lance.dataset(namespace_client=catalog, table_id=id).count_rows() for id in [["docs.v3"], ["n", "top10%"]]],
        ]
        "#,
    );
    assert_eq!(seen, json!([["a%b", "plain", "top10%", "v1.2"], ["inner"], [2, 2]]));
}

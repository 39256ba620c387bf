//! Other programs' cleanup, and tables that are dropped and created again, beside a process that is held up.

use serde_json::json;
use tiltyard::commit::object_store::ObjectStoreExt;
use tiltyard_testkit::{Aws, When, python};

use crate::held_up::{HeldUp, in_pylance, manifest_put, on_a_bucket};
use crate::shell::{Shell, at_once};

#[test]
#[ignore = "needs moto and pylance"]
fn a_commit_outlasts_pylances_cleanup_of_its_slot() {
    let shell = on_a_bucket(Aws::new());
    let url = shell.aws().url("t");
    shell.ok(&format!("write {url} 1.csv"));
    let writer = HeldUp::at(&shell, &format!("write {url} 2.csv"), manifest_put("t")).unwrap();
    let overtake = "
        for id in [3, 4]:
            table.insert(pa.table({'id': [id]}))
        table.cleanup_old_versions(datetime.timedelta(0))";
    in_pylance(&shell, "t", overtake);

    assert_eq!(writer.resume().ok(), "version 4: 1 row inserted\n");
    assert_eq!(shell.ids(&url), [1, 2, 3, 4]);
    shell.ok(&format!("verify {url}"));
}

#[test]
#[ignore = "needs moto"]
fn a_commit_reads_the_head_after_its_put_unless_the_tables_owner_says_otherwise() {
    let (aws, proxy) = Aws::new().proxied();
    let (url, shell) = (aws.url("t"), on_a_bucket(aws));
    let ends_with_its_put = || {
        shell.ok(&format!("write {url} 1.csv"));
        proxy.requests().pop().unwrap().method == "PUT"
    };
    assert!((0..3).all(|_| !ends_with_its_put()));
    shell.ok(&format!("alter {url} --set-config tiltyard.skip_check_after_put=true"));
    // A commit that is slow looks all the same.
    assert!((0..50).any(|_| ends_with_its_put()));
}

#[test]
#[ignore = "needs pylance"]
fn an_idle_pylance_catalog_loses_no_name_to_the_cleanup_of_the_catalog() {
    let (shell, mut session) = (Shell::new(), python::Session::start());
    shell.file("1.csv", "id\n1\n");
    let mut run = |script: &str| session.run(script, json!({ "root": shell.path("lake") }));
    let connect = |name| format!("import lance.namespace as ns\n{name} = ns.DirectoryNamespace(root=args['root'])");
    let create = |client, name| {
        format!(
            "try:\n lance.write_dataset(pa.table({{'id': [1]}}), namespace_client={client}, table_id=['s', '{name}'])\n \
             result = True\nexcept Exception:\n result = False"
        )
    };
    run(&connect("last_to_write"));
    run("import lance_namespace as api\nlast_to_write.create_namespace(api.CreateNamespaceRequest(id=['s']))");
    shell.ok("write s.ours 1.csv --catalog lake");
    run(&connect("only_read"));
    run("only_read.list_tables(api.ListTablesRequest(id=['s']))");
    (0..4).for_each(|_| _ = shell.ok("write s.ours 1.csv --catalog lake"));

    assert!(shell.json("cleanup lake/__manifest --older-than 0s")["versions"].as_u64() >= Some(4));
    assert_eq!(run(&create("last_to_write", "a")), true);
    let is_created = run(&create("only_read", "b")) == true;
    assert_eq!(shell.ids("s.a --catalog lake"), [1]);
    assert_eq!(crate::names::tables(&shell, "lake").contains(&"s.b".into()), is_created);
    shell.ok("verify lake/__manifest");
}

/// Holds `line` up at each of its requests in turn, while the table is dropped and created again with three versions.
fn at_each_step_of(line: &str, flags: fn(&Shell) -> String, table: fn(&Shell) -> String) {
    let steps_taken = at_once(4, |first| {
        for step in (first as usize..).step_by(4) {
            let shell = on_a_bucket(Aws::new());
            let (flags, table) = (flags(&shell), table(&shell));
            let folder = shell.aws().url("lake/t.lance");
            let write = |ids: [i32; 3]| ids.map(|id| shell.ok(&format!("write {table} {id}.csv {flags}")));
            write([1, 2, 3]);
            // Before it has seen the old table, a call is rightly for the new one.
            let seen = std::sync::atomic::AtomicBool::new(false);
            let after_seeing = When::any().matching(move |request: &tiltyard_testkit::HttpRequest| {
                let reads_head = request.method == "GET" && request.target.contains("t.lance/_versions/");
                seen.fetch_or(reads_head, std::sync::atomic::Ordering::SeqCst)
            });
            let line = format!("{} {flags}", line.replace("TABLE", &table));
            let Some(held) = HeldUp::at(&shell, &line, after_seeing.skip(step)) else { return step };
            shell.run(&format!("drop {table} {flags}"));
            shell.run(&format!("drop {folder}"));
            write([4, 5, 6]);
            shell.ok(&format!("tag create {table} first --version 1 {flags}"));

            let ended = held.resume();
            assert_eq!(shell.ids(&format!("{table} {flags}")), [4, 5, 6], "step {step}: {ended:?}");
            assert_eq!(shell.json(&format!("verify {table} {flags}"))["versions"], 3, "step {step}: {ended:?}");
        }
        unreachable!()
    });
    assert!(steps_taken.iter().all(|steps| *steps >= 5), "{steps_taken:?}");
}

fn by_path(shell: &Shell) -> String {
    shell.aws().url("lake/t.lance")
}

#[test]
#[ignore = "needs moto"]
fn a_cleanup_that_is_held_up_leaves_a_later_table_alone() {
    at_each_step_of("cleanup TABLE --older-than 0s", |_| String::new(), by_path);
}

#[test]
#[ignore = "needs moto"]
fn a_drop_that_is_held_up_leaves_a_later_table_alone() {
    at_each_step_of("drop TABLE", |_| String::new(), by_path);
}

#[test]
#[ignore = "needs moto"]
fn a_drop_through_a_catalog_that_is_held_up_leaves_a_later_table_alone() {
    at_each_step_of("drop TABLE", |shell| format!("--catalog {}", shell.aws().url("lake")), |_| "t".into());
}

#[test]
#[ignore = "needs moto and pylance"]
fn an_append_that_lands_in_a_later_table_is_taken_out_whether_its_writer_lives_or_not() {
    let cases = [(1, false), (2, false), (1, true), (2, true)];
    at_once(4, |case| {
        let ((new_versions, dies), shell) = (cases[case as usize], on_a_bucket(Aws::new()));
        let url = shell.aws().url("t");
        let write = |id| shell.ok(&format!("write {url} {id}.csv"));
        write(1);
        write(2);
        let writer = HeldUp::at(&shell, &format!("write {url} 3.csv"), manifest_put("t")).unwrap();
        shell.ok(&format!("drop {url}"));
        let ids: Vec<i64> = (5..).take(new_versions).inspect(|id| _ = write(*id)).collect();

        if dies {
            let (store, third) = (shell.aws().store(), format!("t/_versions/{:020}.manifest", u64::MAX - 3).into());
            let runtime = tokio::runtime::Runtime::new().unwrap();
            writer.kill_and_deliver(|| runtime.block_on(store.head(&third)).is_ok());
        } else {
            writer.resume().fails(3, &["dropped and created again"]);
        }
        assert_eq!(shell.ids(&url), ids);
        assert_eq!(in_pylance(&shell, "t", "result = table.to_table()['id']"), json!(ids));
    });
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_creation_is_whole_or_fails_when_a_table_of_its_name_comes_and_goes() {
    for by_lancedb in [false, true] {
        let shell = on_a_bucket(Aws::new());
        let lake = format!("--catalog {}", shell.aws().url("lake"));
        shell.ok(&format!("write other 1.csv {lake}"));
        let line = format!("transact --append n=2.csv --append other=2.csv {lake}");
        let creator = HeldUp::at(&shell, &line, manifest_put("__manifest")).unwrap();
        shell.ok(&format!("write n 3.csv {lake}"));
        if by_lancedb {
            let drop = "import lancedb\nlancedb.connect(args['uri'], storage_options=args['options']).drop_table('n')";
            python::run(drop, json!({ "uri": shell.aws().url("lake"), "options": shell.aws().storage_options() }));
            creator.resume().fails(3, &["removed the files"]);
            assert_eq!(shell.ids(&format!("other {lake}")), [1]);
        } else {
            shell.ok(&format!("drop n {lake}"));
            creator.resume().ok();
            assert_eq!([shell.ids(&format!("n {lake}")), shell.ids(&format!("other {lake}"))], [vec![2], vec![1, 2]]);
        }
    }
}

#[test]
#[ignore = "needs moto and pylance"]
fn a_drop_that_is_held_up_spares_the_files_of_pylances_creation() {
    let shell = on_a_bucket(Aws::new());
    let (url, versions) = (shell.aws().url("t"), std::sync::atomic::AtomicBool::new(false));
    shell.ok(&format!("write {url} 1.csv"));
    let after_the_last_version = When::any().matching(move |request: &tiltyard_testkit::HttpRequest| {
        let is_deletion = request.method == "DELETE" && request.target.ends_with(".manifest");
        versions.fetch_or(is_deletion, std::sync::atomic::Ordering::SeqCst)
    });
    let drop = HeldUp::at(&shell, &format!("drop {url}"), after_the_last_version).unwrap();

    let args = |more| json!({ "uri": url, "options": shell.aws().storage_options(), "fragment": more });
    let write = "result = json.dumps(lance.LanceFragment.create(args['uri'], pa.table({'id': [5]}), storage_options=args['options']).to_json())";
    let fragment = python::run(&format!("import json\n{write}"), args(json!(null)));
    drop.resume().ok();
    let commit = "create = lance.LanceOperation.Overwrite(pa.schema({'id': pa.int64()}), [lance.FragmentMetadata.from_json(args['fragment'])])
lance.LanceDataset.commit(args['uri'], create, storage_options=args['options'])";
    python::run(commit, args(fragment));
    assert_eq!(shell.ids(&url), [5]);
}

#[test]
#[ignore = "needs pylance"]
fn a_copy_that_lacks_a_data_file_is_damaged_and_not_rolled_back() {
    let shell = Shell::new();
    shell.file("2.csv", "id\n2\n");
    shell.python("lance.write_dataset(pa.table({'id': [1]}), at('t'))");
    let first = shell.files("t/data");
    shell.ok("write t 2.csv --mode overwrite");
    let second = &shell.files("t/data") - &first;
    shell.ok("write t 2.csv");
    shell.python("import shutil\nshutil.copytree(at('t'), at('copy'), copy_function=shutil.copy)");
    second
        .iter()
        .for_each(|file| std::fs::remove_file(shell.path("copy/data").join(file.file_name().unwrap())).unwrap());

    shell.run("scan copy").fails(1, &["not found"]);
    assert_eq!(shell.version("copy"), 3);
}

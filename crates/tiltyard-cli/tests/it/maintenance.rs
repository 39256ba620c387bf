//! Tags, indices, compaction, cleanup and drop.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::json;
use tiltyard_format::{Manifest, Naming};

use crate::shell::{Shell, at_once};

/// A table `t` of this many fragments, whose ids run from 0 in tens.
fn fragments(count: i64) -> Shell {
    let shell = Shell::new();
    shell.ok(&format!("bench t --writers 1 --appends {count} --no-sync"));
    shell
}

#[test]
fn a_tag_is_read_restored_and_spared_by_cleanup() {
    let shell = Shell::with_cities();
    assert_eq!(shell.ok("tag create t first"), "tag first is version 1\n");
    shell.ok("delete t --where id>1");
    shell.ok("delete t --where true");
    shell.ok("tag create t second --version 2");
    shell.run("tag create t first").fails(1, &["first", "already exists"]);
    assert_eq!(shell.json("tag list t"), json!([{"name": "first", "version": 1}, {"name": "second", "version": 2}]));

    shell.ok("tag delete t second");
    assert_eq!(shell.json("cleanup t --older-than 0s")["versions"], 1);
    shell.run("count t --version 2").fails(1, &["not found"]);
    assert_eq!(shell.ok("count t --tag first"), "6\n");
    shell.ok("restore t --tag first");
    assert_eq!(shell.ok("count t"), "6\n");
}

#[test]
fn compaction_and_cleanup_free_files_and_keep_rows() {
    let shell = fragments(4);
    let data_files = || shell.path("t/data").read_dir().unwrap().count();
    assert_eq!(shell.ok("compact t"), "version 6: 4 fragments rewritten as 1, with 40 rows\n");
    assert_eq!(shell.ok("compact t"), "nothing to compact\n");
    assert_eq!(shell.json("cleanup t")["versions"], 0);
    assert_eq!(shell.json("cleanup t --keep 4")["versions"], 2);

    let planned = shell.json("cleanup t --older-than 0s --dry-run");
    assert_eq!((&planned["versions"], data_files()), (&json!(3), 5));
    assert_eq!((shell.json("cleanup t --older-than 0s"), data_files()), (planned, 1));
    assert_eq!(shell.ids("t"), Vec::from_iter(0..40));
    assert!(shell.ok("verify t").starts_with("ok"));
    assert!(shell.ok("compact t --all").ends_with(": 1 fragment rewritten as 1, with 40 rows\n"));
}

#[test]
fn drop_removes_a_table_and_nothing_else() {
    let shell = Shell::with_cities();
    shell.file("t/notes.txt", "mine");
    shell.ok("drop t");
    shell.run("count t").fails(1, &["not found"]);
    shell.run("drop .").fails(1, &["not found"]);
    assert!(shell.path("t/notes.txt").exists() && shell.path("cities.csv").exists());
    assert_eq!(shell.json("write t cities.csv")["version"], 1);
}

#[test]
fn drop_leaves_what_people_keep_in_a_tables_folders() {
    let own = [
        "_versions/1.0.md",
        "_versions/draft#2",
        "_refs/papers.bib",
        "_refs/tags/README.md",
        "_transactions/2024.txn",
        "_deletions/requests.bin",
        "_indices/prices/dow.csv",
        "_mem_wal/notes/todo.txt",
        "data/raw.csv",
        "mine/firmware.bin#2",
        "tree/oak/data/rings.csv",
    ];
    let shell = Shell::with_cities();
    shell.ok("tag create t first");
    shell.ok("index create t id");
    shell.ok("delete t --where id=1");
    for folder in ["t", "thesis"] {
        own.iter().for_each(|name| shell.file(&format!("{folder}/{name}"), "mine"));
    }
    shell.ok("drop t");
    assert_eq!(shell.files("t"), own.iter().map(PathBuf::from).collect());

    shell.file("thesis/_versions/1.manifest", "of another program");
    let before = shell.files("thesis");
    shell.run("drop thesis").fails(1, &["not found"]);
    assert_eq!(shell.files("thesis"), before);
}

#[test]
fn a_catalogs_own_table_is_dropped_only_when_it_names_nothing() {
    let shell = Shell::with_cities();
    shell.ok("write cities cities.csv --catalog lake");
    shell.run("drop lake/__manifest").fails(1, &["holds a catalog's names"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(shell.path("lake/__manifest"), shell.path("link")).unwrap();
        shell.run("drop link").fails(1, &["holds a catalog's names"]);
        shell.run("delete link --where true").fails(1, &["holds a catalog's names"]);
    }
    shell.ok("drop cities --catalog lake");
    shell.ok("drop lake/__manifest");
}

#[test]
fn bench_adds_rows_only_to_a_table_of_its_own() {
    let shell = fragments(1);
    shell.ok("bench t --writers 1 --appends 1");
    shell.feed("write real -", "id,text\n7,mine\n").ok();
    shell.feed("write t - --mode overwrite", "id,text\n7,mine\n").ok();
    for table in ["real", "t"] {
        shell.run(&format!("bench {table} --writers 2 --appends 2")).fails(1, &["--existing"]);
        assert_eq!(shell.ids(table), [7]);
    }
    shell.ok("bench real --writers 2 --appends 2 --existing");
    assert_eq!(shell.ok("count real"), "41\n");
}

#[test]
fn the_default_cleanup_keeps_a_version_that_was_replaced_just_now() {
    let shell = Shell::with_cities();
    let path = format!("t/_versions/{}", Naming::V2.file_name(1));
    let mut manifest = Manifest::decode(std::fs::read(shell.path(&path)).unwrap().into()).unwrap();
    manifest.timestamp = Some(SystemTime::now() - Duration::from_secs(8 * 24 * 3600));
    shell.file(&path, manifest.encode().unwrap());

    shell.feed("write t - --mode overwrite", "oops\n1\n").ok();
    assert_eq!(shell.json("cleanup t")["files"], 0);
    assert_eq!(shell.ok("count t --version 1"), "6\n");
}

#[test]
fn every_command_refuses_two_histories_in_one_folder() {
    let shell = Shell::with_cities();
    for table in ["other", "t --catalog lake"] {
        shell.ok(&format!("write {table} cities.csv"));
    }
    shell.ok("write other cities.csv");
    shell.ok("tag create t first");
    for version in 1..=2 {
        let manifest = std::fs::read(shell.path("other/_versions").join(Naming::V2.file_name(version))).unwrap();
        for table in ["t", "lake/t.lance"] {
            shell.file(&format!("{table}/_versions/{version}.manifest"), &manifest);
        }
    }
    let before = shell.files(".");
    for line in [
        "count t",
        "count t --version 1",
        "count t --tag first",
        "log t",
        "write t cities.csv",
        "write t cities.csv --mode overwrite",
        "restore t --version 1",
        "tag create t second --version 1",
        "compact t",
        "cleanup t --older-than 0s",
        "verify t --repair",
        "drop t",
        "drop t --catalog lake",
    ] {
        shell.run(line).fails(1, &["two histories", "copied over"]);
        assert_eq!(shell.files("."), before, "{line}");
    }
    assert_eq!(shell.json("catalog list --catalog lake"), json!([{ "name": "t", "kind": "table" }]));
}

#[test]
fn verify_finds_a_tag_that_leads_nowhere() {
    let shell = Shell::with_cities();
    shell.ok("tag create t first");
    shell.ok("write t cities.csv");
    std::fs::remove_file(shell.path("t/_versions").join(Naming::V2.file_name(1))).unwrap();
    let found = shell.run("verify t").fails(1, &["1 problem"]).stdout;
    assert!(found.contains(r#"version 1: the tag "first""#), "{found}");
}

#[test]
fn compaction_keeps_indices_whole() {
    let shell = fragments(3);
    shell.ok("index create t id --kind BITMAP");
    shell.ok("bench t --writers 1 --appends 2");
    let done = shell.json("compact t");
    assert_eq!((&done["fragments_removed"], &done["fragments_indexed"]), (&json!(5), &json!(0)));
    let index = &shell.json("index list t")[0];
    assert_eq!((&index["segments"][0]["fragments"], &index["uncovered_fragments"]), (&json!([5]), &json!([6])));
}

#[test]
fn cleanup_removes_the_folders_of_indices_too() {
    let shell = fragments(1);
    shell.ok("index create t id");
    shell.ok("index create t id");
    shell.ok("cleanup t --older-than 0s");
    assert_eq!(shell.path("t/_indices").read_dir().unwrap().count(), 1);
}

#[test]
fn an_index_is_created_used_updated_merged_and_dropped() {
    let shell = fragments(2);
    let coverage = || {
        let index = &shell.json("index list t")[0];
        (index["segments"].as_array().unwrap().len(), index["uncovered_fragments"].as_array().unwrap().len())
    };
    assert_eq!(shell.ok("index create t id --name by_id"), "version 4: 1 segment added, over 2 fragments\n");
    assert!(shell.ok("scan t --where id=7 --explain").contains("by_id"));
    assert!(!shell.ok("scan t --where id=7 --explain --no-index").contains("by_id"));

    shell.feed("write t -", "id\n7\n").ok();
    assert_eq!((coverage(), shell.ids("t --where id=7")), ((1, 1), vec![7, 7]));
    shell.ok("index update t");
    assert_eq!((coverage(), shell.ok("index update t by_id")), ((2, 0), "nothing to do\n".into()));
    shell.ok("index merge t by_id");
    assert_eq!((coverage(), shell.ids("t --where id=7")), ((1, 0), vec![7, 7]));
    shell.ok("index drop t by_id");
    assert_eq!(shell.json("index list t"), json!([]));
}

#[test]
fn separate_processes_build_segments_and_one_commit_publishes_them() {
    let shell = fragments(3);
    // The fourth worker has no fragment.
    at_once(4, |n| shell.file(&format!("{n}.json"), shell.ok(&format!("index build t id --part {}/4", n + 1))));
    assert_eq!((shell.json("index list t"), shell.version("t")), (json!([]), 4));

    let first = &shell.json("show t")["fragment_ids"][0];
    shell.file("again.json", shell.ok(&format!("index build t id --fragments {first}")));
    shell.file("failed.json", "");
    shell.run("index commit t 0.json 1.json 2.json again.json").fails(1, &["overlap"]);
    shell.run("index commit t 0.json failed.json").fails(1, &["failed.json", "empty"]);

    assert_eq!(
        shell.ok("index commit t 0.json 1.json 2.json 3.json"),
        "version 5: 3 segments added, over 3 fragments\n"
    );
    let query = r#"t --where "id IN (5, 15, 25)""#;
    assert_eq!(shell.json(&format!("scan {query} --explain"))["fragments_scanned"], 0);
    assert_eq!(shell.ids(query), [5, 15, 25]);

    shell.run("index commit t again.json").fails(1, &["overlap"]);
    let replaced = shell.feed("index commit t - --replace", std::fs::read(shell.path("again.json")).unwrap()).ok();
    assert_eq!(replaced, "version 6: 1 segment added, over 1 fragment; 3 segments removed\n");
}

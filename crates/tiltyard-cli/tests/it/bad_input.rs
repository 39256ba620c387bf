//! Bad input gets an error that names the thing at fault, and commits nothing.

use std::path::PathBuf;

use tiltyard_format::Manifest;

use crate::shell::Shell;

fn manifest_of(shell: &Shell, version: u64) -> PathBuf {
    shell.path(format!("t/_versions/{:020}.manifest", u64::MAX - version))
}

#[test]
fn each_mistake_is_named_and_changes_nothing() {
    let shell = Shell::with_cities();
    shell.file("extra.csv", "id,mayor\n7,x\n");
    shell.file("twice.csv", "id,city\n7,x\n7,y\n");
    shell.file("late.csv", format!("id,city\n{}seven,x\n", "7,x\n".repeat(20_000)));
    let mistakes: &[(&str, &[&str])] = &[
        ("write t extra.csv", &["extra.csv", "mayor", "--ignore-extra"]),
        ("write t cities.csv late.csv", &["late.csv, line 20002, column \"id\"", "seven", "int64"]),
        ("write t absent.csv", &["absent.csv"]),
        ("write t - --mode overwrite", &["standard input", "empty"]),
        ("write ftp://host/t cities.csv", &["ftp"]),
        ("write cities.csv t", &["cities.csv is a file", "write TABLE cities.csv"]),
        ("scan cities.csv", &["cities.csv is a file"]),
        ("write --catalog absent sales.orders cities.csv", &["namespace sales", "create-namespace"]),
        ("scan t --columns id,mayor", &["mayor"]),
        ("scan t --where mayor=1", &["mayor"]),
        ("scan t --version 9", &["version 9", "not found"]),
        ("scan t --tag absent", &["tag", "absent", "not found"]),
        ("count absent", &["absent", "not found"]),
        ("log absent", &["absent", "not found"]),
        ("delete absent --where true", &["absent", "not found"]),
        (r#"delete t --where "id >""#, &["id >"]),
        (r#"delete t --where "id = 1; DROP TABLE t""#, &["DROP"]),
        ("delete t --where city", &["city"]),
        ("update t --set mayor=1", &["mayor"]),
        ("update t --set id='x'", &["'x'"]),
        ("upsert t twice.csv --on id", &["id", "7"]),
        ("upsert t cities.csv --on mayor", &["mayor"]),
        ("nearest t --column vector --vector 1,2,3", &["vector", "3"]),
        ("nearest t --column city --vector 1,2", &["city"]),
        ("restore t --version 9", &["version 9", "not found"]),
        ("alter t --drop-column mayor", &["mayor"]),
        ("alter t --rename-column id=city", &["city"]),
    ];
    for (line, parts) in mistakes {
        assert_eq!(shell.run(line).fails(1, parts).stdout, "", "{line}");
    }
    assert_eq!(shell.version("t"), 1);
    assert_eq!(shell.path("t/data").read_dir().unwrap().count(), 1);
    assert!(!shell.path("absent").exists());
}

#[test]
fn misuse_has_its_own_status() {
    let shell = Shell::with_cities();
    let misuses = [
        ("", "Usage"),
        ("frobnicate t", "frobnicate"),
        ("write t", "FILE"),
        ("write t - -", "only once"),
        ("write t cities.csv --mode merge", "merge"),
        ("write t cities.csv --type id=integer", "integer"),
        ("write t cities.csv --encoding klingon", "klingon"),
        ("scan t --version 1 --tag a", "--tag"),
        ("scan t --commit maybe", "maybe"),
        ("delete t", "--where"),
        ("update t --set id", "="),
        ("restore t", "--version"),
        ("alter t", "--add-column"),
        ("nearest t --column vector --vector 1,x", "\"x\""),
        ("bench t --writers 0", "--writers"),
    ];
    for (line, part) in misuses {
        shell.run(line).fails(2, &[part]);
    }
    let details: serde_json::Value =
        serde_json::from_str(&shell.run("scan t --limit many --json").fails(2, &["many", "--limit"]).stderr).unwrap();
    assert_eq!(details["error"], "usage");
}

#[test]
fn a_damaged_manifest_is_named_and_repair_sets_it_aside() {
    let damages: [fn(Vec<u8>) -> Vec<u8>; 3] =
        [|_| Vec::new(), |bytes| bytes[..bytes.len() / 2].to_vec(), |bytes| bytes.iter().map(|byte| !byte).collect()];
    for damage in damages {
        let shell = Shell::with_cities();
        shell.ok("write t cities.csv");
        let path = manifest_of(&shell, 2);
        std::fs::write(&path, damage(std::fs::read(&path).unwrap())).unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        for line in ["scan t", "show t", "write t cities.csv", "delete t --where true"] {
            shell.run(line).fails(1, &[name, "corrupt"]);
        }
        assert!(!manifest_of(&shell, 3).exists());
        assert_eq!(shell.ok("count t --version 1"), "6\n");

        assert!(shell.run("verify t").fails(1, &["problem"]).stdout.contains(name));
        shell.ok("verify t --repair");
        shell.ok("write t cities.csv");
        assert_eq!(shell.json("verify t")["problems"], serde_json::json!([]));
    }
}

#[test]
fn an_unknown_feature_flag_is_refused() {
    let shell = Shell::with_cities();
    let path = manifest_of(&shell, 1);
    let mut manifest = Manifest::decode(std::fs::read(&path).unwrap().into()).unwrap();
    manifest.writer_flags |= 1 << 40;
    std::fs::write(&path, manifest.encode().unwrap()).unwrap();
    assert_eq!(shell.ok("count t"), "6\n");
    shell.run("write t cities.csv").fails(1, &["feature"]);

    manifest.reader_flags |= 1 << 40;
    std::fs::write(&path, manifest.encode().unwrap()).unwrap();
    shell.run("scan t").fails(1, &["feature"]);
    assert!(!manifest_of(&shell, 2).exists());
}

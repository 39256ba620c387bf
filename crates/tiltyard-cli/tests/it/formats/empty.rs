//! Input with nothing in it.

use crate::shell::Shell;

#[test]
fn an_empty_file_is_zero_rows() {
    let shell = Shell::new();
    shell.file("one.csv", "id\n1\n");
    shell.ok("write --catalog lake t one.csv");
    let files = [
        ("a.csv", ""),
        ("b.csv", "\u{feff}\r\n"),
        ("a.jsonl", ""),
        ("a.json", "[]"),
        ("a.parquet", ""),
        ("a.arrow", ""),
        ("-", ""),
    ];
    for (name, text) in files {
        shell.file(name, text);
        for command in ["write t ", "upsert t --on id ", "transact --append t=", "transact --upsert t:id="] {
            shell.ok(&format!("--catalog lake {command}{name}"));
        }
        for command in ["write new ", "write t --mode overwrite ", "transact --overwrite t="] {
            shell.run(&format!("--catalog lake {command}{name}")).fails(1, &["empty"]);
        }
        shell.ok(&format!("write joint {name} one.csv"));
    }
    assert_eq!(shell.ids("--catalog lake t"), [1]);
    assert_eq!(shell.ids("joint"), [1; 7]);
}

#[test]
fn an_empty_pipe_neither_removes_rows_nor_uses_up_a_key() {
    let shell = Shell::new();
    shell.file("one.csv", "id\n1\n");
    shell.ok("write --catalog lake t one.csv");
    for command in [
        "write t - --key k",
        "write t - --sequence job=1",
        "upsert t - --on id --key k",
        "write t one.csv - --mode overwrite",
        "transact --append t=- --key k",
        "transact --delete t=true --append t=-",
    ] {
        shell.run(&format!("--catalog lake {command}")).fails(1, &["standard input", "the pipe is empty"]);
    }
    assert_eq!(shell.version("--catalog lake t"), 1);
    shell.file("none.csv", "");
    shell.ok("write --catalog lake t none.csv --key k");
}

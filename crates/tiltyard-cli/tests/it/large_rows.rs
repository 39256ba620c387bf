//! 500 MB of large rows behind tiny ones, in too little memory to decode them at once.

use std::process::Stdio;

use crate::shell::{BINARY, Ran, Shell};

/// Runs a command whose heap is limited, and whose output is dropped.
#[track_caller]
fn within(megabytes: u64, shell: &Shell, line: &str) {
    let mut command = shell.program("sh");
    command.args(["-c", &format!("ulimit -d {} && exec \"$0\" {line}", megabytes * 1000), BINARY]);
    // Each thread decodes rows of its own, and the allocator keeps freed memory for each.
    command.envs([("TOKIO_WORKER_THREADS", "2"), ("MALLOC_ARENA_MAX", "1")]);
    let ran = Ran::from(command.stdout(Stdio::null()).output().unwrap());
    assert_eq!(ran.status, Some(0), "{line}: {ran:?}");
}

#[test]
fn large_rows_behind_tiny_ones_are_written_read_and_rewritten() {
    let shell = Shell::new();
    let csv =
        |header: &str, rest: &str| (0..22_000).fold(format!("{header}\n"), |csv, id| csv + &format!("{id},{rest}\n"));
    shell.file("rows.csv", csv("id,n,text", "0,tiny"));
    shell.file("some.csv", csv("id,n", "7"));
    shell.ok("write t rows.csv");
    for line in [
        "update t --set \"text=repeat('x', CASE WHEN id < 20000 THEN 1 ELSE 250000 END) || CAST(id AS STRING)\"",
        "scan t --format arrow",
        "verify t",
        "upsert t some.csv --on id",
        "update t --set n=n+1",
        "compact t --all",
        "alter t --add-column \"size=octet_length(text)\"",
    ] {
        within(700, &shell, line);
    }
    assert_eq!(shell.ids("t --where \"n = 8 AND size = 250005\""), Vec::from_iter(20_000..22_000));
}

#[test]
#[ignore = "needs pylance"]
fn a_page_that_is_larger_than_memory_is_read_in_parts() {
    let shell = Shell::new();
    let script = r#"
        tiny, large = 20_000, 2_000
        kinds = {
            "compressed": lambda: pa.array([str(n) for n in range(tiny)] + [str(n).ljust(250_000) for n in range(large)]),
            "dictionary": lambda: pa.array(["x"] * tiny + ["x" * 250_000] * large),
            "constant": lambda: pa.array([None] * tiny + ["x" * 250_000] * large),
            "listed": lambda: pa.array([["x"]] * tiny + [["x" * 500] * 500] * large),
        }
        for name, values in kinds.items():
            lance.write_dataset(pa.table({"value": values()}), at(name), data_storage_version="2.2")
        result = list(kinds)
    "#;
    for name in shell.python(script).as_array().unwrap() {
        within(450, &shell, &format!("verify {name}"));
    }
}

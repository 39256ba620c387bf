//! Filters that are read from a file.

use crate::shell::Shell;

#[test]
fn every_filter_can_come_from_a_file() {
    let shell = Shell::new();
    shell.feed("write --catalog lake t -", "id,n\n1,0\n2,0\n3,0\n4,0\n").ok();
    let run = |line: &str| shell.run(&format!("--catalog lake {line}"));
    let absent: String = (0..5000).map(|number| format!("{}, {:30}\n", 1000 + number, "")).collect();
    for id in 1..=4 {
        shell.file(&format!("{id}.sql"), format!("\u{feff}id IN ({absent}{id})\r\n"));
    }
    assert_eq!(run("count t --where @1.sql").ok(), "1\n");
    run("delete t --where @1.sql").ok();
    run("update t --set n=7 --where @2.sql").ok();
    run("transact --delete t=@3.sql --update t:n=9 --where @4.sql").ok();
    assert_eq!(run("scan t --format csv").ok(), "id,n\n2,7\n4,9\n");
    assert_eq!(run("scan t --format csv --where @4.sql").ok(), "id,n\n4,9\n");

    shell.file("long.sql", format!("true{}", " ".repeat(4 << 20)));
    shell.file("latin.sql", b"n = '\xe9'");
    shell.file("empty.sql", "\n");
    run("delete t --where @long.sql").fails(2, &["long.sql", "4 MiB"]);
    run("delete t --where @latin.sql").fails(2, &["latin.sql", "UTF-8"]);
    run("transact --delete t=@absent.sql").fails(2, &["absent.sql"]);
    run("update t --set n=0 --where @empty.sql").fails(1, &["empty"]);
    assert_eq!(shell.version("--catalog lake t"), 4);
}

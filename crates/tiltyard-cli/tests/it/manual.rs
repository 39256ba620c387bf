//! The `console` examples in the manual are run, and must print what it shows. `...` there stands for any text.

use std::path::Path;

use crate::shell::{BINARY, Ran, Shell};

/// The commands of a page, each with what it prints. A command that ends in `\` goes on.
fn examples(page: &str) -> Vec<(String, String)> {
    let mut examples: Vec<(String, String)> = Vec::new();
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    for line in blocks.flat_map(str::lines) {
        match (line.strip_prefix("$ "), examples.last_mut()) {
            (Some(command), _) => examples.push((command.to_owned(), String::new())),
            (None, Some((command, _))) if command.ends_with('\\') => command.extend(["\n", line]),
            (None, Some((_, output))) => output.extend([line, "\n"]),
            (None, None) => panic!("{line:?} follows no command"),
        }
    }
    examples
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once("...") else { return pattern == text };
    text.strip_prefix(head)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| matches(tail, rest)))
}

fn run_page(name: &str) {
    let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)).unwrap();
    let shell = Shell::new();
    shell.file("cities.csv", include_str!("../../examples/cities.csv"));
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let examples = examples(&page);
    assert!(!examples.is_empty());
    for (command, expected) in examples {
        let script = format!("exec 2>&1\n{command}");
        let ran = Ran::from(shell.program("sh").args(["-c", &script]).env("PATH", &path).output().unwrap());
        assert!(matches(&expected, &ran.stdout), "$ {command}\n{}\nThe manual shows:\n{expected}", ran.stdout);
        assert_eq!(ran.status == Some(0), !expected.contains("error: "), "$ {command}");
    }
}

#[test]
fn the_command_line_page_is_true() {
    run_page("cli.md");
}

#[test]
fn the_history_page_runs_as_written() {
    run_page("history.md");
}

#[test]
fn the_recipes_run_as_written() {
    run_page("loading.md");
}

#[test]
fn the_input_page_is_true() {
    run_page("input.md");
}

#[test]
fn the_maintenance_page_is_true() {
    run_page("maintenance.md");
}

#[test]
fn the_partitions_page_is_true() {
    run_page("partitions.md");
}

#[test]
fn the_pages_on_changes_and_branches_are_true() {
    run_page("changes.md");
    run_page("branches.md");
}

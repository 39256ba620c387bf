//! The crate's modules import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let shipped = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    shipped.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').filter(|word| !word.is_empty())
}

/// The names that follow `crate::`.
fn imports(code: &str) -> impl Iterator<Item = &str> {
    code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => words(list.split('}').next().unwrap()).collect::<Vec<_>>(),
        None => words(rest).take(1).collect(),
    })
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code(&source.join("lib.rs"));
    let exports = root.split("pub use ").skip(1).map(|export| words(export.split(';').next().unwrap()));
    let homes: BTreeMap<&str, &str> = exports
        .flat_map(|mut names| {
            let module = names.next().unwrap();
            names.map(move |name| (name, module))
        })
        .collect();

    let mut modules: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for path in fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        let imported = imports(&code).map(|word| homes.get(word).copied().unwrap_or(word));
        modules.insert(name.to_owned(), imported.filter(|module| *module != name).map(str::to_owned).collect());
    }
    assert!(modules["engine"].contains("table"), "{modules:?}");

    while let Some(lowest) = modules.iter().find(|(_, uses)| !uses.iter().any(|used| modules.contains_key(used))) {
        modules.remove(&lowest.0.clone());
    }
    assert!(modules.is_empty(), "in or above a circle: {modules:?}");
}

//! What a scan prints before it fails must not pass for all the rows.

use std::io::Read;

use serde_json::json;

use super::pyarrow;
use crate::shell::Shell;

const FORMATS: [&str; 4] = ["arrow", "csv", "jsonl", "parquet"];

/// Saves the output of scans that fail at different points, and returns the names of the files.
fn failed_outputs(shell: &Shell) -> Vec<String> {
    let data_files = || Vec::from_iter(shell.path("t/data").read_dir().unwrap().map(|file| file.unwrap().path()));
    shell.feed("write t -", "id,text\n1,x\n2,y\n").ok();
    let first = data_files();
    shell.feed("write t -", "id,text\n3,z\n").ok();
    data_files().iter().filter(|file| !first.contains(file)).for_each(|file| std::fs::remove_file(file).unwrap());
    let scans = [
        "scan t",
        "scan t --columns text",
        "scan t --where id=3",
        "scan t --where mayor=1",
        "scan absent",
        "nearest t --column id --vector 1",
    ];
    let save = |(number, scan), format| {
        let output = shell.command(&format!("{scan} --format {format}")).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{scan}");
        // In a log that has both streams, the error then starts its own line.
        assert!(matches!(format, "arrow" | "parquet") || output.stdout.ends_with(b"\n"), "{scan}");
        let name = format!("{number}.{format}");
        shell.file(&name, output.stdout);
        name
    };
    scans.into_iter().enumerate().flat_map(|scan| FORMATS.map(|format| save(scan, format))).collect()
}

#[test]
fn write_refuses_the_output_of_a_failed_scan() {
    let shell = Shell::new();
    shell.feed("write copy -", "id,text\n0,w\n").ok();
    for name in failed_outputs(&shell) {
        for line in ["write copy -", "write copy - --mode overwrite"] {
            let ran = shell.feed(line, std::fs::read(shell.path(&name)).unwrap());
            assert!(ran.status == Some(1) && ran.stderr.contains("standard input"), "{name}: {ran:?}");
        }
    }
    assert_eq!(shell.version("copy"), 1);
}

/// The names of those `files` that pyarrow reads to their end.
fn read_by_pyarrow(shell: &Shell, files: &[String]) -> serde_json::Value {
    let script = r#"
        import pyarrow.csv, pyarrow.json
        readers = {"arrow": lambda name: pa.ipc.open_stream(name).read_all(), "csv": pa.csv.read_csv,
                   "jsonl": pa.json.read_json, "parquet": pq.read_table}
        result = []
        for name in FILES:
            try:
                readers[name.split(".")[1]](name)
                result.append(name)
            except (pa.ArrowInvalid, OSError):
                pass
    "#;
    pyarrow(shell, &script.replace("FILES", &json!(files).to_string()))
}

#[test]
#[ignore = "needs pylance"]
fn pyarrow_refuses_the_output_of_a_failed_scan() {
    let shell = Shell::new();
    let mut files = failed_outputs(&shell);
    let whole = FORMATS.map(|format| format!("whole.{format}"));
    for (name, format) in whole.iter().zip(FORMATS) {
        shell.file(name, shell.command(&format!("scan t --version 1 --format {format}")).output().unwrap().stdout);
    }
    files.extend(whole.clone());
    assert_eq!(read_by_pyarrow(&shell, &files), json!(whole));
}

#[test]
fn an_arrow_stream_needs_its_end_marker() {
    let shell = Shell::with_cities();
    let stream = shell.command("scan t --format arrow").output().unwrap().stdout;
    shell.feed("write t -", &stream[..stream.len() - 8]).fails(1, &["end marker"]);
    assert_eq!(shell.version("t"), 1);
}

#[test]
#[cfg(unix)]
#[ignore = "needs pylance"]
fn a_scan_that_is_killed_between_batches_leaves_a_broken_stream() {
    let shell = Shell::new();
    shell.feed("write t -", "id\n1\n").ok();
    let whole = shell.command("scan t --format arrow").output().unwrap().stdout;
    let first = shell.path("t/data").read_dir().unwrap().next().unwrap().unwrap().path();
    shell.feed("write t -", "id\n2\n").ok();
    // Opening a named pipe waits for ever, so the scan stays between the first fragment and the second.
    let files = shell.path("t/data").read_dir().unwrap().map(|file| file.unwrap().path());
    let second = files.into_iter().find(|file| *file != first).unwrap();
    std::fs::remove_file(&second).unwrap();
    assert!(shell.program("mkfifo").arg(&second).status().unwrap().success());

    let mut child = shell.command("scan t --format arrow").spawn().unwrap();
    let (mut output, (arrived, waiting)) = (child.stdout.take().unwrap(), std::sync::mpsc::channel());
    let reader = std::thread::spawn(move || {
        // The first batch but for its last byte, and without the end marker.
        let mut stream = vec![0; whole.len() - 9];
        output.read_exact(&mut stream).unwrap();
        arrived.send(()).unwrap();
        output.read_to_end(&mut stream).unwrap();
        stream
    });
    let _ = waiting.recv_timeout(std::time::Duration::from_secs(30));
    child.kill().unwrap();
    child.wait().unwrap();
    shell.file("killed.arrow", reader.join().unwrap());
    assert_eq!(read_by_pyarrow(&shell, &["killed.arrow".to_owned()]), json!([]));
}

//! Parquet files as other programs write them.

use serde_json::json;

use super::{column, pyarrow};
use crate::shell::Shell;

#[test]
#[ignore = "needs pylance"]
fn int96_keeps_both_far_dates_and_nanoseconds() {
    let shell = Shell::new();
    let script = r#"
        import datetime as dt
        write = lambda name, table: pq.write_table(table, name, use_deprecated_int96_timestamps=True, store_schema=False)
        far = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1, 0, 0, 0, 1)]
        fine = pa.array([1, None], pa.timestamp("ns"))
        write("a.parquet", pa.table({"nested": [{"n": 1, "at": far}, None], "far": far, "fine": fine}))
        pq.write_table(pa.table({"far": far, "nested": [{"n": 1, "at": far}, None]}), "named.parquet", flavor="spark")
        write("far.parquet", pa.table({"at": far}))
        write("fine.parquet", pa.table({"at": fine}))
        # One column with both: a value's first eight bytes are its nanoseconds, and the last four its Julian day.
        pq.write_table(pa.table({"at": far}), "both.parquet", use_deprecated_int96_timestamps=True, store_schema=False,
                       compression="none")
        data = open("both.parquet", "rb").read()
        day = (1721426).to_bytes(4, "little")
        open("both.parquet", "wb").write(data.replace((1000).to_bytes(8, "little") + day, (1).to_bytes(8, "little") + day))
    "#;
    pyarrow(&shell, script);
    shell.ok("write t a.parquet");
    let far = json!(["9999-12-31T00:00:00", "0001-01-01T00:00:00.000001"]);
    assert_eq!(column(&shell, "t", "far"), far);
    assert_eq!(column(&shell, "t", "nested"), json!([{"n": 1, "at": far}, null]));
    assert_eq!(column(&shell, "t", "fine"), json!(["1970-01-01T00:00:00.000000001", null]));

    shell.ok("write named named.parquet");
    assert_eq!(shell.rows("scan named"), shell.rows("scan t --columns far,nested"));

    shell.run("write u both.parquet").fails(1, &["both.parquet", "column \"at\"", "no unit"]);
    shell.run("write u far.parquet fine.parquet").fails(1, &["far.parquet", "would change"]);
    shell.run("write u fine.parquet far.parquet").fails(1, &["far.parquet", "would change"]);
}

#[test]
#[ignore = "needs pylance"]
fn rows_are_counted_and_not_taken_from_the_footer() {
    let shell = Shell::new();
    // In the footer, 0x16 starts a count, which is stored doubled. 0x19 starts the list of row groups.
    let script = r#"
        pq.write_table(pa.table({"id": range(50)}), "whole.parquet", row_group_size=30)
        data = open("whole.parquet", "rb").read()
        assert data.count(b"\x16\x64\x19") == 1
        for rows in [0, 7, 60]:
            open(f"{rows}.parquet", "wb").write(data.replace(b"\x16\x64\x19", bytes([0x16, rows * 2, 0x19])))
    "#;
    pyarrow(&shell, script);
    for rows in [0, 7] {
        shell.ok(&format!("write t{rows} {rows}.parquet"));
        assert_eq!(shell.ids(&format!("t{rows}")), Vec::from_iter(0..50));
    }
    shell.run("write t 60.parquet").fails(1, &["60.parquet", "more rows"]);
}

#[test]
#[ignore = "needs pylance"]
fn a_page_with_a_wrong_checksum_is_refused() {
    let shell = Shell::new();
    let script = r#"
        pq.write_table(pa.table({"word": ["alpha"]}), "good.parquet", compression="none", write_page_checksum=True)
        open("bad.parquet", "wb").write(open("good.parquet", "rb").read().replace(b"alpha", b"alpho"))
    "#;
    pyarrow(&shell, script);
    shell.ok("write t good.parquet");
    shell.run("write t bad.parquet").fails(1, &["bad.parquet", "checksum"]);
    assert_eq!(column(&shell, "t", "word"), json!(["alpha"]));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs pylance"]
fn a_repeated_value_is_not_repeated_in_memory() {
    let shell = Shell::new();
    shell.feed("write plain -", "text\nx\n").ok();
    // Each file spells out to 400 MB. The child's own figure is read, since a forked one starts with Python's.
    let script = r#"
        import subprocess, time
        text = pa.DictionaryArray.from_arrays(pa.array([0] * 2000, pa.int32()), ["x" * 200_000])
        pq.write_table(pa.table({"text": text}), "flat.parquet", store_schema=False)
        lists = pa.ListArray.from_arrays(range(0, 2001, 2), text)
        pq.write_table(pa.table({"texts": lists}), "lists.parquet", store_schema=False)
        with pa.ipc.new_file("coded.arrow", pa.schema({"text": text.type})) as file:
            file.write(pa.table({"text": text}))
        # These outgrow the table's keys, so their rows are coded anew.
        coded = lambda key, rows, values: pa.table({"text": pa.DictionaryArray.from_arrays(
            pa.array([row * len(values) // rows for row in range(rows)], key), [f"{n:50000}" for n in values])})
        with pq.ParquetWriter("groups.parquet", coded("int8", 1, [0]).schema) as file:
            file.write(coded("int8", 100, range(100))), file.write(coded("int8", 8000, range(100, 200)))
        with pa.ipc.new_file("wide.arrow", pa.schema({"text": text.type})) as file:
            file.write(coded("int32", 8000, range(200)))
        result = []
        for table, name in [("flat", "flat.parquet"), ("lists", "lists.parquet"), ("plain", "coded.arrow"),
                            ("narrow", "groups.parquet"), ("narrow", "wide.arrow")]:
            child, peak = subprocess.Popen([args["binary"], "write", table, name], stdout=subprocess.DEVNULL), 0
            while child.poll() is None:
                marks = [line.split()[1] for line in open(f"/proc/{child.pid}/status") if line.startswith("VmHWM")]
                peak = max([peak, *map(int, marks)])
                time.sleep(0.01)
            result.append(peak >> 10)
    "#;
    let megabytes = pyarrow(&shell, script);
    assert_eq!(
        ["flat", "lists", "plain", "narrow"].map(|table| shell.ok(&format!("count {table}"))),
        ["2000\n", "1000\n", "2001\n", "16100\n"]
    );
    assert!(megabytes.as_array().unwrap().iter().all(|peak| peak.as_u64().unwrap() < 350), "{megabytes}");
}

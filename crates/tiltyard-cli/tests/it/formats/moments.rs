//! Dates and times far from today, in text formats.

use serde_json::json;

use super::{column, copy_through_every_format, pyarrow};
use crate::shell::Shell;

#[test]
#[ignore = "needs pylance"]
fn any_year_and_any_offset_reads_back() {
    let shell = Shell::new();
    let script = r#"
        micros = [9089380393200000000, -2**63, 2**63 - 1, -3000000000000001, None, 0]
        pq.write_table(pa.table({
            "day": pa.array([3000000, -2**31, 2**31 - 1, -800000, None, 0], pa.date32()),
            "plain": pa.array(micros, pa.timestamp("us")),
            "zoned": pa.array(micros, pa.timestamp("us", "Africa/Monrovia")),
            "list": pa.array([[value] for value in micros], pa.list_(pa.timestamp("us", "Europe/Berlin"))),
        }), "far.parquet")
        result = None
    "#;
    pyarrow(&shell, script);
    shell.ok("write t far.parquet");
    assert_eq!(column(&shell, "t", "day")[2], "+5881580-07-11");
    assert_eq!(column(&shell, "t", "plain")[1], "-290308-12-21T19:59:05.224192");
    // Liberia was 44 minutes and 30 seconds behind UTC.
    assert_eq!(column(&shell, "t", "zoned")[5], "1970-01-01T00:00:00Z");
    assert_eq!(column(&shell, "t", "list")[5], json!(["1970-01-01T01:00:00+01:00"]));
    assert!(shell.ok("scan t").contains("+290000-12-30T23:00:00 "));
    copy_through_every_format(&shell);
    let compare = "\n        result = [lance.dataset(name).to_table() == lance.dataset('t').to_table() for name in ['csv', 'jsonl']]";
    assert_eq!(pyarrow(&shell, compare), json!([true, true]));
}

use arrow::datatypes::DataType;
use tiltyard_partition::{Field, Spec, Term, Transform};

#[test]
fn terms_are_described_as_they_are_parsed() {
    let same = [
        "country",
        "day(ts)",
        "hour(a.b)",
        "day_of_month(ts)",
        "multi_bucket(4, a, `b,c`)",
        "sql('col0 || '','' ', a)",
    ];
    let respelled = [(" DAYS ( ts ) ", "day(ts)"), ("bucket(id,16)", "bucket(16, id)"), ("identity(c)", "c")];
    for (text, described) in same.map(|text| (text, text)).into_iter().chain(respelled) {
        assert_eq!(Term::describe(&Term::parse(text).unwrap()), [described]);
    }
    assert_eq!(Term::parse("day(ts)").unwrap().len(), 3);
    for bad in ["bucket(0, id)", "bucket(id)", "bucket(4)", "bucket(3000000000, id)", "week(ts)", "sql(a, b)"] {
        assert!(Term::parse(bad).unwrap_err().to_string().contains("cannot partition by"), "{bad}");
    }
}

#[test]
fn a_field_keeps_its_id_in_later_specs_and_no_other_gets_it() {
    let bucket =
        |num_buckets| Field::new("id", vec![3], Transform::Bucket { num_buckets }.into(), &DataType::Int32).unwrap();
    let first = Spec::after(&[], vec![bucket(16)]).unwrap();
    let field = r#"{"field_id":"id_bucket","source_ids":[3],"transform":{"type":"bucket","num_buckets":16},"result_type":{"type":"int32"}}"#;
    assert_eq!(Spec::from_json(&format!(r#"{{"id":1,"fields":[{field}]}}"#)).unwrap(), first);
    let second = Spec::after(&[&first], vec![bucket(4), bucket(16), bucket(4)]).unwrap();
    assert_eq!(Vec::from_iter(second.fields.iter().map(|field| field.field_id.as_str())), ["id_bucket_2", "id_bucket"]);
    assert_eq!(second.id, 2);
}

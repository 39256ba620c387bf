//! What becomes of a commit when others have landed since its read version.

use prost::Message;
use tiltyard_commit::format::{Index, Manifest, pb};
use tiltyard_commit::{Committed, Conflict, Error, IndexUpdate, Operation, Overlap, Result};

use crate::kit::Fixture;
use crate::steps::Step::{self, *};
use crate::steps::{ID, ROWS, S, V, X, data_file, field, segment};

#[derive(Debug, PartialEq)]
enum Ending {
    Lands,
    Redo(Overlap),
    Refused(Overlap),
}

use Ending::*;

const INDEXED: &[Step] = &[Extend("a", ID, &[0])];

/// Works `ours` out after the steps `before`, and commits it after `theirs`.
async fn race(before: &[Step], ours: Step, theirs: &[Step]) -> Result<Committed> {
    let table = Fixture::created().await;
    table.run(before).await;
    let base = table.latest().await.unwrap();
    table.run(theirs).await;
    table.commit_on(Some(&base), ours.on(&base)).await
}

async fn conflict(before: &[Step], ours: Step, theirs: &[Step]) -> Option<Conflict> {
    match race(before, ours, theirs).await {
        Ok(_) => None,
        Err(Error::Conflict(conflict)) => Some(conflict),
        Err(error) => panic!("{ours:?} after {theirs:?}: {error}"),
    }
}

async fn check(before: &[Step], ours: Step, cases: &[(&[Step], Ending)]) {
    for (theirs, expected) in cases {
        let found = conflict(before, ours, theirs).await;
        let ending =
            found.clone().map_or(Lands, |it| if it.retryable { Redo(it.overlap) } else { Refused(it.overlap) });
        assert_eq!(ending, *expected, "{ours:?} after {theirs:?}: {found:?}");
    }
}

fn index(name: &str) -> Ending {
    Redo(Overlap::Index(name.into()))
}

/// Gives the first fragment another file, as a rewrite of a column does.
fn add_file(manifest: &mut Manifest, field: i32) {
    let mut fragments = Vec::from_iter(manifest.fragments.iter());
    fragments[0] = fragments[0].with_file(&data_file("", &[field])).unwrap();
    manifest.fragments = fragments.into_iter().collect();
}

fn edited(segment: &Index, edit: impl FnOnce(&mut pb::IndexMetadata)) -> Index {
    let mut metadata = segment.metadata().clone();
    edit(&mut metadata);
    Index::from_bytes(metadata.encode_to_vec().into()).unwrap()
}

fn of_kind(segment: &Index, kind: &str) -> Index {
    edited(segment, |it| it.index_details.get_or_insert_default().type_url = format!("/lance.table.{kind}IndexDetails"))
}

#[tokio::test(start_paused = true)]
async fn new_rows_land_while_their_files_mean_the_same() {
    let schema = || Redo(Overlap::Schema);
    let rename: fn(&mut Manifest) = |it| it.schema.fields[3].name = "w".into();
    for ours in [Append, Update(1, 0), Upsert] {
        check(
            &[],
            ours,
            &[
                (&[Append, Delete(0, 0, 0), Compact(0)], Lands),
                (&[AddNulls], Lands),
                (&[Rename], Lands),
                (&[DropColumn(V)], Lands),
                (&[Foreign(|it| it.schema.fields[2].nullable = true)], Lands),
                (&[Foreign(|it| it.schema.fields.extend([field(4, -1, true), field(5, 4, false)]))], Lands),
                (&[AddRequired], schema()),
                (&[Require], schema()),
                (&[Cast], schema()),
                (&[AddNulls, DropColumn(4)], schema()),
                (&[Foreign(|it| it.schema.fields[3].logical_type = "int32".into())], schema()),
                (&[Foreign(|it| it.schema.fields.insert(2, field(4, S, true)))], schema()),
                (&[Foreign(|it| it.data_format.as_mut().unwrap().version = "2.1".into())], schema()),
                (&[Overwrite], Refused(Overlap::Table)),
                (&[Append, Restore(1)], Refused(Overlap::Table)),
                (&[Foreign(|it| it.inline_transaction = None)], Refused(Overlap::Table)),
            ],
        )
        .await;
    }
    // Of versions that are gone, a rename looks like a drop and an addition under the same id.
    check(
        &[],
        Append,
        &[
            (&[AddComputed], Lands),
            (&[Foreign(rename), Append, Remove(2)], schema()),
            (&[Foreign(|it| it.schema.fields.push(field(4, -1, true))), Append, Remove(2)], Lands),
        ],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn rows_that_hold_a_dropped_column_do_not_land_once_another_has_its_id() {
    for ours in [Append, Update(1, 0), Compact(0)] {
        let table = Fixture::created().await;
        table.run(&[AddNulls]).await;
        let written = ours.on(&table.latest().await.unwrap());
        table.run(&[DropColumn(4)]).await;
        let base = table.latest().await.unwrap();
        table.run(&[AddNulls]).await;
        let outcome = table.commit_on(Some(&base), written).await;
        assert!(matches!(outcome, Err(Error::Conflict(Conflict { overlap: Overlap::Schema, .. }))), "{ours:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_projection_frees_a_field_id() {
    let table = Fixture::created().await;
    let base = table.latest().await.unwrap();
    let fewer = Operation::add_columns(base.manifest().schema.fields[..3].into(), [].into());
    assert!(matches!(table.commit_on(Some(&base), (fewer, Vec::new())).await, Err(Error::InvalidInput(_))));
}

#[tokio::test(start_paused = true)]
async fn a_delete_lands_while_its_rows_are_where_they_were() {
    check(
        &[],
        Delete(0, 3, 4),
        &[
            (&[Append, Delete(0, 5, 6), Delete(1, 3, 4), Compact(1), AddNulls], Lands),
            (&[Delete(0, 4, 5)], Redo(Overlap::Rows(0))),
            (&[Update(0, 3)], Redo(Overlap::Rows(0))),
            (&[Compact(0)], Redo(Overlap::Fragment(0))),
            (&[AddComputed], Redo(Overlap::Fragment(0))),
        ],
    )
    .await;
    check(&[Delete(0, 0, 0)], Delete(0, 3, 4), &[(&[Append], Lands), (&[Delete(0, 4, 4)], Redo(Overlap::Rows(0)))])
        .await;
}

#[tokio::test(start_paused = true)]
async fn deleted_rows_add_up_until_the_fragment_goes() {
    let first_fragment =
        async |ours| race(&[], ours, &[Delete(0, 0, 1)]).await.map(|it| it.snapshot.manifest().fragments.get(0));
    let file = first_fragment(Delete(0, 2, 4)).await.unwrap().unwrap().deletion_file().unwrap().unwrap();
    assert_eq!(
        (file.num_deleted_rows, file.read_version, file.file_type()),
        (5, 2, pb::deletion_file::FileType::Bitmap)
    );
    assert_ne!(file.id, 0, "two writers on one version would take the same name");
    assert!(first_fragment(Delete(0, 2, ROWS - 1)).await.unwrap().is_none());
    assert!(matches!(first_fragment(Delete(0, ROWS, ROWS)).await, Err(Error::InvalidInput(_))));

    let again = race(&[Delete(0, 0, 1)], Delete(0, 1, 2), &[]).await.unwrap().snapshot;
    assert_eq!(again.manifest().fragments.get(0).unwrap().deletion_file().unwrap().unwrap().num_deleted_rows, 3);
}

#[tokio::test(start_paused = true)]
async fn an_upsert_lands_unless_its_key_may_have_come() {
    check(
        &[],
        Upsert,
        &[
            (&[Append, Delete(0, 0, 0)], Lands),
            (&[Append, AppendKey], Redo(Overlap::NewRows)),
            (&[Foreign(|_| ()), Append, Remove(2)], Redo(Overlap::CleanedUp)),
        ],
    )
    .await;
    check(&[AppendKey], Upsert, &[(&[Append], Lands), (&[AddComputed], Redo(Overlap::NewRows))]).await;
    check(&[], Update(0, 0), &[(&[AppendKey], Lands), (&[Delete(0, 0, 0)], Redo(Overlap::Rows(0)))]).await;
}

#[tokio::test(start_paused = true)]
async fn a_conflict_names_the_first_version_that_clashes() {
    for culprit in 0..7 {
        let theirs = Vec::from_iter((0..7).map(|row| Delete(0, row, row)));
        let found = conflict(&[], Delete(0, culprit, culprit), &theirs).await.unwrap();
        assert_eq!(found.rival_version, u64::from(culprit) + 2);
    }
    // Whether to try again goes by the latest version.
    let ours = Set(|it| it.config("k", Some("ours".into())).field_metadata(V, "k", None));
    let found = conflict(&[], ours, &[DropColumn(V), Set(|it| it.config("k", Some("theirs".into())))]).await.unwrap();
    assert_eq!((found.rival_version, found.retryable), (2, false));
}

#[tokio::test(start_paused = true)]
async fn a_compaction_lands_while_its_fragments_and_their_indices_are_untouched() {
    check(
        INDEXED,
        Compact(0),
        &[
            (&[Append, Delete(1, 0, 0), Extend("b", V, &[1])], Lands),
            (&[Delete(0, 0, 0)], Redo(Overlap::Rows(0))),
            (&[Compact(0)], Redo(Overlap::Fragment(0))),
            (&[Extend("b", V, &[0])], Redo(Overlap::Fragment(0))),
            (
                &[Foreign(|it| it.indices[0] = it.indices[0].with_coverage(Some(&[0, 1].into())).unwrap())],
                Redo(Overlap::Fragment(0)),
            ),
            (&[Require], Redo(Overlap::Schema)),
        ],
    )
    .await;
    check(
        &[Extend("a", ID, &[0]), Append, Extend("a", ID, &[2])],
        CompactAndRemap(3),
        &[
            (&[Extend("b", V, &[1])], Lands),
            (&[Extend("a", ID, &[1])], index("a")),
            (&[Foreign(|it| it.indices[1] = segment("a", ID, &[2]))], index("a")),
            (&[DropIndex("a")], index("a")),
        ],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_remapped_segment_covers_only_what_it_did_and_the_new_fragments() {
    let before = [Extend("a", ID, &[0, 1]), Extend("b", V, &[1])];
    let after = race(&before, CompactAndRemap(2), &[]).await.unwrap().snapshot;
    let coverage = |segment: &Index| (segment.name().to_owned(), Vec::from_iter(segment.coverage().unwrap().unwrap()));
    let indices = Vec::from_iter(after.manifest().indices.iter().map(coverage));
    assert_eq!(indices, [("b".into(), vec![1]), ("a".into(), vec![1, 2])]);
    assert!(matches!(race(&before, CompactAndRemap(3), &[]).await, Err(Error::InvalidInput(_))));
}

#[tokio::test(start_paused = true)]
async fn a_segment_lands_beside_those_that_it_fits() {
    check(
        INDEXED,
        Extend("a", ID, &[1]),
        &[
            (&[Append, Extend("a", ID, &[2]), Extend("b", V, &[1])], Lands),
            (&[Extend("a", ID, &[1])], index("a")),
            (&[Replace("a", V, &[0])], index("a")),
            (&[DropIndex("a")], index("a")),
            (&[Foreign(|it| it.indices[0] = of_kind(&it.indices[0], "Bitmap"))], index("a")),
            (&[Foreign(|it| it.indices[0] = it.indices[0].with_coverage(None).unwrap())], index("a")),
            (&[Foreign(|it| it.indices.push(segment("__lance_frag_reuse", ID, &[])))], Redo(Overlap::Table)),
        ],
    )
    .await;
    check(
        INDEXED,
        Extend("b", V, &[0]),
        &[
            (&[DropIndex("a")], Lands),
            (&[DropColumn(V)], Redo(Overlap::Schema)),
            (&[AddNulls, DropColumn(4)], Redo(Overlap::Schema)),
        ],
    )
    .await;
    check(INDEXED, RemoveSegment, &[(&[Extend("a", ID, &[1])], Lands), (&[Replace("a", ID, &[0])], index("a"))]).await;
}

#[tokio::test(start_paused = true)]
async fn segments_of_one_kind_share_a_name_and_none_comes_twice() {
    let table = Fixture::created().await;
    let add = async |segment: Index| {
        let operation = Operation::create_index(IndexUpdate::default().add_segment(segment));
        table.commit_on(Some(&table.latest().await?), (operation, Vec::new())).await
    };
    let first = of_kind(&segment("a", ID, &[0]), "BTree");
    add(first.clone()).await.unwrap();
    add(of_kind(&segment("a", ID, &[1]), "BTree")).await.unwrap();
    assert!(add(edited(&first, |it| it.name = "b".into())).await.unwrap_err().to_string().contains("already"));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_lands_unless_it_would_uncover_remapped_rows() {
    check(
        INDEXED,
        Replace("a", ID, &[0, 1]),
        &[
            (&[DropIndex("a")], Lands),
            (&[Extend("a", ID, &[1])], Lands),
            (&[Compact(1)], Lands),
            (&[Compact(1), Extend("b", V, &[0])], Lands),
            (&[CompactAndRemap(2)], index("a")),
        ],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_segment_loses_the_fragments_whose_indexed_values_have_changed() {
    for (theirs, left) in [
        (Compact(0), [1].as_slice()),
        (Foreign(|it| add_file(it, X)), &[1]),
        (Foreign(|it| add_file(it, V)), &[0, 1]),
        (Delete(0, 0, 0), &[0, 1]),
    ] {
        let after = race(&[], Extend("a", S, &[0, 1]), &[theirs]).await.unwrap().snapshot;
        assert_eq!(Vec::from_iter(after.manifest().indices[0].coverage().unwrap().unwrap()), left, "{theirs:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_columns_lands_while_it_fits_all_rows() {
    let schema = || Redo(Overlap::Schema);
    check(
        &[],
        AddNulls,
        &[
            (&[Append, Extend("a", V, &[0])], Lands),
            (&[Rename], schema()),
            (&[AddNulls, DropColumn(4)], schema()),
            (&[Foreign(|it| add_file(it, 4))], schema()),
            (&[Foreign(|it| add_file(it, 5))], schema()),
        ],
    )
    .await;
    check(&[], AddComputed, &[(&[Delete(0, 0, 0)], Lands), (&[Append], Redo(Overlap::NewRows))]).await;
    check(&[], Require, &[(&[Delete(0, 0, 0)], Lands), (&[Append], Redo(Overlap::NewRows))]).await;
    check(&[], Cast, &[(&[Extend("a", ID, &[0])], Lands), (&[Extend("a", V, &[0])], schema())]).await;
    check(&[], DropColumn(V), &[(&[Append], Lands), (&[AddNulls], schema())]).await;
}

#[tokio::test(start_paused = true)]
async fn a_setting_lands_unless_another_gave_it_another_value() {
    let setting = || Refused(Overlap::Setting("k".into()));
    let kinds: [[Step; 2]; 4] = [
        [Set(|it| it.config("k", Some("ours".into()))), Set(|it| it.config("k", Some("theirs".into())))],
        [
            Set(|it| it.table_metadata("k", Some("ours".into()))),
            Set(|it| it.table_metadata("k", Some("theirs".into()))),
        ],
        [
            Set(|it| it.schema_metadata("k", Some("ours".into()))),
            Set(|it| it.schema_metadata("k", Some("theirs".into()))),
        ],
        [
            Set(|it| it.field_metadata(V, "k", Some("ours".into()))),
            Set(|it| it.field_metadata(V, "k", Some("theirs".into()))),
        ],
    ];
    for (nth, [ours, theirs]) in kinds.into_iter().enumerate() {
        let replaced = || if nth < 2 { Lands } else { Refused(Overlap::Schema) };
        let cases: [(&[Step], _); 5] = [
            (&[Append], Lands),
            (&[ours], Lands),
            (&[theirs], setting()),
            (&[Overwrite], replaced()),
            (&[Restore(1)], replaced()),
        ];
        check(&[], ours, &cases).await;
    }
    check(
        &[],
        kinds[3][0],
        &[(&[DropColumn(V)], Redo(Overlap::Schema)), (&[AddNulls, DropColumn(4)], Redo(Overlap::Schema))],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_column_that_was_computed_on_no_rows_does_not_land_on_some() {
    let emptied = [Delete(0, 0, ROWS - 1), Delete(1, 0, ROWS - 1)];
    check(&emptied, AddComputed, &[(&[], Lands), (&[Append], Redo(Overlap::NewRows))]).await;
}

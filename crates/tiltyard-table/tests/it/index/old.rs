//! BTREEs that early Lance releases wrote, in file format 0.1. The older of them does not record its type.

use tiltyard_table::Dataset;

use super::{agreed, edit_manifest, layout};
use crate::old_tables::fixture;
use crate::support::{fails, local, rows};

#[tokio::test]
async fn they_are_not_searched_until_they_are_built_again() {
    for (name, records_its_type) in [("untyped_btree", false), ("legacy_btree", true)] {
        let (_directory, dataset) = fixture(name).await;
        dataset.validate().await.unwrap();
        let (found, plan) = agreed(&dataset, "id IN (5, 25)").await;
        assert_eq!((found, plan.searches), (vec![5, 25], vec![]), "{name}");

        if records_its_type {
            dataset.update_index("id_idx").await.unwrap();
        } else {
            fails(dataset.update_index("id_idx").await, &["id_idx", "not of a kind"]);
            dataset.create_index("id").await.unwrap();
        }
        assert_eq!(layout(&dataset, "id_idx"), [[0, 1, 2]]);
        let (found, plan) = agreed(&dataset, "id IN (5, 25)").await;
        assert_eq!((found, plan.fragments_scanned), (vec![5, 25], 0), "{name}");
    }
}

#[tokio::test]
async fn a_missing_bitmap_is_recomputed_from_their_files() {
    for name in ["untyped_btree", "legacy_btree"] {
        let (directory, _) = fixture(name).await;
        edit_manifest(local(directory.path()), |it| it.indices[0] = it.indices[0].with_coverage(None).unwrap()).await;
        let dataset = Dataset::open(local(directory.path())).await.unwrap();
        assert_eq!(dataset.indices().unwrap()[0].segments[0].fragments, None);
        dataset.append(rows(30..40)).await.unwrap();
        assert_eq!(layout(&dataset, "id_idx"), [[0, 1]], "{name}");
    }
}

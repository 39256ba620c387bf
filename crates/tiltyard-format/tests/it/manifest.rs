use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use prost::Message;
use prost::encoding::bytes::encode as put_bytes;
use roaring::RoaringBitmap;
use tiltyard_format::{Fragment, Index, Manifest, Schema, flags, pb};

fn column() -> pb::Field {
    pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() }
}

fn fragment(id: u64) -> pb::DataFragment {
    let file = pb::DataFile { path: format!("{id}.lance"), fields: vec![0, 4], ..Default::default() };
    pb::DataFragment { id, files: vec![file], physical_rows: 10, ..Default::default() }
}

fn sample() -> Manifest {
    let mut manifest = Manifest::new(Schema::new(vec![column()], [("k".into(), b"v".to_vec())].into()), "2.2");
    manifest.fragments.extend((0..3).map(|id| Fragment::from(&fragment(id))));
    manifest.indices.push(pb::IndexMetadata { name: "id_idx".into(), ..Default::default() }.into());
    let transaction = pb::Transaction { uuid: "abc".into(), ..Default::default() };
    manifest.inline_transaction = Some(transaction.encode_to_vec().into());
    manifest
}

/// `message` with a field that no release knows.
fn extended(message: &impl Message, marker: &str) -> Vec<u8> {
    let mut bytes = message.encode_to_vec();
    put_bytes(900, &marker.as_bytes().to_vec(), &mut bytes);
    bytes
}

fn file_of(message: &[u8]) -> Bytes {
    [&(message.len() as u32).to_le_bytes()[..], message, &[0; 8], &[0, 0, 2, 0], b"LANC"].concat().into()
}

#[test]
fn a_generic_decoder_reads_what_was_spliced() {
    let file = sample().encode().unwrap();
    let offset = u64::from_le_bytes(file[file.len() - 16..][..8].try_into().unwrap()) as usize;
    let message = pb::Manifest::decode(&file[offset + 4..file.len() - 16]).unwrap();
    assert_eq!(message.fragments, [fragment(0), fragment(1), fragment(2)]);
    assert_eq!((message.fields, message.max_fragment_id, message.index_section), (vec![column()], Some(2), Some(0)));

    let read = Manifest::decode(file.clone()).unwrap();
    assert_eq!((read.transaction_id(), read.indices[0].name(), read.next_field_id()), (Some("abc"), "id_idx", Ok(5)));
    assert_eq!(read.encode().unwrap(), file);
}

#[test]
fn a_large_manifest_is_stored_without_copying_its_fragments() {
    let mut manifest = sample();
    manifest.fragments.extend((3..10_000).map(|id| Fragment::from(&fragment(id))));
    let first = manifest.encode().unwrap();

    let mut manifest = Manifest::decode(first.clone()).unwrap();
    for id in 10_000..10_100 {
        manifest.fragments.push(&Fragment::from(&fragment(id)));
    }
    let whole = manifest.encode().unwrap();
    let (pieces, stored) = manifest.into_stored().unwrap();
    let shared: Vec<bool> = pieces.iter().map(|piece| first.as_ptr_range().contains(&piece.as_ptr())).collect();
    assert_eq!(shared, [false, true, false]);
    assert_eq!(pieces.concat(), whole);
    assert_eq!(format!("{stored:?}"), format!("{:?}", Manifest::decode(whole).unwrap()));
    assert!(stored.fragments.iter().map(|fragment| fragment.id()).eq(0..10_100));
}

#[test]
fn unknown_fields_survive_edits() {
    let mut message = extended(&pb::Manifest { version: 3, ..Default::default() }, "in-manifest");
    put_bytes(1, &extended(&column(), "in-field"), &mut message);
    put_bytes(2, &extended(&fragment(0), "in-fragment"), &mut message);
    let mut manifest = Manifest::decode(file_of(&message)).unwrap();

    let index = Index::from_bytes(extended(&pb::IndexMetadata::default(), "in-index").into()).unwrap();
    manifest.indices.push(index.with_coverage(Some(&RoaringBitmap::from([8]))).unwrap());
    manifest.schema.fields[0].name = "renamed".into();
    let deletions = pb::DeletionFile { id: 1, ..Default::default() };
    let edited = manifest.fragments.get(0).unwrap().with_id(8).unwrap().with_deletion_file(&deletions).unwrap();
    manifest.fragments = [edited].into_iter().collect();

    let file = manifest.encode().unwrap();
    for marker in ["in-manifest", "in-field", "in-fragment", "in-index"] {
        assert!(String::from_utf8_lossy(&file).contains(marker), "{marker} was dropped");
    }
    let read = Manifest::decode(file).unwrap();
    assert_eq!(read.fragments.get(8).unwrap().deletion_file(), Ok(Some(deletions)));
    assert_eq!(read.indices[0].coverage(), Ok(Some(RoaringBitmap::from([8]))));
}

#[test]
fn a_damaged_transaction_does_not_stop_a_version_from_opening() {
    let message = pb::Manifest { version: 1, transaction_section: Some(1 << 40), ..Default::default() };
    assert!(Manifest::decode(file_of(&message.encode_to_vec())).unwrap().inline_transaction.is_none());
}

#[test]
fn every_truncation_is_refused() {
    let file = sample().encode().unwrap();
    assert!((0..file.len()).all(|length| Manifest::decode(file.slice(..length)).is_err()));
}

#[test]
fn features_are_refused_by_name() {
    let mut manifest = sample();
    (manifest.reader_flags, manifest.writer_flags) = (flags::SPILLED_LINEAGE, flags::SPILLED_LINEAGE);
    assert_eq!(flags::check_readable(&manifest), Ok(()));
    assert!(flags::check_writable(&manifest).unwrap_err().to_string().contains("row lineage"));
    manifest.reader_flags = 1 << 40;
    assert!(flags::check_readable(&manifest).unwrap_err().to_string().contains("bit 40"));
    manifest.reader_flags = flags::MIXED_FILE_VERSIONS;
    assert!(flags::check_readable(&manifest).unwrap_err().to_string().contains("only one"));
}

#[test]
fn coverage_is_distrusted_before_lance_0_8_15() {
    let mut manifest = sample();
    assert!(!manifest.has_reliable_coverage());
    for (library, version, reliable) in
        [("lance", "0.8.14", false), ("lance", "0.8.15", true), ("lance", "0.10.0", true), ("tiltyard", "0.1.0", true)]
    {
        manifest.writer =
            Some(pb::WriterVersion { library: library.into(), version: version.into(), ..Default::default() });
        assert_eq!(manifest.has_reliable_coverage(), reliable, "{library} {version}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_read_consistently(damage in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let mut file = sample().encode().unwrap().to_vec();
        let length = file.len();
        damage.into_iter().for_each(|(position, byte)| file[position % length] = byte);
        if let Ok(manifest) = Manifest::decode(file.into()) {
            prop_assert_eq!(manifest.fragments.iter().count(), manifest.fragments.len());
            prop_assert_eq!(manifest.fragments.iter().map(|fragment| fragment.id()).max(), manifest.fragments.max_id());
        }
    }
}

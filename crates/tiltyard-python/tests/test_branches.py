import pickle
from datetime import timedelta

import lance
import pytest
from sqlite_store import SqliteStore
from support import files, ids, rows

import tiltyard


def test_pylance_reads_and_writes_our_branches_and_we_its(root):
    main = tiltyard.write(root, rows(0, 1))
    main.create_index("id")
    ours = main.create_branch("ä/b")
    ours.delete("id = 0")
    child = lance.dataset(root).checkout_version(("ä/b", None)).create_branch("child")
    child.insert(rows(2))
    assert main.branches() == [tiltyard.Branch("child", "ä/b", 3), tiltyard.Branch("ä/b", None, 2)]
    child = pickle.loads(pickle.dumps(main.branch("child")))
    assert (ids(child), child.count("id = 1"), ids(child.branch("main"))) == ([1, 2], 1, [0, 1])
    assert [entry.operation for entry in child.history()] == ["Append", "Clone"]
    for table in (main, ours):
        table.overwrite(rows(9))
        table.cleanup(0)
    lance.dataset(root).cleanup_old_versions(timedelta(0))
    assert ids(main.branch("child")) == [1, 2] and child.verify().problems == []


def test_a_tag_keeps_its_version_on_its_own_branch(root):
    main = tiltyard.write(root, rows(0))
    branch = main.create_branch("b")
    branch.append(rows(1))
    branch.create_tag("kept")
    branch.overwrite(rows(2))
    tiltyard.open(root / "tree/b").cleanup(0)
    assert (ids(branch.checkout("kept")), branch.tags(), main.tags()) == ([0, 1], {"kept": 2}, {})
    assert lance.dataset(root, "kept").count_rows() == 2
    with pytest.raises(tiltyard.InvalidInputError, match='on the branch "b"'):
        main.checkout("kept")


def test_a_deletion_spares_nested_names_and_refuses_a_branch_in_use(root):
    main = tiltyard.write(root, rows(0))
    before = files(root)
    outer, inner = main.create_branch("f"), main.create_branch("f/data")
    outer.append(rows(1))
    inner.append(rows(2))
    outer.create_branch("child")
    outer.create_tag("t")
    for user, release in [("tag", lambda: outer.delete_tag("t")), ("branch", lambda: main.delete_branch("child"))]:
        with pytest.raises(tiltyard.InvalidInputError, match=f'the {user} .* needs the branch "f"'):
            main.delete_branch("f")
        release()
    outer.cleanup(0)
    main.delete_branch("f")
    assert ids(main.branch("f/data")) == [0, 2]
    main.delete_branch("f/data")
    assert files(root) == before
    main.create_branch("f")
    with pytest.raises(tiltyard.ConflictError, match="dropped and created again"):
        outer.append(rows(3))


def test_bad_and_taken_names_are_refused(root):
    main = tiltyard.write(root, rows(0))
    main.create_branch("b")
    before = files(root)
    for name in ["main", "", "../x", "a//b", "a b", "x.lock", "/a"]:
        with pytest.raises(tiltyard.InvalidInputError, match="bad branch name"):
            main.create_branch(name)
    with pytest.raises(tiltyard.AlreadyExistsError):
        main.create_branch("B")
    for call in (lambda: main.branch("c"), lambda: main.delete_branch("c"), lambda: main.create_branch("c", 7)):
        with pytest.raises(tiltyard.NotFoundError):
            call()
    assert files(root) == before


def test_a_clone_keeps_its_source_whole_and_leaves_it_alone(lake, root, tmp_path):
    source = lake.create_table("t", rows(0, 1))
    clone = source.clone(tmp_path / "clone")
    source.overwrite(rows(9))
    source.cleanup(0)
    before = files(root / "t.lance")
    for call in (lambda: lake.drop_table("t"), lambda: lake.rename_table("t", "u")):
        with pytest.raises(tiltyard.InvalidInputError, match="shallow clone"):
            call()
    with pytest.raises(tiltyard.AlreadyExistsError):
        source.clone(tmp_path / "clone")
    clone.delete("id = 0")
    clone.append(rows(2))
    assert lance.dataset(tmp_path / "clone").to_table()["id"].to_pylist() == [1, 2]
    clone.compact()
    clone.cleanup(0)
    tiltyard.drop(tmp_path / "clone")
    assert files(root / "t.lance") == before
    [tag] = source.tags()
    source.delete_tag(tag)
    lake.drop_table("t")


@pytest.mark.parametrize("program", ["Tiltyard", "pylance"])
def test_a_branch_knows_the_keys_that_its_source_had(root, program):
    main = tiltyard.write(root, rows(0))
    main.append(main.write_fragments(rows(1)), key="first")
    assert (root / "_tiltyard/keys").exists()
    (main if program == "Tiltyard" else lance.dataset(root)).create_branch("b")
    branch = main.branch("b")
    assert branch.append(rows(1), key="first").already_applied
    assert not branch.append(branch.write_fragments(rows(2)), key="second").already_applied
    assert ids(branch) == [0, 1, 2] and branch.verify().problems == []
    assert not main.append(rows(2), key="second").already_applied


def test_a_table_whose_data_lies_under_other_bases_is_read_and_written(tmp_path):
    bases = [lance.DatasetBasePath(str(tmp_path / "elsewhere"), name="other")]
    lance.write_dataset(rows(0, 1), tmp_path / "t", initial_bases=bases, target_bases=["other"])
    table, before = tiltyard.open(tmp_path / "t"), files(tmp_path / "elsewhere")
    table.update({"id": "2"}, "id = 1")
    table.compact()
    table.cleanup(0)
    assert ids(table) == [0, 2] == lance.dataset(tmp_path / "t").to_table()["id"].to_pylist()
    assert files(tmp_path / "elsewhere") == before != set()


def test_branches_and_clones_work_in_a_bucket_and_with_dynamodb(bucket, tmp_path):
    options = {**bucket.options(), "dynamodb_endpoint": bucket.endpoint}
    url = f"s3+ddb://{bucket.name}/t?ddbTableName={bucket.dynamodb_table()}"
    main = tiltyard.write(url, rows(0), storage_options=options)
    main.append(rows(1))
    for table in (main.create_branch("b"), main.clone(tmp_path / "clone", storage_options=options)):
        table.append(rows(2))
        table.delete("id = 0")
        assert ids(table) == [1, 2]
    main.delete_branch("b")
    assert not any(key.startswith("t/tree") for key in bucket.keys())
    with pytest.raises(tiltyard.UnsupportedError, match="not on this machine"):
        tiltyard.open(tmp_path / "clone").clone(f"s3://{bucket.name}/back", storage_options=options)


def test_the_way_back_to_main_leads_through_the_catalog(lake):
    lake.create_table("t", rows(0))
    lake.table("t").create_branch("x").branch("main").append(rows(1))
    assert next(iter(lake.log())).tables == {"t": 2}


def test_a_drop_takes_its_branches_out_of_the_store(tmp_path):
    store = SqliteStore(tmp_path / "commits.db")
    for _ in range(2):
        branch = tiltyard.write(tmp_path / "t", rows(0), store=store).create_branch("a")
        branch.append(rows(1))
        assert ids(branch) == [0, 1]
        with pytest.raises(tiltyard.InvalidInputError, match="bad branch name"):
            branch.create_branch("a/_tiltyard")
        tiltyard.drop(tmp_path / "t", store=store)

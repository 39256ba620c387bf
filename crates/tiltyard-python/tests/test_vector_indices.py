"""Vector indices, with pylance and LanceDB as the judges."""

import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import lancedb
import numpy as np
import pyarrow as pa
import pytest
from lancedb.index import FTS

import tiltyard

DIMENSION = 16
THEIR_KINDS = {"ivf-flat": {"index_type": "IVF_FLAT"}, "ivf-pq": {"index_type": "IVF_PQ", "num_sub_vectors": 4}}
OUR_KINDS = {"ivf-flat": {"kind": "ivf-flat"}, "ivf-pq": {"kind": "ivf-pq", "sub_vectors": 4}}
CENTRES = np.random.default_rng(0).normal(size=(30, DIMENSION))


def points(count, seed):
    random = np.random.default_rng(seed)
    return (CENTRES[random.integers(len(CENTRES), size=count)] + random.normal(0, 0.6, (count, DIMENSION))).astype("f4")


def rows(start, count, element=None):
    numbers = pa.array(points(count, start + 1).ravel()).cast(element or pa.float32())
    ids = np.arange(start, start + count)
    return pa.table({"id": ids, "tenth": ids % 10, "v": pa.FixedSizeListArray.from_arrays(numbers, DIMENSION)})


QUERIES = points(100, 10**6)


def ours(table, query, metric=None, where=None, **effort):
    return table.scan(columns=["id"], where=where).nearest("v", query, metric, **effort)["id"].to_pylist()


def theirs(dataset, query, fast_search=False, **effort):
    nearest = {"column": "v", "q": query, "k": 10, **effort}
    return dataset.to_table(columns=["id", "_distance"], nearest=nearest, fast_search=fast_search)["id"].to_pylist()


def recall(truth, search):
    return np.mean([len(set(search(query)) & set(exact)) / 10 for query, exact in zip(QUERIES, truth, strict=True)])


def unindexed(path):
    dataset = lance.dataset(path)
    return {it.name: dataset.stats.index_stats(it.name)["num_unindexed_rows"] for it in dataset.describe_indices()}


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "t.lance")


@pytest.mark.parametrize("element", [pa.float32(), pa.float16()], ids=str)
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("kind", OUR_KINDS)
def test_either_side_searches_either_index_as_well_as_pylance_its_own(tmp_path, kind, metric, element):
    data, ours_at, theirs_at = rows(0, 4000, element), tmp_path / "ours.lance", tmp_path / "theirs.lance"
    table = tiltyard.write(ours_at, data, sync=False)
    table.create_index("v", metric=metric, partitions=8, **OUR_KINDS[kind])
    lance.write_dataset(data, theirs_at).create_index("v", metric=metric, num_partitions=8, **THEIR_KINDS[kind])
    truth = [ours(table, query, metric) for query in QUERIES]

    def recalls(place):
        dataset, table = lance.dataset(place), tiltyard.open(place)
        assert "ANNSubIndex" in dataset.scanner(nearest={"column": "v", "q": QUERIES[0], "k": 10}).explain_plan()
        return (
            recall(truth, lambda query: theirs(dataset, query, nprobes=4, refine_factor=5)),
            recall(truth, lambda query: ours(table, query, approximate=True, probes=4, refine=5)),
        )

    own, we_on_theirs = recalls(theirs_at)
    assert own > 0.85
    assert min(we_on_theirs, *recalls(ours_at)) >= own - 0.02


@pytest.mark.parametrize("kind", OUR_KINDS)
def test_pylance_and_lancedb_extend_merge_and_compact_our_segments(tmp_path, path, kind):
    table = tiltyard.write(path, rows(0, 2000), sync=False, max_rows_per_file=500)
    definition = {"metric": "cosine", "partitions": 4, **OUR_KINDS[kind]}
    model = table.train_index("v", **definition)
    table.commit_segments(table.build_segment("v", share, model=model, **definition) for share in ([0, 1], [2, 3]))
    table.append(rows(2000, 500))
    assert table.update_indices().segments_added == 1
    table.append(rows(2500, 500))
    table.delete("id % 7 = 0")

    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=3)
    lance.dataset(path).optimize.compact_files()
    stock = lancedb.connect(tmp_path).open_table("t")
    stock.add(rows(3000, 100))
    stock.optimize()

    table, search = tiltyard.open(path), stock.search(QUERIES[0]).distance_type("cosine").refine_factor(20).limit(10)
    assert unindexed(path) == {"v_idx": 0}
    assert "ANNSubIndex" in search.explain_plan()
    exact = ours(table, QUERIES[0], "cosine")
    assert search.to_arrow()["id"].to_pylist() == ours(table, QUERIES[0], approximate=True, refine=20) == exact


@pytest.mark.parametrize("builder", ["ours", "theirs"])
def test_compaction_keeps_every_kind_whole(path, builder):
    data = rows(0, 5000)
    table = tiltyard.write(path, data.append_column("time", data["id"]), sync=False, max_rows_per_file=50)
    for column, kind in [("id", "btree"), ("tenth", "bitmap"), ("time", "zonemap")]:
        if builder == "ours":
            table.create_index(column, kind=kind)
        else:
            lance.dataset(path).create_scalar_index(column, kind.upper())
    if builder == "ours":
        table.create_index("v", partitions=8, **OUR_KINDS["ivf-pq"])
    else:
        lance.dataset(path).create_index("v", num_partitions=8, **THEIR_KINDS["ivf-pq"])
    table = tiltyard.open(path, sync=False)
    table.delete("id % 3 = 0 OR id BETWEEN 100 AND 199")
    filters = ["id = 4001", "id < 300", "tenth = 4", "time BETWEEN 2000 AND 2100"]

    def found():
        dataset = lance.dataset(path)
        assert all("ScalarIndexQuery" in dataset.scanner(filter=where).explain_plan() for where in filters)
        matches = [dataset.to_table(["id"], filter=where) for where in filters]
        assert matches == [table.scan(columns=["id"], where=where).to_arrow() for where in filters]
        return matches, [set(theirs(dataset, query, True, nprobes=8, refine_factor=3)) for query in QUERIES[:20]]

    before = found()
    compacted = table.compact()

    assert (compacted.fragments_removed, compacted.fragments_added, compacted.fragments_indexed) == (98, 1, 0)
    assert unindexed(path) == {"id_idx": 0, "tenth_idx": 0, "time_idx": 0, "v_idx": 0}
    table.cleanup(0)
    assert found() == before
    assert table.verify().problems == []
    table.append(data.slice(0, 10).append_column("time", data["id"][:10]))
    assert table.update_indices().segments_added == 4
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=2)
    assert set(unindexed(path).values()) == {0}


def test_fragments_under_other_kinds_are_left_alone_unless_the_user_insists(tmp_path, path):
    data = rows(0, 600)
    tiltyard.write(path, data.append_column("text", data["id"].cast(pa.string())), sync=False, max_rows_per_file=200)
    lancedb.connect(tmp_path).open_table("t").create_index("text", config=FTS())
    lance.dataset(path).create_index("v", "IVF_HNSW_SQ", metric="cosine", num_partitions=1)
    table = tiltyard.open(path, sync=False)
    table.create_index("id")

    assert (table.compact().fragments_indexed, table.update_indices().version) == (3, None)
    with pytest.raises(tiltyard.UnsupportedError, match="name the metric"):
        ours(table, QUERIES[0], approximate=True)
    assert ours(table, QUERIES[0], "cosine", approximate=True) == ours(table, QUERIES[0], "cosine")
    assert table.compact(rewrite_indexed=True).fragments_added == 1
    assert unindexed(path) == {"id_idx": 0, "text_idx": 600, "v_idx": 600}
    lancedb.connect(tmp_path).open_table("t").optimize()


@pytest.mark.parametrize("where", [None, "tenth < 5", "id % 500 = 1", "id < 0"])
def test_a_search_filters_first_drops_deleted_rows_and_scans_what_is_uncovered(path, where):
    table = tiltyard.write(path, rows(0, 4000), sync=False, max_rows_per_file=1000)
    table.create_index("v", kind="ivf-flat", metric="dot", partitions=16)
    table.append(rows(4000, 1000))
    table.delete("id % 2 = 0")

    for query in QUERIES[:10]:
        scan = table.scan(where=where)
        assert scan.nearest("v", query, approximate=True, probes=16) == scan.nearest("v", query, "dot")
        assert scan.nearest("v", query, "l2", approximate=True, probes=1) == scan.nearest("v", query)
        assert len(scan.nearest("v", query, approximate=True, probes=1)) == len(scan.nearest("v", query))
    assert any(ours(table, query, approximate=True, probes=1) != ours(table, query, "dot") for query in QUERIES)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("kind", ["ivf-flat", "ivf-pq"])
def test_null_nan_and_zero_vectors_in_a_tiny_table(path, kind, metric):
    vectors = [None, [np.nan, 1], [0, 0], [1, 0], [0, 2], [3, 3]]
    table = tiltyard.write(path, pa.table({"id": range(6), "v": pa.array(vectors, pa.list_(pa.float32(), 2))}))
    table.create_index("v", kind=kind, metric=metric)

    exact = ours(table, [1, 0.2], metric)
    assert set(exact) == {3, 4, 5} | (set() if metric == "cosine" else {2})
    assert ours(table, [1, 0.2], approximate=True) == exact
    assert theirs(lance.dataset(path), [1, 0.2], refine_factor=2) == exact


def test_bad_requests_name_their_cause_and_leave_nothing(tmp_path, path):
    table = tiltyard.write(path, rows(0, 20), sync=False, max_rows_per_file=10)
    model = table.train_index("v", kind="ivf-flat")
    for call, cause in [
        (lambda: table.create_index("v", kind="ivf-flat", partitions=21), "20 vectors.*too few for 21 partitions"),
        (lambda: table.create_index("v", kind="ivf-flat", partitions=0), "not 0"),
        (lambda: table.create_index("v", kind="ivf-pq", sub_vectors=5), "cannot be cut into 5"),
        (lambda: table.create_index("v", kind="ivf-pq", sub_vectors=0), "cannot be cut into 0"),
        (lambda: table.create_index("id", kind="ivf-pq"), "float32 or float16"),
        (lambda: table.create_index("v", kind="bitmap"), "BITMAP needs numbers"),
        (lambda: table.create_index("id", metric="dot"), "BTREE has no metric"),
        (lambda: table.create_index("v", kind="hnsw"), "unknown kind"),
        (lambda: table.build_segment("v", [0], kind="ivf-pq", model=model), "another kind"),
        (lambda: table.build_segment("v", [0], kind="ivf-flat", model=model[:-1]), "not the model"),
        (lambda: ours(table, [1, 2], approximate=True), "16 numbers, but the query has 2"),
        (lambda: ours(table, QUERIES[0], probes=2), "need approximate"),
        (lambda: ours(table, QUERIES[0], approximate=True, refine=0), "at least 1"),
    ]:
        with pytest.raises(tiltyard.InvalidInputError, match=cause):
            call()
    assert list(tmp_path.glob("t.lance/_indices/*")) == []

    mixed = [table.build_segment("v", [part], kind="ivf-flat", metric=it) for part, it in enumerate(["l2", "dot"])]
    with pytest.raises(tiltyard.InvalidInputError, match="differ in metric"):
        table.commit_segments(mixed)


def test_progress_is_reported_and_an_exception_there_ends_the_call(path):
    table, reports = tiltyard.write(path, rows(0, 3000), sync=False, max_rows_per_file=1000), []
    table.create_index("v", kind="ivf-flat", progress=lambda *report: reports.append(report))
    assert reports.count((3000, 3000)) == 2
    with pytest.raises(ZeroDivisionError):
        table.compact(progress=lambda *_: 1 / 0)
    assert tiltyard.open(path).verify().problems == []


def test_racing_builds_beside_appends_deletes_and_compaction(path):
    def both(start, count):
        data = rows(start, count)
        return data.append_column("w", data["v"])

    tiltyard.write(path, both(0, 2000), sync=False, max_rows_per_file=100)
    built = threading.Event()

    def build(column):
        for _ in range(3):
            tiltyard.open(path, sync=False).create_index(column, kind="ivf-pq", partitions=4)

    def until_built(step):
        for turn in range(10**6):
            step(tiltyard.open(path, sync=False), turn)
            if built.wait(0.05):
                return

    def search(table, turn):
        query = QUERIES[turn % len(QUERIES)]
        assert ours(table, query, approximate=True, probes=4, refine=50) == ours(table, query)

    steps = [
        lambda table, turn: table.append(both(2000 + 10 * turn, 10)),
        lambda table, turn: table.delete(f"id = {ours(table, QUERIES[turn % len(QUERIES)])[0]}"),
        lambda table, _: table.compact(target_rows=500),
        search,
    ]
    with ThreadPoolExecutor(8) as pool:
        rivals = [pool.submit(until_built, step) for step in steps]
        try:
            list(pool.map(build, ["v", "v", "v", "w"]))
        finally:
            built.set()
        [rival.result() for rival in rivals]

    table, dataset = tiltyard.open(path), lance.dataset(path)
    assert [index.name for index in table.indices()] == ["v_idx", "w_idx"]
    assert table.verify().problems == []
    for turn, query in enumerate(QUERIES[:20]):
        search(table, turn)
        assert theirs(dataset, query, nprobes=4, refine_factor=50) == ours(table, query)

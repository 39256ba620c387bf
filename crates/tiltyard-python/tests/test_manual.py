import re
from pathlib import Path

import pytest
from support import run_script

REPOSITORY = Path(__file__).parents[3]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "crates/tiltyard-python/README.md",
        "docs/python.md",
        "docs/lancedb.md",
        "docs/indices.md",
        "docs/loading.md",
        "docs/partitions.md",
        "docs/changes.md",
        "docs/branches.md",
        "docs/blobs.md",
        "docs/small-writes.md",
    ],
)
def test_the_examples_of_a_page_run_one_after_another(page, tmp_path):
    """Those marked `py` and not `python` need a cloud or a cluster."""
    examples = re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text("utf-8"), re.DOTALL)
    assert examples
    run_script("\n".join(examples), cwd=tmp_path)

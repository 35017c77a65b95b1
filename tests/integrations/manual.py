"""The blocks of the manual that tests/test_docs.py leaves to the integration tests."""

from tests.test_docs import BLOCK, ROOT


def run_blocks(page, needs, **names):
    """Run those marked `<!-- needs: ... -->` in order, given these names, and return all names."""
    for marker, _, code in BLOCK.findall((ROOT / "docs" / page).read_text(encoding="utf-8")):
        if marker.strip() == f"<!-- needs: {needs} -->":
            exec(code, names)
    return names

import pytest

from tallymark.engines.triton import tiling

pytest.importorskip("triton")


@pytest.fixture
def small_tiles(monkeypatch):
    """A few hundred values then take several tiles, and rows of over 64 columns several steps."""
    for name in "TILE_SIZE", "ROW_TILE_SIZE", "WIDE_TILE_SIZE":
        monkeypatch.setattr(tiling, name, 64)

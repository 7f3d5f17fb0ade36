from functools import cache

import pytest

import speechkit
from tests.conftest import NEMO


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Exports each bundle once, by default in fp32 and with one window."""

    @cache
    def export(model, **options):
        out = tmp_path_factory.mktemp("bundles") / "a=b, ${x}"
        speechkit.export(model, out, **{"precision": "fp32", "windows": 8} | options)
        return out

    return export


@pytest.fixture(scope="session")
def tdt(exported):
    return lambda **options: exported(NEMO / "hybrid_tdt.nemo", **options)


@pytest.fixture(scope="session")
def clips(sample):
    """Lengths that leave each subsampling a different remainder."""
    return [sample[3000:length] for length in (12_345, 40_000, 41_441, 62_007, len(sample))]

"""Makes `ansible_collections.sluice.lb` import from collection/, so that these tests need no build."""

import sys
import types

import pytest

pytest.register_assert_rewrite("support")

from support.paths import ROOT, THIRD_PARTY  # noqa: E402

PACKAGES = {
    "ansible_collections": [THIRD_PARTY / "ansible_collections"],
    "ansible_collections.sluice": [],
    "ansible_collections.sluice.lb": [ROOT / "collection"],
}
for name, folders in PACKAGES.items():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(folder) for folder in folders]

# `make collection` packs all that it finds in collection/.
sys.dont_write_bytecode = True

"""Each integration refuses a framework that is older than its extra allows."""

import importlib
from importlib import metadata

import pytest
from harness import ROOT


@pytest.mark.parametrize("name", ["accelerate", "lightning", "torchft"])
def test_an_integration_needs_the_version_of_its_extra(name, monkeypatch):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    (wanted,) = (it for it in project["optional-dependencies"][name] if it.startswith(f"{name}>="))
    major, minor = map(int, wanted.partition(">=")[2].split("."))
    module, version = importlib.import_module(f"croupier.integrations.{name}"), metadata.version

    def import_under(given):
        monkeypatch.setattr(metadata, "version", lambda it: given if it == name else version(it))
        spec = importlib.util.find_spec(module.__name__)
        spec.loader.exec_module(importlib.util.module_from_spec(spec))

    import_under(f"{major}.{minor}.0rc1")
    with pytest.raises(ImportError, match=f'pip install --upgrade "{wanted}"'):
        import_under(f"{major}.{minor - 1}.9")

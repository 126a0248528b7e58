"""The package as users get it, in environments that hold nothing else."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import ROOT, run, write_numbers

USE = """
import croupier, importlib.util, sys
assert croupier.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
with croupier.Client() as client:
    print(len(list(client.records(0))))
"""


@pytest.fixture(scope="module")
def variables():
    """A release build would take many minutes, and check nothing more about packaging."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    target = os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target"))
    return inherited | {"MATURIN_PEP517_ARGS": "--profile dev", "CARGO_TARGET_DIR": target}


def install_and_use(requirement, folder, variables):
    run([sys.executable, "-m", "venv", "--without-pip", folder / "env"])
    programs = folder / "env/bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run([*pip, "install", requirement], env=variables, cwd=folder)
    deal = [programs / "croupier", "run", "--trainers", 1, "--data", write_numbers(folder, 30)]
    output = run([*deal, "--", programs / "python", "-c", USE], env=variables, cwd=folder)
    assert output.split()[-1] == "30"
    assert subprocess.run([programs / "croupier", "nonsense"], env=variables).returncode == 2


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that uncommitted changes are tested too."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    listing = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run(["git", *command], cwd=folder)
    return folder


def test_pip_installs_from_git_and_makes_a_wheel_that_works_alone(repository, tmp_path, variables):
    """One build serves both, since `pip install` makes this same wheel and then installs it."""
    pip = [sys.executable, "-m", "pip", "wheel", "--no-cache-dir", "--wheel-dir", tmp_path]
    run([*pip, f"git+file://{repository}"], env=variables, cwd=tmp_path)
    (wheel,) = tmp_path.glob("croupier-*-cp310-abi3-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"croupier/py.typed", "croupier/_native.pyi", "croupier/torch/_loader.py"} <= set(names)
    assert all(name.startswith("croupier") for name in names)
    install_and_use(wheel, tmp_path, variables)

"""The manual's Python snippets run, and its links lead somewhere."""

import re
import subprocess
import sys

import preludes
import pytest
from harness import ROOT, in_private_network, run, started, torchrun
from manual import PAGES, broken_links, snippets

# These listen on every address.
SERVERS = {"torchft.md": preludes.run_torchft_page, "ray.md": preludes.run_ray_page}
# Their frameworks keep global state, so each gets a process.
ISOLATED = ("accelerate.md", "fine-tuning.md", "lightning.md", "pretraining.md", "transformers.md")
TUTORIAL = ROOT / "docs/start/tutorial.md"


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if snippets(p) and p != TUTORIAL], ids=name)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name in SERVERS:
        in_private_network(SERVERS[page.name], tmp_path)
    elif page.name in ISOLATED:
        run([sys.executable, preludes.__file__, page, tmp_path])
    else:
        preludes.run_page(page, tmp_path)


def test_the_tutorial_prints_what_it_shows_through_a_kill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_data, train = snippets(TUTORIAL)
    shown = re.findall(r"^step \d+: .*", TUTORIAL.read_text(), re.MULTILINE)
    run([sys.executable, "-c", make_data])
    (tmp_path / "train.py").write_text(train)
    with started([sys.executable, "train.py"], stdout=subprocess.PIPE) as first:
        assert [first.stdout.readline().strip() for _ in range(2)] == shown[:2]
        first.kill()
    # A later checkpoint may have been saved before the kill arrived.
    resumed = run(torchrun(2, "train.py")).splitlines()
    assert resumed == shown[2:][-len(resumed) :]


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent == ROOT], ids=name)
def test_the_links_resolve(page):
    """Building the site checks those under docs/."""
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `top`\n```sh\n# comment\n```\n"
        "[1](#the-top) [2](a.md#the-top) [3](b.md) [4](a.md#comment) [5](#end)"
    )
    assert broken_links(page) == ["b.md", "a.md#comment", "#end"]

"""With default settings, a Loader gives every row or raises."""

import warnings
from itertools import islice

import pytest
import torch.distributed as dist
from harness import damage, write_numbers
from ranks import check_pass, ids, on_ranks, read, seen

import croupier
from croupier.torch import Loader, Mix, Source

pytestmark = pytest.mark.filterwarnings(
    "error::croupier.CroupierWarning", "ignore:This process .* is multi-threaded"
)
# A Loader waits this long for a file that is gone.
IMPATIENT = {"client_options": {"timeout": 0.05}}


def one_token(record):
    return [int(record)]


def make(kind, data, batch_size=4, **options):
    if kind == "packed":
        return Loader(data, batch_size, transform=one_token, pack=1, **options)
    data = Mix({"web": Source(data)}) if kind == "mix" else data
    return Loader(data, batch_size, transform=int, **options)


def numbers(batch):
    return (batch["input_ids"] if isinstance(batch, dict) else batch).flatten().tolist()


def read_until_damage(kind, pattern, options):
    loader, rows = make(kind, pattern, 4 // dist.get_world_size(), lanes=1, **options), []
    batches = iter(loader)
    for _ in range(2):
        with pytest.raises(croupier.TasksFailed, match=r'003\.recordio.*on_failure="warn"'):
            for batch in batches:
                rows += numbers(batch)
    return rows, loader.state_dict()


@pytest.mark.parametrize("kind", ["plain", "mix", "packed"])
@pytest.mark.parametrize(("ranks", "options"), [(1, {}), (2, {"num_workers": 1})])
def test_damage_raises_on_all_ranks_at_its_step_and_a_repair_loses_nothing(
    tmp_path, kind, ranks, options
):
    pattern = write_numbers(tmp_path, 100, files=10)
    damage(tmp_path / "003.recordio")
    rows, states = zip(*on_ranks(ranks, read_until_damage, kind, pattern, options), strict=True)
    assert sorted(row for rank in rows for row in rank) == list(range(28))
    damage(tmp_path / "003.recordio")
    repaired = make(kind, pattern)
    repaired.load_state_dict(states[-1])
    assert [row for batch in islice(repaired, 18) for row in numbers(batch)] == list(range(28, 100))


@pytest.mark.parametrize("kind", ["plain", "mix", "packed"])
def test_files_that_go_between_passes_raise(tmp_path, kind):
    loader = make(kind, write_numbers(tmp_path, 40, files=4), shuffle=True, **IMPATIENT)
    assert len(list(loader.steps(10))) == 10
    for file in (1, 2, 3):
        (tmp_path / f"00{file}.recordio").unlink()
    with warnings.catch_warnings(), pytest.raises(croupier.TasksFailed, match=r"00\d\.recordio"):
        warnings.filterwarnings("ignore", "waiting for a file")
        list(loader.steps(20))


def test_a_named_job_keeps_the_records_that_raised(master, job, tmp_path):
    pattern = write_numbers(tmp_path, 40, files=4)
    damage(tmp_path / "002.recordio")
    steps = []
    with (
        pytest.raises(croupier.TasksFailed),
        make("plain", pattern, addr=master.addr, job=job) as a,
    ):
        steps.extend(seen(a, batch) for batch in a)
    damage(tmp_path / "002.recordio")
    with make("plain", pattern, addr=master.addr, job=job) as again:
        assert ids(steps, read(again)) == list(range(40))


@pytest.mark.parametrize("kind", ["plain", "mix", "packed"])
def test_going_on_warns_at_once_and_the_state_keeps_the_count(tmp_path, kind):
    pattern = write_numbers(tmp_path, 100, files=10)
    damage(tmp_path / "001.recordio")
    first, second = (make(kind, pattern, on_failure="warn") for _ in range(2))
    with pytest.warns(croupier.CroupierWarning, match=r"001\.recordio"):
        rows = [row for _, batch in first.steps(4) for row in numbers(batch)]
    assert (rows, first.failed) == ([*range(10), *range(20, 26)], 10)
    with pytest.warns(croupier.CroupierWarning, match="without 10 failed records"):
        second.load_state_dict(first.state_dict())
    assert second.failed == 10


def test_going_on_ends_each_pass_without_the_damage(tmp_path):
    pattern = write_numbers(tmp_path, 20, files=20)
    damage(tmp_path / "007.recordio")
    loader = Loader(pattern, 4, transform=int, on_failure="warn")
    for passes in (1, 2):
        with pytest.warns(croupier.CroupierWarning, match="007.recordio"):
            steps = [seen(loader, batch) for batch in islice(loader, len(loader))]
        check_pass([steps], set(range(20)) - {7})
        assert loader.failed == passes


def forget_to_return(record):
    pass


def read_nothing(options):
    loader = Loader(range(10), transform=forget_to_return, **options)
    with pytest.raises(croupier.BadData, match="returned None"):
        list(loader.steps(1) if "pack" in options else loader)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": 4, "drop_last": True},
        {"batch_sampler": [[1]]},
        {"pack": 4},
    ],
    ids=str,
)
def test_a_transform_that_returns_nothing_is_an_error(options):
    read_nothing(options)


def test_a_transform_that_returns_nothing_stops_all_ranks():
    on_ranks(2, read_nothing, {"batch_size": 2})


@pytest.mark.parametrize("pack", [None, 1])
def test_a_transform_that_returns_nothing_after_a_resume_is_an_error(pack):
    first = Loader(range(2000), 4, transform=one_token, pack=pack)
    list(first.steps(2))
    second = Loader(range(2000), 4, transform=forget_to_return, pack=pack)
    second.load_state_dict(first.state_dict())
    with pytest.raises(croupier.BadData, match="returned None"):
        list(second)


def test_a_filter_that_remembers_what_it_has_seen_loses_no_other_record():
    kept = set()

    def first_sight_only(number):
        is_new = number not in kept and number != 1
        kept.add(number)
        return number if is_new else None

    loader = Loader(range(40), 4, transform=first_sight_only, num_workers=1)
    assert [int(row) for batch in loader for row in batch] == [0, *range(2, 40)]

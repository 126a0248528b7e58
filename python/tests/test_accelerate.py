"""The Loader under Accelerate."""

import copy
import sys
from itertools import islice, pairwise
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator, DeepSpeedPlugin, DistributedType, skip_first_batches
from accelerate.state import AcceleratorState, GradientState
from harness import run
from ranks import on_ranks
from scripts.accelerating import accelerate, keep_some, run_all, seem_launched
from torch.utils.data import DataLoader

from croupier import Closed, InvalidArgument
from croupier.integrations.accelerate import prepare
from croupier.torch import Budget, Loader, Mix, Source

CASES = pytest.mark.parametrize(
    ("group", "validates"), [(1, False), (1, True), (4, False), (4, True)]
)
# An epoch and a step: at an update, within a group, at the last batch, and after the loop.
PLACES = pytest.mark.parametrize("place", [(1, 4), (1, 6), (1, 10), (1, "end")], ids=str)


def forget_accelerators():
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture(autouse=True)
def fresh_state():
    """Accelerate keeps its settings for the whole process."""
    forget_accelerators()
    yield
    forget_accelerators()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By the number of ranks, what each rank saw. Two ranks also resume what one has saved."""
    folder = tmp_path_factory.mktemp("accelerate")
    forget_accelerators()
    return {1: [run_all(folder)], **{size: on_ranks(size, run_all, folder) for size in (2, 3)}}


def steps_kept(group, place):
    """The steps whose updates a checkpoint holds."""
    step = 10 if place[1] == "end" else place[1]
    return 10 * place[0] + (step if step == 10 else step - step % group)


@CASES
@pytest.mark.parametrize("size", [1, 2])
def test_each_epoch_ends_with_an_update(runs, size, group, validates):
    for rank in runs[size]:
        steps = rank["whole", group, validates]
        due = [4, 8, 10] if group == 4 else list(range(1, 11))
        assert [step["place"][1] for step in steps if step["updates"]] == due * 3
        moved = [a["weights"] != b["weights"] for a, b in pairwise(steps)]
        assert moved == [step["updates"] for step in steps[1:]]
        assert steps[-1]["scheduled"] == 3 * len(due) * size
        validated = [step["validated"] for step in steps if "validated" in step]
        assert validated == [list(range(13))] * (6 if validates else 0)


@CASES
@PLACES
@pytest.mark.parametrize("size", [1, 2])
def test_a_resumed_run_has_the_steps_of_an_unbroken_one(runs, size, place, group, validates):
    for rank in runs[size]:
        rest = rank["whole", group, validates][steps_kept(group, place) :]
        assert rank["resumed", group, validates, place, size] == rest


@CASES
@PLACES
def test_two_ranks_after_one_train_on_each_record_once(runs, place, group, validates):
    whole = runs[1][0]["whole", group, validates]
    for rank in runs[2]:
        steps = whole[: steps_kept(group, place)] + rank["resumed", group, validates, place, 1]
        assert [step["updates"] for step in steps] == [step["updates"] for step in whole]
        for epoch in range(3):
            rows = [row for step in steps if step["place"][0] == epoch for row in step["rows"]]
            assert sorted(rows) == list(range(77))


GATHERED = {
    **dict.fromkeys(["tensors", "nested", "objects", "as objects", "batch_sampler"], range(37)),
    **dict.fromkeys(["spread filler", "packed", "packed list", "DataLoader"], range(37)),
    "accelerator.prepare": range(37),
    "one row": [0],
    "drops": filter(keep_some, range(37)),
    "repeated loss": [1] * 37,
}


@pytest.mark.parametrize(("name", "rows"), [(k, list(v)) for k, v in GATHERED.items()])
def test_gather_for_metrics_gives_each_row_once(runs, name, rows):
    for size, ranks in runs.items():
        assert [sorted(rank[name]) for rank in ranks] == [rows] * size


def test_a_rank_with_only_filler_adds_no_scalar(runs):
    assert {rank["scalar"] for ranks in runs.values() for rank in ranks} == {1}


@pytest.mark.parametrize("name", ["flattened", "flattened packed"])
def test_values_that_match_no_rows_are_refused_on_all_ranks_if_they_hold_filler(runs, name):
    assert runs[1][0][name] is None
    assert all("one entry for each row" in rank[name] for rank in runs[2])


def test_a_length_from_before_prepare_is_refused_on_several_ranks(runs):
    for rank in runs[2]:
        assert "len(loader) was taken before prepare" in rank["early length"]
        assert rank["late length"] == 5
    loader = Loader(range(37), 4)
    assert len(loader) == len(accelerate().prepare(loader)) == 10


def test_uneven_batches_are_refused(runs):
    assert all("even_batches=False" in rank["uneven"] for rank in runs[2])


def test_split_batches_divides_the_batch(runs):
    for rank in runs[2]:
        rows, total, gathered = rank["split"]
        assert (rows, total, sorted(gathered)) == (3, 6, list(range(37)))
        assert "2 ranks can divide, not 5" in rank["cannot split"]


def test_tensor_parallel_peers_share_batches_and_count_once(runs):
    for rank in runs[2]:
        assert "distributed=False" in rank["peers differ"]
        assert rank["peers"] == (4, list(range(37)))


def updates(accelerator, batches, between=lambda: None):
    """The batches that end a group, counting from 1."""
    ends = []
    for number, _ in enumerate(batches, 1):
        between()
        with accelerator.accumulate():
            ends += [number] * accelerator.sync_gradients
    return ends


@pytest.mark.parametrize(
    ("data", "options", "steps", "expected"),
    [
        (range(20), {}, 13, [4, 8, 10, 13]),
        (range(21), {"drop_last": True}, None, [4, 8, 10]),
        (range(37), {"transform": keep_some}, None, [4, 8, 10]),
        ([[1, 2]] * 40, {"pack": 4}, None, [4, 8, 10]),
        (Mix({"a": Source(range(3)), "b": Source(range(5))}), {}, 10, [4, 8, 10]),
    ],
)
def test_groups_end_with_a_pass_and_with_the_steps(data, options, steps, expected):
    accelerator = accelerate(4)
    loader = prepare(accelerator, Loader(data, 2, **options))
    assert updates(accelerator, loader.steps(steps) if steps else loader) == expected


def test_an_evaluation_that_breaks_leaves_training_alone():
    accelerator = accelerate(4)
    loader, validation = (prepare(accelerator, Loader(range(n), 2)) for n in (20, 2))

    def evaluate():
        for _ in validation:
            break

    assert updates(accelerator, loader, evaluate) == [4, 8, 10]
    assert not accelerator.gradient_state.in_dataloader


def test_a_state_saved_after_a_break_goes_back_to_the_last_update(tmp_path):
    accelerator = accelerate(4)
    loader = prepare(accelerator, Loader(Mix({"a": Source(range(50))}), 2))
    validation = prepare(accelerator, Loader(range(9), 2), checkpoint=False)
    batches = []
    for step, batch in loader.steps(10):
        with accelerator.accumulate():
            batches.append((step, batch.tolist()))
        if step == 5:
            break
    next(iter(validation))
    accelerator.save_state(tmp_path)
    accelerator.load_state(tmp_path)
    assert [(step, batch.tolist()) for step, batch in loader.steps(6)] == batches[4:]
    assert len(list(validation)) == 5


def test_a_resume_with_larger_groups_starts_a_whole_one(tmp_path):
    accelerator = accelerate(2)
    updates(accelerator, islice(prepare(accelerator, Loader(range(20), 2)), 2))
    accelerator.save_state(tmp_path)
    accelerator = accelerate(4)
    loader = prepare(accelerator, Loader(range(20), 2))
    accelerator.load_state(tmp_path)
    assert updates(accelerator, loader) == [4, 8]


def test_a_checkpoint_of_a_registered_loader_still_loads(tmp_path):
    accelerator, plain = accelerate(), Loader(range(6), 2)
    accelerator.register_for_checkpointing(plain)
    list(plain.steps(1))
    accelerator.save_state(tmp_path)
    accelerator = accelerate()
    loader = prepare(accelerator, Loader(range(6), 2))
    accelerator.load_state(tmp_path)
    assert torch.cat(list(loader)).tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(("places", "device"), [(True, "meta"), (False, "cpu")])
def test_batches_go_to_the_device(places, device):
    accelerator = accelerate(device_placement=places)
    accelerator.state.device = torch.device("meta")
    loader = prepare(accelerator, Loader([{"x": 1, "name": "a"}] * 4, 2))
    batches = [loader.peek(), *loader, *(batch for _, batch in loader.steps(3))]
    assert [batch["x"].device.type for batch in batches] == [device] * 4


def test_it_offers_the_loaders_surface():
    accelerator, plain = accelerate(), Loader(range(10), 2, transform=lambda n: n + 0 // (n - 1))
    with prepare(accelerator, plain) as loader:
        assert prepare(accelerator, loader) is accelerator.prepare(loader) is loader
        loader.batch_size = 5
        assert (len(loader), plain.batch_size, copy.copy(loader).batch_size) == (2, 5, 5)
        assert (loader.total_batch_size, loader.total_dataset_length) == (5, 10)
        batches = iter(loader)
        with pytest.raises(ZeroDivisionError):
            next(batches)
        assert next(batches).tolist() == loader.ids == [0, 2, 3, 4, 5]
        assert loader.state_dict() == plain.state_dict()
    with pytest.raises(Closed):
        plain.peek()


def test_misuse_is_named():
    accelerator = accelerate()
    loader = prepare(accelerator, Loader(range(10), 2))
    with pytest.raises(InvalidArgument, match="load_state"):
        accelerator.skip_first_batches(loader, 2)
    with pytest.raises(InvalidArgument, match="another Accelerator"):
        prepare(accelerate(), loader)
    with pytest.raises(TypeError, match=r"give a DataLoader to accelerator\.prepare"):
        prepare(accelerator, DataLoader(range(10)))
    assert len(accelerator.skip_first_batches(DataLoader(range(10)), 2)) == 8


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "sampler": range(37)},
        {"batch_sampler": [range(at, min(at + 4, 37)) for at in range(0, 37, 4)]},
        {"batch_size": None, "data": torch.arange(37).split(4)},
    ],
    ids=["sampler", "batch_sampler", "unbatched"],
)
def test_samplers_and_whole_batches_accumulate_and_gather(options):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    loader, updates, rows = prepare(accelerator, Loader(**{"data": range(37)} | options)), [], []
    for batch in loader:
        with accelerator.accumulate():
            updates += [loader.step] * accelerator.sync_gradients
        rows += accelerator.gather_for_metrics(batch).tolist()
    assert (updates, rows) == ([4, 8, 10], list(range(37)))


def prepare_all(**options):
    accelerator, model = accelerate(), torch.nn.Linear(1, 1)
    parts = model, torch.optim.SGD(model.parameters()), Loader(range(8), 2), Loader(range(6), 2)
    return accelerator, *accelerator.prepare(*parts, **options)


@pytest.mark.parametrize("sign", ["eval", "no_grad", "gather"])
def test_after_load_state_training_goes_on_and_an_evaluation_starts_afresh(sign, tmp_path):
    accelerator, model, _, train, validation = prepare_all()
    for batch in islice(train, 2):
        accelerator.backward(model(batch[:, None].float()).sum())
        accelerator.gather_for_metrics(batch)
        model.train(sign != "eval")
        with torch.set_grad_enabled(sign != "no_grad"):
            for batch in islice(validation, 2):
                if sign == "gather":
                    accelerator.gather_for_metrics(batch)
    accelerator.save_state(tmp_path)
    accelerator, _, _, train, validation = prepare_all()
    accelerator.load_state(tmp_path)
    assert torch.cat(list(train)).tolist() == list(range(4, 8))
    assert torch.cat(list(validation)).tolist() == list(range(6))


def test_a_loader_is_prepared_once_and_may_stay_on_its_device(tmp_path):
    accelerator, plain = accelerate(), Loader(range(4), 2)
    accelerator.state.device = torch.device("meta")
    loader = accelerator.prepare(plain, device_placement=[False])
    assert loader.peek().device.type == "cpu"
    assert prepare(accelerator, plain, checkpoint=False) is loader
    accelerator.save_state(tmp_path)
    assert not list(tmp_path.glob("custom_checkpoint*"))


@pytest.mark.parametrize("imports", ["croupier.torch, accelerate", "accelerate, croupier"])
def test_prepare_takes_a_programs_first_loader_in_any_order_of_imports(imports):
    prepared = "accelerate.Accelerator(cpu=True).prepare(croupier.torch.Loader(range(4), 2))"
    program = f"import {imports}; print({prepared}.total_batch_size)"
    assert run([sys.executable, "-c", program]).strip() == "2"


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_sampler": [[0, 1], [2, 3]]}])
def test_the_function_skip_first_batches_is_refused(options):
    with pytest.raises(InvalidArgument, match="skip nothing"):
        skip_first_batches(accelerate().prepare(Loader(range(4), **options)), 1)


def test_updates_are_refused_since_accelerate_would_not_see_their_batches():
    with pytest.raises(InvalidArgument, match="accumulates by itself"):
        accelerate().prepare(Loader(range(4))).updates(1, 2)


def gather_under_a_budget():
    seem_launched()
    accelerator = accelerate()
    loader = accelerator.prepare(Loader(range(37), Budget(9, size=lambda n: 1 + n % 9)))
    return [n for batch in loader for n in accelerator.gather_for_metrics(batch).tolist()]


def test_a_budgets_uneven_batches_are_gathered_without_filler():
    assert [sorted(it) for it in on_ranks(3, gather_under_a_budget)] == [list(range(37))] * 3


def test_deepspeed_learns_the_batch_size_and_its_sequence_parallelism_is_refused():
    """These are the settings that DeepSpeed's own package would be started with."""
    accelerator, plugin = accelerate(), DeepSpeedPlugin()
    plugin._selected = True
    accelerator.state.distributed_type = DistributedType.DEEPSPEED
    accelerator.state.deepspeed_plugins = plugin
    with pytest.raises(InvalidArgument, match="give DeepSpeed a number"):
        prepare(accelerator, Loader(range(4), None))
    prepare(accelerator, Loader(range(4), 3))
    assert plugin.get_value("train_micro_batch_size_per_gpu") == 3
    accelerator.state.parallelism_config = SimpleNamespace(sp_size=2)
    with pytest.raises(InvalidArgument, match="DeepSpeed's sequence parallelism"):
        prepare(accelerator, Loader(range(4), 3))

"""Under real torchft, the surviving weights hold each record once in each pass."""

import os
import re
import shutil
import signal
import sys
import warnings
from contextlib import ExitStack
from itertools import islice

import pytest
import torch
from harness import ROOT, Master, damage, free_port, in_private_network, run, until, write_numbers
from replicas import JOB, PASSES, RECORDS, Replica, die, exit_code, lighthouse, processes, result
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torchft.local_sgd import DiLoCo, LocalSGD
from torchft.manager import WorldSizeMode

import croupier
from croupier.integrations.torchft import Loader

ONCE = [[1] * RECORDS] * PASSES
# When the third replica dies in each of its lives, and in which pass at the earliest.
DEATHS = [
    ("before the all-reduce", 0),
    ("after the all-reduce", 0),
    ("in the vote", 1),
    ("after the commit", 1),
]


def master_in(folder, addr="127.0.0.1:0"):
    master = Master(folder, "--trainer-timeout", "2s", listen=addr)
    os.environ["CROUPIER_ADDR"] = master.addr
    return master


def survive(folder, name):
    replica, failures = Replica(folder, name), []
    replica.meet("a", "b", "life0")

    def at(moment):
        # It waits for the third to come back, or the passes could end without it.
        lives = len(list(folder.glob("*.dead")))
        until((folder / f"life{lives}-0.here").exists)
        if moment == "after the all-reduce" and replica.real_batches in (5, 30) and name == "a":
            failures.append(replica.manager.report_error(RuntimeError("on purpose")))
        if replica.pass_number == 2:
            until((folder / "restarted").exists)

    replica.train(at)
    assert len(failures) >= 2 or name != "a"


def live_and_die(folder, life):
    replica = Replica(folder, f"life{life}")
    replica.meet("a", "b")
    fatal, first_pass = DEATHS[life] if life < len(DEATHS) else (None, PASSES)

    def at(moment):
        is_due = replica.real_batches > 2 and replica.pass_number >= first_pass
        if moment == fatal and is_due and not replica.loader.padding:
            (folder / f"{life}.dead").touch()
            die()

    vote = replica.manager.should_commit
    replica.manager.should_commit = lambda: at("in the vote") or vote()
    replica.train(at)


def kill_heal_fail_and_restart(folder):
    with ExitStack() as stack, lighthouse(), processes() as start:
        master = stack.enter_context(master_in(folder))
        survivors = [start(survive, folder, name) for name in "ab"]
        for life in range(len(DEATHS)):
            assert exit_code(start(live_and_die, folder, life)) == -signal.SIGKILL
            if life == 2:
                stack.close()
                master = stack.enter_context(master_in(folder, master.addr))
                (folder / "restarted").touch()
        last = start(live_and_die, folder, len(DEATHS))
        assert [exit_code(each) for each in [*survivors, last]] == [0, 0, 0]
        ledgers = {each["pass"]: each["done"] for each in master.status(JOB)["ledgers"]}
        assert ledgers == dict.fromkeys(range(PASSES), RECORDS)


def test_replicas_die_at_any_moment_and_rejoin_and_the_master_restarts(tmp_path):
    in_private_network(kill_heal_fail_and_restart, tmp_path)
    a, b, healed = (result(tmp_path, name) for name in ("a", "b", f"life{len(DEATHS)}"))
    assert a["counts"] == b["counts"] == healed["counts"] == ONCE
    assert a["ends"] == b["ends"] and a["ends"]["2"] == healed["ends"]["2"]
    assert healed["real_batches"] > 0


def save_and_die(folder, name, names, saves_in, dies_in):
    replica, checkpoint = Replica(folder, name), folder / "checkpoint.pt"
    if checkpoint.exists():
        for key, state in torch.load(checkpoint).items():
            replica.parts[key].load_state_dict(state)
    replica.meet(*names)
    steps = []

    def at(moment):
        steps.extend([replica.pass_number] * (moment == "after the commit"))
        if moment == "after the commit" and name == names[0] and steps.count(saves_in) == 8:
            torch.save({key: part.state_dict() for key, part in replica.parts.items()}, checkpoint)
        if steps.count(dies_in) == 16:
            die()

    replica.train(at)


def lose_everything(folder):
    stages = [("ab", 0, 1), ("cde", 1, 1), ("fg", None, None)]
    for names, saves_in, dies_in in stages:
        with lighthouse(), master_in(folder), processes() as start:
            group = [start(save_and_die, folder, it, names, saves_in, dies_in) for it in names]
            expected = 0 if dies_in is None else -signal.SIGKILL
            assert [exit_code(each) for each in group] == [expected] * len(names)
        # The first master comes back ahead of the checkpoint, and the second knows nothing.
        if names == "cde":
            shutil.rmtree(folder / "state")


def test_a_checkpoint_resumes_after_every_replica_and_the_master_have_died(tmp_path):
    in_private_network(lose_everything, tmp_path)
    assert result(tmp_path, "f")["counts"] == result(tmp_path, "g")["counts"] == ONCE


def commit_alone(folder, name):
    replica = Replica(folder, name)
    replica.meet("a", "b")
    manager, dead = replica.manager, folder / "dead"
    vote = manager.should_commit

    def fail_once():
        if manager.current_step() == 12 and not dead.exists():
            manager.report_error(OSError())
            until(dead.exists)
        return vote()

    def tell_the_master_and_die(moment):
        if manager.current_step() == 13:
            assert not replica.loader.padding
            replica.loader.close()
            dead.touch()
            die()

    if name == "b":
        replica.train(tell_the_master_and_die)
    manager.should_commit = fail_once
    replica.train()


def lose_a_commit(folder):
    with lighthouse(), master_in(folder), processes() as start:
        pair = [start(commit_alone, folder, name) for name in "ab"]
        assert list(map(exit_code, pair)) == [0, -signal.SIGKILL]


def test_records_that_the_master_counts_and_no_weights_hold_are_dealt_again(tmp_path):
    in_private_network(lose_a_commit, tmp_path)
    assert result(tmp_path, "a")["counts"] == ONCE


def drop_sevens(record):
    return None if int(record) % 7 == 0 else int(record)


def be_a_rank(folder, name, rank, port):
    options = {"transform": drop_sevens, "num_workers": rank, "store_port": port}
    options["on_failure"] = "warn"
    replica = Replica(folder, name, folder / "data", (rank, 2), **options)
    replica.meet("a", "b")
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        replica.train(lambda _: name == "b" and replica.pass_number == 1 and die())
    assert rank or any("009.recordio" in str(each.message) for each in told)


def train_in_groups(folder):
    write_numbers(folder / "data", RECORDS, files=10)
    damage(folder / "data/009.recordio")
    with lighthouse(), master_in(folder), processes() as start:
        ports = {name: free_port() for name in "ab"}
        ranks = [start(be_a_rank, folder, it, rank, ports[it]) for it in "ab" for rank in (0, 1)]
        assert [exit_code(each) == 0 for each in ranks] == [True, True, False, False]


def test_groups_of_ranks_read_files_with_drops_and_damage(tmp_path):
    in_private_network(train_in_groups, tmp_path)
    expected = [[int(id % 7 > 0 and id < 270) for id in range(RECORDS)]] * PASSES
    for rank in (0, 1):
        assert result(tmp_path, "a", rank)["counts"] == expected
        assert result(tmp_path, "a", rank)["real_batches"] > 10


def accumulate(folder, name):
    spares = {"world_size_mode": WorldSizeMode.FIXED_WITH_SPARES, "min_replica_size": 2}
    replica = Replica(folder, name, managing={"use_async_quorum": False, **spares})
    for number in replica.loader.passes(PASSES):
        for count, ids in enumerate(replica.loader):
            if count % 3 == 0:
                replica.optimizer.zero_grad()
            replica.real_batches += not replica.loader.padding
            (2 * replica.model(number, ids)).backward()
            if count % 3 == 2:
                replica.manager.allreduce(replica.model.counts.grad).wait()
                replica.optimizer.step()
    replica.finish()


def train_with_a_spare(folder):
    with lighthouse(least=3), master_in(folder), processes() as start:
        trio = [start(accumulate, folder, name) for name in "abc"]
        assert list(map(exit_code, trio)) == [0, 0, 0]


def test_a_spare_takes_no_records_and_a_step_may_have_several_batches(tmp_path):
    in_private_network(train_with_a_spare, tmp_path)
    results = [result(tmp_path, name) for name in "abc"]
    assert [each["counts"] for each in results] == [ONCE] * 3
    # One that has healed learns only from its next step that it is a spare.
    assert sorted(each["real_batches"] > 3 for each in results) == [False, True, True]


def zero_twice(folder, name):
    replica = Replica(folder, name, range(40))
    if name == "a":
        # So that b has something to heal.
        replica.model.counts.data[:, -1] = 7
        replica.manager.load_state_dict({"step": 5, "batches_committed": 5})
    replica.train(
        lambda moment: moment == "before the all-reduce" and replica.optimizer.zero_grad()
    )


def heal_between_quorums(folder):
    with lighthouse(least=2), master_in(folder), processes() as start:
        pair = [start(zero_twice, folder, name) for name in "ab"]
        assert list(map(exit_code, pair)) == [0, 0]


def test_a_second_zero_grad_does_not_lose_what_was_healed(tmp_path):
    in_private_network(heal_between_quorums, tmp_path)
    expected = [[1] * 40 + [0] * (RECORDS - 41) + [7]] * PASSES
    assert result(tmp_path, "a")["counts"] == result(tmp_path, "b")["counts"] == expected


def slip_up(folder):
    with lighthouse(), master_in(folder):
        replica = Replica(folder, "a", range(40))
        loader, optimizer, model = replica.loader, replica.optimizer, replica.model
        slips = [None, "zero", None, None, "break", None, None, "fail", None]
        optimizer.zero_grad()
        for number in loader.passes(1):
            for ids in loader:
                slip = slips.pop() if slips else None
                if slip == "break":
                    break
                model(number, ids[: len(ids) - loader.padding]).backward()
                if slip == "fail":
                    replica.manager.report_error(OSError())
                if slip != "zero":
                    optimizer.step()
                optimizer.zero_grad()
                break
        assert not slips and model.counts[0, :40].tolist() == [1] * 40

        with pytest.raises(croupier.InvalidArgument, match="second step on one batch"):
            optimizer.step()
        with pytest.raises(croupier.InvalidArgument, match="before taking the next"):
            for _ in range(10):
                optimizer.zero_grad()
                for ids in list(islice(loader, 2)):
                    model(1, ids).backward()
                optimizer.step()
        assert not model.counts[1].any()
        replica.manager.shutdown()


def test_a_batch_that_gets_no_gradient_is_not_counted(tmp_path):
    in_private_network(slip_up, tmp_path)


def outlive_the_state(folder):
    def at(moment):
        if moment == "after the commit" and replica.real_batches == 4 and not lost:
            lost.append(stack.close())
            shutil.rmtree(folder / "state")
            stack.enter_context(master_in(folder, master.addr))

    with ExitStack() as stack, lighthouse():
        master, lost = stack.enter_context(master_in(folder)), []
        replica = Replica(folder, "a")
        replica.train(at)
        replica.manager.shutdown()
        assert lost


def test_the_master_loses_its_state_in_the_middle_of_a_pass(tmp_path):
    in_private_network(outlive_the_state, tmp_path)
    assert result(tmp_path, "a")["counts"] == ONCE


def raise_on_five(id):
    return 1 // (id - 5) * 0 + id


def make_mistakes(folder):
    with lighthouse(), master_in(folder) as master:
        options = {"transform": raise_on_five, "managing": {"use_async_quorum": False}}
        replica = Replica(folder, "a", range(20), **options)
        manager, model, loader = replica.manager, replica.model, replica.loader
        with pytest.raises(ZeroDivisionError, match="in record 5"):
            replica.train()

        def go_on():
            for ids in loader:
                replica.optimizer.zero_grad()
                model(0, ids).backward()
                replica.optimizer.step()

        with pytest.raises(croupier.TasksFailed, match="record 5: ZeroDivisionError"):
            go_on()
        go_on()
        assert model.counts[0, :20].tolist() == [id != 5 for id in range(20)]
        until(lambda: [each["failed"] for each in master.status(JOB)["ledgers"]] == [1])

        inner, outer = replica.optimizer.optim, torch.optim.SGD(model.parameters())
        for optimizer in (inner, replica.optimizer):
            local = LocalSGD(manager, model, optimizer, sync_every=2)
            with pytest.raises(croupier.InvalidArgument, match="LocalSGD and DiLoCo"), local:
                next(iter(loader))
        unwrapped = Loader(manager, range(9), job="other")
        diloco = DiLoCo(manager, [model], inner, outer, sync_every=2, pin_memory=False)
        with pytest.raises(croupier.InvalidArgument, match="LocalSGD and DiLoCo"), diloco:
            next(iter(unwrapped))
        with pytest.raises(croupier.DatasetMismatch):
            unwrapped.load_state_dict(loader.state_dict())
        with pytest.raises(croupier.InvalidArgument, match="not a state"):
            loader.load_state_dict({"model": 1})
        with pytest.raises(croupier.BadData, match="gives a row"):
            Loader(manager, range(9), job="third", transform=lambda _: None)
        manager.shutdown()


def test_mistakes_are_named(tmp_path):
    in_private_network(make_mistakes, tmp_path)


def stop_at_damage(folder):
    write_numbers(folder / "data", RECORDS, files=10)
    damage(folder / "data/000.recordio")
    with lighthouse(), master_in(folder):
        replica = Replica(folder, "a", folder / "data", shuffle=False, transform=int)
        batches = iter(replica.loader)

        def step():
            # A failed step gives its batch again, so the pass never gets to its end.
            replica.optimizer.zero_grad()
            replica.model(0, next(batches)).backward()
            if replica.manager.current_step() > 10:
                replica.manager.report_error(OSError())
            replica.optimizer.step()

        with pytest.raises(croupier.TasksFailed, match=r"000\.recordio.*on_failure"):
            until(step)
        replica.manager.shutdown()


def test_failed_records_raise_before_the_pass_ends(tmp_path):
    in_private_network(stop_at_damage, tmp_path)


def train_against_another(folder, name):
    replica = Replica(folder, name, range(40))
    replica.meet("a", "b")
    with pytest.raises(croupier.InvalidArgument, match="second torchft quorum"):
        for _ in replica.loader.passes(1_000_000):
            for ids in replica.loader:
                replica.optimizer.zero_grad()
                replica.model(0, ids).backward()
                replica.optimizer.step()
    (folder / "refused").touch()


def share_a_job(folder):
    with ExitStack() as stack, master_in(folder), processes() as start:
        for name in "ab":
            stack.enter_context(lighthouse())
            start(train_against_another, folder, name)
        until((folder / "refused").exists)


def test_two_quorums_on_one_job_are_an_error(tmp_path):
    in_private_network(share_a_job, tmp_path)


def train_sharded(folder, port, rank):
    replica = Replica(folder, "a", range(33), (rank, 2), store_port=port)
    model = torch.nn.Embedding.from_pretrained(torch.zeros(34, 1), freeze=False)
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    optimizer = replica.loader.optimizer(torch.optim.SGD(model.parameters(), lr=1))
    for count, ids in enumerate(replica.loader):
        optimizer.zero_grad()
        # The fourth batch gets no gradient, and must come again. FSDP takes the mean.
        if count != 3:
            (-2 * model(ids).sum()).backward()
        optimizer.step()
    assert model.weight.full_tensor().flatten().tolist() == [1] * 33 + [0]


def train_with_fsdp(folder):
    with lighthouse(), master_in(folder), processes() as start:
        port = free_port()
        pair = [start(train_sharded, folder, port, rank) for rank in (0, 1)]
        assert list(map(exit_code, pair)) == [0, 0]


def test_under_fsdp_filler_and_batches_without_a_gradient_do_not_count(tmp_path):
    in_private_network(train_with_fsdp, tmp_path)


def run_the_example(folder):
    examples = ROOT / "examples"
    run([sys.executable, examples / "digits.py", folder])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    with lighthouse(), master_in(folder):
        for epochs in (2, 3):
            output = run([*torchrun, examples / "replica.py", folder, "--epochs", epochs])
            (folder / f"{epochs}.txt").write_text(output)


def test_the_example_trains_and_goes_on_from_its_checkpoint(tmp_path):
    in_private_network(run_the_example, tmp_path)
    epochs = [re.findall(r"epoch (\d)", (tmp_path / f"{n}.txt").read_text()) for n in (2, 3)]
    assert epochs == [["0", "1"], ["2"]]

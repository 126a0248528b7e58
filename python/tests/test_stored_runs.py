"""What a release stored goes on with the same steps, batches and random draws."""

import json
from itertools import chain

import pytest
from harness import Master, in_private_network
from ranks import on_ranks
from stored_runs import (
    FORMATS,
    RECORDS,
    go_on,
    id_in,
    make,
    resume,
    stored,
    train_replicas,
    unpack,
)

import croupier


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    unpack(folder := tmp_path_factory.mktemp("stored"))
    return folder


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_states_go_on_with_each_ranks_batches_and_draws(folder, ranks):
    results = on_ranks(ranks, resume, folder, stored("states"))
    found = {key: [rank[key] for rank in results] for key in results[0]}
    assert found == stored(f"steps-on-{ranks}")


@pytest.mark.parametrize("name", FORMATS)
def test_a_saved_index_gives_the_steps_that_its_files_gave(folder, name):
    loader = make(str(folder / f"{name}.index"), {}, "plain")
    key = f"{name} plain"
    assert [go_on(loader, *stored("states")[key])] == stored("steps-on-1")[key]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_torchft_states_train_on_the_rest_with_the_same_draws(folder, ranks):
    (folder / "ranks").write_text(str(ranks))
    in_private_network(train_replicas, folder)
    results = [json.loads((folder / f"replica-{at}.json").read_text()) for at in range(ranks)]
    found = {name: sorted(chain(*(rank[name]["rows"] for rank in results))) for name in results[0]}
    assert found == stored("torchft-rest")


def test_a_masters_jobs_of_each_format_go_on(folder):
    with Master(folder) as master:
        for name, left in stored("master").items():
            with croupier.Client(master.addr, name) as client:
                assert client.set_dataset(folder / name, shuffle=True, seed=5, **FORMATS[name]) == 0
                assert sorted(map(id_in, client.records(0))) == left
                assert sorted(map(id_in, client.records(1))) == list(range(RECORDS))

"""Documents become rows of one length, in the form that language models take."""

import random

import numpy
import pytest
import torch
from harness import write_numbers
from mixing import PAD, Tokenize, all_tokens, ranks, rows_of, sequences, tokens_of
from ranks import on_ranks

import croupier
from croupier.torch import Loader, Mix, Pack, Source

RECORDS = 131


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("numbers"), RECORDS, files=7)


def as_lists(batch):
    return {key: each.tolist() if torch.is_tensor(each) else each for key, each in batch.items()}


def test_documents_are_joined_and_split_with_positions_and_labels():
    loader = Loader([[1, 2, 3], [4, 5, 6, 7, 8, 9], [], [10]], 3, pack=Pack(4, pad_id=99))
    (batch,) = loader
    assert as_lists(batch) == {
        "input_ids": [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 99, 99]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 0, 1]],
        "labels": [[-100, 2, 3, -100], [-100, 6, 7, 8], [-100] * 4],
    }
    assert {each.dtype for each in batch.values()} == {torch.int64}
    assert loader.ids == [0, 1, 1, 1, 3]
    assert loader.sources == {"data": (1.0, 1, 3, 10, 1, 0, 0, 0)}


def test_whole_documents_keep_their_labels_and_the_long_are_cut_and_counted():
    chats = [
        {"input_ids": [1, 2, 3], "labels": [-100, -100, 3], "weights": [0, 0, 0.5]},
        {"input_ids": list(range(10, 18)), "weights": [1] * 8},
        {"input_ids": [4, 5, 0], "attention_mask": [1, 1, 0], "weights": [1, 1, 1]},
        {"input_ids": [6], "weights": [1]},
    ]
    loader = Loader(chats, 3, pack=Pack(5, split=False, cu_seqlens=True))
    with pytest.warns(croupier.CroupierWarning, match="8 tokens is cut to the row's 5"):
        (batch,) = loader
    assert as_lists(batch) == {
        "input_ids": [[1, 2, 3, 4, 5], [10, 11, 12, 13, 14], [6, 0, 0, 0, 0]],
        "position_ids": [[0, 1, 2, 0, 1], [0, 1, 2, 3, 4], [0, 0, 1, 2, 3]],
        "labels": [[-100, -100, 3, -100, 5], [-100, 11, 12, 13, 14], [-100] * 5],
        "weights": [[0, 0, 0.5, 1, 1], [1] * 5, [1, 0, 0, 0, 0]],
        "cu_seqlens": [0, 3, 5, 10, 11, 15],
        "max_seqlen": 5,
    }
    assert batch["cu_seqlens"].dtype == torch.int32
    assert (loader.sources["data"].cut, loader.sources["data"].cut_tokens) == (1, 3)


def test_ids_may_be_arrays_tensors_or_token_files(tmp_path):
    numpy.arange(7, 11, dtype="uint16").tofile(tmp_path / "a.bin")
    kinds = [(1, 2), numpy.array([3], "uint16"), torch.tensor([4]), torch.tensor([[5, 6]])]
    files = Source(tmp_path / "a.bin", dtype="uint16", window=2)
    loader = Loader(Mix({"a": Source(kinds), "b": files}), 2, pack=6, collate_fn=list)
    rows = [row["input_ids"].tolist() for row in next(iter(loader))]
    assert rows == [[1, 2, 3, 4, 5, 6], [7, 8, 9, 10, 7, 8]]


@pytest.mark.parametrize("half", [numpy.float32(0.5), numpy.float64(0.5), torch.tensor(0.5)])
def test_a_list_may_hold_floats_of_any_type(half):
    (batch,) = Loader([{"input_ids": [1, 2], "weights": [1, half]}], pack=2)
    assert batch["weights"].tolist() == [[1, 0.5]]


def test_a_long_document_resumes_in_its_middle_from_a_state_without_tokens():
    book, tokens, state = [list(range(100_000))], [], None
    for stop in (3, 50, 100):
        loader = Loader(book, 2, pack=500)
        if state:
            loader.load_state_dict(state)
        tokens += [
            t for _, batch in loader.steps(stop) for t in batch["input_ids"].ravel().tolist()
        ]
        state = loader.state_dict()
        assert len(state["position"]) < 400
    assert tokens == book[0]


def read_two_passes(pattern, pack, drop_last):
    options = {"transform": Tokenize(1), "pack": pack, "drop_last": drop_last}
    loader = Loader(pattern, 12 // ranks(), shuffle=True, **options)
    return [
        [(rows_of(batch), loader.padding, loader.is_last) for batch in loader]
        for _ in loader.passes(2)
    ]


@pytest.mark.parametrize("pack", [50, Pack(47, split=False)])
def test_a_pass_ends_on_all_ranks_together_with_each_token_once(pattern, pack):
    alone = read_two_passes(pattern, pack, False)
    assert alone[0] != alone[1]
    results = on_ranks(4, read_two_passes, pattern, pack, False)
    for number, expected in enumerate(alone):
        steps = list(zip(*(result[number] for result in results), strict=True))
        real = [[r for rows, pad, _ in step for r in rows[: len(rows) - pad]] for step in steps]
        assert real == [rows for rows, _, _ in expected]
        rows = [row for step in steps for rows, _, _ in step for row in rows]
        assert sorted(tokens_of(1, rows)) == all_tokens(1, RECORDS)
        assert all(len({(len(rows), last) for rows, _, last in step}) == 1 for step in steps)
        assert [step[0][2] for step in steps] == [False] * (len(steps) - 1) + [True]

    dropping = read_two_passes(pattern, pack, True)[0]
    assert [rows for rows, _, _ in dropping] == [rows for rows, _, _ in alone[0][:-1]]
    assert dropping[-1][2]


def read_one_document():
    loader = Loader([{"input_ids": [1, 2], "weights": [0.5, 0.5]}], 2, pack=3)
    (batch,) = loader
    return as_lists(batch), batch["weights"].dtype, loader.padding


def test_a_rank_without_rows_gets_filler_with_the_same_keys():
    (real, dtype, _), (filler, filler_dtype, padding) = on_ranks(2, read_one_document)
    assert (filler.keys(), filler_dtype, padding) == (real.keys(), dtype, 1)
    assert (filler["input_ids"], filler["labels"]) == ([[PAD] * 3], [[-100] * 3])


def test_a_state_from_the_last_batch_resumes_at_the_next_pass(pattern):
    def make():
        return Loader(pattern, 12, shuffle=True, transform=Tokenize(1), pack=50)

    expected, loader, resumed = read_two_passes(pattern, 50, False), make(), make()
    states = [loader.state_dict() for _ in loader]
    for state, rest in [(states[1], expected[0][2:]), (states[-1], expected[1])]:
        resumed.load_state_dict(state)
        assert [rows_of(batch) for batch in resumed] == [rows for rows, _, _ in rest]
    resumed.set_epoch(0)
    assert rows_of(next(iter(resumed))) == expected[0][0][0]


def test_whole_documents_fill_97_percent_of_the_rows_and_weights_count_tokens():
    dice = random.Random(1)
    short = [[n + 1] * dice.randint(1, 128) for n in range(0, 2_000_000, 1000)]
    loader = Loader(short, 16, shuffle=True, pack=Pack(512, split=False))
    rows = [row for batch in loader for row in rows_of(batch)]
    assert sorted(run for row in rows for run in sequences(row) if run[0] != PAD) == short
    assert loader.sources["data"].tokens / (512 * len(rows)) > 0.97

    mix = Mix({"full": Source(short), "half empty": Source([[1] * 260] * 1000)})
    loader = Loader(mix, 50, pack=Pack(512, split=False))
    for _ in loader.steps(20):
        pass
    full, half_empty = loader.sources.values()
    assert full.tokens / half_empty.tokens == pytest.approx(1, abs=0.01)


def test_a_pass_that_gives_nothing_is_an_error():
    with pytest.raises(croupier.BadData, match="whole pass was dropped"):
        list(Loader(range(10), transform=lambda _: None, pack=8))


@pytest.mark.parametrize("pack", [0, -1, True, 2.5, "2048", 1 << 30])
def test_a_bad_length_is_refused(pack):
    with pytest.raises((croupier.InvalidArgument, TypeError), match="packed row"):
        Loader([[1]], pack=pack)


def test_a_pad_id_in_the_place_of_split_is_refused():
    with pytest.raises(TypeError, match="True or False, not 50256"):
        Pack(2048, 50256)


def test_a_hugging_face_model_keeps_the_documents_of_a_row_apart():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=20, num_hidden_layers=1, **sizes))
    documents = [[1, 2, 3], [4, 5, 6, 7], [8, 9], [10, 11, 12]]
    (batch,) = Loader(documents, 2, pack=Pack(8, split=False, cu_seqlens=True))
    alone = [torch.tensor([each]) for each in documents]
    losses = [model(ids, labels=ids).loss * (ids.numel() - 1) for ids in alone]
    expected = sum(losses) / sum(len(each) - 1 for each in documents)
    assert model(**batch, use_cache=False).loss.item() == pytest.approx(expected.item(), rel=1e-6)

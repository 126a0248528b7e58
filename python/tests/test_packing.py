"""Documents become rows of one length, in the form that language models take."""

import random
from contextlib import nullcontext

import numpy
import pytest
import torch
from harness import write_numbers
from mixing import PAD, Tokenize, all_tokens, ranks, rows_of, sequences, tokens_of
from ranks import on_ranks
from torch.utils.data import default_collate

import croupier
from croupier.torch import Loader, Mix, Pack, Source

RECORDS = 131
FOR_MODELS = {"use_cache", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"}


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("numbers"), RECORDS, files=7)


def as_lists(batch):
    assert batch.keys() >= FOR_MODELS
    return {key: torch.as_tensor(batch[key]).tolist() for key in batch.keys() - FOR_MODELS}


def test_documents_are_joined_and_split_with_positions_and_labels():
    loader = Loader([[1, 2, 3], [4, 5, 6, 7, 8, 9], [], [10]], 3, pack=Pack(4, pad_id=99))
    (batch,) = loader
    assert as_lists(batch) == {
        "input_ids": [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 99, 99]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 0, 1]],
        "labels": [[-100, 2, 3, -100], [-100, 6, 7, 8], [-100] * 4],
    }
    assert {each.dtype for each in batch.values() if each.ndim == 2} == {torch.int64}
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
        rows = [row for step in real for row in step]
        assert sorted(tokens_of(1, rows)) == all_tokens(1, RECORDS)
        assert all(len({(len(rows), last) for rows, _, last in step}) == 1 for step in steps)
        assert [step[0][2] for step in steps] == [False] * (len(steps) - 1) + [True]

    dropping = read_two_passes(pattern, pack, True)[0]
    assert [rows for rows, _, _ in dropping] == [rows for rows, _, _ in alone[0][:-1]]
    assert dropping[-1][2]


def read_last_step(documents):
    loader = Loader(documents, 2, pack=3)
    (batch,) = loader
    return as_lists(batch), loader.ids, loader.padding


def test_a_rank_without_rows_repeats_a_row_that_has_labels():
    prompt = {"input_ids": [1, 2, 3], "labels": [-100] * 3, "weights": [0.5] * 3}
    answer = {"input_ids": [4, 5], "weights": [0.5, 0.5]}
    results = on_ranks(3, read_last_step, [prompt, answer])
    real = {ids[0]: batch for batch, ids, padding in results if not padding}
    assert [(batch, ids) for batch, ids, padding in results if padding] == [(real[1], [])]
    assert real[1]["labels"] == [[-100, 5, -100]]


def test_filler_beside_real_rows_is_padding():
    results = on_ranks(2, read_last_step, [[1, 2, 3]] * 3)
    (batch,) = (batch for batch, _, padding in results if padding == 1)
    assert (batch["input_ids"][1], batch["labels"][1]) == ([PAD] * 3, [-100] * 3)


@pytest.mark.parametrize("mask", ["assistant_masks", "completion_mask"])
def test_only_the_tokens_that_a_mask_names_get_labels(mask):
    chats = [
        {"input_ids": [1, 2, 3, 4, 5], mask: [0, 0, 1, 0, 1]},
        {"input_ids": [6, 7, 8, 9], "labels": [6, 7, -100, 9], mask: [False, False, True, True]},
    ]
    (batch,) = Loader(chats, pack=10)
    assert batch["labels"].tolist() == [[-100, -100, 3, -100, 5, -100, -100, -100, 9, -100]]
    assert batch[mask].tolist() == [[0, 0, 1, 0, 1, 0, 0, 1, 1, 0]]
    shifted = {"input_ids": [1, 2, 3], "shift_labels": [2, 3, -100], mask: [0, 0, 1]}
    assert next(iter(Loader([shifted], pack=3)))["shift_labels"].tolist() == [[-100, 3, -100]]


def test_padding_means_nothing_under_any_key():
    padding = {"shift_labels": -100, "ner_tags": -100, "target_ids": -100, "label_weights": 0}
    padding |= {"input_ids": 9, "decoder_input_ids": 9, "special_tokens_mask": 1, "loss_mask": 0}
    document = {key: [1, 2, 3] for key in padding} | {"shift_labels": [-100, 3, 4]}
    (batch,) = Loader([document], pack=Pack(4, pad_id=9))
    assert {key: batch[key][0].tolist() for key in padding} == {
        key: [*document[key], value] for key, value in padding.items()
    }
    assert batch["labels"].tolist() == [[-100, -100, 3, -100]]


@pytest.mark.parametrize("key", ["position_ids", "use_cache", "cu_seq_lens_q", "cu_seqlens"])
def test_a_key_that_packing_would_overwrite_is_refused(key):
    with pytest.raises(croupier.InvalidArgument, match=key):
        list(Loader([{"input_ids": [1, 2], key: [5, 6]}], pack=4))


@pytest.mark.parametrize("positions", [[0, 1, 2], [1, 0, 1]])
def test_a_document_may_bring_the_usual_positions(positions):
    document = {"input_ids": [0, 1, 2], "attention_mask": [0, 1, 1], "position_ids": positions}
    (batch,) = Loader([document] * 2, pack=4)
    assert batch["position_ids"].tolist() == [[0, 1, 0, 1]]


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


def backwards(rows):
    return default_collate(rows[::-1])


def as_one_row(rows):
    return {key: torch.cat([row[key] for row in rows])[None] for key in rows[0]}


def with_mask(rows):
    batch = default_collate(rows)
    return batch | {"attention_mask": (batch["input_ids"] != PAD).long()}


@pytest.mark.parametrize("is_flash", [False, True])
@pytest.mark.parametrize("collate_fn", [None, backwards, as_one_row, with_mask])
def test_a_hugging_face_model_keeps_the_documents_of_a_row_apart(collate_fn, is_flash):
    from scripts.hugging_face import flash_attention, language_model

    model, documents = language_model(), [[1, 2, 3], [4, 5, 6, 7], [8, 9], [10, 11, 12]]
    alone = [torch.tensor([each]) for each in documents]
    losses = [model(ids, labels=ids).loss * (ids.numel() - 1) for ids in alone]
    expected = sum(losses) / sum(len(each) - 1 for each in documents)
    pack = Pack(8, split=False, cu_seqlens=collate_fn is None)
    (batch,) = Loader(documents, 2, pack=pack, collate_fn=collate_fn)
    batch.pop("max_seqlen", None)
    moved = {key: value.to("cpu") for key, value in batch.items()}
    with flash_attention(model) if is_flash else nullcontext():
        assert model(**moved).loss.item() == pytest.approx(expected.item(), rel=1e-6)


def test_a_pinned_batch_has_the_same_values(monkeypatch):
    pinned = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t, *_: pinned.append(t) or t.clone())
    (batch,) = Loader([[1, 2], [3]], pack=3, pin_memory=True)
    assert len(pinned) == len(batch)
    assert (batch["use_cache"].item(), batch["cu_seq_lens_k"].tolist()) == (False, [0, 2, 3])


def test_a_mask_that_hides_part_of_a_document_is_refused():
    with pytest.raises(croupier.InvalidArgument, match=r"attention_mask.*Leave it out"):
        list(Loader([[1, PAD, 2], [3]], pack=4, collate_fn=with_mask))

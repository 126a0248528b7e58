"""Packed documents that carry pictures, under real vision-language models."""

import pytest
import torch
import transformers
from mixing import ranks
from ranks import on_ranks

import croupier
from croupier.integrations.transformers import Trainer, check_packing
from croupier.torch import Loader, Pack

PICTURE = 60
TEXT = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
QWEN = Pack(40, split=False, carry=["pixel_values", "image_grid_thw"])


def qwen():
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
    config = transformers.Qwen2VLConfig(
        text_config=TEXT | {"rope_parameters": rope, "bos_token_id": 1, "eos_token_id": 2},
        vision_config=vision,
        image_token_id=PICTURE,
    )
    return transformers.Qwen2VLForConditionalGeneration(config)


def qwen_document(id):
    """As its processor gives it, with none, one or two pictures."""
    grids = [(1, 4, 6), (1, 6, 2)][: id % 3]
    ids = [1 + id % 50] * (1 + id % 4)
    for _, height, width in grids:
        ids += [PICTURE] * (height * width // 4) + [2 + id % 7, 3]
    document = {"input_ids": torch.tensor([[*ids, 4]])}
    if grids:
        patches = sum(height * width for _, height, width in grids)
        document["pixel_values"] = torch.randn(
            patches, 24, generator=torch.Generator().manual_seed(id)
        )
        document["image_grid_thw"] = torch.tensor(grids)
        document["mm_token_type_ids"] = (document["input_ids"] == PICTURE).int()
    return document


def llava():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    vision = transformers.CLIPVisionConfig(num_hidden_layers=2, image_size=4, patch_size=2, **sizes)
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=transformers.LlamaConfig(**TEXT), image_token_id=PICTURE
    )
    return transformers.LlavaForConditionalGeneration(config)


def llava_document(id):
    document = {
        "input_ids": torch.tensor([[1 + id % 50] * (1 + id % 4) + [PICTURE] * 4 * (id % 3) + [4]])
    }
    pixels = torch.randn(id % 3, 3, 4, 4, generator=torch.Generator().manual_seed(id))
    return document | ({"pixel_values": pixels} if id % 3 else {})


def check_logits(make_model, make_document, pack):
    torch.manual_seed(0)
    model, seen = make_model().eval(), []
    options = {"transform": make_document, "pack": pack, "num_workers": ranks() - 1}
    loader = Loader(range(30), 2, shuffle=True, **options)
    check_packing(model, loader)
    for batch in loader:
        sequences = (
            model(**batch).logits.flatten(0, 1).split(batch["cu_seq_lens_q"].diff().tolist())
        )
        starts = batch["input_ids"].flatten()[batch["cu_seq_lens_q"][:-1]]
        documents = [logits for logits, start in zip(sequences, starts, strict=True) if start]
        for id, packed in zip(loader.ids, documents, strict=True):
            torch.testing.assert_close(
                packed, model(**make_document(id)).logits[0], atol=1e-4, rtol=0
            )
        seen += loader.ids if loader.padding < len(batch["input_ids"]) else []
    return seen


def test_each_document_has_the_logits_that_it_has_alone():
    llava_pack = Pack(40, split=False, carry="pixel_values")
    assert sorted(check_logits(llava, llava_document, llava_pack)) == list(range(30))
    first, second = on_ranks(2, check_logits, qwen, qwen_document, QWEN)
    assert sorted(first + second) == list(range(30))


def test_a_documents_own_positions_on_three_axes_are_kept():
    document = qwen_document(2)
    given = {key: value for key, value in document.items() if key != "pixel_values"}
    own, _ = qwen().model.get_rope_index(**given)
    ours = Loader([document], pack=QWEN).peek()["position_ids"]
    doubled = Loader([document | {"position_ids": 2 * own}], pack=QWEN).peek()["position_ids"]
    assert torch.equal(ours[1:, :, : own.shape[-1]], own)
    assert torch.equal(doubled[1:], 2 * ours[1:]) and torch.equal(doubled[0], ours[0])


def train(folder):
    torch.manual_seed(0)
    loader = Loader(range(35), 4 // ranks(), transform=qwen_document, pack=QWEN)
    arguments = transformers.TrainingArguments(
        folder, num_train_epochs=1, optim="sgd", learning_rate=0.1, use_cpu=True, save_strategy="no"
    )
    trainer = Trainer(qwen(), arguments, train_dataset=loader)
    assert trainer.train().global_step == loader.count(0).steps
    return loader.count(0).rows


def test_the_trainer_takes_a_last_step_with_filler(tmp_path):
    assert train(tmp_path) % 4


@pytest.mark.parametrize(
    ("change", "pack", "words"),
    [
        ({}, Pack(40, split=False), "name it in carry"),
        ({}, Pack(8, split=False, carry=QWEN.carry), "cannot be cut.*record 0"),
        ({"mm_token_type_ids": None}, QWEN, "get_rope_index"),
        ({"image_grid_thw": [[1, 4, 4]]}, QWEN, "fits no grid"),
    ],
)
def test_a_document_that_would_be_misread_is_refused(change, pack, words):
    with pytest.raises(croupier.InvalidArgument, match=words):
        Loader([qwen_document(1) | change], pack=pack).peek()

"""Tiny runs of the Hugging Face Trainer. Under torchrun, it runs all the cases for two ranks."""

import gc
import pickle
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist
import transformers

from croupier.integrations.transformers import Trainer
from croupier.torch import Loader, Mix, Pack, Source

# Unlike Adam with clipping, this shows a gradient's scale in the weights.
SGD = {
    "optim": "sgd",
    "learning_rate": 0.1,
    "max_grad_norm": 0,
    "include_num_input_tokens_seen": "all",
}


class Regression(torch.nn.Module):
    main_input_name = "x"

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(2, 1))

    def forward(self, x, number, labels):
        y = self.layers(x)[:, 0]
        return {"loss": (y - labels).square().mean(), "logits": torch.stack([y, number], 1)}


def language_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=64, num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    return transformers.LlamaForCausalLM(config)


@contextmanager
def flash_attention(model):
    """Has the model take the library's path for flash attention, with kernels for the CPU."""

    def whole(q, k, v, causal, softmax_scale):
        heads_first = (each.transpose(1, 2) for each in (q, k, v))
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(*heads_first, is_causal=causal, scale=softmax_scale).transpose(1, 2)

    def varlen(
        q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal, softmax_scale
    ):
        assert cu_seqlens_q.dtype == torch.int32 and cu_seqlens_q.equal(cu_seqlens_k)
        assert cu_seqlens_q[-1] == len(q)
        assert min(max_seqlen_q, max_seqlen_k) >= cu_seqlens_q.diff().max()
        parts = ([each[None, a:b] for each in (q, k, v)] for a, b in pairwise(cu_seqlens_q))
        return torch.cat([whole(*part, causal, softmax_scale)[0] for part in parts])

    def options(is_causal, softmax_scale, **given):
        longest = {key: value for key, value in given.items() if key.startswith("max_seqlen")}
        return {"causal": is_causal, "softmax_scale": softmax_scale, **longest}

    kernels = (whole, varlen, None, None, None), (options, None)
    target = "transformers.modeling_flash_attention_utils.lazy_import_flash_attention"
    model.config._attn_implementation = "flash_attention_2"
    with mock.patch(target, return_value=kernels):
        yield model


def rows(count):
    return [{"x": [n % 5 / 5, n % 7 / 7], "number": n, "labels": n % 4 / 2} for n in range(count)]


def keep_a_third(row):
    return None if row["number"] % 3 else row


def documents():
    """No token is 0, the padding."""
    return [[1 + (7 * n + at) % 63 for at in range(6 + n % 3)] for n in range(26)]


def unpacked_set(batch_size):
    texts = [{"input_ids": ids[:6], "labels": ids[:6]} for ids in documents()[:17]]
    return Loader(texts, batch_size, shuffle=True)


def flattened_set(batch_size):
    texts = [{"input_ids": ids} for ids in documents()[:19]]
    return Loader(texts, batch_size, True, collate_fn=transformers.DataCollatorWithFlattening())


def packed_set(batch_size=2, **options):
    return Loader(documents(), batch_size, shuffle=True, pack=Pack(16, split=False), **options)


def as_one_row(rows):
    return {key: torch.cat([row[key] for row in rows])[None] for key in rows[0]}


def plain_loop():
    """For five packed rows under DDP: each step's loss, real rows and filler rows."""
    model = torch.nn.parallel.DistributedDataParallel(language_model())
    loader, steps = Loader(documents()[:10], pack=Pack(16, split=False)), []
    for batch in loader:
        loss = model(**batch).loss
        loss.backward()
        steps.append((loss.item(), batch["input_ids"].tolist(), loader.padding))
    return steps


def packed_mix(batch_size=2):
    sources = {"a": Source(documents()[:9], weight=2), "b": Source(documents()[9:])}
    return Loader(Mix(sources), batch_size, shuffle=True, pack=16)


class Recorder(transformers.TrainerCallback):
    """Notes the rows or tokens that the model gets in each step, and stops after step `stop`."""

    def __init__(self, model, stop):
        self.steps, self._seen, self._stop = [], [], stop
        model.register_forward_hook(self._note, with_kwargs=True)

    def _note(self, model, args, inputs, output):
        if model.training:
            self._seen += inputs.get("number", inputs.get("input_ids")).flatten().tolist()

    def on_step_end(self, args, state, control, **kwargs):
        self.steps.append(self._seen)
        self._seen = []
        control.should_training_stop |= state.global_step == self._stop


def trainer_for(folder, model, kind=Trainer, **options):
    names = ("train_dataset", "eval_dataset", "data_collator", "compute_metrics", "callbacks")
    names += ("optimizers", "allow_cross_document_attention")
    parts = {name: options.pop(name) for name in names if name in options}
    arguments = transformers.TrainingArguments
    if issubclass(kind, transformers.Seq2SeqTrainer):
        arguments = transformers.Seq2SeqTrainingArguments
    return kind(model, arguments(str(folder), use_cpu=True, logging_steps=1, **options), **parts)


def train(folder, model, data, stop=None, resume=None, callbacks=(), **options):
    recorder = Recorder(model, stop)
    options |= {"train_dataset": data, "callbacks": [recorder, *callbacks]}
    trainer = trainer_for(folder, model, **options)
    metrics = trainer.train(str(resume) if isinstance(resume, Path) else resume).metrics
    first = trainer.state.global_step - len(recorder.steps)
    logs = [
        {key: value for key, value in log.items() if not key.endswith(("_second", "time"))}
        for log in trainer.state.log_history
        if log["step"] > first and "train_loss" not in log
    ]
    return SimpleNamespace(
        steps=recorder.steps,
        weights=model.state_dict(),
        logs=logs,
        rows_per_step=rows_per_step(metrics, "train"),
        trainer=None if dist.is_initialized() else trainer,
    )


def rows_per_step(metrics, prefix):
    return metrics[f"{prefix}_samples_per_second"] / (metrics[f"{prefix}_steps_per_second"] or 1)


def numbers(predictions):
    return [int(number) for number in predictions[:, 1]]


def evaluation(folder):
    def whole(results):
        return {"numbers": numbers(results.predictions), "losses": len(results.losses)}

    def by_batch(results, compute_result):
        seen.extend(numbers(results.predictions))
        return {"numbers": sorted(seen) if compute_result else None}

    # On two ranks, the last step leaves one of them some filler, or only filler.
    files = {"columns": ["x", "number", "labels"], "records_per_task": 5}
    loaders = {
        "some": Loader(rows(37), 4, shuffle=True),
        "only": Loader(rows(37), 6),
        "files": Loader(str(folder / "rows.jsonl"), 4, **files),
    }
    options = {"eval_dataset": loaders, "compute_metrics": whole, "include_for_metrics": ["loss"]}
    trainer, seen = trainer_for(folder, Regression(), **options), []
    result = {"metrics": trainer.evaluate()}
    output = trainer.predict(
        Loader(rows(37), 5, shuffle=True, transform=lambda row: row if row["number"] % 3 else None)
    )
    result |= {"predicted": numbers(output.predictions), "ids": trainer.prediction_ids}
    result["rows_per_step"] = rows_per_step(output.metrics, "test")
    trainer = trainer_for(folder, Regression(), compute_metrics=by_batch, batch_eval_metrics=True)
    result["by_batch"] = trainer.evaluate(loaders["only"])["eval_numbers"]
    trainer = trainer_for(folder, language_model())
    return result | {"packed_loss": trainer.evaluate(packed_set())["eval_loss"]}


def main(folder):
    def run(name, count, dropout=0.0, **options):
        # As in most scripts, the first Loader is made before the process group.
        loader = Loader(rows(count), 4, shuffle=True)
        return train(folder / name, Regression(dropout), loader, **options)

    # The Trainer collects garbage before each run, which takes long with all that is imported.
    gc.freeze()
    results = {}
    for accumulation in (1, 3):
        options = {"gradient_accumulation_steps": accumulation, "num_train_epochs": 1}
        results["grown", accumulation] = run(f"grown-{accumulation}", 200, resume=True, **options)
    options = {"dropout": 0.3, "gradient_accumulation_steps": 2, "save_steps": 1}
    results["whole"] = run("whole", 37, **options)
    for step in (2, 3):
        checkpoint = folder / f"whole/checkpoint-{step}"
        results["resumed", step] = run("again", 37, resume=checkpoint, **options)
    for count in (17, 19):
        results["filler", count] = run("filler", count, **SGD)
    results["mix"] = train(folder / "mix", language_model(), packed_mix(), max_steps=4, resume=True)
    results["packed"] = train(
        folder / "packed", language_model(), packed_set(1), max_steps=9, **SGD
    )
    results["unpacked"] = train(folder / "unpacked", language_model(), unpacked_set(4), **SGD)
    results["flattened"] = train(folder / "flattened", language_model(), flattened_set(4), **SGD)
    # The last step has three rows, so that one rank has a real row and filler.
    loader = packed_set(5, collate_fn=as_one_row)
    results["joined"] = train(folder / "joined", language_model(), loader, max_steps=4, **SGD)
    with flash_attention(language_model()) as model:
        results["flash"] = train(folder / "flash", model, packed_set(5), max_steps=4, **SGD)
    results["plain"] = plain_loop()
    loader = Loader(rows(90), 2, shuffle=True, transform=keep_a_third)
    results["drops"] = train(folder / "drops", Regression(), loader, num_train_epochs=1)
    results["evaluation"] = evaluation(folder)
    (folder / f"rank-{dist.get_rank()}").write_bytes(pickle.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

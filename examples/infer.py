"""Embeds a corpus of Parquet files. Kill it at any moment, and run the same line again.

    pip install 'croupier[map]' torch transformers
    python examples/infer.py 'corpus/*.parquet' vectors --workers 2

Each row of `vectors` has an input's file and row, and the embedding of its `text` column. To use
several machines, give each the same arguments and a master in CROUPIER_ADDR.
"""

import argparse
import os
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import croupier

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The length that the model was trained for.
TOKENS = 256


class Embed:
    """Each worker makes one, on a GPU of its own if there are any."""

    def __init__(self) -> None:
        gpus, rank = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
        self.device = f"cuda:{rank % gpus}" if gpus else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL).to(self.device)

    @torch.inference_mode()
    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        tokens = self.tokenizer(
            batch["text"], padding=True, truncation=True, max_length=TOKENS, return_tensors="pt"
        ).to(self.device)
        states = self.model(**tokens).last_hidden_state
        total = (states * tokens["attention_mask"].unsqueeze(-1)).sum(1)
        vectors = torch.nn.functional.normalize(total)
        return {"file": batch["__file__"], "row": batch["__row__"], "vector": vectors}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Embeds the text column of a corpus.")
    parser.add_argument("corpus", help="files, a folder, a glob or a URL")
    parser.add_argument("output", help="a folder, on disk or in an object store")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    result = croupier.map(
        Embed,
        arguments.corpus,
        arguments.output,
        columns=["text", "__file__", "__row__"],
        batch_size=64,
        workers=arguments.workers,
    )
    print(f"{result.rows} vectors are in {arguments.output}")

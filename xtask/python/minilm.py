"""`python -m minilm OUT_FILE` writes PyTorch's embeddings from all-MiniLM-L6-v2.

Each is saved under its sentence. The test of `tensor/examples/minilm` reads them. It needs the
package `transformers`.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
MAX_TOKENS = 256
# The example's own sentences. The first is the query.
RANKED = [
    "A man is eating food.",
    "A cheetah chases its prey across a field.",
    "A man is riding a horse.",
    "A man is eating a piece of bread.",
    "The central bank raised interest rates.",
]
EDGES = [
    "",
    "Crème BRÛLÉE costs $4.50 in 東京, unbelievably \U0001f980!",
    " ".join(f"line {k}" for k in range(MAX_TOKENS)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    library: Any = transformers
    tokenizer = library.AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    model = library.AutoModel.from_pretrained(MODEL, revision=REVISION).eval()

    def embed(sentence: str) -> torch.Tensor:
        """One at a time, so that the reference owes nothing to padding or masks."""
        tokens = tokenizer(sentence, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        mean = model(**tokens).last_hidden_state[0].mean(0).detach()
        return torch.nn.functional.normalize(mean, dim=0)

    embeddings = {sentence: embed(sentence) for sentence in RANKED + EDGES}
    query = embeddings[RANKED[0]]
    ranking = sorted(RANKED[1:], key=lambda sentence: -float(embeddings[sentence] @ query))
    save_file(embeddings, out, {"ranking": "\n".join(ranking)})


if __name__ == "__main__":
    main()

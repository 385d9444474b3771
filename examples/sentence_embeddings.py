"""Finds the nearest sentence with a pretrained Hugging Face model, and checks it against eager mode.

Usage: sentence_embeddings.py [model]
"""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

QUESTION = "How do I make my array code run faster?"
SENTENCES = (
    "Fusing loops saves trips to memory, which speeds up numerical programs.",
    "The soup needs more salt and a little lemon.",
    "Our train leaves from the second platform at noon.",
)


def embeddings(model, tokens):
    mask = tokens["attention_mask"][..., None]
    return torch.nn.functional.normalize((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))


@torch.no_grad()
def main(name="sentence-transformers/all-MiniLM-L6-v2"):
    model = AutoModel.from_pretrained(name).eval()
    tokens = dict(AutoTokenizer.from_pretrained(name)([QUESTION, *SENTENCES], padding=True, return_tensors="pt"))
    vectors = torch.compile(embeddings, backend="onepass")(model, tokens)
    torch.testing.assert_close(vectors, embeddings(model, tokens), rtol=1e-4, atol=1e-5)
    print(QUESTION)
    for score, sentence in sorted(zip((vectors[1:] @ vectors[0]).tolist(), SENTENCES, strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:])

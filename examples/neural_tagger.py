"""A BiLSTM with a CRF layer finds names in made-up sentences, a third of whose tags are unknown.

It needs the `torch` extra.
"""

import random

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import mrf.torch

LABELS = ["O", "B-PLACE", "I-PLACE", "B-SHIP", "I-SHIP"]
NAMES = ["Cape Wrath", "North Star", "Aurora", "Bay of Storms", "Good Hope", "Mercury"]
PATTERNS = [
    "the SHIP sailed to PLACE",
    "fog kept the SHIP off PLACE",
    "at PLACE we boarded the SHIP",
    "the SHIP was late",
]
WORDS = sorted({word for text in NAMES + PATTERNS for word in text.split()})


def sentence(rng):
    """Words and tags. Any name may be a ship's or a place's, so only the context tells."""
    words, tags = [], []
    for slot in rng.choice(PATTERNS).split():
        part = rng.choice(NAMES).split() if slot.isupper() else [slot]
        words += part
        tags += [f"B-{slot}"] + [f"I-{slot}"] * (len(part) - 1) if slot.isupper() else ["O"]
    return words, tags


def padded(sequences, vocabulary):
    rows = [torch.tensor([vocabulary.index(item) for item in items]) for items in sequences]
    return pad_sequence(rows, batch_first=True, padding_value=-1)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(len(WORDS) + 1, 16)
        self.lstm = nn.LSTM(16, 16, batch_first=True, bidirectional=True)
        self.score = nn.Linear(32, len(LABELS))
        self.crf = mrf.torch.CRF(len(LABELS), batch_first=True, constraints="BIO", labels=LABELS)

    def forward(self, words):
        return self.score(self.lstm(self.embed(words + 1))[0])


def main():
    torch.manual_seed(0)
    rng, tagger = random.Random(0), Tagger()
    optimiser = torch.optim.Adam(tagger.parameters(), lr=0.03)
    for step in range(1, 61):
        texts, labels = zip(*(sentence(rng) for _ in range(16)), strict=True)
        words, tags = padded(texts, WORDS), padded(labels, LABELS)
        tags[torch.rand(tags.shape) < 1 / 3] = -100
        loss = -tagger.crf(tagger(words), tags, mask=words >= 0, reduction="token_mean")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    text = ["the", "Good", "Hope", "sailed", "to", "Bay", "of", "Storms"]
    with torch.no_grad():
        emissions = tagger(padded([text], WORDS))
        (best,), (marginals,) = tagger.crf.decode(emissions), tagger.crf.marginals(emissions)
    for word, tag, probabilities in zip(text, best, marginals, strict=True):
        print(f"{word:8} {LABELS[tag]:8} {probabilities[tag]:.3f}")


if __name__ == "__main__":
    main()

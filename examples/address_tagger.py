"""Split postal addresses into their parts with a CRF on features written in Python.

The addresses are generated, and a third of their labels are hidden, to show training on partial
labels. The test addresses use streets and towns that training never saw.
"""

import random
import tempfile
from pathlib import Path

import mrf
from mrf.linear_chain import CRF

STREETS = ["Mill", "Old Oak", "Station", "North Harbour", "Church", "Long Meadow", "Quarry", "Elm"]
TOWNS = ["Ashby", "West Marlow", "Dunmore", "Port Ellis", "Kelby", "Little Thorne"]
rng = random.Random(0)


def address(streets, towns):
    parts = [("unit", f"{rng.choice(['Flat', 'Unit'])} {rng.randint(1, 30)}")] * rng.randint(0, 1)
    parts += [("number", str(rng.randint(1, 400)))]
    parts += [("street", f"{rng.choice(streets)} {rng.choice(['Road', 'Lane', 'St', 'Way'])}")]
    parts += rng.sample([("town", rng.choice(towns)), ("code", str(rng.randint(10000, 99999)))], 2)
    words = [word for _, text in parts for word in text.split()]
    labels = [f"{'BI'[i > 0]}-{kind}" for kind, text in parts for i in range(len(text.split()))]
    return words, labels


def features(words):
    padded = ["<start>", *(word.lower() for word in words), "<stop>"]
    return [
        {
            "bias": 1.0,
            "word": padded[i + 1],
            "before": padded[i],
            "after": padded[i + 2],
            "digits": str(sum(map(str.isdigit, word))),
        }
        for i, word in enumerate(words)
    ]


train = [address(STREETS[:6], TOWNS[:4]) for _ in range(200)]
test = [address(STREETS[6:], TOWNS[4:]) for _ in range(100)]

crf = CRF(c1=0.05, c2=0.1, constraints="BIO").fit(
    (features(words) for words, _ in train),
    ([label if rng.random() < 2 / 3 else None for label in labels] for _, labels in train),
)
accuracy = crf.score([features(words) for words, _ in test], [labels for _, labels in test])
print(f"{len(crf.state_features_)} weights; {accuracy:.1%} of the test tokens are right")

with tempfile.TemporaryDirectory() as folder:
    mrf.io.write_crf(crf, Path(folder) / "addresses.mrf")
    crf = mrf.io.read_crf(Path(folder) / "addresses.mrf")

words = ["Flat", "3", "17", "Upper", "Bridge", "Road", "Castle", "Rising", "40213"]
tokens = features(words)
labels, marginals = crf.predict_single(tokens), crf.predict_marginals_single(tokens)
for word, label, probabilities in zip(words, labels, marginals, strict=True):
    print(f"  {word:8} {label:9} {probabilities[label]:.3f}")

print("The three best readings:")
for path in crf.predict_top_k([tokens], 3)[0]:
    print(f"  {path.probability:.3f} {' '.join(path.labels)}")

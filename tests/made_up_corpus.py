"""A seeded corpus of made-up words, with BIO labels that the words predict only in part."""

import random


def made_up_corpus(sentences, seed=0):
    """Lists of words, and their labels. Later sentences bring new words and a new type."""
    rng, X, y = random.Random(seed), [], []
    for index in range(sentences):
        types, labels = "XY" if index < sentences // 2 else "ZYX", []
        for _ in range(rng.randrange(5)):
            kind = rng.choice(types)
            labels += rng.choice([["O"], [f"B-{kind}"], [f"B-{kind}", f"I-{kind}"]])
        endings = [label[-1] if rng.random() < 0.8 else "q" for label in labels]
        X.append([f"w{rng.randrange(5 + index // 4)}{ending}" for ending in endings])
        y.append(labels)
    return X, y


def as_items(X):
    return [[{"word": word, "end": word[-1]} for word in words] for words in X]

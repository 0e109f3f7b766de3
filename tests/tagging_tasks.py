"""Public corpora as feature dicts, for the tests and benchmarks of the CRF."""

WORD_WINDOWS = [(-2,), (-1,), (0,), (1,), (2,), (-1, 0), (0, 1)]
TAG_WINDOWS = [*WORD_WINDOWS, (-2, -1), (1, 2), (-2, -1, 0), (-1, 0, 1), (0, 1, 2)]
CHARACTER_WINDOWS = [*WORD_WINDOWS, (-2, -1), (1, 2), (-1, 1)]


def window_features(name, column, windows):
    padded = ["_B-2", "_B-1", *column, "_B+1", "_B+2"]
    keys = [f"{name}{list(window)}" for window in windows]
    return [
        {
            key: "/".join([padded[i + 2 + offset] for offset in window])
            for key, window in zip(keys, windows, strict=True)
        }
        for i in range(len(column))
    ]


def chunking(data, part, limit=None):
    """CoNLL-2000 with the 19 templates of CRF++."""
    X, y = [], []
    for block in (data / "conll2000" / f"{part}.txt").read_text().strip().split("\n\n")[:limit]:
        words, tags, labels = zip(*map(str.split, block.splitlines()), strict=True)
        both = window_features("w", words, WORD_WINDOWS), window_features("p", tags, TAG_WINDOWS)
        X.append([of_words | of_tags for of_words, of_tags in zip(*both, strict=True)])
        y.append(list(labels))
    return X, y


def treebank(data, name, part, limit=None):
    text = (data / "ud" / name / f"{name}-ud-{part}.conllu").read_text("utf-8")
    for block in text.strip().split("\n\n")[:limit]:
        rows = (line.split("\t") for line in block.split("\n"))
        yield [row for row in rows if row[0].isdigit()]


def segmentation(data, part, limit=None):
    """Chinese word segmentation, with the labels B, M, E and S."""
    X, y = [], []
    for rows in treebank(data, "zh_gsdsimp", "dev" if part == "train" else part, limit):
        words = [row[1] for row in rows]
        X.append(window_features("c", "".join(words), CHARACTER_WINDOWS))
        y.append(list("".join("S" if len(w) == 1 else f"B{'M' * (len(w) - 2)}E" for w in words)))
    return X, y


def parts_of_speech(data, part, limit=None, morphology=False):
    """French Sequoia, with the features that tutorials use."""
    X, y = [], []
    for rows in treebank(data, "fr_sequoia", part, limit):
        words = [row[1] for row in rows]
        X.append(window_features("w", [word.lower() for word in words], WORD_WINDOWS[:5]))
        for token, word in zip(X[-1], words, strict=True):
            token.update(bias=1.0, title=word.istitle(), upper=word.isupper(), digit=word.isdigit())
            token.update({f"suffix{n}": word[-n:] for n in (1, 2, 3)}, prefix=word[:3])
        y.append([f"{row[3]}|{row[5]}" if morphology else row[3] for row in rows])
    return X, y

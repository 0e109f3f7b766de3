"""The peer of tagging.py: sklearn-crfsuite from file to file, with a template's features in Python.

python crfsuite_tagger.py train TEMPLATE MODEL CORPUS SETTINGS_AS_JSON
python crfsuite_tagger.py tag TEMPLATE MODEL CORPUS OUTPUT
"""

import json
import pickle
import re
import sys
from collections import Counter
from functools import cache
from itertools import groupby
from pathlib import Path

import sklearn_crfsuite

KINDS = {"X": str.isupper, "x": str.islower, "d": str.isdigit, "n": str.isnumeric, "a": str.isalpha}


@cache
def shape(word):
    kinds = (next((kind for kind, test in KINDS.items() if test(c)), c) for c in word)
    return "".join(kind for kind, _ in groupby(kinds))


def feature_function(template):
    """A function like the ones that users write: one dict of f-strings for each token."""
    forms = {"x": "{}", "lower": "{}.lower()", "shape": "shape({})"}
    forms |= {"prefix": "{}.lower()[:{}]", "suffix": "{}.lower()[-{}:]"}

    def code(macro):
        row, column, *length = macro[2].split(",")
        value = forms[macro[1]].format(f"rows[i + {row}][{column}]", *length)
        before, after = f"'_B%d' % (i + {row})", f"'_B+%d' % (i + {row} - n + 1)"
        if int(row) < 0:
            return f"{{{value} if i + {row} >= 0 else {before}}}"
        return f"{{{value} if i + {row} < n else {after}}}" if int(row) else f"{{{value}}}"

    lines = [line.split(":", 1)[1] for line in template.splitlines() if line.startswith("U")]
    values = (re.sub(r"%(\w+)\[(.*?)\]", code, line.split("=")[-1]) for line in lines)
    items = ", ".join(f'"{key}": f"{value}"' for key, value in enumerate(values))
    return eval(f"lambda rows, n: [{{{items}}} for i in range(n)]")


def sentences(path):
    with open(path, encoding="utf-8") as file:
        for is_blank, lines in groupby(file, str.isspace):
            if not is_blank:
                yield [line.split() for line in lines]


def train(features, model, corpus, settings):
    settings, corpus = json.loads(settings), list(sentences(corpus))
    X = [features(rows, len(rows)) for rows in corpus]
    if (least := settings.pop("min_count", 1)) > 1:
        seen = Counter(item for tokens in X for token in tokens for item in token.items())
        X = [[{k: v for k, v in t.items() if seen[k, v] >= least} for t in tokens] for tokens in X]
    crf = sklearn_crfsuite.CRF(all_possible_transitions=True, **settings)
    log = crf.fit(X, [[row[-1] for row in rows] for rows in corpus]).training_log_
    Path(model).write_bytes(pickle.dumps(crf))
    print(
        json.dumps({"objective": log.last_iteration["loss"], "weights": log.featgen_num_features})
    )


def tag(features, model, corpus, output):
    crf = pickle.loads(Path(model).read_bytes())
    with open(output, "w", encoding="utf-8") as file:
        for rows in sentences(corpus):
            labels = crf.predict_single(features(rows, len(rows)))
            lines = (f"{' '.join(row)} {label}\n" for row, label in zip(rows, labels, strict=True))
            file.write("".join(lines) + "\n")


if __name__ == "__main__":
    task, template, *arguments = sys.argv[1:]
    {"train": train, "tag": tag}[task](feature_function(Path(template).read_text()), *arguments)

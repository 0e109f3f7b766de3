"""Cut Chinese text into words, by labelling each character B(egin), M(iddle), E(nd) or S(ingle).

    python examples/segmentation.py [CORPUS]

CORPUS is text with spaces between its words, a CoNLL-U treebank or word/TAG lines. The default is
a small model-labelled one.
"""

import sys
from pathlib import Path

import mrf
from mrf.linear_chain import CRF, Template
from mrf.linear_chain.metrics import span_f1_score
from mrf.linear_chain.spans import find_spans

path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent / "data" / "segmented.txt"
X, y = mrf.io.read_corpus(path, segment=True)
cut = len(X) * 4 // 5

crf = CRF(template=Template.characters(), c2=0.1, constraints="BMES").fit(X[:cut], y[:cut])
f1 = span_f1_score(y[cut:], crf.predict(X[cut:]))
print(f"Trained on {cut} sentences. Word F1 on the other {len(X) - cut}: {100 * f1:.1f}")

for text in ("我们明天去图书馆学习中文。", "老师喜欢在公园看书。"):
    spans = find_spans(crf.predict_single(list(text)))
    print(" / ".join(text[start:stop] for start, stop, _ in spans))

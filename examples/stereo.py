"""Depth from a stereo pair by alpha-expansion. It writes stereo.png, and needs matplotlib.

Each pixel has a disparity: how far to the left its part of the scene lies in the right image. The
model wants matching pixels to look alike, and neighbours to have similar disparities.
"""

import numpy as np
from matplotlib.figure import Figure

import mrf

HEIGHT, WIDTH, LEVELS = 90, 120, 10


def made_up_scene(rng):
    """A sloping floor, a box and a ball, all speckled: two noisy views and the true disparities."""
    rows, columns = np.indices((HEIGHT, WIDTH))
    truth = 1 + 4 * rows // HEIGHT
    truth[15:60, 20:55] = 6
    truth[np.hypot(rows - 52, columns - 82) < 22] = 9
    left, right = rng.random((2, HEIGHT, WIDTH))
    for level in range(LEVELS):  # nearer things hide what is behind them
        here = truth == level
        right[rows[here], columns[here] - level] = left[here]
    return left + rng.normal(0, 0.05, left.shape), right + rng.normal(0, 0.05, left.shape), truth


left, right, truth = made_up_scene(np.random.default_rng(0))
mismatch = np.stack([abs(left - np.roll(right, level, axis=1)) for level in range(LEVELS)], axis=-1)
log_match = -10 * np.minimum(mismatch, 0.25)  # capped, for pixels that the right image lacks

model = mrf.grid_model(log_match, mrf.TruncatedLinear(weight=0.6, cap=2))
found = mrf.most_probable(model, method="expansion")
bound = mrf.most_probable(model, method="dual").upper_bound
print(f"log score {found.log_score:.1f}; no assignment exceeds {bound:.1f}")

maps = {
    "each pixel alone": log_match.argmax(axis=-1),
    "alpha-expansion": found.states.reshape(HEIGHT, WIDTH),
    "truth": truth,
}
figure = Figure(figsize=(12, 2.7), layout="constrained")
panels = figure.subplots(1, 4, subplot_kw={"xticks": [], "yticks": []})
panels[0].imshow(left, cmap="gray")
panels[0].set_title("left image")
for panel, (title, disparities) in zip(panels[1:], maps.items(), strict=True):
    panel.imshow(disparities, vmin=0, vmax=LEVELS - 1)
    panel.set_title(title)
    print(f"{title}: {np.mean(disparities == truth):.0%} right")
figure.savefig("stereo.png")

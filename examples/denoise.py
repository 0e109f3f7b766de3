"""Removing noise from an image by belief propagation. It writes denoise.png, and needs matplotlib.

Each pixel has one of a few grey levels. The model wants it near the level observed, and near its
neighbours' except at an edge, where the penalty is capped.
"""

import numpy as np
from matplotlib.figure import Figure

import mrf

SIDE, LEVELS, NOISE = 96, 8, 1.3

rows, columns = np.indices((SIDE, SIDE))
clean = np.where(rows > 64, 3, 1)
clean[14:52, 10:44] = 5
clean[np.hypot(rows - 58, columns - 62) < 22] = 7
noisy = clean + np.random.default_rng(0).normal(0, NOISE, clean.shape)

log_likelihood = -((noisy[:, :, None] - np.arange(LEVELS)) ** 2) / (2 * NOISE**2)
model = mrf.grid_model(log_likelihood, mrf.TruncatedLinear(weight=1.0, cap=2))
posterior = mrf.infer(model, method=mrf.LoopyBP(damping=0.1, tolerance=1e-3))
print(f"{posterior!r} after {posterior.iterations} iterations")

beliefs = posterior.marginals.reshape(SIDE, SIDE, LEVELS)
images = {"clean": clean, "noisy": noisy, "posterior mean": beliefs @ np.arange(LEVELS)}
figure = Figure(figsize=(12, 3.2), layout="constrained")
panels = figure.subplots(1, 4, subplot_kw={"xticks": [], "yticks": []})
for panel, (title, image) in zip(panels[:3], images.items(), strict=True):
    panel.imshow(image, cmap="gray", vmin=0, vmax=LEVELS - 1)
    panel.set_title(title)
    print(f"{title}: root mean square error {np.sqrt(np.mean((image - clean) ** 2)):.2f}")
figure.colorbar(panels[3].imshow(1 - beliefs.max(axis=-1)))
panels[3].set_title("1 - the highest belief")
figure.savefig("denoise.png")

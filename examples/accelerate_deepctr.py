"""A DeepCTR-Torch PNN, accelerated with one line, on synthetic clicks. Needs `deepctr-torch`."""

import numpy as np
from deepctr_torch.inputs import SparseFeat
from deepctr_torch.models import PNN

import fastrec

FIELDS, IDS, ROWS = 26, 10, 20_000

random = np.random.default_rng(0)
columns = {f"c{field}": random.integers(IDS, size=ROWS) for field in range(FIELDS)}
clicks = random.random(ROWS) < 0.9 - 0.8 * ((columns["c0"] + columns["c1"]) % 2)

model = PNN([SparseFeat(name, IDS, embedding_dim=8) for name in columns], init_std=0.1)
model.compile("adam", "binary_crossentropy")
print(fastrec.accelerate(model))  # the only line that fastrec adds

history = model.fit(columns, clicks.astype(np.float32), batch_size=256, epochs=4, verbose=0)
print(f"training log loss, where chance is 0.693: {history.history['loss'][-1]:.3f}")

"""The synthetic data and the small models that each format version's stored files are made from."""

import json
import random

import torch

from fastrec import models, nn, optim

USERS = ["007", "7", "12e3", "Zo\u00eb", "Zoe\u0308", "NA", "ann"]
TAGS = ["red", "green", "blue", "dark teal"]
SMALL = {"batch_size": 32, "epochs": 2, "min_count": 3}
NETWORK = SMALL | {"dim": 4, "hidden": [8, 4]}
DEEPCONN = {"dim": 4, "filters": 4, "latent": 3, "length": 20, "batch_size": 32, "epochs": 2}

# By folder: the model, its data file, and its options.
RUNS = {
    "pnn": ("pnn", "clicks.csv", NETWORK | {"product": "both", "multi": "tags"}),
    "pnn-kernel": ("pnn", "clicks.jsonl", NETWORK | {"product": "kernel"}),
    "fm": ("fm", "clicks.jsonl", SMALL | {"dim": 4}),
    "ffm": ("ffm", "clicks.csv", SMALL | {"dim": 2, "multi": "tags"}),
    "deepfm": ("deepfm", "clicks.csv", NETWORK | {"label": "price", "multi": "tags"}),
    "fm-libfm": ("fm", "clicks.libfm", SMALL | {"dim": 4}),
    "ffm-libffm": ("ffm", "clicks.libffm", SMALL | {"dim": 2}),
    "fm-avazu": ("fm", "avazu.csv", SMALL | {"dim": 2}),
    "deepconn": ("deepconn", "reviews.jsonl", DEEPCONN),
    "deepconn-tfidf": ("deepconn", "reviews.jsonl", DEEPCONN | {"variant": "tfidf"}),
}


def write_data(folder, count, seed):
    """Writes every data file that `RUNS` names. Seeds other than 0 bring unseen values."""
    draw = random.Random(seed)
    users = USERS + [f"new{seed}", "null", "7.000"] * bool(seed)
    rows = []
    for _ in range(count):
        user = draw.randrange(len(users))
        rows.append(
            {
                "label": int(draw.random() < 0.2 + 0.6 * (user % 2)),
                "user": users[user],
                "price": round(draw.uniform(1, 99), 2),
                "views": draw.choice([None, draw.randrange(9999), draw.randrange(9999)]),
                "size": draw.choice([36, 38, 40.0]),
                "day": f"2024-03-0{draw.randint(1, 3)}T00:00:00",
                "tags": draw.sample(TAGS, draw.randint(0, 4 if seed else 3)),
                "device": {"os": draw.choice("ab"), "major": draw.randint(1, 2)},
            }
        )

    def write(name, lines):
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    def cell(value):
        return "|".join(value) if isinstance(value, list) else "" if value is None else str(value)

    def review(row):
        words = " ".join([*row["tags"], "good" if row["label"] else "bad", "thing"])
        item, rating = f"item{int(row['price']) % 9}", 2 + 3 * row["label"]
        return {"user": row["user"], "item": item, "rating": rating, "text": words}

    def entries(row):
        tags = [(2, 30 + TAGS.index(tag), 0.5) for tag in row["tags"]]
        return [(0, users.index(row["user"]), 1), (1, 20, row["price"] / 30), *tags]

    names = list(rows[0])[:-1]
    write("clicks.csv", [",".join(names), *(",".join(cell(r[n]) for n in names) for r in rows)])
    write("clicks.jsonl", map(json.dumps, rows))
    write("reviews.jsonl", (json.dumps(review(row)) for row in rows))
    for name, form in {"clicks.libfm": " {1}:{2:.3f}", "clicks.libffm": " {}:{}:{:.3f}"}.items():
        write(name, (str(r["label"]) + "".join(form.format(*e) for e in entries(r)) for r in rows))
    avazu = [
        f"{n},{row['label']},1410{21 + n % 5}{n % 24:02},{n % 2},{row['user']},a,b,c"
        for n, row in enumerate(rows)
    ]
    write("avazu.csv", ["id,click,hour,banner_pos,site_id,app_id,device_id,device_ip", *avazu])


def modules():
    """By name: a new module, and its inputs."""
    generator = torch.Generator().manual_seed(0)
    f, x = (torch.randn(*shape, generator=generator) for shape in [(4, 3, 2), (4, 5)])
    field_aware = torch.randn(4, 3, 3, 2, generator=generator)
    vectors, tokens = x.T.clone(), torch.randint(5, (4, 6), generator=generator)
    ids = torch.tensor([[2, 0, 4, 1], [0, 0, 3, -1], [1, 0, -1, -1], [2, 0, 0, 2]])
    entries = ids, x[:, :4].abs()
    sizes, fields = [3, 1, 5], {"widths": [1, 1, 2], "mode": "mean", "sparse": True}
    hidden = {"dropout": 0.1, "batch_norm": True}
    texts = tokens, tokens.flip(0), None, None, ids[:, 0], ids[:, 0].flip(0)
    found = {
        "InnerProduct": (nn.InnerProduct(3, 2, 4), (f,)),
        "OuterProduct": (nn.OuterProduct(3, 2, 4), (f,)),
        "ProductLayer": (nn.ProductLayer(3, 2, 4, product="both", **hidden), (f,)),
        "PairLayer": (nn.PairLayer(3, 2, 4, product="kernel", **hidden), (f,)),
        "PairInner": (nn.PairInner(), (f,)),
        "PairKernel": (nn.PairKernel(3, 2), (f,)),
        "FM layer": (nn.FM(), (f,)),
        "FFM layer": (nn.FFM(), (field_aware,)),
        "DenseFM": (nn.DenseFM(5, 2), (x,)),
        "MLP": (nn.MLP(5, [4, 3], 1, dropout=0.1), (x,)),
        "MLP with batch norm": (nn.MLP(5, [4, 3], **hidden), (x,)),
        "TextCNN": (nn.TextCNN(5, 3, 2, (2, 3), padding_idx=0), (tokens,)),
        "FieldEmbedding": (nn.FieldEmbedding(sizes, 2, **fields), entries),
        "FM": (models.FM(sizes, 2, **fields), entries),
        "FFM": (models.FFM(sizes, 2, **fields), entries),
        "DeepFM": (models.DeepFM(sizes, 2, [4, 3], **hidden, **fields), entries),
    }
    for product in ("inner", "outer", "both", "pair", "kernel"):
        options = fields | {"product": product, "batch_norm": product in ("both", "pair")}
        found[f"PNN {product}"] = models.PNN(sizes, 2, [4, 3], **options), entries
    for variant in models.DeepCoNN.VARIANTS:
        options = {"filters": 2, "latent": 2, "rank": 2, "users": 3, "items": 3, "biases": True}
        model = models.DeepCoNN(vectors, variant=variant, idf=torch.ones(5), **options)
        found[f"DeepCoNN {variant}"] = model, texts
    return found


def optimizers(module):
    """By name: a new optimizer of the module's parameters."""
    return {
        "Adam": optim.Adam(module.parameters(), 0.01, weight_decay=0.1, amsgrad=True),
        "Adagrad": optim.Adagrad(module.parameters(), 0.01),
        "RMSprop": optim.RMSprop(module.parameters(), 0.01, momentum=0.5, centered=True),
        "SGD": optim.SGD(module.parameters(), 0.01, momentum=0.5),
    }


def step(module, optimizer, inputs):
    """Takes one training step, and returns the module's result after it."""
    optimizer.zero_grad()
    (module(*inputs) - 1).square().sum().backward()
    optimizer.step()
    return module(*inputs).detach()

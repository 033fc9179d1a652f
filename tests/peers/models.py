"""A whole model from each library, on synthetic clicks, trained by the library's own loop."""

import contextlib
import io
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits

from tests.peers.layers import HAS_TORCHREC  # the import also turns the version check off


@dataclass
class Setting:
    ids: torch.Tensor  # [rows, fields]
    labels: torch.Tensor
    sizes: list
    dim: int
    hidden: list
    batch: int
    folder: Path

    @property
    def names(self):
        return [f"c{i}" for i in range(len(self.sizes))]

    def batches(self):
        return list(zip(self.ids.split(self.batch), self.labels.split(self.batch), strict=True))

    def by_name(self, ids):
        return dict(zip(self.names, ids.T.contiguous(), strict=True))


# Each function returns the model, and one that trains it for an epoch and returns the loss.


def deepctr(s):
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import PNN

    columns = [SparseFeat(name, size, s.dim) for name, size in zip(s.names, s.sizes, strict=True)]
    model = PNN(columns, s.hidden, init_std=0.05)
    model.compile("adam", "binary_crossentropy")

    def epoch():
        inputs = {name: ids.numpy() for name, ids in s.by_name(s.ids).items()}
        history = model.fit(inputs, s.labels.numpy(), s.batch, verbose=0, shuffle=False)
        return history.history["loss"][-1]

    return model, epoch


def fuxictr(s):
    from fuxictr.features import FeatureMap
    from fuxictr.pytorch import layers
    from fuxictr.pytorch.models import BaseModel

    features = FeatureMap("synthetic", str(s.folder))
    features.labels, features.num_fields = ["label"], len(s.sizes)
    for name, size in zip(s.names, s.sizes, strict=True):
        features.features[name] = {"type": "categorical", "source": "", "vocab_size": size}

    class Model(BaseModel):  # FuxiCTR's wheel has layers and a trainer, but no models
        def __init__(self):
            super().__init__(features, verbose=0, model_root=str(s.folder), metrics=["logloss"])
            self.embedding = layers.FeatureEmbedding(features, s.dim)
            self.pairs = layers.InnerProductInteraction(len(s.sizes), "inner_product")
            width = self.pairs.interaction_units + len(s.sizes) * s.dim
            self.mlp = layers.MLP_Block(width, s.hidden, output_dim=1, output_activation="sigmoid")
            self.compile("adam", "binary_crossentropy", 1e-3)

        def forward(self, inputs):
            f = self.embedding(self.get_inputs(inputs))
            return {"y_pred": self.mlp(torch.cat([f.flatten(1), self.pairs(f)], 1))}

        def train_step(self, batch):
            losses.append((loss := super().train_step(batch)).item())
            return loss

    model, losses = Model(), []
    batches = [s.by_name(ids) | {"label": labels} for ids, labels in s.batches()]

    def epoch():
        losses.clear()
        with mock.patch.multiple(model, eval_step=mock.DEFAULT, load_weights=mock.DEFAULT):
            model.fit(batches)
        return np.mean(losses)

    return model, epoch


def recbole(s):
    from recbole.config import Config
    from recbole.data import create_dataset
    from recbole.data.dataloader import TrainDataLoader
    from recbole.model.context_aware_recommender import PNN
    from recbole.trainer import Trainer

    names = ["user_id", "item_id", *s.names[2:]]
    (s.folder / "clicks").mkdir(exist_ok=True)
    np.savetxt(
        s.folder / "clicks" / "clicks.inter", np.c_[s.ids, s.labels], "%d", "\t", comments="",
        header="\t".join([*(f"{name}:token" for name in names), "label:float"]),
    )  # fmt: skip
    settings = {
        "data_path": str(s.folder), "checkpoint_dir": str(s.folder), "use_gpu": False,
        "load_col": {"inter": [*names, "label"]}, "train_neg_sample_args": None,
        "eval_args": {"mode": "labeled"}, "metrics": ["AUC"], "valid_metric": "AUC",
        "embedding_size": s.dim, "mlp_hidden_size": s.hidden, "dropout_prob": 0.0,
        "train_batch_size": s.batch, "epochs": 1, "use_outer": False, "shuffle": False,
    }  # fmt: skip
    # RecBole's compatibility step needs names that NumPy 2 has dropped, and it logs to the cwd.
    with mock.patch.object(Config, "compatibility_settings"), mock.patch("sys.argv", [""]):
        config = Config("PNN", "clicks", config_dict=settings)
    dataset = create_dataset(config)
    dataset._change_feat_format()
    model = PNN(config, dataset)
    with mock.patch("recbole.trainer.trainer.get_tensorboard"):
        trainer = Trainer(config, model)
    loader = TrainDataLoader(config, dataset, None, shuffle=False)

    def epoch():
        trainer.fit(loader, saved=False, verbose=False)
        return trainer.train_loss_dict[0]

    return model, epoch


def rechub(s):
    from torch_rechub.basic.features import SparseFeature
    from torch_rechub.models.ranking import DeepFFM
    from torch_rechub.trainers import CTRTrainer

    def features(times, dim):
        return [
            SparseFeature(n, size * times, dim) for n, size in zip(s.names, s.sizes, strict=True)
        ]

    dim = min(s.dim, 4)
    model = DeepFFM(features(1, 1), features(len(s.sizes), dim), dim, {"dims": s.hidden})
    trainer = CTRTrainer(model, model_path=str(s.folder))
    batches = [(s.by_name(ids), labels) for ids, labels in s.batches()]
    return model, lambda: trainer.train_one_epoch(batches)


def _plain_loop(model, loss_of, batches):
    """For the libraries whose wheels have no training loop for one process."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    def step(batch):
        optimizer.zero_grad()
        (loss := loss_of(*batch)).backward()
        optimizer.step()
        return loss.item()

    return model, lambda: np.mean([step(batch) for batch in batches])


def torchfm(s):
    from torchfm.model.pnn import ProductNeuralNetworkModel

    model = ProductNeuralNetworkModel(s.sizes, s.dim, s.hidden, 0.0, "inner")
    return _plain_loop(model, lambda ids, y: binary_cross_entropy(model(ids), y), s.batches())


def torchrec(s):
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
    from torchrec.models.dlrm import DLRM

    tables = [
        EmbeddingBagConfig(
            name=name, embedding_dim=s.dim, num_embeddings=size, feature_names=[name]
        )
        for name, size in zip(s.names, s.sizes, strict=True)
    ]
    model = DLRM(EmbeddingBagCollection(tables), 2, [s.dim], [*s.hidden, 1])

    def loss_of(ids, labels):
        values = ids.T.flatten()
        sparse = KeyedJaggedTensor(s.names, values, lengths=torch.ones_like(values))
        return binary_cross_entropy_with_logits(model(ids[:, :2] % 3.0, sparse)[:, 0], labels)

    return _plain_loop(model, loss_of, s.batches())


MODELS = {
    "DeepCTR-Torch PNN": deepctr,
    "FuxiCTR PNN": fuxictr,
    "RecBole PNN": recbole,
    "torch-rechub DeepFFM": rechub,
    "torchfm PNN": torchfm,
}
if HAS_TORCHREC:
    MODELS["TorchRec DLRM"] = torchrec


def build(name, setting):
    """The same model and a quiet epoch function, each time that it is called."""
    torch.manual_seed(0)
    model, epoch = MODELS[name](setting)

    def quiet():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return float(epoch())

    return model, quiet

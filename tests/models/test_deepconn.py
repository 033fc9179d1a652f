import itertools

import pytest
import torch

import fastrec
from fastrec.data.synthetic import synthetic_reviews
from fastrec.models import DeepCoNN
from fastrec.models.towers import TfidfTower
from fastrec.train.experiment import Experiment
from fastrec.train.inference import predict
from fastrec.train.recommender import Recommender
from fastrec.train.settings import DeepConnSettings
from tests.compare import assert_close
from tests.ops.entries import oracle_of

every_variant = pytest.mark.parametrize("variant", DeepCoNN.VARIANTS)


def random_model(variant="full", **options):
    sizes = {"filters": 7, "latent": 5, "users": 4, "items": 4, "idf": torch.rand(30)}
    model = DeepCoNN(torch.randn(30, 6), variant=variant, **sizes, **options)
    for values in (model.offset, model.linear, *model.biases.parameters()):
        if values is not None:
            torch.nn.init.normal_(values)
    return model.eval()


def side():
    return torch.randint(30, (4, 9)), torch.tensor([9, 0, 2, 5]), torch.arange(4)


def test_the_rating_is_the_papers_factorization_machine():
    model, (users, _, _), (items, _, _) = random_model(), side(), side()
    halves = []
    for tower, tokens in zip(model.towers.values(), (users, items), strict=True):
        [conv] = tower.encoder.convolutions
        pooled = oracle_of("text_cnn")(
            tokens, tower.encoder.embedding.weight, conv.weight, conv.bias, 0
        )
        halves.append(tower.head[0](pooled))
    z = torch.cat(halves, 1)
    expected = model.offset + z @ model.linear + oracle_of("fm_dense")(z, model.fm.v)
    assert_close([model(users, items)], [expected])


@every_variant
def test_one_product_of_encodings_scores_every_pair(variant):
    model, users, items = random_model(variant, biases=True), side(), side()
    model.blend(0.3, 4.0, torch.randn(4), torch.randn(4))
    u, i = torch.tensor(list(itertools.product(range(4), repeat=2))).T
    pairs = model(*(x for a, b in zip(users, items, strict=True) for x in (a[u], b[i])))
    assert_close([(model.encode_users(*users) @ model.encode_items(*items).T).flatten()], [pairs])


@pytest.mark.parametrize("variant", ["full", "tfidf"])
def test_bad_inputs_are_refused_and_empty_ones_are_not(variant):
    model, (tokens, lengths, ids) = random_model(variant, biases=True), side()
    with pytest.raises(ValueError, match=r"users has shape \[4, 1\]; expected \[4\]"):
        model(tokens, tokens, users=ids[:, None])
    with pytest.raises(IndexError, match="got the length 10"):
        model(tokens, tokens, lengths + 1)
    with pytest.raises(IndexError):
        model(tokens - 30, tokens)
    assert model(tokens[:, :0], tokens).isfinite().all()


def test_tfidf_is_a_unit_vector_of_counts_times_idf():
    tower = TfidfTower(torch.rand(30), 7, 5, 0.0)
    tokens, lengths, _ = side()
    counts = torch.stack(
        [t[:n].bincount(minlength=30) for t, n in zip(tokens, lengths, strict=True)]
    )
    vectors = torch.nn.functional.normalize(counts * tower.idf)
    assert_close(
        [tower(tokens, lengths, None)], [tower.head((vectors @ tower.filters.weight).relu())]
    )


def test_fused_and_reference_models_train_alike_step_by_step(kernel):
    def losses():
        torch.manual_seed(1)
        model = random_model(train_vectors=True).train().to(kernel.device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(4 if kernel.name == "triton" else 30):
            batch = [x.to(kernel.device) for pair in zip(side(), side(), strict=True) for x in pair]
            loss = (model(*batch) - 3).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    fused = list(losses())
    with fastrec.use_backend("reference"):
        assert fused == pytest.approx(list(losses()), rel=1e-4)


@pytest.fixture(scope="module")
def experiment():
    settings = DeepConnSettings(
        length=100, dim=32, filters=32, epochs=8, batch_size=32, biases=False
    )
    return Experiment(synthetic_reviews(3000, 700, 250), settings)


@every_variant
def test_every_variant_learns(experiment, variant):
    _, scores = experiment.run(variant=variant)
    assert scores["test"]["mse"] < 0.9 * experiment.baselines()["mean"]["mse"]


def test_the_recommender(experiment):
    model, _ = experiment.run(biases=True)
    corpus, recommender = experiment.corpus, Recommender(model, experiment.corpus)
    users, items = ["nobody", *corpus.users], ["nothing", *corpus.items]
    user_ids, item_ids, _ = corpus.test.inputs
    unmet = torch.tensor(
        [
            i not in corpus.user_documents.others_of(u)
            for u, i in zip(user_ids, item_ids.numpy(), strict=True)
        ]
    )
    scores = recommender.score([users[u] for u in user_ids], [items[i] for i in item_ids])
    assert_close([scores[unmet]], [predict(model, corpus.test)[unmet]])

    every = recommender.score([users[1]] * len(corpus.items), items[1:])
    best = recommender.top_items(users[1], 5, reviewed=True)
    assert [value for _, value in best] == pytest.approx(every.topk(5).values.tolist())
    left_out = set(items[1:]) - {name for name, _ in recommender.top_items(users[1], 10**6)}
    trained_on = {items[i] for i in corpus.user_documents.others_of(1)}
    assert left_out == trained_on | set(corpus.held_out_items.get(users[1], ())) & set(items)

    recommender = Recommender(experiment.run()[0], corpus)
    recommender.add_users({"kind": "word1 tone11 word2 " * 5, "harsh": "word1 tone7 word2 " * 5})
    recommender.add_items({"new": ""})
    kind, harsh, unknown = recommender.score(["kind", "harsh", "nobody"], ["new"] * 3)
    assert kind > harsh + 0.2
    assert abs(unknown - experiment.bias_model.mean) < 0.7
    with pytest.raises(ValueError, match="'kind' is known already"):
        recommender.add_users({"kind": ""})

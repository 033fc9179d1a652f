"""DeepCoNN from reviews to recommendations. Needs the `train` extra.

    python examples/deepconn_reviews.py [REVIEWS]

REVIEWS is a file with a user, an item, a rating and a text in each row. Without one, the reviews
are synthetic.
"""

import sys
import tempfile

from fastrec.train import load, train

reviews = sys.argv[1] if len(sys.argv) > 1 else None
with tempfile.TemporaryDirectory() as folder:
    report = train("deepconn", reviews, dim=50, epochs=5, out=folder).report
    model = load(folder)

user = next(iter(model.recommender.users))
print(f"best items for {user}: {model.recommend(user, k=3)}")
print(f"test MSE of user and item biases: {report['baseline']['mse']:.3f}")
print(f"test MSE of DeepCoNN: {report['test']['mse']:.3f}")

"""Training, scoring and recommending for DeepCoNN, which predicts ratings from review text."""

"""Training and scoring for models of tabular clicks or ratings, such as PNN, FM, FFM and DeepFM."""

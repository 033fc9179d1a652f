"""Training and scoring, for the command line and for Python."""

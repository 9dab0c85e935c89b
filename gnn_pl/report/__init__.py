"""Drawing: a run's figures, its page and its closing table."""

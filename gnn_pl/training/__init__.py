"""Fitting weights: the LightningModule, the learning rules, and losses and scores."""

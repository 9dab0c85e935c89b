"""Plain `nn.Module`s: layers, networks, baselines and learning rules. No Lightning here."""

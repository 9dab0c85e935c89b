"""The mender, which repairs noisy inputs from the inputs that are correlated with them."""

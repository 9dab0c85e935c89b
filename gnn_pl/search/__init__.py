"""Finding a structure from data, as a stage of its own on a Lightning Trainer."""

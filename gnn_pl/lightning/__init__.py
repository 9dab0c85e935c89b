"""The plugin: the LightningModules and callbacks that search and train."""

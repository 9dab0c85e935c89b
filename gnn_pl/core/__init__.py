"""What all other packages share: `Structure`, `Task`, `Inputs`, errors and safe file writing."""

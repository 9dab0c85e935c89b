"""What every other part speaks: `Structure`, `Task`, `Inputs`, errors and whole files."""

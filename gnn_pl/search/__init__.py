"""The searches, which read rows and produce a `Structure`. No Lightning here."""

"""Makes cases from what users have: words, sweeps, tables, other tools' logs and models."""

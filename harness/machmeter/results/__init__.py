"""Records, where they are stored, and what follows from them. Nothing here needs torch."""

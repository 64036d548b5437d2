"""One training loop, and the two things that it trains: KBGN and the relationship encoder."""

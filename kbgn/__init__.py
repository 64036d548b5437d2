"""The KBGN visual-dialogue model."""

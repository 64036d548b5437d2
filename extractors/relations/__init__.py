"""The relationship encoder, its annotations, and the stage that stores its edges."""

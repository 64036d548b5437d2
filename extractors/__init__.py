"""Models that turn images and text into features, and the store that they fill."""

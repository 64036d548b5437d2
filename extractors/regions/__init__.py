"""Region features: the detectors and the stage that runs them."""

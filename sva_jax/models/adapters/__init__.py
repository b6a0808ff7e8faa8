"""Models of other frameworks, behind a `Classifier`."""

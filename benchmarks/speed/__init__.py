"""How fast passes, searches and training are."""

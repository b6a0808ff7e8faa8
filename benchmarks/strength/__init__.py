"""How often the attacks fool a model."""

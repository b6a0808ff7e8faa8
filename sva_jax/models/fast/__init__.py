"""How the layers run quickly. Networks and searches know nothing of what is in here."""

"""The ported networks, each laid out as its paper's table."""

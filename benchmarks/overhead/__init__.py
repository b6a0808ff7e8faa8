"""What the functions and commands cost around the attack itself."""

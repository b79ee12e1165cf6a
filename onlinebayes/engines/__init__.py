"""How each model learns: every engine takes rows, and gives a posterior."""

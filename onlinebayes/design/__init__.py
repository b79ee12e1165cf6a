"""From a formula and a batch to design rows."""

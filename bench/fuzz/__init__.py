"""Each module has `SEEDS`: its targets, each with an input to start from. A NUL separates the parts of an input."""

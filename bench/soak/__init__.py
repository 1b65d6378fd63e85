"""The soak: a model API, its clients, and the proxy between them."""

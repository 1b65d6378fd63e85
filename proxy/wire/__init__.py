"""Connections, HTTP/1 framing, the pool, TLS and the CA. Knows no policy."""

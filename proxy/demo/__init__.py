"""A flaky, limited API and a naive client, for `outrigger demo` and the compose file."""

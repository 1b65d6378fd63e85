"""The proxy as a Windows service."""

"""Keeps the replies to reads, so that the API is asked less, or sends less."""

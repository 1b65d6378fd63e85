"""The journal, the outbox and refresh tokens in PostgreSQL. Imported only where the file has `server.database`."""

"""The admin port: metrics, health checks, the CA and the status page. It changes nothing."""

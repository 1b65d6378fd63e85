server:
  redis: ${OUTRIGGER_REDIS:-}
  database: ${OUTRIGGER_DATABASE:-}
  outbox_key: ${OUTRIGGER_OUTBOX_KEY:-}
hosts:
  api:
    rate_limit: 20/s
    outbox: true
    tls: {ca: /demo/ca.pem} # the demo API's certificate is from a private CA

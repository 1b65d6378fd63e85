server:
  redis: ${OUTRIGGER_REDIS:-}
hosts:
  api:
    rate_limit: 20/s
    tls: {ca: /demo/ca.pem} # the demo API's certificate is from a private CA

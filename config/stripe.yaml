# yaml-language-server: $schema=outrigger.schema.json
# From docs.stripe.com/rate-limits. In test mode the rate is 25/s.
hosts:
  api.stripe.com:
    rate_limit: {rate: 100/s, per: Authorization}
    idempotency: {generate: true}          # Stripe honours Idempotency-Key, so every POST becomes safe to retry
    routes:
      - match: GET /v1/*/search
        rate_limit: {rate: 20/s, per: Authorization}

# yaml-language-server: $schema=outrigger.schema.json
# Everything is optional, and a change applies within two seconds. docs/configuration.md lists every setting.

hosts:
  api.example.com:
    rate_limit: 100/min                    # calls over it wait their turn
    timeouts: {attempt: 10s, total: 25s}   # for a client that gives up at 30 s
    retry: {not_processed: [429]}          # this API does nothing when it throttles, so even a POST is sent again
    routes:
      - match: POST /v1/search             # a POST that only reads
        retry: {methods: [POST]}

# yaml-language-server: $schema=outrigger.schema.json
# The limits depend on the account and the model, and are read from the x-ratelimit-* headers.
hosts:
  api.openai.com:
    timeouts: {wait: 2min, write_wait: 2min}   # limits are by the minute; lower these if the client waits less
    retry: {not_processed: [429]}              # a call that is refused generates nothing
    routes:
      - match: POST /v1/embeddings             # changes nothing, though a repeat may be billed again
        retry: {methods: [POST]}

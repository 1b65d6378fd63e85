# yaml-language-server: $schema=outrigger.schema.json
# A batch on a budget. The API's own limits are read from its headers, and each reply's tokens are counted.
# A chat stream reports its tokens only with stream_options.include_usage; otherwise the proxy guesses.
hosts:
  api.openai.com:
    rate_limit:
      rate: 20000000 tokens/month             # your budget, for any 31 days
      concurrency: 8                          # the calls under way can overshoot it
    timeouts: {wait: 2min, write_wait: 2min}  # time to sit out the API's limits for each minute

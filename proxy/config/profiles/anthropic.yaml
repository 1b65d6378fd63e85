title: Anthropic
hosts: [api.anthropic.com]
policy:
  # Each family of models has limits of its own, so a refusal for one model need not hold another.
  # Source: anthropic-sdk-python 2.25.0, types/beta/organization/workspaces/beta_workspace_rate_limit.py
  rate_limit:
    per: [X-Api-Key, Authorization, {json: model}]
  replies:
    # A spent budget looks like a rate limit, but lasts. Source: anthropic-sdk-python, _error_classes.py, and
    # types/shared/ (enforced_spend_limit_reached_error.py and contract_spend_limit_reached_error.py)
    - status: 429
      when: {json: error.details.error_code, is: [enforced_spend_limit_reached, contract_spend_limit_reached]}
      means: final
    # After any other 429, the SDK resends every call, with no key. Source: anthropic-sdk-python, _base_client.py
    - {status: 429, means: throttled, not_processed: true}
    # 529 is an overload that passes. Source: anthropic-sdk-python, _error_classes.py and _base_client.py
    - {status: 529, means: temporary}
    # This 503 may have saved a part of the write. Source: anthropic-sdk-python, types/change_outcome_unknown_error.py
    - {status: 503, when: {json: error.details.error_code, is: change_outcome_unknown}, means: unknown}
    # This one did create the workspace, so it must not be sent again.
    # Source: anthropic-sdk-python, types/organization/workspace_created_incomplete_error.py
    - {status: 503, when: {json: error.details.error_code, is: workspace_created_incomplete}, means: settled}
  routes:
    # Counting tokens creates nothing. Source: anthropic-sdk-python, resources/messages/messages.py
    - {match: POST /v1/messages/count_tokens, retry: {methods: [POST]}}
    # The SDK resends a message that met an overload, with no key. Source: anthropic-sdk-python, _base_client.py
    - match: POST /v1/messages
      replies:
        - {status: 529, when: {json: error.type, is: overloaded_error}, means: temporary, not_processed: true}
      # Long enough to sit out a per-minute limit, and far within the SDK's timeout of ten minutes.
      # Source: anthropic-sdk-python, _constants.py
      timeouts: {write_wait: 90s}
      # A stream has usage in `message_start`, and then in `message_delta`, whose figures replace those. Reads of the
      # prompt cache are left out, as the API's own limits leave them out. Source: anthropic-sdk-python 2.25.0,
      # types/usage.py and lib/streaming/_messages.py; skills.sh, anth-rate-limits (not Anthropic's own)
      cost:
        actual:
          json: >-
            sum([usage.input_tokens || message.usage.input_tokens,
            usage.cache_creation_input_tokens || message.usage.cache_creation_input_tokens,
            usage.output_tokens || message.usage.output_tokens][?@])
    # Fetching a token. Source: anthropic-sdk-python, lib/credentials/_constants.py
    - {match: POST /v1/oauth/token, idempotency: {dedupe: false}}

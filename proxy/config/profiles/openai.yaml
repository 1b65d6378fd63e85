title: OpenAI
# With the regions, and mutual TLS. Source: openai-python 3.77.0, _data_residency.py and auth/_x509.py
hosts: [api.openai.com, "*.api.openai.com"]
policy:
  # Limits are set for each model. Source: openai-python 3.76.1, types/admin/organization/projects/project_rate_limit.py
  rate_limit:
    per: [Authorization, {json: model}]
  replies:
    # No wait brings back spent credit or a spent budget. Source: openai/codex,
    # codex-rs/core/tests/suite/quota_exceeded.rs; openai-python, types/beta/session_turn_error.py
    - status: 429
      when:
        json: error.code
        is: [insufficient_quota, credit_balance_exhausted, billing_not_active, project_spend_limit_exceeded,
             organization_spend_limit_exceeded, organization_usage_limit_exceeded]
      means: final
    # Such errors share one type, whatever their code.
    # Source: learn.microsoft.com/microsoft-cloud/dev/dev-proxy/concepts/openai-insufficient-quota (not OpenAI's own)
    - {status: 429, when: {json: error.type, is: insufficient_quota}, means: final}
    # After any other 429, the SDK resends every call, with no key. Source: openai-python, _base_client.py
    - {status: 429, means: throttled, not_processed: true}
  routes:
    # Usage stands at the top of a reply or of a stream's last chunk, and in the last event of a response within that
    # response. Source: openai-python 3.77.0, types/ (completion_usage.py, images_response.py, and in responses/,
    # response_completed_event.py)
    - match: POST /v1/responses
      <<: &generation
        cost: &usage
          actual: {json: usage.total_tokens || response.usage.total_tokens}
        # Long enough to sit out a per-minute limit, and far within the SDK's timeout of ten minutes.
        # Source: openai-python, _constants.py
        timeouts: {write_wait: 90s}
    # A stream has no usage unless it asks. On a route of its own it is judged by its size, and not by what other calls
    # cost. Source: openai-python, types/chat/chat_completion_stream_options_param.py
    - match: POST /v1/chat/completions
      when: &stream_without_usage {json: "stream && !(stream_options.include_usage)"}
      <<: *generation
    - {match: POST /v1/completions, when: *stream_without_usage, <<: *generation}
    - {match: POST /v1/chat/completions, <<: *generation}
    - {match: POST /v1/completions, <<: *generation}
    - {match: POST /v1/responses/compact, <<: *generation}
    - {match: POST /v1/images/*, <<: *generation}
    # These compute an answer and store nothing, though a repeat may be billed. Source: openai-python, resources/
    # (embeddings.py, moderations.py, responses/input_tokens.py and vector_stores/vector_stores.py)
    - {match: POST /v1/embeddings, retry: {methods: [POST]}, cost: *usage}
    - {match: POST /v1/moderations, retry: {methods: [POST]}}
    - {match: POST /v1/responses/input_tokens, retry: {methods: [POST]}}
    - {match: POST /v1/vector_stores/*/search, retry: {methods: [POST]}}

title: GitHub
# The second is for data residency. Source: github/docs, content/admin/data-residency
hosts: [api.github.com, "*.ghe.com"]
# Source: github/docs, content/rest/using-the-rest-api/using-pagination-in-the-rest-api.md
per_page: 30
policy:
  # A 304 does not count against the hourly limit, if the call was authorized.
  # Source: github/docs, content/rest/using-the-rest-api/best-practices-for-using-the-rest-api.md
  cost:
    free: {status: 304, when: {header: Authorization}}
  replies:
    # A secondary limit shows in the message. Without a hint in the headers the wait is a minute, and calling on risks
    # a ban. Source: github/docs, content/rest/using-the-rest-api/rate-limits-for-the-rest-api.md; the wording is from
    # @octokit/plugin-throttling 11.0.5, dist-src/index.js
    - status: [403, 429]
      when: {json: message, is: "*secondary rate*"}
      means: throttled
      wait: 60s
      scope: credential
  routes:
    # A document without the word "mutation" only reads. Source: graphql/graphql-spec, "Section 2 -- Language.md"
    - match: POST /graphql
      name: graphql-query
      when: {json: query, not: "*mutation*"}
      retry: {methods: [POST]}
      replies:
        # GraphQL may tell a secondary limit with a 200, and the same wait applies.
        # Source: github/docs, content/graphql/overview/rate-limits-and-query-limits-for-the-graphql-api.md
        - &secondary
          status: [200, 403]
          when: {json: "errors[].message", is: "*secondary rate*"}
          means: throttled
          wait: 60s
          scope: credential
        # Spent points give a 200 too, with the reset in the headers.
        # Source: that page, and @octokit/plugin-throttling 11.0.5, dist-src/wrap-request.js. The second spelling is
        # from a reply in github.com/yanyongyu/githubkit/issues/271
        - &primary {status: 200, when: {json: "errors[].type", is: [RATE_LIMITED, RATE_LIMIT]}, means: throttled}
    # A mutation meets the same limits. GitHub does not say that it then did nothing. Source: that page
    - match: POST /graphql
      name: graphql-mutation
      replies:
        - *secondary
        - *primary
        # With no `data` at all, nothing was run, unless the server itself failed.
        # Source: graphql/graphql-spec, "Section 7 -- Response.md"
        - status: 200
          when:
            - {json: "!contains(keys(@), 'data')"}
            - {json: errors, not: ["*INTERNAL*", "*nternal*", "*went wrong*", "*TIMEOUT*", "*imeout*", "*timed out*"]}
          means: final
    # Fetching an installation's token. Source: @octokit/plugin-throttling 11.0.5, dist-src/wrap-request.js
    - {match: POST /app/installations/*/access_tokens, idempotency: {dedupe: false}}

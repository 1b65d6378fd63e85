groups:
  - name: outrigger
    rules:
      - alert: OutriggerCallsFail
        # By level, since a host in trouble may go from one state to another. A backlog has its own alert.
        expr: max by (job, host) (outrigger_host_state{level="bad", state!="backlog"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.host }} fail. Run outrigger status for the cause."
      - alert: OutriggerThrottled
        expr: max by (job, host) (outrigger_host_state{state="throttled"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} keeps throttling. Run outrigger report for a rate_limit."
      - alert: OutriggerQueueGrows
        expr: outrigger_queued > 10 and deriv(outrigger_queued[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.host }} arrive faster than its limit lets them go."
      - alert: OutriggerUnknownWrites
        expr: outrigger_journal_entries{state=~"unknown|missing"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A write may or may not have taken effect. Run outrigger journal."
      - alert: OutriggerBacklogIsOld
        expr: max by (job, host) (outrigger_outbox_oldest_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "Jobs for {{ $labels.host }} have waited for over 15 minutes. Run outrigger outbox."
      - alert: OutriggerJobsNeedAPerson
        # A lookup may still settle an unknown job in this time.
        expr: max by (job, host, state) (outrigger_outbox_jobs{state=~"rejected|unknown|expired"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Jobs for {{ $labels.host }} are {{ $labels.state }}. Run outrigger outbox."
      - alert: OutriggerStoreFails
        expr: increase(outrigger_store_errors_total{store=~"journal|outbox|tokens"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.store }} cannot be written. See the log."
      - alert: OutriggerFileRejected
        expr: outrigger_config_rejected == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The file is rejected, and a restart would fail. Run outrigger check."
      - alert: OutriggerNeedsAttention
        # What the status page lists, and no other rule covers.
        expr: |
          outrigger_attention{kind=~"open_writes|reference_missing|route_unmatched|lookup_failing|not_intercepted|cost_unread|jobs_held|outbox_full|outbox_key_missing|journal_damaged|restart_needed|secret_file_unusable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The proxy needs a person ({{ $labels.kind }}). Run outrigger status."
      - alert: OutriggerDatabaseDown
        expr: outrigger_attention{kind="database_down"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The database is down, so no job is accepted or sent."
      - alert: OutriggerRedisDown
        expr: outrigger_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Redis is down. Each instance keeps to its share of the limits."

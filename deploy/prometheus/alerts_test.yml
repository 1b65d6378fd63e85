# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'outrigger_requests_total{host="bad", status="200"}', values: 0+90x30}
      - {series: 'outrigger_requests_total{host="bad", status="502"}', values: 0+10x30}
      - {series: 'outrigger_requests_total{host="good", status="404"}', values: 0+90x30}
      - {series: 'outrigger_requests_total{host="good", status="502"}', values: 0+1x30}
    alert_rule_test:
      - alertname: OutriggerCallsFail
        eval_time: 25m
        exp_alerts:
          - exp_labels: {host: bad, severity: warning}
            exp_annotations: {summary: "Over 5% of the calls to bad fail, after retries."}
  - interval: 1m
    input_series:
      - {series: 'outrigger_attempts_total{host="bad"}', values: 0+100x30}
      - {series: 'outrigger_throttled_total{host="bad"}', values: 0+20x30}
      - {series: 'outrigger_attempts_total{host="good"}', values: 0+100x30}
      - {series: 'outrigger_throttled_total{host="good"}', values: 0+2x30}
    alert_rule_test:
      - alertname: OutriggerThrottled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {host: bad, severity: warning}
            exp_annotations: {summary: "bad keeps throttling. Run outrigger report for a rate_limit."}
  - interval: 1m
    input_series:
      - {series: 'outrigger_queued{host="bad"}', values: 0+10x30}
      - {series: 'outrigger_queued{host="good"}', values: 300-5x30}
    alert_rule_test:
      - alertname: OutriggerQueueGrows
        eval_time: 25m
        exp_alerts:
          - exp_labels: {host: bad, severity: warning}
            exp_annotations: {summary: "Calls to bad arrive faster than its limit lets them go."}
  - interval: 1m
    input_series:
      - {series: 'outrigger_journal_entries{state="unknown"}', values: 0x10 1x20}
      - {series: 'outrigger_journal_entries{state="reply_missed"}', values: 3x30}
    alert_rule_test:
      - alertname: OutriggerUnknownWrites
        eval_time: 25m
        exp_alerts:
          - exp_labels: {state: unknown, severity: critical}
            exp_annotations: {summary: "A write may or may not have taken effect. Run outrigger journal."}
  - interval: 1m
    input_series:
      - {series: 'outrigger_config_rejected{instance="bad"}', values: 0x10 1x20}
      - {series: 'outrigger_config_rejected{instance="good"}', values: 1x10 0x20}
    alert_rule_test:
      - alertname: OutriggerFileRejected
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "The file is rejected, and a restart would fail. Run outrigger check."}
  - interval: 1m
    input_series:
      - {series: 'outrigger_redis_up{instance="bad"}', values: 1x10 0x20}
      - {series: 'outrigger_redis_up{instance="good"}', values: 1x23 0 0 1x5}
    alert_rule_test:
      - alertname: OutriggerRedisDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Redis is down. Each instance keeps to its share of the limits."}
  - interval: 1m
    input_series:
      - {series: 'outrigger_outbox_oldest_seconds{host="bad"}', values: 0+60x30}
      - {series: 'outrigger_outbox_oldest_seconds{host="good"}', values: 120x30}
      - {series: 'outrigger_outbox_jobs{host="bad", state="rejected"}', values: 0x10 2x20}
      - {series: 'outrigger_outbox_jobs{host="good", state="waiting"}', values: 50x30}
      - {series: 'outrigger_outbox_jobs{host="good", state="unknown"}', values: 0x22 1x8}
      - {series: 'outrigger_store_errors_total{store="outbox"}', values: 0x10 1+100x20}
      - {series: 'outrigger_store_errors_total{store="journal"}', values: 0x10 1x20}
    alert_rule_test:
      - alertname: OutriggerBacklogIsOld
        eval_time: 25m
        exp_alerts:
          - exp_labels: {host: bad, severity: warning}
            exp_annotations: {summary: "Jobs for bad have waited for over 15 minutes. Run outrigger outbox."}
      - alertname: OutriggerJobsNeedAPerson
        eval_time: 25m
        exp_alerts:
          - exp_labels: {host: bad, state: rejected, severity: critical}
            exp_annotations: {summary: "Jobs for bad are rejected. Run outrigger outbox."}
      - alertname: OutriggerStoreFails
        eval_time: 25m
        exp_alerts:
          - exp_labels: {store: outbox, severity: critical}
            exp_annotations: {summary: "The outbox cannot be written. See the log."}

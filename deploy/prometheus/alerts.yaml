# docs/runbook.md says what to do about each alert.
groups:
  - name: triad-service
    rules:
      # increase() misses what a counter reached before its first scrape. So a new process, or a new
      # series, counts with its whole value.
      - record: instance:triad_errors:increase10m
        expr: |
          triad_errors_total > 0 and on (job, instance) time() - process_start_time_seconds < 600
          or triad_errors_total > 0 unless last_over_time(triad_errors_total[1h] offset 10m)
          or increase(triad_errors_total[10m])
      - alert: TriadNotServing
        expr: up{job="triad"} unless on (job, instance) triad_model_info{version="current"}
        for: 3m
        labels: {severity: critical}
        annotations: {summary: The server does not answer or has no model.}
      - alert: TriadNotScraped
        expr: absent(up{job="triad"})
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Prometheus finds no server, so no other alert can fire."}
      - alert: TriadRestarting
        expr: changes(process_start_time_seconds{job="triad"}[30m]) > 2
        labels: {severity: warning}
        annotations: {summary: The server keeps restarting.}
      - alert: TriadOverloaded
        expr: sum by (namespace) (rate(triad_errors_total{reason="OVERLOADED"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Calls are being refused for lack of capacity.}
      - alert: TriadSlow
        expr: |
          histogram_quantile(0.99, sum by (namespace, le) (
            rate(triad_call_duration_seconds_bucket{method="Explain"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: More than 1% of Explain calls take over 100 ms.}
      - alert: TriadInternalErrors
        expr: sum by (namespace) (instance:triad_errors:increase10m{reason="INTERNAL"}) > 0
        labels: {severity: critical}
        annotations: {summary: A fault in the server failed a call.}
      - alert: TriadRecordFailed
        expr: sum by (namespace) (instance:triad_errors:increase10m{reason="RECORD_FAILED"}) > 0
        labels: {severity: critical}
        annotations: {summary: The decision record cannot be written. Answers are being withheld.}
      - alert: TriadRecordDiskLow
        expr: min by (namespace) (triad_record_disk_free_ratio) < 0.15
        for: 5m
        labels: {severity: warning}
        annotations: {summary: The decision record's disk is nearly full.}
      - alert: TriadLogLinesDropped
        expr: |
          increase(triad_log_lines_dropped_total[10m]) > 0
          or triad_log_lines_dropped_total > 0
            and on (job, instance) time() - process_start_time_seconds < 600
        labels: {severity: warning}
        annotations: {summary: The log is not being read fast enough.}

  # With a scrape every 30 s, this fires within 45 s of a flood's start.
  - name: triad-floods
    interval: 15s
    rules:
      - record: instance:triad_calls_lost:increase2m
        expr: |
          sum by (namespace, instance) (
            triad_dropped_calls_total and on (job, instance) time() - process_start_time_seconds < 120
            or increase(triad_dropped_calls_total[2m])
          ) + sum by (namespace, instance) (
            triad_errors_total{reason="OVERLOADED"}
              and on (job, instance) time() - process_start_time_seconds < 120
            or increase(triad_errors_total{reason="OVERLOADED"}[2m])
          )
      - alert: TriadDroppingCalls
        expr: |
          instance:triad_calls_lost:increase2m > 100
          unless instance:triad_calls_lost:increase2m
            <= 0.05 * sum by (namespace, instance) (
              triad_calls_total{code="OK"} and on (job, instance) time() - process_start_time_seconds < 120
              or increase(triad_calls_total{code="OK"}[2m])
            )
        labels: {severity: critical}
        annotations: {summary: A server is losing more than one call in twenty.}

  - name: triad-models
    rules:
      - alert: TriadGuardFailed
        expr: |
          sum by (namespace) (instance:triad_errors:increase10m{reason="RECONCILIATION_FAILED"}) > 0
        labels: {severity: critical}
        annotations: {summary: An explanation did not add up to the score and was withheld.}
      - alert: TriadScoreMismatch
        expr: sum by (namespace) (instance:triad_errors:increase10m{reason="SCORE_MISMATCH"}) > 0
        labels: {severity: critical}
        annotations: {summary: The scorer and the server disagree about a score.}
      - alert: TriadDecisionMismatch
        expr: sum by (namespace) (instance:triad_errors:increase10m{reason="DECISION_MISMATCH"}) > 0
        labels: {severity: critical}
        annotations: {summary: The caller and the server disagree about who is declined.}
      - alert: TriadDigestMismatch
        expr: sum by (namespace) (instance:triad_errors:increase10m{reason="DIGEST_MISMATCH"}) > 0
        labels: {severity: critical}
        annotations: {summary: A caller pins a version that the server lacks or that is withdrawn.}
      # This reads the gauge, which stays above 0 until the file is mended. The counter rises only once.
      - alert: TriadReloadFailed
        expr: triad_bundles_rejected > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: A bundle was rejected. Its model stops at a restart or after --unload-after.}
      - alert: TriadVersionsDiffer
        expr: |
          count by (namespace, model) (
            count by (namespace, model, digest) (triad_model_info{version="current"})
          ) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Replicas serve different versions of one model.}

  - name: triad-applicants
    rules:
      - record: model:triad_applicants:rate5m
        expr: sum by (namespace, model) (rate(triad_applicants_total[5m]))
      - record: feature:triad_feature_missing:rate5m
        expr: sum by (namespace, model, feature) (rate(triad_feature_missing_total[5m]))
      - record: feature:triad_feature_oov:rate5m
        expr: sum by (namespace, model, feature) (rate(triad_feature_oov_total[5m]))
      # The next two alerts subtract the previous day's share of applicants from the last 15 minutes'
      # share. They need 100 applicants in those minutes, as fewer give a noisy share.
      - alert: TriadMissingRateJumped
        expr: |
          sum_over_time(feature:triad_feature_missing:rate5m[15m])
            / ignoring (feature) group_left sum_over_time(model:triad_applicants:rate5m[15m])
          - sum_over_time(feature:triad_feature_missing:rate5m[1d] offset 30m)
            / ignoring (feature) group_left sum_over_time(model:triad_applicants:rate5m[1d] offset 30m)
          > 0.15
          and ignoring (feature) avg_over_time(model:triad_applicants:rate5m[15m]) * 900 >= 100
        for: 5m
        labels: {severity: critical}
        annotations: {summary: A feature is missing far more often. Letters may blame applicants for an outage.}
      - alert: TriadOovRateJumped
        expr: |
          sum_over_time(feature:triad_feature_oov:rate5m[15m])
            / ignoring (feature) group_left sum_over_time(model:triad_applicants:rate5m[15m])
          - sum_over_time(feature:triad_feature_oov:rate5m[1d] offset 30m)
            / ignoring (feature) group_left sum_over_time(model:triad_applicants:rate5m[1d] offset 30m)
          > 0.1
          and ignoring (feature) avg_over_time(model:triad_applicants:rate5m[15m]) * 900 >= 100
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A feature often has values that training never saw.}
      # The next four alerts read each server's latest 1,000 applicants, so they need no `for`. A
      # restart or a new model empties that window. Each rule then repeats its own last value, until
      # some server has enough applicants to measure again.
      - record: model:triad_drift:unmeasured
        expr: |
          max by (namespace, model) (max_over_time(triad_window_applicants[1h]))
          unless on (namespace, model) triad_score_psi
      - record: feature:triad_feature_psi:latest
        expr: |
          max by (namespace, model, feature) (triad_feature_psi)
          or feature:triad_feature_psi:latest and on (namespace, model) model:triad_drift:unmeasured
      - record: model:triad_score_psi:latest
        expr: |
          max by (namespace, model) (triad_score_psi)
          or model:triad_score_psi:latest and on (namespace, model) model:triad_drift:unmeasured
      - record: feature:triad_unseen_missing_ratio:latest
        expr: |
          max by (namespace, model, feature) (triad_unseen_missing_ratio)
          or feature:triad_unseen_missing_ratio:latest and on (namespace, model) model:triad_drift:unmeasured
      # The margin is over six standard errors of a decline rate among 1,000 applicants. For example,
      # it is 0.09 if the rate in training was 0.2.
      - record: model:triad_decline_ratio:beyond_margin
        expr: |
          max by (namespace, model) (
            abs(triad_decline_ratio - triad_training_decline_ratio)
            - 0.01 - 0.2 * sqrt(triad_training_decline_ratio * (1 - triad_training_decline_ratio))
          )
          or model:triad_decline_ratio:beyond_margin and on (namespace, model) model:triad_drift:unmeasured
      - alert: TriadFeatureDrift
        expr: feature:triad_feature_psi:latest > 0.25
        labels: {severity: warning}
        annotations: {summary: A feature's values are unlike those in training. Check its feed.}
      - alert: TriadScoreDrift
        expr: model:triad_score_psi:latest > 0.25
        labels: {severity: warning}
        annotations: {summary: The scores are unlike those in training.}
      - alert: TriadDeclineRateMoved
        expr: model:triad_decline_ratio:beyond_margin > 0
        labels: {severity: warning}
        annotations: {summary: Far more or fewer applicants are declined than in training.}
      - alert: TriadUnseenMissing
        expr: feature:triad_unseen_missing_ratio:latest > 0.02
        labels: {severity: critical}
        annotations: {summary: A feature that training always had is missing. The model is guessing.}
      - alert: TriadApplicantsRefused
        expr: |
          sum by (namespace) (rate(triad_errors_total{reason=~"FEATURE_OMITTED|FEATURE_INVALID"}[5m]))
          > 0.01 * sum by (namespace) (model:triad_applicants:rate5m)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1% of applicants have an omitted or unusable feature.}
      # Each new version is a new series, which may have held a letter before its first scrape.
      - alert: TriadLettersHeld
        expr: |
          sum by (namespace, model) (
            increase(triad_notices_total{notice="hold"}[1h]) > 0
            or triad_notices_total{notice="hold"} > 0
              unless last_over_time(triad_notices_total{notice="hold"}[1h] offset 1h)
            or triad_notices_total{notice="hold"} > 0
              and on (job, instance) time() - process_start_time_seconds < 3600
          )
        labels: {severity: warning}
        annotations: {summary: An applicant's letter is held. A person must look at it.}

# docs/runbook.md says what to do about each alert.
groups:
  - name: triad-service
    rules:
      - alert: TriadNotServing
        expr: up{job="triad"} unless on (job, instance) triad_model_info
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
        expr: sum by (namespace) (increase(triad_errors_total{reason="INTERNAL"}[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: A fault in the server failed a call.}
      - alert: TriadRecordFailed
        expr: sum by (namespace) (increase(triad_errors_total{reason="RECORD_FAILED"}[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: The decision record cannot be written. Answers are being withheld.}
      - alert: TriadRecordDiskLow
        expr: min by (namespace) (triad_record_disk_free_ratio) < 0.15
        for: 5m
        labels: {severity: warning}
        annotations: {summary: The decision record's disk is nearly full.}
      - alert: TriadLogLinesDropped
        expr: increase(triad_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: The log is not being read fast enough.}

  # With a scrape every 30 s, this fires within 45 s of a flood's start.
  - name: triad-floods
    interval: 15s
    rules:
      - record: instance:triad_calls_lost:increase2m
        expr: |
          sum by (namespace, instance) (increase(triad_dropped_calls_total[2m]))
          + sum by (namespace, instance) (increase(triad_errors_total{reason="OVERLOADED"}[2m]))
      - alert: TriadDroppingCalls
        expr: |
          instance:triad_calls_lost:increase2m > 100
          unless instance:triad_calls_lost:increase2m
            <= 0.05 * sum by (namespace, instance) (increase(triad_calls_total{code="OK"}[2m]))
        labels: {severity: critical}
        annotations: {summary: A server is losing more than one call in twenty.}

  - name: triad-models
    rules:
      - alert: TriadGuardFailed
        expr: |
          sum by (namespace) (increase(triad_errors_total{reason="RECONCILIATION_FAILED"}[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: An explanation did not add up to the score and was withheld.}
      - alert: TriadScoreMismatch
        expr: sum by (namespace) (increase(triad_errors_total{reason="SCORE_MISMATCH"}[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: The scorer and the server disagree about a score.}
      - alert: TriadDigestMismatch
        expr: sum by (namespace) (increase(triad_errors_total{reason="DIGEST_MISMATCH"}[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: A caller pins a version that the server does not have.}
      - alert: TriadCutoffHeld
        expr: sum by (namespace, model) (increase(triad_held_calls_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: Callers still get an older version's cutoff.}
      # This reads the gauge, which stays above 0 until the file is mended. The counter rises only once.
      - alert: TriadReloadFailed
        expr: triad_bundles_rejected > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: A bundle was rejected. A server that restarts now will not come up.}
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
      # The next four alerts read each server's latest 1,000 applicants, so they need no `for`.
      - alert: TriadFeatureDrift
        expr: max by (namespace, model, feature) (triad_feature_psi) > 0.25
        labels: {severity: warning}
        annotations: {summary: A feature's values are unlike those in training. Check its feed.}
      - alert: TriadScoreDrift
        expr: max by (namespace, model) (triad_score_psi) > 0.25
        labels: {severity: warning}
        annotations: {summary: The scores are unlike those in training.}
      # The margin is over six standard errors of a decline rate among 1,000 applicants. For example,
      # it is 0.09 if the rate in training was 0.2.
      - alert: TriadDeclineRateMoved
        expr: |
          max by (namespace, model) (
            abs(triad_decline_ratio - triad_training_decline_ratio)
            > 0.01 + 0.2 * sqrt(triad_training_decline_ratio * (1 - triad_training_decline_ratio))
          )
        labels: {severity: warning}
        annotations: {summary: Far more or fewer applicants are declined than in training.}
      - alert: TriadUnseenMissing
        expr: max by (namespace, model, feature) (triad_unseen_missing_ratio) > 0.02
        labels: {severity: critical}
        annotations: {summary: A feature that training always had is missing. The model is guessing.}
      - alert: TriadApplicantsRefused
        expr: |
          sum by (namespace) (rate(triad_errors_total{reason=~"FEATURE_OMITTED|FEATURE_INVALID"}[5m]))
          > 0.01 * sum by (namespace) (model:triad_applicants:rate5m)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1% of applicants have an omitted or unusable feature.}
      - alert: TriadNeedsReview
        expr: |
          sum by (namespace, model) (increase(triad_applicants_total{status="needs_review"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: An applicant was declined and no true reason can be given.}

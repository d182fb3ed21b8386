# A counter whose labels depend on the event first appears at 1, where increase() sees no change. So an alert on such
# a counter has three clauses: the series increased; it did not exist before the window; or it was missing from a
# successful scrape in the window, as after a restart. Every scrape has probity_in_flight.
groups:
  - name: probity
    rules:
      - alert: ProbityFailingRequests
        expr: |
          sum by (alias) (rate(probity_requests_total{status=~"5.."}[5m]))
            / sum by (alias) (rate(probity_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 2% of requests to {{ $labels.alias }} fail. The code label says why."}
      - alert: ProbityOverloaded
        expr: sum(rate(probity_requests_total{code="overloaded"}[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Requests are refused for lack of capacity. Look for a hung upstream, or add workers."}
      - alert: ProbityBadNumbers
        expr: |
          sum by (target, rule) (
            increase(probity_verification_failures_total[15m]) > 0
            or probity_verification_failures_total
              unless last_over_time(probity_verification_failures_total[1d] offset 15m)
            or probity_verification_failures_total
              and count_over_time(probity_verification_failures_total[15m])
                < ignoring (target, rule) group_left count_over_time(probity_in_flight[15m])
          ) > 0
        labels: {severity: ticket}
        annotations: {summary: "Replies from {{ $labels.target }} break the rule {{ $labels.rule }}."}
      - alert: ProbityUpstreamMisconfigured
        expr: |
          sum by (target, outcome) (
            increase(probity_attempts_total{outcome=~"bad_key|no_credit|wrong_url|unknown_model"}[10m]) > 0
            or probity_attempts_total{outcome=~"bad_key|no_credit|wrong_url|unknown_model"}
              unless last_over_time(probity_attempts_total[1d] offset 10m)
            or probity_attempts_total{outcome=~"bad_key|no_credit|wrong_url|unknown_model"}
              and count_over_time(probity_attempts_total[10m])
                < ignoring (target, outcome) group_left count_over_time(probity_in_flight[10m])
          ) > 0
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.target }} fails with {{ $labels.outcome }}. Run probity check --live."}
      - alert: ProbityTargetBenched
        expr: max by (target) (probity_breaker_state) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.target }} has had an open circuit breaker for ten minutes."}
      - alert: ProbityModelChanged
        # A version that is new for a target within a day. Pattern targets are excluded, since they have many.
        expr: |
          sum by (target, version) (probity_answers_total{target!~".*/[*]"}) > 0
            unless sum by (target, version) (count_over_time(probity_answers_total[1d] offset 30m))
            and on (target) sum by (target) (count_over_time(probity_answers_total[1d] offset 30m))
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.target }} now answers as {{ $labels.version }}. Run probity journal drift."}
      - alert: ProbityFallbacksRising
        expr: |
          sum by (alias) (rate(probity_answers_total{rank="fallback"}[15m]))
            / sum by (alias) (rate(probity_answers_total[15m]))
          > 0.05 + 2 * (
            sum by (alias) (rate(probity_answers_total{rank="fallback"}[1d] offset 1h))
              / sum by (alias) (rate(probity_answers_total[1d] offset 1h)) >= 0
            or 0 * sum by (alias) (rate(probity_answers_total[15m]))
          )
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Far more of {{ $labels.alias }}'s answers than usual come from a fallback model."}
      - alert: ProbityFallbackFailingSamples
        # From the state in the journal, so it holds between sparse samples and across a restart.
        expr: max by (alias, target) (probity_calibration_samples_failing) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.target }}, a target of {{ $labels.alias }}, fails its samples. Run probity check --live."
      - alert: ProbityUncalibratedAnswers
        expr: |
          sum by (alias, target) (
            increase(probity_calibrated_answers_total{map="no_map"}[15m]) > 0
            or probity_calibrated_answers_total{map="no_map"}
              unless last_over_time(probity_calibrated_answers_total[1d] offset 15m)
            or probity_calibrated_answers_total{map="no_map"}
              and count_over_time(probity_calibrated_answers_total[15m])
                < ignoring (alias, target, map) group_left count_over_time(probity_in_flight[15m])
          ) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.alias }} served answers of {{ $labels.target }} with no calibration map. Run probity check."
      - alert: ProbityBudgetNearlySpent
        # The gauge is absent while spend cannot be read, so the window keeps the alert firing through a restart.
        expr: max by (key, period) (max_over_time(probity_budget_used_ratio[10m])) >= 0.8
        labels: {severity: ticket}
        annotations:
          summary: "Key {{ $labels.key }} has spent {{ $value | humanizePercentage }} of its budget for the {{ $labels.period }}."
      - alert: ProbityStoreDown
        expr: max by (store) (probity_store_down) > 0
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.store }} store is failing. Run probity check --live."}
      - alert: ProbityKeySetAside
        expr: |
          sum by (upstream, number, outcome) (
            increase(probity_keys_set_aside_total{outcome!="rate_limited"}[10m]) > 0
            or probity_keys_set_aside_total{outcome!="rate_limited"}
              unless last_over_time(probity_keys_set_aside_total[1d] offset 10m)
            or probity_keys_set_aside_total{outcome!="rate_limited"}
              and count_over_time(probity_keys_set_aside_total[10m])
                < ignoring (upstream, number, outcome) group_left count_over_time(probity_in_flight[10m])
          ) > 0
        labels: {severity: ticket}
        annotations: {summary: "Key {{ $labels.number }} of {{ $labels.upstream }} fails with {{ $labels.outcome }}."}
      - alert: ProbityReloadRefused
        # The series starts at 0. The second clause is for an event before the first scrape.
        expr: |
          sum(
            increase(probity_config_reloads_total{result="refused"}[15m]) > 0
            or probity_config_reloads_total{result="refused"}
              unless last_over_time(probity_config_reloads_total[1d] offset 15m)
          ) > 0
        labels: {severity: ticket}
        annotations: {summary: "A config change was refused, and a restart would fail on it. The log says why."}
      - alert: ProbityTelemetryDropped
        # The series starts at 0. The second clause is for an event before the first scrape.
        expr: |
          sum by (sink) (
            increase(probity_telemetry_dropped_total[15m]) > 0
            or probity_telemetry_dropped_total
              unless last_over_time(probity_telemetry_dropped_total[1d] offset 15m)
          ) > 0
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.sink }} sink is too slow, and records are being lost."}

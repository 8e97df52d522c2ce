# Alert rules for Prometheus, on the metrics of `cleat serve`. See docs/serve.md.
groups:
  - name: cleat
    rules:
      - alert: CleatProblem
        expr: cleat_unrepaired > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has the fault {{ $labels.check }}, which is not repaired ({{ $labels.reason }})"
          description: Run `cleat doctor` on the node.
      - alert: CleatRepairsRecur
        expr: increase(cleat_repairs_total{outcome="success", check!~"dead-lease|empty-lease|orphaned-rules"}[1h]) > 2
        labels:
          severity: warning
        annotations:
          summary: "Something on {{ $labels.instance }} keeps causing the fault {{ $labels.check }}"
          description: "`cleat log` on the node has each repair."
      - alert: CleatBlind
        expr: cleat_unseen > 0 or time() - cleat_last_look_timestamp_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Cleat cannot examine all of {{ $labels.instance }}"
          description: The server's output says why.
      - alert: CleatGone
        expr: up == 0 and on (job, instance) last_over_time(cleat_last_look_timestamp_seconds[1d])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "`cleat serve` on {{ $labels.instance }} does not answer"
          description: Nothing repairs the node, or reports on it.
      - alert: CleatRangeNearlyFull
        expr: cleat_range_used / cleat_range_capacity > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.range }} of {{ $labels.network }} on {{ $labels.instance }} is nearly full"
          description: "`cleat ls` on the node shows who has the addresses."
      - alert: CleatCallsFail
        expr: increase(cleat_calls_total{verb="ADD", outcome="failure"}[10m]) > 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "ADDs of {{ $labels.plugin }} keep failing on {{ $labels.instance }}"
          description: Run `cleat log --failed` on the node.

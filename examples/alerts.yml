# Alerts for `streameval serve` or a Collector. List this file under rule_files: in prometheus.yml,
# and choose thresholds that suit your model.
groups:
  - name: streameval
    rules:
      # MCC is 0 for a model that guesses or always gives one answer, however skewed the classes are.
      # With no rows it is NaN, which no comparison passes, so a quiet hour is not a collapse.
      - alert: ModelCollapsed
        expr: streameval_mcc < 0.2 and streameval_rows >= 100
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} is hardly better than guessing"

      - alert: AccuracyDropped
        expr: streameval_accuracy < streameval_accuracy offset 1h - 0.1 and streameval_rows >= 100
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} is ten points less accurate than an hour ago"

      - alert: GroupFallsBehind
        expr: |
          streameval_group_accuracy < ignoring (group, missing) group_left () streameval_accuracy - 0.15
          and streameval_group_rows >= 100
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} does much worse for {{ $labels.group }}"

      - alert: NoRows
        expr: streameval_rows == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} has no rows in its window"

      # A killed writer is listed for up to a day, so this one clears itself after an hour.
      - alert: WriterSilent
        expr: streameval_writer_age_seconds{state="running"} > 60 < 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.writer }} stopped writing {{ $labels.name }} without closing"

      # Finished batch jobs have shards, and are silent by right.
      - alert: AllWritersSilent
        expr: streameval_last_write_age_seconds > 300 unless ignoring (state) streameval_writers{state="shard"}
        labels:
          severity: critical
        annotations:
          summary: "nothing has written {{ $labels.name }} for five minutes"

      - alert: ClockAhead
        expr: streameval_writer_clock_ahead_seconds > 60
        labels:
          severity: warning
        annotations:
          summary: "the clock of {{ $labels.writer }} is ahead, so its rows count late"

      - alert: KeysWereLost
        expr: streameval_restored_writers > streameval_restored_writers offset 1h
        labels:
          severity: critical
        annotations:
          summary: "keys of {{ $labels.name }} were removed, and only running writers restored theirs"

      - alert: NameUnreadable
        expr: streameval_read_success == 0 unless on (job, instance) streameval_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} is damaged, or has lost keys"

      - alert: StoreDown
        expr: streameval_store_up == 0 or up{job="streameval"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "the store behind {{ $labels.instance }} cannot be read"

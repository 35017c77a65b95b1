# Alerts for `streameval serve` or a Collector. List this file under rule_files: in prometheus.yml.
# `page` links to the view of `streameval serve` that shows the cause, at the address that is scraped.
groups:
  - name: streameval
    rules:
      # These two need no threshold: each window learns what is normal from its earlier steps.
      - alert: MetricChanged
        expr: streameval_alarm == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.metric }} of {{ $labels.name }} has moved away from its earlier steps"
          page: &metric_view "http://{{ $labels.instance }}/?name={{ $labels.name | urlquery }}&member={{ $labels.member | urlquery }}&metric={{ $labels.metric }}"

      - alert: GroupChanged
        expr: streameval_group_alarm == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.metric }} of {{ $labels.name }} has changed for {{ $labels.group }}"
          page: &group_view "http://{{ $labels.instance }}/?name={{ $labels.name | urlquery }}&member={{ $labels.member | urlquery }}&metric={{ $labels.metric }}\
            &group={{ if $labels.missing }}null{{ else }}{{ $labels.group | urlquery }}{{ end }}"

      # The next two find what was bad from the start.
      # MCC is 0 for a model that guesses or always gives one answer, however skewed the classes are.
      # Few rows or few positives give a wide interval, and none give NaN, so a quiet hour is no collapse.
      - alert: ModelCollapsed
        expr: streameval_interval_high{metric="mcc"} < 0.2
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} is hardly better than guessing"
          page: *metric_view

      # 1.5 / sqrt(rows) is three times the largest standard error that an accuracy can have.
      - alert: GroupFallsBehind
        expr: |
          streameval_group_accuracy + 1.5 / sqrt(streameval_group_rows)
          < on (job, instance, name, member) group_left () streameval_accuracy - 0.15
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} does much worse for {{ $labels.group }}"
          page: *group_view

      - alert: NoRows
        expr: streameval_rows == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} has no rows in its window"
          page: &name_view "http://{{ $labels.instance }}/?name={{ $labels.name | urlquery }}"

      # A killed writer is listed for up to a day, so this one clears itself after an hour.
      - alert: WriterSilent
        expr: streameval_writer_age_seconds{state="running"} > 60 < 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.writer }} stopped writing {{ $labels.name }} without closing"
          page: *name_view

      # Only publishers count: finished batch jobs are silent by right, and a backfill is no sign of life.
      - alert: AllWritersSilent
        expr: streameval_last_publish_age_seconds > 300 and streameval_live_writers == 0
        labels:
          severity: critical
        annotations:
          summary: "no service has written {{ $labels.name }} for five minutes"
          page: *name_view

      - alert: ClockAhead
        expr: streameval_writer_clock_ahead_seconds > 60
        labels:
          severity: warning
        annotations:
          summary: "the clock of {{ $labels.writer }} is ahead, so its rows count late"
          page: *name_view

      - alert: KeysWereLost
        expr: streameval_restored_writers > streameval_restored_writers offset 1h
        labels:
          severity: critical
        annotations:
          summary: "keys of {{ $labels.name }} were removed, and only running writers restored theirs"
          page: *name_view

      - alert: NameUnreadable
        expr: streameval_read_success == 0 unless on (job, instance) streameval_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} is damaged, or has lost keys"
          page: *name_view

      - alert: StoreDown
        expr: streameval_store_up == 0 or up{job="streameval"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "the store behind {{ $labels.instance }} cannot be read"
          page: "http://{{ $labels.instance }}/"

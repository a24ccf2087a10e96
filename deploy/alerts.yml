# Prometheus alert rules. Every replica reports the same gauges, hence `max`.
groups:
  - name: forge
    rules:
      - alert: ForgeDatabaseDown
        expr: min(forge_database_up) == 0
        for: 2m
        annotations:
          summary: Forge cannot reach Postgres, so it accepts no job and can raise no todo.
      - alert: ForgeDeliveriesStuck
        expr: max by (destination) (forge_outbox_age_seconds) > 900
        annotations:
          summary: Deliveries to {{ $labels.destination }} keep failing, so people may not be told.
      - alert: ForgeJobsFailing
        expr: >-
          sum(increase(forge_jobs_total{outcome="failed"}[1h])) > 5 and
          sum(increase(forge_jobs_total{outcome="failed"}[1h])) > 0.25 * sum(increase(forge_jobs_total[1h]))
        annotations:
          summary: More than a quarter of the last hour's jobs failed.
      - alert: ForgeQueueSlow
        expr: max by (runtime) (forge_queue_wait_seconds) > 1800
        annotations:
          summary: A job has waited half an hour for {{ $labels.runtime }}. Its limits may be too low.
      - alert: ForgeScheduleLate
        expr: max(forge_schedule_lateness_seconds) > 300
        annotations:
          summary: A schedule started more than five minutes late.
      - alert: ForgeStartsRefused
        expr: max by (runtime) (delta(forge_violations[1h])) > 0
        annotations:
          summary: '{{ $labels.runtime }} refused a start. Stock LibreChat bans an account at 20.'

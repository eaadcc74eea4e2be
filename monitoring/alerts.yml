# Prometheus alert rules for a ggflow worker that runs with --metrics, scraped under the job name ggflow.
groups:
  - name: ggflow
    rules:
      - alert: GgflowWorkerDown
        expr: up{job="ggflow"} == 0 or time() - ggflow_refreshed_timestamp_seconds > 120
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The worker is down or cannot reach Temporal, so no run goes on and no notice is sent.
      - alert: GgflowClusterUnreachable
        expr: ggflow_cluster_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The worker cannot read the cluster.
      - alert: GgflowRebalanceNeedsPerson
        expr: ggflow_rebalance_state{state=~"waiting|stopped"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The rebalance needs an approval, a decision or a resume. Run ggflow status.
      - alert: GgflowRebalanceBlocked
        expr: ggflow_rebalance_seconds_blocked > 1800
        labels: { severity: warning }
        annotations:
          summary: Other sessions or utilities have held the rebalance up for half an hour. Run ggflow status.
      - alert: GgflowRebalanceStalled
        # One copy of a large segment shows no progress until it ends. Allow for the longest that the plan estimates.
        expr: ggflow_rebalance_seconds_since_progress > 6 * 3600 and ignoring (state) ggflow_rebalance_state{state="working"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The rebalance is at work, but no step has ended and no row has moved for six hours.
      - alert: GgflowUnmirrored
        expr: ggflow_unmirrored_contents > 0 unless ignoring (state) ggflow_rebalance_state{state="working"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Some contents have no mirror in sync, and no rebalance is at work on them.
      - alert: GgflowUnmirroredForLong
        expr: ggflow_unmirrored_contents > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: For an hour, some content has had no mirror in sync.
      - alert: GgflowIcebergJobFailed
        expr: ggflow_iceberg_jobs_failed > 0
        labels: { severity: warning }
        annotations:
          summary: An Iceberg insert, merge or load has failed in the last hour. Run ggflow status.
      - alert: GgflowIcebergJobSlow
        expr: ggflow_iceberg_oldest_job_seconds > 6 * 3600
        labels: { severity: warning }
        annotations:
          summary: An Iceberg insert, merge or load has run for six hours.
      - alert: GgflowPublicationFailed
        expr: ggflow_publications_failed > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A committed SQL insert cannot reach its Iceberg table. See the view ggflow.publications.
      - alert: GgflowPublicationLate
        expr: ggflow_oldest_publication_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A committed SQL insert began over ten minutes ago, and is not yet in its Iceberg table.

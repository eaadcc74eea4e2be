rule_files: [../../monitoring/alerts.yml]
tests:
  - name: A run at work, which takes a mirror away for a while, alerts nobody
    interval: 1m
    input_series:
      - { series: 'up{job="ggflow"}', values: 1x30 }
      - { series: 'ggflow_rebalance_state{state="working"}', values: 1x30 }
      - { series: 'ggflow_rebalance_state{state="waiting"}', values: 0x30 }
      - { series: ggflow_rebalance_seconds_since_progress, values: 0+60x30 }
      - { series: ggflow_unmirrored_contents, values: 2x30 }
      - { series: ggflow_refreshed_timestamp_seconds, values: 0+60x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }
  - name: A parked run with a mirror down needs a person, and is not called stalled
    interval: 1m
    input_series:
      - { series: 'ggflow_rebalance_state{state="working"}', values: 0x30 }
      - { series: 'ggflow_rebalance_state{state="waiting"}', values: 1x30 }
      - { series: ggflow_rebalance_seconds_since_progress, values: 90000x30 }
      - { series: ggflow_unmirrored_contents, values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="GgflowRebalanceNeedsPerson"}', value: 1 }
          - { labels: '{alertname="GgflowUnmirrored"}', value: 1 }
  - name: Each other trouble has its alert
    interval: 1m
    input_series:
      - { series: 'ggflow_rebalance_state{state="working"}', values: 1x70 }
      - { series: ggflow_refreshed_timestamp_seconds, values: 0x70 }
      - { series: ggflow_cluster_up, values: 0x70 }
      - { series: ggflow_rebalance_seconds_since_progress, values: 90000x70 }
      - { series: ggflow_rebalance_seconds_blocked, values: 0+60x70 }
      - { series: ggflow_unmirrored_contents, values: 1x70 }
      - { series: ggflow_iceberg_jobs_failed, values: 1x70 }
      - { series: ggflow_iceberg_oldest_job_seconds, values: 90000x70 }
      - { series: ggflow_publications_failed, values: 1x70 }
      - { series: ggflow_oldest_publication_seconds, values: 0+60x70 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="GgflowWorkerDown"}', value: 1 }
          - { labels: '{alertname="GgflowClusterUnreachable"}', value: 1 }
          - { labels: '{alertname="GgflowRebalanceBlocked"}', value: 1 }
          - { labels: '{alertname="GgflowRebalanceStalled"}', value: 1 }
          - { labels: '{alertname="GgflowUnmirroredForLong"}', value: 1 }
          - { labels: '{alertname="GgflowIcebergJobFailed"}', value: 1 }
          - { labels: '{alertname="GgflowIcebergJobSlow"}', value: 1 }
          - { labels: '{alertname="GgflowPublicationFailed"}', value: 1 }
          - { labels: '{alertname="GgflowPublicationLate"}', value: 1 }

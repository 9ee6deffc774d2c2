# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a restart of the manager is quiet, and an outage is not
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1 0 1 0x5
      - series: 'up{job="other"}'
        values: 0x9
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CotalManagerDown"}', value: 1}

  - name: no target
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1x9
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CotalManagerMissing"}', value: 1}

  - name: lease, broker and keeper are lost, one after the other
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1x60
      - series: 'cotal_lease_held'
        values: 1 0 1 0x9
      - series: 'cotal_broker_connected'
        values: 1 0 1 1 0x9
      - series: 'cotal_keeper_connected'
        values: 1 0 1 1 1 0x9
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CotalNoLease"}', value: 1}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="CotalNoLease"}', value: 1}
          - {labels: '{alertname="CotalBrokerDisconnected"}', value: 1}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="CotalNoLease"}', value: 1}
          - {labels: '{alertname="CotalBrokerDisconnected"}', value: 1}
          - {labels: '{alertname="CotalKeeperDisconnected"}', value: 1}

  - name: exhaustion holds through a rearm, and ends after recovery
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1x60
      - series: 'cotal_reconcile_keys{disposition="retry-exhausted"}'
        values: 0 0 1x9 0 0 1 0x9
      - series: 'cotal_reconcile_keys{disposition="retry-scheduled"}'
        values: 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="CotalReconciliationExhausted"}', value: 1}
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="CotalReconciliationExhausted"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples: []

  - name: both kinds of refusal
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1x60
      - series: 'cotal_reconcile_keys{disposition="refused"}'
        values: 0 1x9
      - series: 'cotal_reconcile_keys{disposition="refused-foreign"}'
        values: 0 1x9
      - series: 'cotal_reconcile_keys{disposition="recovered"}'
        values: 1x9
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="CotalReconciliationRefused"}', value: 2}

  - name: a crash loop at the longest backoff, across a restart of the manager
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1x60
      - series: 'cotal_agent_restarts_total'
        values: 0+2x7 2+2x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CotalAgentCrashLoop"}', value: 1}

  - name: one burst of restarts is no loop
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1x60
      - series: 'cotal_agent_restarts_total'
        values: 0 0 200x30
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples: []

  - name: a failed agent
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1x60
      - series: 'cotal_agents{state="failed"}'
        values: 0 1x9
      - series: 'cotal_agents{state="exited"}'
        values: 1x9
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="CotalAgentFailed"}', value: 1}

  - name: only a credential that is not renewed
    interval: 1m
    input_series:
      - series: 'up{job="cotal"}'
        values: 1x60
      - series: 'cotal_credential_earliest_expiry_timestamp_seconds{instance="stuck"}'
        values: 1800x40
      - series: 'cotal_credential_earliest_expiry_timestamp_seconds{instance="renewed"}'
        values: 3600x29 5400x10
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="CotalCredentialExpiring"}', value: 1}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="CotalCredentialExpiring"}', value: 1}

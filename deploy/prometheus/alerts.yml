groups:
  - name: cotal
    rules:
      - alert: CotalManagerDown
        expr: up{job="cotal"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The manager does not answer, so no credential is renewed and no other alert can fire.

      - alert: CotalManagerMissing
        expr: absent(up{job="cotal"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in the job `cotal`.

      - alert: CotalNoLease
        expr: cotal_lease_held == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The manager has no lease, so it launches and retires nothing.

      - alert: CotalBrokerDisconnected
        expr: cotal_broker_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The manager cannot reach the broker.

      - alert: CotalKeeperDisconnected
        expr: cotal_keeper_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The keeper does not answer. See `cotal status --components`.

      # The window bridges the retries that `rearm_after` grants, so the alert does not flap.
      - alert: CotalReconciliationExhausted
        expr: max_over_time(cotal_reconcile_keys{disposition="retry-exhausted"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A name has used up its retries. `cotal status` prints the remedy.

      - alert: CotalReconciliationRefused
        expr: cotal_reconcile_keys{disposition=~"refused|refused-foreign"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The manager refuses to act on a name. `cotal status` prints the remedy.

      # At the longest backoff, one agent restarts ten times in five minutes. The count is the
      # host's, so raise it for a fleet whose agents exit by design.
      - alert: CotalAgentCrashLoop
        expr: increase(cotal_agent_restarts_total[5m]) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent keeps crashing. See `cotal ps`.

      # Where a crash loop ends, if the agent has a restart limit.
      - alert: CotalAgentFailed
        expr: cotal_agents{state="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An agent has failed and is not being restarted. See `cotal ps`.

      # Renewal is at half-life, so keep this below half of `credential_ttl`.
      - alert: CotalCredentialExpiring
        expr: cotal_credential_earliest_expiry_timestamp_seconds - time() < 20 * 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A credential is about to expire, or has. The manager's log says why it is not renewed.

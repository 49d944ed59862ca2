# Alerts for trueup, scraped as in prometheus.yml. Two copies of a service report the same
# fleet, so each rule takes the maximum over them.
groups:
  - name: trueup-services
    rules:
      - alert: TrueupServiceDown
        expr: max by (service) (up{job="trueup"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No copy of {{ $labels.service }} answers.
          description: Nodes keep what they have. See `journalctl -u trueup@{{ $labels.service }}`.
      - alert: TrueupServiceNotReady
        expr: max by (service) (trueup_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has not connected, or not caught up with the store."
          description: Its log has the cause. Check NATS too, with `journalctl -u trueup-nats`.
      - alert: TrueupServiceFailing
        expr: sum by (service, task) (increase(trueup_failures_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} keeps retrying {{ $labels.task }}."
          description: Its log has the cause, after `will retry`.
      - alert: TrueupClusterDegraded
        expr: max(trueup_cluster_degraded) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The Kubernetes cluster is not wholly mirrored.
          description: Nodes keep what they have. `trueup status` gives the cause.

  - name: trueup-pools
    rules:
      - alert: TrueupPoolDegraded
        expr: max by (pool) (trueup_pool_condition{condition="Degraded"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A render, a build, a pin or a node has failed in the pool {{ $labels.pool }}.
          description: Run `trueup explain mcp/{{ $labels.pool }}`.
      - alert: TrueupRolloutStalled
        expr: |
          max by (pool) (trueup_pool_condition{condition="Updating", reason!~"OutsideWindow|Soaking|EarlierPool"}) == 1
          and max by (pool) (changes(mco_updated_machine_count[1h])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} is updating, but no node has finished for an hour.
          description: Run `trueup explain mcp/{{ $labels.pool }}`.
      - alert: TrueupPoolLeftPaused
        expr: |
          max by (pool) (trueup_pool_paused) == 1
          and max by (pool) (trueup_pool_condition{condition="Updated"}) == 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The pool {{ $labels.pool }} has been paused for a day, with a change waiting.
          description: Run `trueup explain mcp/{{ $labels.pool }}`.

  - name: trueup-nodes
    rules:
      - alert: TrueupNodeSilent
        expr: max by (node, pool) (trueup_node_unavailable{reason="Silent"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is not ready (no heartbeat), and uses up its pool's budget."
          description: If it is gone for good, run `trueup delete node {{ $labels.node }}`.
      - alert: MCDRebootError
        expr: max by (node, pool) (mcd_state{reason=~"Rebooting|NotReturned"})
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has not come back from a reboot."
          description: It keeps its share of the budget until it does. Look at its console.
      - alert: TrueupRollbackFailed
        expr: max by (node, pool) (mcd_state{reason="RollbackFailed"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is on neither its old config nor its new one."
          description: Run `trueup explain node/{{ $labels.node }}`.
      - alert: TrueupConfigDrift
        expr: max by (node) (mcd_config_drift) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Managed paths were changed on {{ $labels.node }}.
          description: Run `trueup explain node/{{ $labels.node }}`.
      - alert: MCCDrainError
        expr: max by (node) (mcc_drain_err) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The drain of {{ $labels.node }} has been blocked for an hour.
          description: Run `trueup explain node/{{ $labels.node }}`.
      - alert: MCCPoolAlert
        expr: max by (node) (mcc_pool_alert) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A custom pool selects {{ $labels.node }}, but the node is not in that pool.
          description: The node is a master, or is in two custom pools. Remove a label.

  - name: trueup-machines
    rules:
      - alert: MCCBootImageUpdateError
        expr: max by (machineset, reason) (trueup_boot_image_state{state="Failed"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The boot image of {{ $labels.machineset }} cannot be updated.
          description: Run `trueup explain` on the MachineSet.
      - alert: TrueupBootImageBehind
        expr: max by (machineset) (trueup_boot_image_behind) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The boot image of {{ $labels.machineset }} is far behind the stream.
          description: Run `trueup explain` on the MachineSet.
      - alert: TrueupMachineFailed
        expr: max(trueup_machines{phase="Failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Machine could not be made.
          description: Run `trueup get machines -A`.

apiVersion: batch/v1
kind: CronJob
metadata:
  name: triad-prune
spec:
  schedule: "30 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          containers:
            - name: triad
              image: registry.example/triad-server:0.1.0
              command: [sh, -ec]
              args:
                - |
                  first_day=`date --utc --date "$KEEP_DAYS days ago" +%F`
                  exec triad record prune /record/decisions --before "$first_day"
              env:
                # Seven years. What is pruned is gone, so set the period that your counsel gives.
                - {name: KEEP_DAYS, value: "2557"}
              volumeMounts:
                - {name: triad-record, mountPath: /record}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 1Gi}
              securityContext:
                runAsNonRoot: true
                runAsUser: 65532
                runAsGroup: 65532
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
          volumes:
            - name: triad-record
              persistentVolumeClaim: {claimName: triad-record}

# Adds TRIAD to the Deployment that the kustomization targets, and changes none of its containers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
  annotations:
    triad.example/role: sidecar  # deploy/components select the Deployment by this label.
spec:
  template:
    spec:
      initContainers:
        # No probes, on purpose. A startup probe would hold the scorer back, and a failed readiness
        # or liveness probe would take the Pod out of service. components/require-reasons adds them.
        - name: triad
          image: registry.example/triad-server:0.1.0
          restartPolicy: Always
          command: [keep-serving]
          args: [/models]
          env:
            - {name: TRIAD_LISTEN, value: "127.0.0.1:50051"}
            - {name: TRIAD_HTTP, value: "0.0.0.0:9464"}
            # Your bundle's file name, without .triad. It answers a request that names no model.
            - {name: TRIAD_DEFAULT_MODEL, value: thin_file}
            - {name: TRIAD_REQUIRE_APPROVED, value: "true"}
            # A subfolder of the volume, so that the server creates it, with private permissions.
            - {name: TRIAD_RECORD, value: /record/decisions}
          ports:
            - {name: triad-http, containerPort: 9464}
          volumeMounts:
            # The whole folder: a subPath mount never sees an update.
            - {name: triad-bundles, mountPath: /models, readOnly: true}
            - {name: triad-record, mountPath: /record}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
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
        - name: triad-bundles
          # If the ConfigMap were required and absent, none of the Pod's containers would start.
          configMap: {name: triad-bundles, optional: true}
        - name: triad-record
          persistentVolumeClaim: {claimName: triad-record}

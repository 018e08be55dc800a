apiVersion: apps/v1
kind: Deployment
metadata:
  name: triad
  annotations:
    triad.example/role: standalone  # deploy/components select the Deployment by this label.
spec:
  # No `replicas`: each apply would undo the autoscaler's choice.
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: triad
  template:
    metadata:
      labels:
        app.kubernetes.io/name: triad
    spec:
      automountServiceAccountToken: false
      # Service links would set TRIAD_* variables for the Service `triad`, which look like settings.
      enableServiceLinks: false
      # Longer than the server's --shutdown-delay and --shutdown-grace together.
      terminationGracePeriodSeconds: 120
      securityContext:
        # Lets the server read its key. Most ReadWriteMany volumes ignore fsGroup, so the storage
        # class must let the server write the record: see record-claim.yaml.
        fsGroup: 65532
        # On a volume that does apply fsGroup, each start would otherwise let the group read and
        # write every file of the record.
        fsGroupChangePolicy: OnRootMismatch
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: triad
      containers:
        - name: triad
          image: registry.example/triad-server:0.1.0
          args: [serve, /models]
          env:
            - {name: TRIAD_LISTEN, value: "0.0.0.0:50051"}
            - {name: TRIAD_HTTP, value: "0.0.0.0:9464"}
            # Your bundle's file name, without .triad. It answers a request that names no model.
            - {name: TRIAD_DEFAULT_MODEL, value: thin_file}
            - {name: TRIAD_REQUIRE_APPROVED, value: "true"}
            # A subfolder of the volume, so that the server creates it, with private permissions.
            - {name: TRIAD_RECORD, value: /record/decisions}
            - {name: TRIAD_TLS_CERT, value: /tls/tls.crt}
            - {name: TRIAD_TLS_KEY, value: /tls/tls.key}
            - {name: TRIAD_TLS_CLIENT_CA, value: /tls/ca.crt}
            # Clients look the name up again only when a connection ends, so end connections often.
            - {name: TRIAD_MAX_CONNECTION_AGE, value: "20"}
            # An old Pod must serve until every client has found a new one. That takes up to 30 s
            # in the DNS cache, 30 s between a client's look-ups, and one connection's age.
            - {name: TRIAD_SHUTDOWN_DELAY, value: "90"}
            - {name: TRIAD_SHUTDOWN_GRACE, value: "20"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: triad-http, containerPort: 9464}
          # The probes use HTTP, because the kubelet's gRPC probe cannot speak TLS.
          startupProbe:
            httpGet: {path: /readyz, port: triad-http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: triad-http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: triad-http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            # Whole folders: a subPath mount never sees a new bundle or certificate.
            - {name: triad-bundles, mountPath: /models, readOnly: true}
            - {name: triad-tls, mountPath: /tls, readOnly: true}
            - {name: triad-record, mountPath: /record}
          resources:
            # Single calls keep about one core busy at most, so add replicas, not cores.
            requests: {cpu: "1", memory: 256Mi}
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
          configMap: {name: triad-bundles}
        - name: triad-tls
          secret: {secretName: triad-tls, defaultMode: 288}  # 0440
        - name: triad-record
          persistentVolumeClaim: {claimName: triad-record}

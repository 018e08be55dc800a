# A placeholder: replace this file with your own Deployment.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scoring
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: scoring
  template:
    metadata:
      labels:
        app.kubernetes.io/name: scoring
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scoring
          image: registry.example/scoring:1
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

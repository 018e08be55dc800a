apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: triad
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: triad
  # No egress rule: the server calls nobody, unless it is given a trace collector.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              triad.example/client: "true"
      ports:
        - port: 50051
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 9464

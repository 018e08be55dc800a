# TRIAD as a native sidecar, which the scoring container calls at 127.0.0.1:50051.
# It needs the claim `triad-record`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - scoring.yaml
patches:
  - path: triad.yaml
    target:
      kind: Deployment
      name: scoring

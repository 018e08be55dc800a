# TRIAD as a service of its own, behind mutual TLS.
# It needs the ConfigMap `triad-bundles`, the Secret `triad-tls` and the claim `triad-record`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - scaling.yaml
  - network-policy.yaml

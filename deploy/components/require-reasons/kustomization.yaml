# For the sidecar: the scorer starts, and gets traffic, only while TRIAD can give reasons.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
      annotationSelector: triad.example/role=sidecar
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            initContainers:
              - name: triad
                command: [triad, serve]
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

# Also serve JSON over HTTP: the sidecar on loopback, and the standalone form behind its mutual TLS.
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
                env:
                  - {name: TRIAD_HTTP_API, value: "127.0.0.1:50052"}
  - target:
      kind: Deployment
      annotationSelector: triad.example/role=standalone
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: TRIAD_HTTP_API, value: "0.0.0.0:50052"}
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value: {name: https, containerPort: 50052}
  - target: {kind: Service, name: triad}
    patch: |
      - {op: add, path: /spec/ports/-, value: {name: https, port: 50052, targetPort: https}}
  - target: {kind: NetworkPolicy, name: triad}
    patch: |
      - {op: add, path: /spec/ingress/0/ports/-, value: {port: 50052}}

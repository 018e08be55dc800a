# Keep no decision record, and so need no claim for it.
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
                  - {name: TRIAD_RECORD, $patch: delete}
                volumeMounts:
                  - {mountPath: /record, $patch: delete}
            volumes:
              - {name: triad-record, $patch: delete}
  - target:
      kind: Deployment
      annotationSelector: triad.example/role=standalone
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: triad
                env:
                  - {name: TRIAD_RECORD, $patch: delete}
                volumeMounts:
                  - {mountPath: /record, $patch: delete}
            volumes:
              - {name: triad-record, $patch: delete}

# Read the bundles from the claim `triad-bundles`, for bundles that exceed a ConfigMap's 1 MiB.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
      annotationSelector: triad.example/role
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            volumes:
              - name: triad-bundles
                configMap: null
                persistentVolumeClaim: {claimName: triad-bundles, readOnly: true}
